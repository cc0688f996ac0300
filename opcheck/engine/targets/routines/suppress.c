// Goes through each row of boxes, and keeps a live one unless it overlaps one that was kept, until `most` are.
// The operands are the boxes as (4, rows, size), which of them are alive, and the limit on the overlap.
enum { BLOCK = 4 * LANES };

typedef struct { T top[BLOCK], left[BLOCK], bottom[BLOCK], right[BLOCK], area[BLOCK]; } Boxes;

INLINE T side(T low, T high) { return high - low < 0 ? 0 : high - low; }

// A box with a NaN has NaN for its area, and so overlaps nothing.
INLINE int overlaps_any(const Boxes *kept, T top, T left, T bottom, T right, T area, T limit) {
  int found = 0;
#pragma omp simd reduction(| : found)
  for (int k = 0; k < BLOCK; k++) {
    T height = side(MAX(top, kept->top[k]), MIN(bottom, kept->bottom[k]));
    T shared = height * side(MAX(left, kept->left[k]), MIN(right, kept->right[k]));
    found |= shared / (area + kept->area[k] - shared) > limit;
  }
  return found;
}

void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 rows, i64 size, i64 most) {
  const T *corners = args[1], limit = *(const T *)args[3];
  const u8 *alive = args[2];
  u8 *stays = args[0];
  Boxes *kept = (Boxes *)scratch;
  __builtin_memset(stays + begin * size, 0, (end - begin) * size);
  for (i64 task = begin, all = rows * size; task < end; task++)
    for (i64 box = task * size, count = 0; box < (task + 1) * size && count < most; box++) {
      if (!alive[box]) continue;
      T top = corners[box], left = corners[all + box], bottom = corners[2 * all + box], right = corners[3 * all + box];
      T area = side(top, bottom) * side(left, right);
      i64 block = 0;
      while (block * BLOCK < count && !overlaps_any(kept + block, top, left, bottom, right, area, limit)) block++;
      if (block * BLOCK < count) continue;
      Boxes *last = kept + count / BLOCK;
      int k = count++ % BLOCK;
      if (!k) __builtin_memset(last, 0xff, sizeof *last);  // NaN
      last->top[k] = top, last->left[k] = left, last->bottom[k] = bottom, last->right[k] = right, last->area[k] = area;
      stays[box] = 1;
    }
}
