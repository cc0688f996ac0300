// What comes before each routine. T is the element type of its first operand, and ROUTINE is its name.
// A routine is called as a kernel is, for some of its tasks, and is also given its sizes. args[0] is its result.
typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(count, unit) (((count) + (unit) - 1) / (unit) * (unit))
