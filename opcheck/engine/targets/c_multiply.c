// c = a b for one tile, with T the element type. With QUADS, each element holds four bytes of the depth.
//
// An element of `a` lies at a row's offset plus a run's offset plus some steps, so that the windows of an image
// are read where they are. `b` comes in contiguous strips of columns. Rows of `b` and `c` hold whole vectors.
#if defined __AVX512F__
enum { BYTES = 64, VECTORS = 4, MOST_ROWS = 8 };
#elif defined __AVX__
enum { BYTES = 32, VECTORS = 2, MOST_ROWS = 6 };
#elif defined __aarch64__
enum { BYTES = 16, VECTORS = 4, MOST_ROWS = 6 };
#else
enum { BYTES = 16, VECTORS = 2, MOST_ROWS = 6 };
#endif
enum { LANES = BYTES / sizeof(T), LINE = 64, PASS_DEPTH = 384 };

typedef long long i64;
typedef T Element __attribute__((aligned(1), may_alias));
typedef T Vector __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));
typedef __typeof__(((Vector){0} < (Vector){0})[0]) Lane;  // an integer as wide as T
typedef Lane Lanes __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));
typedef struct { i64 offset, length; } Run;
typedef struct { const char *tile; i64 pitch, itemsize; } Upcoming;  // memory that the caller goes on to

// As much of the depth as stays in the cache while all rows go over it.
typedef struct {
  const Run *first, *end, *last;
  const Upcoming *upcoming;
  const T *b;
  const char *ahead, *line, *last_line;
  i64 step, strip, pace, c_row, column, adds;
} Pass;

#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < n; i++)
#ifndef QUADS
#define ADD_PRODUCT(sum, a, b) sum += a * b
#elif defined __AVX512VNNI__
#define ADD_PRODUCT(sum, a, b) asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a - (Vector){0}), "v"(b))
#else
#define ADD_PRODUCT(sum, a, b) asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a - (Vector){0}), "x"(b))
#endif

static inline __attribute__((always_inline)) void block(
    const int rows, const int vectors, Pass *pass, const char *a, const i64 *offsets, T *c) {
  Vector sums[MOST_ROWS][VECTORS];
  const char *row[MOST_ROWS], *ahead = pass->ahead;
  const T *b = pass->b;
  const i64 step = pass->step, strip = pass->strip, pace = pass->pace, c_row = pass->c_row;
  EACH(i, rows) {
    row[i] = a + offsets[i];
    EACH(j, vectors) sums[i][j] = (Vector){0};
  }
  const Run *run = pass->first;
  do {
    i64 at = run->offset;
    const T *end = b + run->length * strip;
    do {
      Vector right[VECTORS];
      __builtin_prefetch(ahead, 0, 2);
      EACH(j, vectors) right[j] = *(const Vector *)(b + j * LANES);
      EACH(i, rows) {
        T left = *(const Element *)(row[i] + at);
        EACH(j, vectors) ADD_PRODUCT(sums[i][j], left, right[j]);
      }
      at += step, b += strip, ahead += pace;
    } while (b != end);
  } while (++run != pass->end);
  pass->ahead = ahead;
  if (pass->adds) EACH(i, rows) EACH(j, vectors) sums[i][j] += *(Vector *)(c + i * c_row + j * LANES);
  EACH(i, rows) EACH(j, vectors) *(Vector *)(c + i * c_row + j * LANES) = sums[i][j];
}

static __attribute__((noinline)) void fetch(const Pass *pass, i64 m, i64 rows, i64 columns) {
  for (const Upcoming *each = pass->upcoming; each->tile; each++) {
    const char *row = each->tile + m * each->pitch + pass->column * each->itemsize;
    for (i64 i = 0; i < rows; i++, row += each->pitch)
      for (i64 at = 0; at < columns * each->itemsize; at += LINE) __builtin_prefetch(row + at, 0, 2);
  }
}

// Apart from `block`, in which one more branch makes gcc spill the sums.
static __attribute__((noinline)) void next_line(Pass *pass) {
  pass->ahead = pass->line += LINE;
  if (pass->line > pass->last_line) pass->pace = 0;
}

