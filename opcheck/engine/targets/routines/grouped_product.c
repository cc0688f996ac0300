// Each row times the matrix of its group. The matrices come as strips of columns, and a task is one strip.
enum { MOST_TOGETHER = 48, LONGEST_RUN = 768 };

// Each row of the left operand serves `repeats` rows of the result. A group out of range is clamped.
void ROUTINE(void **args, i64 begin, i64 end, char *scratch, i64 rows, i64 repeats, i64 groups, i64 depth, i64 width,
             i64 strip, Multiply *multiply) {
  const i64 *group_of = args[3], strips = CEIL_DIV(width, strip);
  T *sums = (T *)scratch, *result = args[0];
  i64 *places = (i64 *)(sums + MOST_TOGETHER * strip), listed = -1, count = 0, offsets[MOST_TOGETHER];
  Run *runs = (Run *)(places + rows + 1);
  const i64 run_count = in_runs(runs, depth, LONGEST_RUN);
  for (i64 task = begin; task < end; task++) {
    i64 group = task / strips, first = task % strips * strip, columns = MIN(strip, width - first);
    if (group != listed) {
      listed = group, count = 0;
      for (i64 row = 0; row < rows; row++) places[count] = row, count += MIN(MAX(group_of[row], 0), groups - 1) == group;
    }
    for (i64 done = 0; done < count; done += MOST_TOGETHER) {
      i64 height = MIN(MOST_TOGETHER, count - done);
      for (i64 k = 0; k < height; k++) offsets[k] = places[done + k] / repeats * depth * sizeof(T);
      multiply(height, columns, args[1], offsets, runs, run_count, sizeof(T), (const T *)args[2] + task * depth * strip,
               strip, sums, strip, NOTHING_AHEAD);
      for (i64 k = 0; k < height; k++)
        __builtin_memcpy(result + places[done + k] * width + first, sums + k * strip, columns * sizeof(T));
    }
  }
}
