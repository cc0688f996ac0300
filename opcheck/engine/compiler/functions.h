// The prelude's float functions, in blocks like those of prelude.h. They have no branches and call nothing, so
// loops over them vectorise. A GPU has its own. POLYNOMIAL(x, c0, c1, ...) is expanded by Horner's rule, in
// the function's own type. tools/fit_polynomials.py gives the coefficients that no Taylor series does.
INLINE $T fma_$T($T a, $T b, $T c) {
#if CPU_WITH_FMA
  return LIBM(fma$f)(a, b, c);
#else
  return a * b + c;
#endif
}

// Takes from x the multiple of y that is nearest to it, or as near as 53 bits tell. For floats this is exact.
INLINE f64 less_multiple(f64 x, f64 y, f64 inverse) { return fma_f64(-LIBM(rint)(x * inverse), y, x); }

INLINE $T fmod_$T($T x, $T y) {
#if CPU_WITH_FMA && $bits == 32
  f64 rest = LIBM(fabsf)(x), divisor = LIBM(fabsf)(y), inverse = 1 / divisor;
  // Each step takes 51 bits off the quotient, which has at most 277.
  rest = less_multiple(less_multiple(less_multiple(rest, divisor, inverse), divisor, inverse), divisor, inverse);
  rest = less_multiple(less_multiple(less_multiple(rest, divisor, inverse), divisor, inverse), divisor, inverse);
  f32 nearest = rest, size = nearest < 0 ? nearest + LIBM(fabsf)(y) : nearest;
  return LIBM(fabsf)(x) < LIBM(fabsf)(y) ? x : LIBM(copysignf)(size, x);
#else
  return LIBM(fmod$f)(x, y);
#endif
}

INLINE $T mod_$T($T a, $T b) {
  $T rest = fmod_$T(a, b), wrapped = (rest < 0) != (b < 0) ? rest + b : rest;
  return rest == 0 ? LIBM(copysign$f)(rest, b) : wrapped;
}

