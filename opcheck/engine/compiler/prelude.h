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
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define INF BITCAST(u32, f32, 0x7f800000)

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

INLINE $T mod_$T($T a, $T b) {
  $T rest = LIBM(fmod$f)(a, b);
  return rest == 0 ? LIBM(copysign$f)(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The functions below have no branches and call nothing, so loops over them vectorise. A GPU has its own.
INLINE $T fma_$T($T a, $T b, $T c) {
#if defined __FMA__ || defined __aarch64__
  return LIBM(fma$f)(a, b, c);
#else
  return a * b + c;
#endif
}

// Writes x as n log 2 + r, and returns e^r - 1 by its Taylor series. n + bias is left in the low bits.
INLINE $T reduced_expm1_$T($T x, int bias, u$bits *biased) {
  const $T shift = ($bits == 32 ? 0x1.8p23 : 0x1.8p52) + bias;
  $T shifted = fma_$T(x, 1.4426950408889634, shift), n = shifted - shift;
  *biased = BITCAST($T, u$bits, shifted);
#if $bits == 32
  $T r = fma_$T(n, -1.428606820309417e-6, fma_$T(n, -0.693145751953125, x)), p = 1. / 5040;
#else
  $T r = fma_$T(n, -1.9082149292705877e-10, fma_$T(n, -0.6931471803691238, x)), p = 1. / 6227020800;
  p = fma_$T(fma_$T(fma_$T(p, r, 1. / 479001600), r, 1. / 39916800), r, 1. / 3628800);
  p = fma_$T(fma_$T(fma_$T(p, r, 1. / 362880), r, 1. / 40320), r, 1. / 5040);
#endif
  p = fma_$T(fma_$T(fma_$T(fma_$T(fma_$T(p, r, 1. / 720), r, 1. / 120), r, 1. / 24), r, 1. / 6), r, 0.5);
  return fma_$T(p, r * r, r);
}

INLINE $T exp_$T($T x) {
#ifdef __CUDA_ARCH__
  return exp$f(x);
#else
  const $T low = $bits == 32 ? -104 : -746, high = $bits == 32 ? 89 : 710;
  u$bits n;  // 2^n is applied as two factors, which reach the denormals and infinity
  $T p = reduced_expm1_$T(x, 2 * $bias, &n);
  u$bits first = n >> 1 << $fraction, second = (n << $fraction) - first;
  $T y = fma_$T(p, BITCAST(u$bits, $T, first), BITCAST(u$bits, $T, first)) * BITCAST(u$bits, $T, second);
  y = x < low ? 0 : y;
  return x > high ? ($T)INF : y;
#endif
}

INLINE $T expm1_$T($T x) {
#ifdef __CUDA_ARCH__
  return expm1$f(x);
#else
  const $T low = -40, high = $bits == 32 ? 89 : 710;
  u$bits n;
  $T p = reduced_expm1_$T(x, $bias - 1, &n), half = BITCAST(u$bits, $T, n << $fraction);
  $T y = 2 * fma_$T(half, p, half - ($T)0.5);
  y = LIBM(fabs$f)(x) < ($T)1e-17 ? x : y;
  y = x < low ? -1 : y;
  return x > high ? ($T)INF : y;
#endif
}

INLINE $T tanh_$T($T x) {
#ifdef __CUDA_ARCH__
  return tanh$f(x);
#else
  $T twice = 2 * LIBM(fabs$f)(x), grown = expm1_$T(40 < twice ? 40 : twice);
  return LIBM(copysign$f)(grown / (grown + 2), x);
#endif
}

// Writes x as 2^n (1 + f), and uses log(1 + f) = 2 atanh(f / (2 + f)).
INLINE $T log_$T($T x) {
#ifdef __CUDA_ARCH__
  return log$f(x);
#else
  const $T smallest = $bits == 32 ? 0x1p-126 : 0x1p-1022, root_half = 0.7071067811865476;
  u$bits bits = BITCAST($T, u$bits, x < smallest ? x * ($T)0x1p54 : x);
  i$bits exponent = (i$bits)(bits - BITCAST($T, u$bits, root_half)) >> $fraction;
  $T n = ($T)(i32)exponent - (x < smallest ? ($T)54 : ($T)0);
  $T f = BITCAST(u$bits, $T, bits - ((u$bits)exponent << $fraction)) - 1, s = f / (2 + f), z = s * s;
#if $bits == 32
  $T p = 2. / 9;
#else
  $T p = fma_$T(fma_$T(fma_$T(2. / 21, z, 2. / 19), z, 2. / 17), z, 2. / 15);
  p = fma_$T(fma_$T(fma_$T(p, z, 2. / 13), z, 2. / 11), z, 2. / 9);
#endif
  p = fma_$T(fma_$T(fma_$T(p, z, 2. / 7), z, 2. / 5), z, 2. / 3);
  $T y = fma_$T(n, 0.6931471805599453, fma_$T(s, fma_$T(p, z, -f), f));
  y = x < ($T)INF ? y : x;
  return x == 0 ? ($T)-INF : x < 0 ? ($T)BITCAST(u32, f32, 0x7fc00000) : y;
#endif
}

INLINE $T log1p_$T($T x) {
#ifdef __CUDA_ARCH__
  return log1p$f(x);
#else
  $T sum = 1 + x, y = log_$T(sum), corrected = y + (x - (sum - 1)) / sum;
  return sum == 1 ? x : LIBM(fabs$f)(y) < ($T)INF ? corrected : y;
#endif
}

// The polynomials are least-squares fits: of erf(x) / x - 1 below 1, and of log erfc(x) from 1 to 4.
INLINE $T erf_$T($T x) {
#if defined __CUDA_ARCH__ || $bits == 64
  return LIBM(erf$f)(x);
#else
  $T z = x * x, magnitude = LIBM(fabsf)(x), t = (4 < magnitude ? 4 : magnitude) - 1;
  $T p = fma_$T(fma_$T(fma_$T(7.88249745e-5, z, -0.000801885501), z, 0.00518931216), z, -0.0268543288);
  p = fma_$T(fma_$T(fma_$T(p, z, 0.112835974), z, -0.37612626), z, 0.128379166);
  $T q = fma_$T(fma_$T(fma_$T(0.000173830209, t, -0.00178152986), t, 0.009831178), t, -0.041466374);
  q = fma_$T(fma_$T(fma_$T(q, t, -0.843126595), t, -2.63896608), t, -1.84960556);
  $T near = fma_$T(p, x, x), far = LIBM(copysignf)(1 - exp_$T(q), x);
  return magnitude < 1 ? near : far;
#endif
}

INLINE $T pow_$T($T x, $T y) {
#if defined __CUDA_ARCH__ || $bits == 64
  return LIBM(pow$f)(x, y);
#else
  f32 magnitude = LIBM(fabsf)(x), half = y / 2, size = exp_f64(y * log_f64(magnitude));
  size = (y == 0) | (x == 1) | ((x == -1) & (y == y)) ? 1 : size;
  size = (LIBM(rintf)(y) == y) & (LIBM(rintf)(half) != half) ? LIBM(copysignf)(size, x) : size;
  return (x < 0) & (magnitude < INF) & (LIBM(rintf)(y) != y) ? BITCAST(u32, f32, 0x7fc00000) : size;
#endif
}

INLINE $T logaddexp_$T($T a, $T b) {
  return a == b ? a + ($T)0.6931471805599453 : max_$T(a, b) + log1p_$T(exp_$T(-LIBM(fabs$f)(a - b)));
}
