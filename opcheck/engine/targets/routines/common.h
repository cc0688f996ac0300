// What comes before each routine. T is the element type of its first operand, and ROUTINE is its name.
// A routine is called as a kernel is, for some of its tasks, and is also given its sizes. args[0] is its result.
typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(count, unit) (((count) + (unit) - 1) / (unit))
#define ROUND_UP(count, unit) (CEIL_DIV(count, unit) * (unit))
#define EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < n; i++)

// One spatial axis of a convolution, which comes as eight sizes. A tile of the result reads `staged` places.
typedef struct { i64 size, taps, before, stride, dilation, count, tile, staged; } Axis;
#define AXIS(a) i64 a##0, i64 a##1, i64 a##2, i64 a##3, i64 a##4, i64 a##5, i64 a##6, i64 a##7
#define AXIS_OF(a) {a##0, a##1, a##2, a##3, a##4, a##5, a##6, a##7}