// Writes x as n log 2 + r, and returns e^r - 1. n + bias is left in the low bits.
INLINE $T reduced_expm1_$T($T x, int bias, u$bits *biased) {
  const $T shift = ($bits == 32 ? 0x1.8p23 : 0x1.8p52) + bias;
  $T shifted = fma_$T(x, 1.4426950408889634, shift), n = shifted - shift;
  *biased = BITCAST($T, u$bits, shifted);
#if $bits == 32
  $T r = fma_$T(n, -1.428606820309417e-6, fma_$T(n, -0.693145751953125, x));
  $T p = POLYNOMIAL(r, 0.49999994, 0.16666521, 0.04166828, 0.0083686905, 0.0013819513);
#else
  $T r = fma_$T(n, -1.9082149292705877e-10, fma_$T(n, -0.6931471803691238, x));
  $T p = POLYNOMIAL(r, 0.5, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                    1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
#endif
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
  $T y = fma_$T(p, BITCAST(u$bits, $T, first), BITCAST(u$bits, $T, first));
  y = fma_$T(y, BITCAST(u$bits, $T, second), 0);  // AMD's plain multiplication is slow if it gives a denormal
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

// 2^(a b) - 1, for a product between -126 and 127.
INLINE f32 exp2m1(f32 a, f32 b) {
  const f32 shift = 0x1.8p23f + 127;
  f32 shifted = fma_f32(a, b, shift), r = fma_f32(a, b, shift - shifted);
  f32 power = BITCAST(u32, f32, BITCAST(f32, u32, shifted) << 23);
  f32 p = POLYNOMIAL(r, 0.6931472, 0.24022649, 0.055503674, 0.00961831, 0.0013387384, 0.00015382534);
  return fma_f32(power * r, p, power - 1);
}

INLINE $T tanh_$T($T x) {
#ifdef __CUDA_ARCH__
  return tanh$f(x);
#else
  $T size = LIBM(fabs$f)(x), bounded = 20 < size ? 20 : size;
#if $bits == 32
  $T grown = exp2m1(bounded, 2.8853900817779268);
#else
  $T grown = expm1_$T(2 * bounded);
#endif
  return LIBM(copysign$f)(grown / (grown + 2), x);
#endif
}

// (e^|x| - 1) / 2, which stays finite as long as sinh does.
INLINE $T half_expm1_$T($T x) {
  u$bits n;
  $T size = LIBM(fabs$f)(x), p = reduced_expm1_$T(size, $bias - 3, &n), eighth = BITCAST(u$bits, $T, n << $fraction);
  return size > ($bits == 32 ? 90 : 711) ? ($T)INF : 4 * fma_$T(eighth, p, eighth - ($T)0.125);
}

INLINE $T sinh_$T($T x) {
#if CPU_WITH_FMA
  $T half = half_expm1_$T(x), bounded = ($T)1e20 < half ? ($T)1e20 : half;
  return LIBM(fabs$f)(x) < ($T)1e-17 ? x : LIBM(copysign$f)(half + bounded / (2 * bounded + 1), x);
#else
  return LIBM(sinh$f)(x);
#endif
}

INLINE $T cosh_$T($T x) {
#if CPU_WITH_FMA
  $T half = half_expm1_$T(x) + ($T)0.5;
  return half + ($T)0.25 / half;
#else
  return LIBM(cosh$f)(x);
#endif
}

// Writes x as 2^n times what it returns, which is within a factor of the root of 2 from 1.
INLINE $T split_$T($T x, $T *n) {
  const $T smallest = $bits == 32 ? 0x1p-126 : 0x1p-1022, root_half = 0.7071067811865476;
  u$bits bits = BITCAST($T, u$bits, x < smallest ? x * ($T)0x1p54 : x);
  i$bits exponent = (i$bits)(bits - BITCAST($T, u$bits, root_half)) >> $fraction;
  *n = ($T)(i32)exponent - (x < smallest ? ($T)54 : ($T)0);
  return BITCAST(u$bits, $T, bits - ((u$bits)exponent << $fraction));
}

// Uses log(1 + f) = 2 atanh(f / (2 + f)).
INLINE $T log_$T($T x) {
#ifdef __CUDA_ARCH__
  return log$f(x);
#else
  $T n, f = split_$T(x, &n) - 1, s = f / (2 + f), z = s * s;
#if $bits == 32
  $T p = POLYNOMIAL(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
#else
  $T p = POLYNOMIAL(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21);
#endif
  $T y = fma_$T(n, 0.6931471805599453, fma_$T(s, fma_$T(p, z, -f), f));
  y = x < ($T)INF ? y : x;
  return x == 0 ? ($T)-INF : x < 0 ? ($T)NOT_A_NUMBER : y;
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

INLINE $T asinh_$T($T x) {
#if CPU_WITH_FMA
  $T size = LIBM(fabs$f)(x), square = x * x, grown = size + square / (1 + LIBM(sqrt$f)(1 + square));
  $T y = log1p_$T(size > ($T)1e17 ? size : grown) + (size > ($T)1e17 ? ($T)0.6931471805599453 : 0);
  return LIBM(copysign$f)(y, x);
#else
  return LIBM(asinh$f)(x);
#endif
}

INLINE $T acosh_$T($T x) {
#if CPU_WITH_FMA
  $T excess = x - 1, grown = excess + LIBM(sqrt$f)(excess * (x + 1));
  $T y = log1p_$T(x > ($T)1e17 ? x : grown) + (x > ($T)1e17 ? ($T)0.6931471805599453 : 0);
  return x < 1 ? ($T)NOT_A_NUMBER : y;
#else
  return LIBM(acosh$f)(x);
#endif
}

INLINE $T atanh_$T($T x) {
#if CPU_WITH_FMA
  $T size = LIBM(fabs$f)(x);
  return LIBM(copysign$f)(log1p_$T(2 * size / (1 - size)) / 2, x);
#else
  return LIBM(atanh$f)(x);
#endif
}

// The polynomial is log2(erfc(x)) / x.
INLINE $T erf_$T($T x) {
#if defined __CUDA_ARCH__ || $bits == 64
  return LIBM(erf$f)(x);
#else
  f32 size = LIBM(fabsf)(x), t = 4 < size ? 4 : size;
  f32 slope = POLYNOMIAL(t, -1.627907, -0.9184447, -0.14832157, 0.02785221, -0.00026511136, -0.0018281669,
                         0.00055735366, -5.9753827e-05);
  return LIBM(copysignf)(exp2m1(t, slope), x);
#endif
}

// Writes |x| / pi as n + r, with r within about a half of 0. Returns r, and leaves n's parity in the top bit.
// 1 / pi is high + low. For a large x, its leading bits would add only whole turns, so they are left out.
INLINE f64 half_turns(f32 x, u32 *odd) {
  f64 a = LIBM(fabsf)(x), high = 0x1.45f306dc9c883p-2, low = -0x1.6b01ec5417056p-56;
  high = a < 0x1p44 ? high : 0x1.b727220a94fe1p-24, low = a < 0x1p44 ? low : 0x1.d5f47d4d37703p-79;
  high = a < 0x1p65 ? high : 0x1.1054a7f09d5f4p-43, low = a < 0x1p65 ? low : 0x1.f534ddc0db629p-97;
  high = a < 0x1p86 ? high : 0x1.fc2757d1f534ep-65, low = a < 0x1p86 ? low : -0x1.1f924eb53361ep-120;
  high = a < 0x1p107 ? high : 0x1.7d1f534ddc0dbp-85, low = a < 0x1p107 ? low : 0x1.8a5664f10e410p-139;
  f64 shifted = fma_f64(a, high, 0x1.8p52);
  *odd = (u32)BITCAST(f64, u64, shifted) << 31;
  return fma_f64(a, low, fma_f64(a, high, 0x1.8p52 - shifted));
}

// sin(pi r), with its sign flipped by the top bit of `flip`.
INLINE f32 sin_pi(f64 r, u32 flip) {
  f32 angle = r * 3.141592653589793, z = angle * angle;
  f32 y = fma_f32(angle * z, POLYNOMIAL(z, -0.16666658, 0.00833303, -0.00019806842, 2.5994661e-06), angle);
  y = 1 < LIBM(fabsf)(y) ? LIBM(copysignf)(1, y) : y;
  return BITCAST(u32, f32, BITCAST(f32, u32, y) ^ flip & 1u << 31);
}

INLINE $T sin_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  u32 odd;
  f64 r = half_turns(x, &odd);
  return sin_pi(r, odd ^ BITCAST(f32, u32, x));
#else
  return LIBM(sin$f)(x);
#endif
}

INLINE $T cos_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  u32 odd;
  f64 r = half_turns(x, &odd);
  return sin_pi(0.5 - LIBM(fabs)(r), odd);
#else
  return LIBM(cos$f)(x);
#endif
}

INLINE $T tan_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  u32 odd;
  f64 r = half_turns(x, &odd);
  return sin_pi(r, BITCAST(f32, u32, x)) / sin_pi(0.5 - LIBM(fabs)(r), 0);
#else
  return LIBM(tan$f)(x);
#endif
}

// asin |x| up to a half, and beyond that half of acos |x|.
INLINE f32 reduced_asin(f32 x) {
  f32 size = LIBM(fabsf)(x), far = fma_f32(size, -0.5, 0.5), root = LIBM(sqrtf)(far);
  f32 z = size > 0.5f ? far : x * x, sine = size > 0.5f ? root : size;
  return fma_f32(sine * z, POLYNOMIAL(z, 0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306), sine);
}

INLINE $T asin_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  f32 angle = reduced_asin(x);
  return LIBM(copysignf)(LIBM(fabsf)(x) > 0.5f ? fma_f32(angle, -2, 1.5707963267948966) : angle, x);
#else
  return LIBM(asin$f)(x);
#endif
}

