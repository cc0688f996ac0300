// A depthwise convolution of images that lie channels-last, with weights as (taps, channels).
//
// A task is one tile of the result, for as many channels as fill a cache line. It first stages their padded pixels.
enum { LINE = 64 / sizeof(T), PARTS = LINE / LANES, STRIP = VECTOR_BYTES == 64 ? 7 : 8 / PARTS };
typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
typedef struct { Vector parts[PARTS]; } Pixel;

// Hidden, or the compiler would call memset for each few pixels.
INLINE Vector zeros(void) {
  asm("");
  return (Vector){0};
}

INLINE void copy(void *to, const void *from) { EACH(p, PARTS) ((Vector *)to)[p] = ((const Vector *)from)[p]; }

// Where the last three are constants, the windows of a strip share their loads.
INLINE void add_taps(Pixel *restrict sums, const Pixel *staged, const Pixel *weights, const Axis *y, i64 pitch,
                     const i64 taps, const i64 stride, const i64 dilation) {
  EACH(k, STRIP) EACH(p, PARTS) sums[k].parts[p] = (Vector){0};
  for (i64 i = 0; i < y->taps; i++, staged += y->dilation * pitch, weights += taps) {
    _Pragma("GCC unroll 7") for (i64 j = 0; j < taps; j++)
      EACH(k, STRIP) EACH(p, PARTS) sums[k].parts[p] += weights[j].parts[p] * staged[j * dilation + k * stride].parts[p];
  }
}

// There are at least LINE channels. The staged rows are long enough for a whole last strip.
void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 channels, AXIS(y), AXIS(x)) {
  const Axis y = AXIS_OF(y), x = AXIS_OF(x);
  i64 lines = CEIL_DIV(channels, LINE), down = CEIL_DIV(y.count, y.tile), across = CEIL_DIV(x.count, x.tile);
  Pixel *weights = (Pixel *)scratch, *staged = weights + y.taps * x.taps;
  for (i64 task = begin; task < end; task++) {
    i64 first = MIN(task % lines * LINE, channels - LINE), tile = task / lines;
    i64 left = tile % across * x.tile, top = tile / across % down * y.tile, image = tile / across / down;
    for (i64 tap = 0; tap < y.taps * x.taps; tap++)
      copy(weights + tap, (const T *)args[2] + tap * channels + first);
    for (i64 i = 0; i < y.staged; i++) {
      i64 row = top * y.stride - y.before + i, start = left * x.stride - x.before, j = 0;
      const T *from = (const T *)args[1] + ((image * y.size + row) * x.size + start) * channels + first;
      Pixel *to = staged + i * x.staged;
      if (row >= 0 && row < y.size) {
        for (; j < MIN(-start, x.staged); j++) EACH(p, PARTS) to[j].parts[p] = zeros();
        for (; j < MIN(x.size - start, x.staged); j++) copy(to + j, from + j * channels);
      }
      for (; j < x.staged; j++) EACH(p, PARTS) to[j].parts[p] = zeros();
    }
    for (i64 i = 0; i < MIN(y.tile, y.count - top); i++) {
      for (i64 j = 0, width = MIN(x.tile, x.count - left); j < width; j += STRIP) {
        Pixel sums[STRIP], *corner = staged + i * y.stride * x.staged + j * x.stride;
        int is_dense = x.stride == 1 && x.dilation == 1;
        if (is_dense && x.taps == 5) add_taps(sums, corner, weights, &y, x.staged, 5, 1, 1);
        else if (is_dense && x.taps == 7) add_taps(sums, corner, weights, &y, x.staged, 7, 1, 1);
        else add_taps(sums, corner, weights, &y, x.staged, x.taps, x.stride, x.dilation);
        T *to = (T *)args[0] + ((image * y.count + top + i) * x.count + left + j) * channels + first;
        EACH(k, STRIP) if (j + k < width) copy(to + k * channels, sums + k);
      }
    }
  }
}
