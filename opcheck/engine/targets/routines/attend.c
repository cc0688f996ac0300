// softmax(where(kept, queries keys * scale + bias, fill)) values, with only a few rows of scores at a time.
//
// A task is some rows of one matrix. Five operands are each followed by the offsets of their rows.
enum { LINE = 64 / sizeof(T), RUN = 384 };
enum { NO_ROWS, ROWS_OF_NAN, ROWS_WITHOUT_KEYS };  // whose weights are set to 0
typedef i32 Words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef struct { const T *data; const i64 *rows; } Rows;

// No score of tame operands comes near FAINT, so a key that is HIDDEN has a weight of 0 beside one above that.
#define TAME 0x1p40f
#define FAINT -0x1p110f
#define HIDDEN -0x1p120f

#define LINES(count) for (i64 at = 0; at < count; at += LINE) SIMD() for (int k = 0; k < LINE; k++)
#define FOLD(lanes, combined) \
  _Pragma("GCC unroll 4") for (int half = LINE / 2; half; half /= 2) SIMD() for (int k = 0; k < half; k++) { \
    __auto_type a = lanes[k]; __auto_type b = lanes[k + half]; lanes[k] = combined; \
  }

// Rows are at least a line long, and the last line steps back.
static int are_tame(Rows x, i64 first, i64 count, i64 length) {
  Words most = {0};
  for (i64 i = first; i < first + count; i++)
    for (i64 at = 0; at < length; at += LANES) {
      Words size = *(const Words *)(x.data + x.rows[i] + MIN(at, length - LANES)) & 0x7fffffff;
      most |= size >= BITCAST(T, i32, TAME);
    }
  i32 any = 0;
  EACH(k, LANES) any |= most[k];
  return !any;
}

// The keys as columns, and zeros up to a whole line. Compilers turn each block with shuffles.
static void turn(T *to, i64 pitch, const T *data, const i64 *rows, i64 keys, i64 depth) {
  for (i64 i = 0; i < depth; i++) LINES(LINE) to[i * pitch + ROUND_UP(keys, LINE) - LINE + k] = 0;
  for (i64 done = 0; done < keys; done += LINE)
    for (i64 deep = 0; deep < depth; deep += LINE) {
      const i64 key = MIN(done, keys - LINE), first = MIN(deep, depth - LINE), *own = rows + key;
      T block[LINE * LINE];
      LINES(LINE) EACH(c, LINE) block[k * LINE + c] = data[own[c] + first + k];
      EACH(i, LINE) LINES(LINE) to[(first + i) * pitch + key + k] = block[i * LINE + k];
    }
}

// From there on, and from `least` at the earliest, all of a row's keys are hidden.
INLINE i64 reach_of(const T *bias, const i32 *kept, T fill, i64 least, i64 end) {
  for (; end - LINE >= least; end -= LINE) {
    i32 seen[LINE];
    const T *added = bias + end - LINE;
    const i32 *is_kept = kept + end - LINE;
    LINES(LINE) seen[k] = is_kept[k] & !(added[k] <= HIDDEN) | !is_kept[k] & !(fill <= HIDDEN);
    FOLD(seen, a | b)
    if (seen[0]) break;
  }
  return end;
}

// Returns the highest score. `count` is at least a line, and the last line steps back.
INLINE T softmax(T *row, const T *bias, const i32 *kept, T scale, T fill, i64 count, i64 zeroed) {
  T peaks[LINE], last[LINE], totals[LINE] = {0};
#define SCORE(at) ({ T score = row[at] * scale + bias[at]; kept[at] ? score : fill; })
  LINES(LINE) peaks[k] = last[k] = SCORE(count - LINE + k);
  LINES(count - LINE) {
    T score = row[at + k] = SCORE(at + k);
    peaks[k] = MAX(score, peaks[k]);
  }
  LINES(LINE) row[count - LINE + k] = last[k], row[count + k] = -INF;
  FOLD(peaks, MAX(a, b))
  const T peak = peaks[0];
  int is_zero = zeroed == ROWS_WITHOUT_KEYS && peak == -INF;
  for (i64 k = 0; is_zero && k < count; k++) is_zero = row[k] == -INF;
  LINES(count) totals[k] += row[at + k] = exp_f32(row[at + k] - peak);
  FOLD(totals, a + b)
  const T inverse = 1 / totals[0];
  if (is_zero || (zeroed == ROWS_OF_NAN && inverse != inverse)) LINES(count) row[at + k] = 0;
  else LINES(count) row[at + k] *= inverse;
  return peak;
}

void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 rows, i64 together, i64 depth, i64 keys, i64 pitch,
             i64 width, i64 zeroed, Multiply *multiply) {
  const Rows q = {args[1], args[2]}, key = {args[3], args[4]}, v = {args[5], args[6]}, bias = {args[7], args[8]};
  const i32 *kept = args[9];
  const i64 *kept_rows = args[10], wide = ROUND_UP(width, LINE), chunks = CEIL_DIV(rows, together);
  const T scale = ((T *)args[11])[0], fill = ((T *)args[11])[1];
  T *own_keys = (T *)scratch, *values = own_keys + depth * pitch, *scores = values + keys * wide;
  T *sums = scores + together * pitch;
  i64 offsets[together], *held = HELD(scratch);
  Run runs[CEIL_DIV(MAX(depth, keys), RUN)];
  for (i64 task = begin; task < end; task++) {
    i64 matrix = task / chunks, top = task % chunks * together, height = MIN(together, rows - top), reach = LINE;
    top += matrix * rows;
    if (held[0] != matrix + 1) {
      held[0] = matrix + 1, held[1] = -1;
      turn(own_keys, pitch, key.data, key.rows + matrix * keys, keys, depth);
      for (i64 i = 0; i < keys; i++) {
        LINES(LINE) values[(i + 1) * wide - LINE + k] = 0;
        copy(values + i * wide, v.data + v.rows[matrix * keys + i], width);
      }
    }
    for (i64 i = top + height; i-- > top && reach + LINE <= keys;)
      reach = reach_of(bias.data + bias.rows[i], kept + kept_rows[i], fill, reach, keys);
    if (reach + LINE > keys) reach = keys;
    if (reach < keys && held[1] < 0)
      held[1] = are_tame(key, matrix * keys, keys, depth) && are_tame(v, matrix * keys, keys, width);
    if (reach < keys && !(held[1] && are_tame(q, top, height, depth))) reach = keys;
    for (i64 i = 0; i < height; i++) offsets[i] = q.rows[top + i] * sizeof(T);
    for (int is_faint = 1; is_faint; reach = is_faint ? keys : reach) {
      multiply(height, reach, q.data, offsets, runs, in_runs(runs, depth, RUN), sizeof(T), own_keys, pitch,
               scores, pitch, NOTHING_AHEAD);
      is_faint = 0;
      for (i64 i = 0; i < height; i++) {
        T peak = softmax(scores + i * pitch, bias.data + bias.rows[top + i], kept + kept_rows[top + i], scale, fill, reach,
                         zeroed);
        is_faint |= reach < keys && !(peak > FAINT);
      }
    }
    for (i64 i = 0; i < height; i++) offsets[i] = i * pitch * sizeof(T);
    T *result = (T *)args[0] + top * width;
    multiply(height, width, scores, offsets, runs, in_runs(runs, reach, RUN), sizeof(T), values, wide,
             wide == width ? result : sums, wide, NOTHING_AHEAD);
    for (i64 i = 0; i < height && wide != width; i++) copy(result + i * width, sums + i * wide, width);
  }
}
