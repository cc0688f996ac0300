// What comes between the prelude and each routine. T is the element type of its first operand, and ROUTINE is its name.
// A routine is called as a kernel is, for some of its tasks, and is also given its sizes. args[0] is its result.
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(count, unit) (((count) + (unit) - 1) / (unit))
#define ROUND_UP(count, unit) (CEIL_DIV(count, unit) * (unit))
#define EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < n; i++)
#define PRAGMA(text) _Pragma(#text)
#define SIMD(clauses) PRAGMA(omp simd clauses)

// Steps back for the last vector, and so touches nothing beyond the ends.
INLINE void copy(T *restrict to, const T *restrict from, i64 count) {
#define BY(lanes) \
  if (count >= lanes) { \
    for (i64 done = 0; done < count; done += lanes) { \
      i64 at = MIN(done, count - lanes); \
      typedef T Some __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T)), may_alias)); \
      *(Some *)(to + at) = *(const Some *)(from + at); \
    } \
    return; \
  }
  BY(LANES) BY(4) BY(1)
}

// The shared product of c_multiply.c, which takes its depth in runs.
typedef struct { i64 offset, length; } Run;
typedef void Multiply(i64, i64, const void *, const i64 *, const Run *, i64, i64, const T *, i64, T *, i64, const i64 *,
                      const T *, i64);
#define NOTHING_AHEAD (i64[3]){0}, 0, 0

// Returns how many there are.
INLINE i64 in_runs(Run *runs, i64 depth, i64 longest) {
  for (i64 done = 0; done < depth; done += longest) *runs++ = (Run){done * sizeof(T), MIN(longest, depth - done)};
  return CEIL_DIV(depth, longest);
}

// One spatial axis of a convolution, which comes as eight sizes. A tile of the result reads `staged` places.
typedef struct { i64 size, taps, before, stride, dilation, count, tile, staged; } Axis;
#define AXIS(a) i64 a##0, i64 a##1, i64 a##2, i64 a##3, i64 a##4, i64 a##5, i64 a##6, i64 a##7
#define AXIS_OF(a) {a##0, a##1, a##2, a##3, a##4, a##5, a##6, a##7}
