// Rows of int8 times unsigned codes, with a scale on each side for each block of the depth. It needs VNNI.
//
// A word of the right operand holds four codes, or eight: the first four in the low halves of its bytes.
// Words, scales and zero points come in strips of columns, and a task is one strip.
typedef T Floats __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef i32 Words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
enum { STRIP = 64, VECTORS = VECTOR_BYTES / 16, ROWS = 4 };
#if VECTOR_BYTES == 64
#define ADD_PRODUCT(sum, codes, row) asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(row))
#else
#define ADD_PRODUCT(sum, codes, row) asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(row))
#endif

typedef struct {
  const T *steps, *sums;  // of the rows' blocks
  const i32 *rows, *words;
  const T *scales, *zeros;
  i64 blocks, quads, zeros_pitch;
} Operands;

INLINE void add_blocks(const int rows, const int halves, const Operands *x, i64 top, i64 left, T *totals) {
  const i64 blocks = x->blocks, quads = x->quads;
  const i32 *words = x->words + left, *row = x->rows + top * blocks * quads;
  Floats total[ROWS][VECTORS];
  EACH(i, rows) EACH(j, VECTORS) total[i][j] = (Floats){0};
  for (i64 block = 0; block < blocks; block++) {
    Words dots[ROWS][VECTORS];
    EACH(i, rows) EACH(j, VECTORS) dots[i][j] = (Words){0};
    for (i64 done = 0; done < quads; done += halves, row += halves, words += STRIP) {
      EACH(j, VECTORS) __builtin_prefetch(words + 8 * STRIP + j * LANES);
      EACH(half, halves) EACH(j, VECTORS) {
        Words codes = ((const Words *)words)[j];
        if (halves > 1) codes = codes >> 4 * half & 0x0f0f0f0f;
        EACH(i, rows) ADD_PRODUCT(dots[i][j], codes, row[i * blocks * quads + half] - (Words){0});
      }
    }
    const Floats *scales = (const Floats *)(x->scales + block * STRIP + left);
    const Floats *zeros = (const Floats *)(x->zeros + block * x->zeros_pitch + left);
    EACH(i, rows) EACH(j, VECTORS) {
      i64 at = (top + i) * blocks + block;
      total[i][j] += (__builtin_convertvector(dots[i][j], Floats) - zeros[j] * x->sums[at]) * (scales[j] * x->steps[at]);
    }
  }
  EACH(i, rows) EACH(j, VECTORS) ((Floats *)(totals + i * STRIP + left))[j] = total[i][j];
}

// A block has `quads` times four terms. Without `zeros_vary`, one strip's worth of zero points serves all.
void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 height, i64 width, i64 blocks, i64 quads, i64 halves,
             i64 zeros_vary) {
  T *result = args[0], totals[ROWS * STRIP];
  for (i64 task = begin; task < end; task++) {
    i64 first = task * STRIP;
    Operands x = {args[1], args[2], args[3], (const i32 *)args[4] + first * blocks * quads / halves,
                  (const T *)args[5] + first * blocks, (const T *)args[6] + first * blocks * zeros_vary,
                  blocks, quads, STRIP * zeros_vary};
    for (i64 top = 0, rows; top < height; top += rows) {
      rows = height - top >= ROWS ? ROWS : MIN(height - top, 2);
#define FOR_ROWS(count) \
  if (rows == count) halves > 1 ? add_blocks(count, 2, &x, top, left, totals) : add_blocks(count, 1, &x, top, left, totals);
      for (i64 left = 0; left < STRIP; left += VECTORS * LANES) { FOR_ROWS(ROWS) FOR_ROWS(2) FOR_ROWS(1) }
      for (i64 i = 0; i < rows; i++)
        __builtin_memcpy(result + (top + i) * width + first, totals + i * STRIP, MIN(STRIP, width - first) * sizeof(T));
    }
  }
}
