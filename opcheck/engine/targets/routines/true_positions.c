// The positions of the `count` true elements of a mask. There is one task.
enum { BLOCK = 64 };

void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 size, i64 count) {
  const u8 *mask = args[1];
  i64 *next = args[0], *last = next + count, start = 0;
  for (; start + BLOCK <= size; start += BLOCK) {
    u8 flags[BLOCK];
    for (int k = 0; k < BLOCK; k++) flags[k] = mask[start + k] != 0;
    u64 hits = 0;
    for (int k = 0; k < BLOCK; k += 8) {
      u64 eight;
      __builtin_memcpy(&eight, flags + k, 8);
      hits |= eight * 0x0102040810204080 >> 56 << k;  // the product gathers a bit from each byte
    }
    for (; hits && next < last; hits &= hits - 1) *next++ = start + __builtin_ctzll(hits);
  }
  for (; start < size && next < last; start++) *next = start, next += mask[start] != 0;
}
