// What generated C and CUDA share. It needs no header. Blank lines separate the blocks: the first always
// goes into a module, and each other one only if its function is used. A block with $T stands for two, one
// for each float type, in which $f is libm's suffix, and $bits, $fraction and $bias give the format.
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
typedef struct { f32 real, imag; } c64;
typedef struct { f64 real, imag; } c128;
#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX__
#define VECTOR_BYTES 32
#endif
// Code that is built quickly, for any x86, has no fused multiply-add, and leaves the rarer functions to libm.
#if !defined __CUDA_ARCH__ && (defined __FMA__ || defined __aarch64__)
#define CPU_WITH_FMA 1
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define INF BITCAST(u32, f32, 0x7f800000)
#define NOT_A_NUMBER BITCAST(u32, f32, 0x7fc00000)

INLINE c64 make_c64(f32 real, f32 imag) { c64 z = {real, imag}; return z; }

INLINE c128 make_c128(f64 real, f64 imag) { c128 z = {real, imag}; return z; }

INLINE f32 from_half(u16 h) {
#ifdef __CUDA_ARCH__
  f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;
#else
  i32 bits = (h & 0x7fff) << 13;
  i32 normal = bits + (bits >= 31 << 23 ? 224 << 23 : 112 << 23);
  f32 tiny = BITCAST(i32, f32, bits + (113 << 23)) - 0x1p-14f;
  return BITCAST(u32, f32, (bits < 1 << 23 ? BITCAST(f32, i32, tiny) : normal) | (u32)(h & 0x8000) << 16);
#endif
}

INLINE u16 to_half(f32 x) {
#ifdef __CUDA_ARCH__
  u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
#else
  // Adding a power of two 13 binades up makes the hardware round, and leaves the significand in the low bits.
  i32 bits = BITCAST(f32, i32, x), magnitude = bits & 0x7fffffff, finite = MIN(magnitude, 143 << 23);
  i32 exponent = finite & 0x7f800000;
  exponent = exponent > 113 << 23 ? exponent : 113 << 23;
  f32 sum = BITCAST(i32, f32, finite) + BITCAST(i32, f32, exponent + (13 << 23));
  i32 h = (BITCAST(f32, i32, sum) & 0xfff) + (exponent >> 13) - (113 << 10);
  return (magnitude > 0x7f800000 ? 0x7e00 : h) | (bits >> 16 & 0x8000);
#endif
}

INLINE f32 round_to_half(f32 x) {
#ifdef __CUDA_ARCH__
  return from_half(to_half(x));
#else
  i32 exponent = MIN(BITCAST(f32, i32, x) & 0x7f800000, 143 << 23);
  f32 step = BITCAST(i32, f32, (exponent > 113 << 23 ? exponent : 113 << 23) + (13 << 23));
  f32 rounded = (LIBM(fabsf)(x) + step) - step;
  return LIBM(copysignf)(rounded > 65504.0f ? INF : rounded, x);
#endif
}

// Between floats and halves, with the widest vectors that fit. `count` is a multiple of 4.
INLINE void convert_halves(f32 *floats, u16 *halves, int count, int widens) {
  int k = 0;
#if defined __F16C__ && defined VECTOR_BYTES
#define CONVERT_BY(lanes) \
  for (; k + lanes <= count; k += lanes) { \
    typedef f32 Floats __attribute__((vector_size(4 * lanes), may_alias)); \
    typedef u64 Halves __attribute__((vector_size(lanes == 4 ? 16 : 2 * lanes), aligned(2), may_alias)); \
    typedef u64 Four __attribute__((aligned(2), may_alias)); \
    Floats wide; \
    Halves narrow; \
    if (widens) { \
      narrow = lanes == 4 ? (Halves){*(Four *)(halves + k)} : *(Halves *)(halves + k); \
      asm("vcvtph2ps %1, %0" : "=v"(wide) : "vm"(narrow)); \
      *(Floats *)(floats + k) = wide; \
    } else { \
      wide = *(Floats *)(floats + k); \
      asm("vcvtps2ph $$0, %1, %0" : "=v"(narrow) : "v"(wide)); \
      if (lanes == 4) *(Four *)(halves + k) = narrow[0]; else *(Halves *)(halves + k) = narrow; \
    } \
  }
#if VECTOR_BYTES == 64
  CONVERT_BY(16)
#endif
  CONVERT_BY(8)
  CONVERT_BY(4)
#endif
  for (; k < count; k++) if (widens) floats[k] = from_half(halves[k]); else halves[k] = to_half(floats[k]);
}

INLINE void widen_halves(f32 *to, const u16 *from, int count) { convert_halves(to, (u16 *)from, count, 1); }

INLINE void narrow_halves(u16 *to, const f32 *from, int count) { convert_halves((f32 *)from, to, count, 0); }

