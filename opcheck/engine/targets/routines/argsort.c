// Where the first `count` elements of each row's stable order stand. The time is linear in the row's length.
typedef __typeof__(__builtin_choose_expr(sizeof(T) == 4, (i32)0, (i64)0)) Key;
typedef Key Keys __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef struct { Key *keys; u32 *places; } List;

#define LAST_KEY ((Key)(~0ULL >> (65 - 8 * sizeof(Key))))
enum { RANKED_UP_TO = 10 * LANES, DIGIT_BITS = 11, BLOCK = 32 };

// A signed integer that sorts as x does. Both zeros are one key, and NaN is the last. `flip` is 0 or -1.
INLINE Key key_of(T x, Key flip) {
  Key bits = ((union { T value; Key bits; }){x + 0}).bits;
  if ((T)0.5) bits = x != x ? LAST_KEY : bits ^ (bits >> (8 * sizeof(Key) - 1) & LAST_KEY);
  return bits ^ flip ^ ((T)-1 > 0 ? ~LAST_KEY : 0);
}

// Counts the keys that come before each one, a vector at a time, which for few keys beats any branching sort.
INLINE void sort_by_ranks(List from, List to, i64 size) {
  Keys lanes;
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  for (i64 start = 0; start < size; start += LANES) {
    Keys own = *(Keys *)(from.keys + start), ranks = {0};
    i64 stop = MIN(start + LANES, size), k = 0;
    for (; k < start; k++) ranks -= from.keys[k] <= own;
    for (; k < stop; k++) ranks -= (from.keys[k] < own) | (from.keys[k] == own) & ((Key)(k - start) < lanes);
    for (; k < size; k++) ranks -= from.keys[k] < own;
    for (k = start; k < stop; k++) to.keys[ranks[k - start]] = from.keys[k], to.places[ranks[k - start]] = from.places[k];
  }
}

// A radix sort from the lowest digit up, over only the bits in which the keys differ.
static List sort_by_digits(List from, List to, i64 size) {
  Key least = LAST_KEY;
  for (i64 k = 0; k < size; k++) least = MIN(least, from.keys[k]);
  u64 differing = 0;
  for (i64 k = 0; k < size; k++) differing |= (u64)from.keys[k] - least;
  if (!differing) return from;
  int low = __builtin_ctzll(differing), high = 64 - __builtin_clzll(differing), most = size < 2048 ? 8 : DIGIT_BITS;
  int passes = (high - low + most - 1) / most, bits = (high - low + passes - 1) / passes;
  for (u32 mask = (1 << bits) - 1, next[1 << DIGIT_BITS]; low < high; low += bits) {
    __builtin_memset(next, 0, sizeof(u32) << bits);
    for (i64 k = 0; k < size; k++) next[((u64)from.keys[k] - least) >> low & mask]++;
    for (u32 digit = 0, total = 0; digit <= mask; digit++) total += next[digit], next[digit] = total - next[digit];
    for (i64 k = 0; k < size; k++) {
      Key key = from.keys[k];
      u32 slot = next[((u64)key - least) >> low & mask]++;
      to.keys[slot] = key, to.places[slot] = from.places[k];
    }
    List sorted = to;
    to = from, from = sorted;
  }
  return from;
}

// Returns whichever of the two lists ends up sorted.
static List sort(List list, List spare, i64 size) {
  if (size > RANKED_UP_TO) return sort_by_digits(list, spare, size);
  sort_by_ranks(list, spare, size);
  return spare;
}

// The least key of each of several interleaved groups.
INLINE void least_of_groups(const T *restrict row, i64 size, Key flip, i64 groups, Key *restrict least) {
  for (i64 start = 0; start + groups <= size; start += groups)
    for (i64 group = 0; group < groups; group += LANES)
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        Key key = key_of(row[start + group + lane], flip), earlier = least[group + lane];
        least[group + lane] = MIN(key, start ? earlier : LAST_KEY);
      }
}

// Lists the elements up to the bound, and returns how many. After `count` of them, a tie with it cannot win.
INLINE i64 list_up_to(const T *row, i64 size, Key flip, Key bound, i64 count, List list) {
  i64 found = 0;
  for (i64 next = 0; next < size && (found < count || bound != ~LAST_KEY); next += BLOCK) {
    i64 start = MIN(next, size - BLOCK);  // the last block steps back
    Key limit = bound - (found >= count);
    u32 hits = 0;
#pragma omp simd reduction(| : hits)
    for (int lane = 0; lane < BLOCK; lane++) hits |= (u32)(key_of(row[start + lane], flip) <= limit) << lane;
    for (hits &= ~0u << (next - start); hits; hits &= hits - 1) {
      i64 place = start + __builtin_ctz(hits);
      list.keys[found] = key_of(row[place], flip), list.places[found++] = place;
    }
  }
  return found;
}

void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 size, i64 count, i64 descending) {
  i64 room = ROUND_UP(size, 16) + 16, groups = ROUND_UP(MAX(2 * count, MIN(size / 32, 4 * LANES)), LANES);
  Key *keys = (Key *)scratch, flip = -descending;
  List list = {keys, (u32 *)(keys + 2 * room)}, spare = {keys + room, list.places + room};
  for (i64 task = begin; task < end; task++) {
    const T *row = (const T *)args[1] + task * size;
    i64 listed = size;
    if (size >= 3 * groups && size >= BLOCK) {
      // `count` groups hold a key up to this bound, so no later key is wanted. Few others are within it.
      least_of_groups(row, size, flip, groups, list.keys);
      listed = list_up_to(row, size, flip, sort(list, spare, groups).keys[count - 1], count, list);
    } else {
      for (i64 k = 0; k < size; k++) list.keys[k] = key_of(row[k], flip), list.places[k] = k;
    }
    const u32 *places = sort(list, spare, listed).places;
    for (i64 k = 0; k < count; k++) ((i64 *)args[0])[task * count + k] = places[k];
  }
}
