// A convolution of images that lie channels-first. Vectors run along the pixels, so it suits few filters.
//
// A task is one tile of one group's result. A few channels at a time are staged: padded, and split by the phase of
// the stride. With its rows joined end to end, a staged plane is at one fixed distance from the sums for each tap.
typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
enum { VECTORS = VECTOR_BYTES == 64 ? 4 : 2, FILTERS = 4 };

// Which of a tile's staged places lie inside the image, if the first is at `start`.
INLINE void inside(const Axis *axis, i64 start, i64 *low, i64 *high) {
  *low = MIN(axis->staged, CEIL_DIV(MAX(-start, 0), axis->stride));
  *high = MIN(axis->staged, CEIL_DIV(MAX(axis->size - start, 0), axis->stride));
}

// The padding is left as it is.
static void stage(T *to, const T *image, i64 channels, const Axis *y, const Axis *x, i64 top, i64 left) {
  i64 plane = y->staged * x->staged, first_row, last_row, first, last;
  for (i64 phase = 0; phase < y->stride * x->stride; phase++) {
    i64 down = top + phase / x->stride, across = left + phase % x->stride;
    inside(y, down, &first_row, &last_row), inside(x, across, &first, &last);
    for (i64 channel = 0; channel < channels; channel++) {
      for (i64 row = first_row; row < last_row; row++) {
        const T *from = image + (channel * y->size + down + row * y->stride) * x->size + across + first * x->stride;
        T *line = to + (channel * y->stride * x->stride + phase) * plane + row * x->staged + first;
        if (x->stride == 1) copy(line, from, last - first);
        else if (x->stride == 2) for (i64 k = 0; k < last - first; k++) line[k] = from[2 * k];
        else for (i64 k = 0; k < last - first; k++) line[k] = from[k * x->stride];
      }
    }
  }
}

INLINE void add_taps(const int filters, const int vectors, T *sums, i64 length, const T *staged, const i64 *offsets,
                     i64 taps, const T *weights, i64 depth, int adds) {
  for (i64 at = 0; at < length; at += vectors * LANES) {
    Vector totals[FILTERS][2 * VECTORS], pixels[2 * VECTORS];
    EACH(i, filters) EACH(j, vectors) totals[i][j] = (Vector){0};
    for (i64 tap = 0; tap < taps; tap++) {
      EACH(j, vectors) pixels[j] = ((const Vector *)(staged + offsets[tap] + at))[j];
      EACH(i, filters) EACH(j, vectors) totals[i][j] += weights[i * depth + tap] * pixels[j];
    }
    if (adds) EACH(i, filters) EACH(j, vectors) totals[i][j] += ((Vector *)(sums + i * length + at))[j];
    EACH(i, filters) EACH(j, vectors) ((Vector *)(sums + i * length + at))[j] = totals[i][j];
  }
}

// `length` is that of a tile's joined rows, in whole steps of 512 bytes. `together` channels are staged at once.
void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 groups, i64 channels, i64 filters, i64 together,
             i64 length, AXIS(y), AXIS(x)) {
  const Axis y = AXIS_OF(y), x = AXIS_OF(x);
  i64 taps = y.taps * x.taps, depth = channels * taps, plane = y.staged * x.staged, phases = y.stride * x.stride;
  i64 down = CEIL_DIV(y.count, y.tile), across = CEIL_DIV(x.count, x.tile), padded_for = -1;
  i64 *offsets = (i64 *)scratch, *next = offsets;
  T *sums = (T *)(offsets + ROUND_UP(together * taps, 8)), *staged = sums + filters * length;
  for (i64 channel = 0; channel < together; channel++)
    for (i64 i = 0; i < y.taps * y.dilation; i += y.dilation)
      for (i64 j = 0; j < x.taps * x.dilation; j += x.dilation)
        *next++ = (channel * phases + i % y.stride * x.stride + j % x.stride) * plane + i / y.stride * x.staged + j / x.stride;
  for (i64 task = begin; task < end; task++) {
    i64 image = task / (down * across), tile = task % (down * across);
    i64 top = tile / across * y.tile, left = tile % across * x.tile;
    if (tile != padded_for) __builtin_memset(staged, 0, (together * phases * plane + 512 / sizeof(T)) * sizeof(T));
    padded_for = tile;
    for (i64 done = 0; done < channels; done += together) {
      i64 count = MIN(together, channels - done), filter = 0;
      stage(staged, (const T *)args[1] + (image * channels + done) * y.size * x.size, count, &y, &x,
            top * y.stride - y.before, left * x.stride - x.before);
      const T *weights = (const T *)args[2] + image % groups * filters * depth + done * taps;
#define FILTERS_BY(step, vectors) \
  for (; filters - filter >= step; filter += step) \
    add_taps(step, vectors, sums + filter * length, length, staged, offsets, count * taps, weights + filter * depth, depth, done > 0);
      FILTERS_BY(FILTERS, VECTORS) FILTERS_BY(3, VECTORS) FILTERS_BY(2, VECTORS) FILTERS_BY(1, 2 * VECTORS)
    }
    for (i64 filter = 0; filter < filters; filter++)
      for (i64 row = 0; row < MIN(y.tile, y.count - top); row++)
        copy((T *)args[0] + ((image * filters + filter) * y.count + top + row) * x.count + left,
             sums + filter * length + row * x.staged, MIN(x.tile, x.count - left));
  }
}
