// Gaussian elimination with partial pivoting, on a copy of each matrix whose rows are whole vectors.
typedef T Vector __attribute__((vector_size(VECTOR_BYTES), may_alias));

INLINE T magnitude(T x) { return x < 0 ? -x : x; }

void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 size) {
  i64 vectors = (size + LANES - 1) / LANES, pitch = vectors * LANES;
  T *x = (T *)scratch;
  for (i64 task = begin; task < end; task++) {
    const T *matrix = (const T *)args[1] + task * size * size;
    for (i64 row = 0; row < size; row++) {
      ((Vector *)x)[(row + 1) * vectors - 1] = (Vector){0};
      for (i64 column = 0; column < size; column++) x[row * pitch + column] = matrix[row * size + column];
    }
    T product = 1;
    for (i64 step = 0; step < size; step++) {
      i64 best = step;
      T largest = 0, total = 0;
      for (i64 row = step; row < size; row++) {
        T candidate = magnitude(x[row * pitch + step]);
        best = candidate > largest ? row : best, largest = MAX(candidate, largest), total += candidate;
      }
      T pivot = total != total ? total : x[best * pitch + step];  // a NaN anywhere in the column is the pivot
      product *= best == step ? pivot : -pivot;
      Vector *top = (Vector *)x + step * vectors, *other = (Vector *)x + best * vectors;
      for (i64 k = step / LANES; k < vectors; k++) {
        Vector moved = top[k];
        top[k] = other[k], other[k] = moved;
      }
      for (i64 row = step + 1; row < size; row++) {
        T factor = pivot == 0 ? 0 : x[row * pitch + step] / pivot;
        for (i64 k = step / LANES; k < vectors; k++) ((Vector *)x)[row * vectors + k] -= factor * top[k];
      }
    }
    ((T *)args[0])[task] = product;
  }
}
