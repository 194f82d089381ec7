// The functions of a model, operation for operation as math.go in package program has them. None branches, so a host vectorises them.
#pragma once

#include "language.h"

namespace rb::model {

using go::from_bits, go::less, go::opaque, go::to_bits;

#if RB_DEVICE
#define RB_LIBM(name) ::name
#else
#define RB_LIBM(name) __builtin_##name
#endif

RB_INLINE float fma(float x, float y, float z) { return RB_LIBM(fmaf)(x, y, z); }
RB_INLINE double fma(double x, double y, double z) { return RB_LIBM(fma)(x, y, z); }
RB_INLINE i64 fma(i64 x, i64 y, i64 z) { return go::add(go::mul(x, y), z); }
RB_INLINE double floor(double x) { return RB_LIBM(floor)(x); }
RB_INLINE double round_to_even(double x) { return RB_LIBM(rint)(x); }
RB_INLINE double sqrt(double x) { return RB_LIBM(sqrt)(x); }
RB_INLINE double magnitude(double x) { return RB_LIBM(fabs)(x); }
RB_INLINE double not_a_number() { return from_bits(u64(0x7ff8) << 48); }
RB_INLINE double infinity() { return from_bits(u64(0x7ff) << 52); }

constexpr double kLn2High = 0x1.62e42fefa39efp-1, kLn2Low = 0x1.abc9e3b39803fp-56, kLog2E = 0x1.71547652b82fep0;
constexpr double kHalfPiHigh = 0x1.921fb54442d18p0, kHalfPiLow = 0x1.1a62633145c07p-54, kTwoOverPi = 0x1.45f306dc9c883p-1;
constexpr double kRounder = 0x1.8p52, kLargest = 0x1.fffffffffffffp1023;

template <class... Coefficients>
RB_INLINE double polynomial(double x, double sum, Coefficients... rest) {
  ((sum = fma(sum, x, double(rest))), ...);
  return sum;
}

RB_INLINE double power_of_two(double k) { return from_bits(to_bits(k + (kRounder + 1023)) << 52); }

RB_INLINE double clamp(double x, double least, double most) { return less(x, least) ? least : less(most, x) ? most : x; }

RB_INLINE double exp_parts(double x, double& k) {
  k = fma(x, kLog2E, kRounder) - kRounder;
  const double r = fma(k, -kLn2Low, fma(k, -kLn2High, x));
  return r * polynomial(r, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1);
}

RB_INLINE double exp(double x) {
  double k;
  const double p = exp_parts(clamp(x, -750, 710), k), half = fma(k, 0.5, kRounder) - kRounder;
  return (1 + p) * power_of_two(half) * power_of_two(k - half);
}

RB_INLINE double tanh(double x) {
  double k;
  const double p = exp_parts(2 * clamp(x, -20, 20), k), less_one = fma(power_of_two(k), p, power_of_two(k) - 1);
  return less_one / (less_one + 2);
}

RB_INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

RB_INLINE double log(double x) {
  constexpr u64 kSqrtHalf = 0x3fe6a09e667f3bcd;
  const bool subnormal = less(x, 0x1p-1022);
  const u64 bits = to_bits(subnormal ? x * 0x1p54 : x) + ((u64(1023) << 52) - kSqrtHalf);
  const double k = from_bits(to_bits(kRounder) | bits >> 52) - (subnormal ? kRounder + 1023 + 54 : kRounder + 1023);
  const double m = from_bits((bits & ((u64(1) << 52) - 1)) + kSqrtHalf), s = (m - 1) / (m + 1);
  const double y = fma(k, kLn2High, s * polynomial(s * s, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2));
  return less(0.0, x) ? (less(kLargest, x) ? x : y) : x == 0 ? -infinity() : not_a_number();
}

RB_INLINE double erf(double x) {
  x = clamp(x, -4, 4);
  return x * polynomial(fma(x * x, 0.125, -1.0),
                        9.735198430238e-05, -2.467088168098e-04, 1.583411442898e-04, -3.243026159029e-04, 1.438018082378e-03, -2.911838938889e-03,
                        4.746829566672e-03, -8.382074194349e-03, 1.439756809844e-02, -2.256359767648e-02, 3.304758583256e-02, -4.574400173777e-02,
                        5.988893543682e-02, -7.473053609771e-02, 9.020883405009e-02, -1.077102893794e-01, 1.316751217802e-01, -1.765762358731e-01,
                        3.535309956188e-01);
}

RB_INLINE double sin_after(double x, u64 quarters) {
  const double rounded = fma(x, kTwoOverPi, kRounder), k = rounded - kRounder, r = fma(k, -kHalfPiLow, fma(k, -kHalfPiHigh, x));
  const double sine = r * polynomial(r * r, -1. / 1307674368000, 1. / 6227020800, -1. / 39916800, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6, 1);
  const double cosine = polynomial(r * r, 1. / 20922789888000, -1. / 87178291200, 1. / 479001600, -1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -1. / 2, 1);
  quarters += to_bits(rounded);
  const double y = quarters & 1 ? cosine : sine;
  return magnitude(x) <= 0x1p50 ? (quarters & 2 ? -y : y) : not_a_number();
}

RB_INLINE double pow(double x, double y) {
  const bool whole = floor(y) == y, odd = whole & (floor(y * 0.5) != y * 0.5);
  double z = exp(y * log(magnitude(x)));
  z = (whole & (y > 0) & (floor(x) == x) & (z < 0x1p40)) ? round_to_even(z) : z;
  z = (whole & (magnitude(x) == 1)) ? 1 : z;
  z = (odd & (i64(to_bits(x)) < 0)) ? -z : z;
  z = (!whole & (x < 0) & (x >= -kLargest)) ? not_a_number() : z;
  return ((y == 0) | (x == 1)) ? 1 : z;
}

}  // namespace rb::model
