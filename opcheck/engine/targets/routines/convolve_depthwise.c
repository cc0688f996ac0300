// A depthwise convolution, with weights as (taps, channels).
//
// A task is one tile of the result, for as many channels as fill a cache line. It first stages their padded pixels.
// The image and the result lie channels-last, or else in planes: then a tile has whole rows, and is transposed.
enum { LINE = 64 / sizeof(T), PARTS = LINE / LANES, STRIP = VECTOR_BYTES == 64 ? 7 : 8 / PARTS };
typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
typedef struct { Vector parts[PARTS]; } Pixel;

// Hidden, or the compiler would call memset for each few pixels.
INLINE Vector zeros(void) {
  asm("");
  return (Vector){0};
}

INLINE void copy_pixel(void *to, const void *from) { EACH(p, PARTS) ((Vector *)to)[p] = ((const Vector *)from)[p]; }

// Where the last three are constants, the windows of a strip share their loads.
INLINE void add_taps(Pixel *restrict sums, const Pixel *staged, const Pixel *weights, const Axis *y, i64 pitch,
                     const i64 taps, const i64 stride, const i64 dilation) {
  EACH(k, STRIP) EACH(p, PARTS) sums[k].parts[p] = (Vector){0};
  for (i64 i = 0; i < y->taps; i++, staged += y->dilation * pitch, weights += taps) {
    _Pragma("GCC unroll 7") for (i64 j = 0; j < taps; j++)
      EACH(k, STRIP) EACH(p, PARTS) sums[k].parts[p] += weights[j].parts[p] * staged[j * dilation + k * stride].parts[p];
  }
}

// Compilers do each block with shuffles. The last steps back.
#define EACH_PIXEL(statement) \
  if (count < LINE) \
    for (i64 k = 0; k < count; k++) for (int c = 0; c < LINE; c++) statement; \
  else \
    for (i64 done = 0, at; at = MIN(done, count - LINE), done < count; done += LINE) \
      SIMD() for (i64 k = at; k < at + LINE; k++) EACH(c, LINE) statement;

static void from_planes(T *restrict pixels, const T *restrict planes, i64 plane, i64 count) {
  EACH_PIXEL(pixels[k * LINE + c] = planes[c * plane + k])
}

static void to_planes(T *restrict planes, const T *restrict pixels, i64 plane, i64 count) {
  EACH_PIXEL(planes[c * plane + k] = pixels[k * LINE + c])
}

// There are at least LINE channels. The staged rows are long enough for a whole last strip.
void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 channels, i64 in_planes, AXIS(y), AXIS(x)) {
  const Axis y = AXIS_OF(y), x = AXIS_OF(x);
  i64 lines = CEIL_DIV(channels, LINE), down = CEIL_DIV(y.count, y.tile), across = CEIL_DIV(x.count, x.tile);
  Pixel *weights = (Pixel *)scratch, *staged = weights + y.taps * x.taps;
  T *turned = (T *)(staged + y.staged * x.staged);
  const i64 pitch = in_planes ? LINE : channels;
  for (i64 task = begin; task < end; task++) {
    // Tasks come in the order of the memory, so that a thread meets the same part of it in the next kernel.
    i64 line = in_planes ? task / down % lines : task % lines;
    i64 tile = in_planes ? task / down / lines * down + task % down : task / lines, first = MIN(line * LINE, channels - LINE);
    i64 left = tile % across * x.tile, top = tile / across % down * y.tile, image = tile / across / down;
    for (i64 tap = 0; tap < y.taps * x.taps; tap++)
      copy_pixel(weights + tap, (const T *)args[2] + tap * channels + first);
    const T *pixels = (const T *)args[1] + image * y.size * x.size * channels;
    T *result = (T *)args[0] + image * y.count * x.count * channels;
    i64 above = top * y.stride - y.before, height = MIN(y.tile, y.count - top), skipped = 0;
    if (in_planes) {
      skipped = MAX(above, 0);
      i64 plane = y.size * x.size, rows = MIN(above + y.staged, y.size) - skipped;
      from_planes(turned, pixels + first * plane + skipped * x.size, plane, rows * x.size);
    }
    for (i64 i = 0; i < y.staged; i++) {
      i64 row = above + i, start = left * x.stride - x.before, j = 0;
      const T *from = (in_planes ? turned : pixels + first) + ((row - skipped) * x.size + start) * pitch;
      Pixel *to = staged + i * x.staged;
      if (row >= 0 && row < y.size) {
        for (; j < MIN(-start, x.staged); j++) EACH(p, PARTS) to[j].parts[p] = zeros();
        for (; j < MIN(x.size - start, x.staged); j++) copy_pixel(to + j, from + j * pitch);
      }
      for (; j < x.staged; j++) EACH(p, PARTS) to[j].parts[p] = zeros();
    }
    for (i64 i = 0; i < height; i++) {
      for (i64 j = 0, width = MIN(x.tile, x.count - left); j < width; j += STRIP) {
        Pixel sums[STRIP], *corner = staged + i * y.stride * x.staged + j * x.stride;
        int is_dense = x.stride == 1 && x.dilation == 1;
        if (is_dense && x.taps == 5) add_taps(sums, corner, weights, &y, x.staged, 5, 1, 1);
        else if (is_dense && x.taps == 7) add_taps(sums, corner, weights, &y, x.staged, 7, 1, 1);
        else if (x.stride == 2 && x.dilation == 1 && x.taps == 5) add_taps(sums, corner, weights, &y, x.staged, 5, 2, 1);
        else add_taps(sums, corner, weights, &y, x.staged, x.taps, x.stride, x.dilation);
        T *to = (in_planes ? turned : result + top * x.count * pitch + first) + (i * x.count + left + j) * pitch;
        EACH(k, STRIP) if (j + k < width) copy_pixel(to + k * pitch, sums + k);
      }
    }
    if (in_planes) to_planes(result + (first * y.count + top) * x.count, turned, y.count * x.count, height * x.count);
  }
}