// Sixteen bytes to and from 32 bits each.
INLINE void widen_bytes(i32 *to, const void *from, int is_signed) {
#ifdef __AVX512F__
  typedef i32 Wide __attribute__((vector_size(64), may_alias));
  typedef u8 Bytes __attribute__((vector_size(16), aligned(1), may_alias));
  Wide wide;
  if (is_signed) asm("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*(const Bytes *)from));
  else asm("vpmovzxbd %1, %0" : "=v"(wide) : "m"(*(const Bytes *)from));
  *(Wide *)to = wide;
#else
  for (int k = 0; k < 16; k++) to[k] = is_signed ? ((const i8 *)from)[k] : ((const u8 *)from)[k];
#endif
}

INLINE void narrow_bytes(void *to, const i32 *from) {
#ifdef __AVX512F__
  typedef i32 Wide __attribute__((vector_size(64), may_alias));
  typedef u8 Bytes __attribute__((vector_size(16), aligned(1), may_alias));
  asm("vpmovdb %1, %0" : "=m"(*(Bytes *)to) : "v"(*(const Wide *)from));
#else
  for (int k = 0; k < 16; k++) ((u8 *)to)[k] = from[k];
#endif
}

// Writes past the cache, which saves reading each line before it is overwritten. `alignment` is 32 or 64.
INLINE void stream(void *to, const void *from, int bytes, int alignment) {
#ifdef VECTOR_BYTES
  typedef f32 Wide __attribute__((vector_size(VECTOR_BYTES), may_alias));
  typedef f32 Narrow __attribute__((vector_size(32), may_alias));
  for (int k = 0; alignment == 32 && k < bytes / 32; k++) {
    Narrow vector = ((const Narrow *)from)[k];
    asm("vmovntps %1, %0" : "=m"(((Narrow *)to)[k]) : "v"(vector));
  }
  for (int k = 0; alignment == 64 && k < bytes / VECTOR_BYTES; k++) {
    Wide vector = ((const Wide *)from)[k];
    asm("vmovntps %1, %0" : "=m"(((Wide *)to)[k]) : "v"(vector));
  }
#else
  __builtin_memcpy(to, from, bytes);
#endif
}

INLINE void finish_streaming(void) {
#ifdef VECTOR_BYTES
  __builtin_ia32_sfence();
#endif
}

INLINE f32 from_bfloat(u16 h) { return BITCAST(u32, f32, (u32)h << 16); }

INLINE u16 to_bfloat(f32 x) {
  u32 bits = BITCAST(f32, u32, x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A float from which a second rounding gives what one rounding of x would.
INLINE f32 round_to_odd(f64 x) {
  f32 nearest = (f32)x;
  u32 toward_zero = BITCAST(f32, u32, nearest) - (LIBM(fabs)(nearest) > LIBM(fabs)(x));
  return BITCAST(u32, f32, toward_zero | (nearest != x));
}

// Hides that a value is small. When NVRTC 13.0 can see it, it miscompiles sums of int8 times uint8.
INLINE i32 opaque(i32 x) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(x));
#endif
  return x;
}

INLINE u64 power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

INLINE u64 signed_power(i64 base, i64 exponent) {
  return exponent >= 0 ? power(base, exponent) : base == 1 || base == -1 ? power(base, exponent & 1) : 0;
}

// No CPU divides vectors of integers, but a float with twice the bits gives the same quotient. b is not 0.
INLINE i64 quotient(i64 a, i64 b, int bits, int is_signed) {
#if CPU_WITH_FMA
  if (!__builtin_constant_p(b) && bits <= 16) return (i32)((f32)(i32)a / (f32)(i32)b);
  if (!__builtin_constant_p(b) && is_signed) return (i32)((f64)(i32)a / (f64)(i32)b);
  if (!__builtin_constant_p(b)) return (u32)((f64)(u32)a / (f64)(u32)b);
#endif
  return is_signed ? (i64)((i32)a / (i32)b) : (i64)((u32)a / (u32)b);
}

// At least `low`, which is 0 or less. Against a constant, gcc takes two instructions for floats and one for bits.
INLINE $T raised_$T($T x, $T low) {
  i$bits bits = BITCAST($T, i$bits, x), positive = bits > 0 ? bits : 0;
  return BITCAST(u$bits, $T, low == 0 ? positive : MIN((u$bits)bits, BITCAST($T, u$bits, low)));
}

// NaN gives 0.
INLINE $T saturated_$T($T x, $T low, $T high) {
  i$bits bits = BITCAST($T, i$bits, raised_$T(x, low)), bounded = MIN(bits, BITCAST($T, i$bits, high));
  return x == x ? BITCAST(i$bits, $T, bounded) : 0;
}

// At least `low`, but 0 for NaN and from `end` on.
INLINE $T raised_or_zero_$T($T x, $T low, $T end) {
  $T raised = raised_$T(x, low);
  return x < end ? raised : 0;
}

INLINE $T max_$T($T a, $T b) {
#if __CUDA_ARCH__ >= 800 && $bits == 32
  $T x; asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b)); return x;
#else
  $T larger = a > b ? a : b;
  return a != a ? a : larger;
#endif
}

INLINE $T min_$T($T a, $T b) {
#if __CUDA_ARCH__ >= 800 && $bits == 32
  $T x; asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b)); return x;
#else
  $T smaller = a < b ? a : b;
  return a != a ? a : smaller;
#endif
}