INLINE $T acos_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  f32 angle = LIBM(copysignf)(reduced_asin(x), x), far = fma_f32(angle, 2, x < 0 ? 3.141592653589793f : 0);
  return LIBM(fabsf)(x) > 0.5f ? far : 1.5707963267948966f - angle;
#else
  return LIBM(acos$f)(x);
#endif
}

// The angle of a slope of `ratio`, from 0 to 1, or if `steep` of its reciprocal.
INLINE f32 reduced_atan(f32 ratio, int steep) {
  f32 z = ratio * ratio;
  f32 p = POLYNOMIAL(z, -0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652,
                     0.0029203598);
  f32 angle = fma_f32(ratio * z, p, ratio);
  return steep ? 1.5707963267948966f - angle : angle;
}

INLINE $T atan_$T($T x) {
#if CPU_WITH_FMA && $bits == 32
  f32 size = LIBM(fabsf)(x), inverse = 1 / size;
  return LIBM(copysignf)(reduced_atan(size > 1 ? inverse : size, size > 1), x);
#else
  return LIBM(atan$f)(x);
#endif
}

INLINE $T atan2_$T($T y, $T x) {
#if CPU_WITH_FMA && $bits == 32
  f32 rise = LIBM(fabsf)(y), run = LIBM(fabsf)(x), ratio = (rise > run ? run : rise) / (rise > run ? rise : run);
  f32 angle = reduced_atan(rise == run ? (rise == 0 ? 0.0f : 1.0f) : ratio, rise > run);
  return LIBM(copysignf)(BITCAST(f32, i32, x) < 0 ? 3.141592653589793f - angle : angle, y);
#else
  return LIBM(atan2$f)(y, x);
#endif
}

