// c (+)= a b for one tile, with T the element type. `b` comes in strips of 256 bytes' worth of columns, and
// may be read past its last column up to the end of a vector.
#if defined __AVX512F__
enum { BYTES = 64, VECTORS = 4 };
#elif defined __AVX__
enum { BYTES = 32, VECTORS = 2 };
#elif defined __aarch64__
enum { BYTES = 16, VECTORS = 4 };
#else
enum { BYTES = 16, VECTORS = 2 };
#endif
enum { ROWS = 6, LANES = BYTES / sizeof(T), STRIP = 256 / sizeof(T) };

typedef long long i64;
typedef T Vector __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));

#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < n; i++)

static inline __attribute__((always_inline)) void block(
    const int rows, const int vectors, i64 width, i64 depth, const T *a, i64 a_row, i64 a_step,
    const T *b, i64 b_row, T *c, i64 c_row, int adds) {
  Vector sums[ROWS][VECTORS];
  EACH(i, rows) EACH(j, vectors) {
    sums[i][j] = (Vector){0};
    __builtin_prefetch(c + i * c_row + j * LANES, 1);
  }
  for (i64 k = 0; k < depth; k++, a += a_step, b += b_row) {
    Vector right[VECTORS];
    EACH(j, vectors) right[j] = *(const Vector *)(b + j * LANES);
    EACH(i, rows) EACH(j, vectors) sums[i][j] += a[i * a_row] * right[j];
  }
  if (width >= vectors * LANES) {
    EACH(i, rows) EACH(j, vectors) {
      Vector *place = (Vector *)(c + i * c_row + j * LANES);
      if (adds) sums[i][j] += *place;
      *place = sums[i][j];
    }
    return;
  }
  T edge[ROWS][VECTORS * LANES];
  EACH(i, rows) EACH(j, vectors) *(Vector *)&edge[i][j * LANES] = sums[i][j];
  _Pragma("GCC unroll 1") for (int i = 0; i < rows; i++, c += c_row)
    for (int j = 0; j < width; j++) c[j] = adds ? c[j] + edge[i][j] : edge[i][j];
}

#define BLOCK(rows, vectors) \
  block(rows, vectors, width - n, depth, a + m * a_row, a_row, a_step, strip, b_row, c + m * c_row + n, c_row, adds)
#define BLOCKS(rows) \
  for (i64 n = 0; n < width; n += VECTORS * LANES) { \
    const T *strip = b + n / STRIP * b_strip + n % STRIP; \
    if (width - n > (VECTORS - 1) * LANES) BLOCK(rows, VECTORS); \
    else if (width - n <= LANES) BLOCK(rows, 1); \
    else if (width - n <= 2 * LANES) BLOCK(rows, 2); \
    else BLOCK(rows, VECTORS - 1); \
  }

void MULTIPLY(i64 height, i64 width, i64 depth, const T *a, i64 a_row, i64 a_step,
              const T *b, i64 b_row, i64 b_strip, T *c, i64 c_row, int adds) {
  i64 m = 0;
  for (; height - m >= ROWS && height - m != 8; m += ROWS) BLOCKS(ROWS)
  for (; height - m >= 4; m += 4) BLOCKS(4)
  for (; m < height; m++) BLOCKS(1)
}