#define BLOCKS(rows, vectors, condition) \
  for (; height - m >= rows && condition; m += rows) { \
    if (pass->upcoming->tile && pass->end == pass->last) fetch(pass, m, rows, vectors * LANES); \
    block(rows, vectors, pass, a, offsets + m, c + m * pass->c_row); \
    if (pass->line) next_line(pass); \
  }
#define COLUMN(name, vectors, rows) \
  static __attribute__((noinline)) void name(i64 height, Pass *pass, const char *a, const i64 *offsets, T *c) { \
    i64 m = 0; \
    BLOCKS(rows, vectors, (rows > 6 || (height - m != 7 && height - m != 8))) \
    BLOCKS(4, vectors, height - m != 5) \
    BLOCKS(3, vectors, 1) \
    BLOCKS(2, vectors, vectors == VECTORS) \
    BLOCKS(1, vectors, 1) \
  }
COLUMN(one_vector, 1, MOST_ROWS)
COLUMN(two_vectors, 2, MOST_ROWS)
COLUMN(nearly_all_vectors, VECTORS - 1, MOST_ROWS)
COLUMN(all_vectors, VECTORS, 6)

// Each pass fetches a little at each step, so that none waits for memory. That is the piece of `b` after its own, or
// the matrix at `next`, which is yet to be packed. Of that, each block of rows fetches a column of cache lines.
void MULTIPLY(i64 height, i64 width, const char *a, const i64 *offsets, const Run *runs, i64 run_count, i64 step,
              const T *b, i64 strip, T *c, i64 c_row, const Upcoming *upcoming, const T *next, i64 next_row) {
  Pass pass = {.last = runs + run_count, .upcoming = upcoming, .step = step, .strip = strip, .c_row = c_row};
  pass.pace = (strip * sizeof(T) * 6 + height - 1) / height;
  if (pass.pace > LINE) pass.pace = LINE;
  for (i64 first = 0; first < width; first += strip) {
    i64 done = 0;
    for (pass.end = runs; pass.end != pass.last;) {
      i64 depth = 0;
      pass.first = pass.end, pass.adds = pass.first != runs;
      while (pass.end != pass.last && depth < PASS_DEPTH) depth += pass.end++->length;
      pass.ahead = (const char *)(b + depth * strip);
      if (next) {
        pass.ahead = pass.line = (const char *)(next + done * next_row + first), pass.pace = next_row * sizeof(T);
        pass.last_line = pass.ahead + strip * sizeof(T);
      }
      for (i64 n = 0; n < strip && first + n < width; n += VECTORS * LANES) {
        i64 left = (strip < width - first ? strip : width - first) - n;
        pass.b = b + n, pass.column = first + n;
        (left > (VECTORS - 1) * LANES ? all_vectors
         : left <= LANES              ? one_vector
         : left <= 2 * LANES          ? two_vectors
                                      : nearly_all_vectors)(height, &pass, a, offsets, c + first + n);
      }
      b += depth * strip, done += depth;
    }
  }
}

// Lays `width` columns of a matrix out in strips.
void PACK(T *strips, i64 strip, const T *b, i64 b_row, i64 depth, i64 width) {
  for (i64 k = 0; k < depth; k++, b += b_row) {
    for (i64 first = 0; first < width; first += strip) {
      T *to = strips + first * depth + k * strip;
      i64 n = 0, count = strip < width - first ? strip : width - first;
      for (; n + LANES <= count; n += LANES) {
        __builtin_prefetch(b + 8 * b_row + first + n);
        *(Vector *)(to + n) = *(const Vector *)(b + first + n);
      }
      if (n == count) continue;
      // What was in the spare lanes might be subnormal, and slow. Rows after this one make it safe to read on.
      if ((depth - 1 - k) * b_row >= LANES) {
        Lanes bits = *(const Lanes *)(b + first + n), places;
        for (int lane = 0; lane < LANES; lane++) places[lane] = lane;
        *(Lanes *)(to + n) = bits & (places < (Lane)(count - n));
      } else {
        for (*(Vector *)(to + n) = (Vector){0}; n < count; n++) to[n] = b[first + n];
      }
    }
  }
}