// 2^(y (n + log2 f)), for f near 1, to 27 bits. So a power that float32 can hold, such as 3^2, comes out exact.
INLINE f64 power_by_parts(f64 n, f64 f, f64 y) {
  const f64 shift = 0x1.8p52 + 1023;
  f64 s = (f - 1) / (f + 1), z = s * s, series = POLYNOMIAL(z, 1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13);
  f64 exponent = y * fma_f64(s * 2.8853900817779268, series, n);
  f64 bounded = 200 < LIBM(fabs)(exponent) ? LIBM(copysign)(200.0, exponent) : exponent;
  f64 shifted = bounded + shift, r = (bounded - (shifted - shift)) * 0.6931471805599453;
  f64 p = POLYNOMIAL(r, 1, 1, 0.5, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  return p * BITCAST(u64, f64, BITCAST(f64, u64, shifted) << 52);
}

// Each choice stands alone and compares numbers: gcc vectorises neither nested ones nor booleans of a constant y.
INLINE $T pow_$T($T x, $T y) {
#if CPU_WITH_FMA && $bits == 32
  f32 size = LIBM(fabsf)(x), n, fraction = split_f32(size, &n), finite_x = size < INF ? x : 0;
  n = size == 0 ? -INF : n;
  n = size < INF ? n : size;
  f32 finite_y = LIBM(fabsf)(y) == INF ? 0 : y, exponent = size == 1 ? finite_y : y;
  exponent = x == 1 ? 0 : exponent;
  f32 result = power_by_parts(n, fraction, exponent), sign = LIBM(fabsf)(y - 2 * LIBM(truncf)(y / 2)) == 1 ? x : 0;
  result = LIBM(copysignf)(exponent == 0 ? 1 : result, sign);
  f32 unless_whole = LIBM(rintf)(y) == y ? 0 : finite_x;
  return unless_whole < 0 ? NOT_A_NUMBER : result;
#else
  return LIBM(pow$f)(x, y);
#endif
}

INLINE $T logaddexp_$T($T a, $T b) {
  return a == b ? a + ($T)0.6931471805599453 : max_$T(a, b) + log1p_$T(exp_$T(-LIBM(fabs$f)(a - b)));
}
