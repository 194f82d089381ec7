// The part of Go's package math that kernels may use, under Go's names.
#pragma once

#include "language.h"

#if RB_DEVICE
#define RB_LIBM(name) ::name
#else
#define RB_LIBM(name) __builtin_##name
#endif

namespace rb::go::math {

#define RB_UNARY(Name, name) \
  RB_INLINE double Name(double x) { return RB_LIBM(name)(x); }
#define RB_BINARY(Name, name) \
  RB_INLINE double Name(double x, double y) { return RB_LIBM(name)(x, y); }

// ---- Exact on every backend

RB_UNARY(Abs, fabs)
RB_UNARY(Ceil, ceil)
RB_UNARY(Floor, floor)
RB_UNARY(Round, round)
RB_UNARY(RoundToEven, rint)
RB_UNARY(Sqrt, sqrt)
RB_UNARY(Trunc, trunc)
RB_BINARY(Copysign, copysign)
RB_BINARY(Mod, fmod)

RB_INLINE double FMA(double x, double y, double z) { return RB_LIBM(fma)(x, y, z); }

RB_INLINE u32 Float32bits(float x) { return to_bits(x); }
RB_INLINE u64 Float64bits(double x) { return to_bits(x); }
RB_INLINE float Float32frombits(u32 bits) { return from_bits(bits); }
RB_INLINE double Float64frombits(u64 bits) { return from_bits(bits); }

RB_INLINE double Inf(i64 sign) { return from_bits(u64(sign >= 0 ? 0x7ff : 0xfff) << 52); }
RB_INLINE double NaN() { return from_bits(u64(0x7ff8000000000001)); }
RB_INLINE bool IsInf(double x, i64 sign) { return (sign >= 0 && x == Inf(1)) || (sign <= 0 && x == Inf(-1)); }
RB_INLINE bool IsNaN(double x) { return x != x; }
RB_INLINE bool Signbit(double x) { return i64(to_bits(x)) < 0; }

// Unlike the built-in functions, these let an infinity beat a NaN.
RB_INLINE double Min(double x, double y) { return x == Inf(-1) || y == Inf(-1) ? Inf(-1) : min(x, y); }
RB_INLINE double Max(double x, double y) { return -Min(-x, -y); }

// ---- Equal to rounding

RB_UNARY(Acos, acos)
RB_UNARY(Acosh, acosh)
RB_UNARY(Asin, asin)
RB_UNARY(Asinh, asinh)
RB_UNARY(Atan, atan)
RB_UNARY(Atanh, atanh)
RB_UNARY(Cbrt, cbrt)
RB_UNARY(Cos, cos)
RB_UNARY(Cosh, cosh)
RB_UNARY(Erf, erf)
RB_UNARY(Erfc, erfc)
RB_UNARY(Exp, exp)
RB_UNARY(Exp2, exp2)
RB_UNARY(Expm1, expm1)
RB_UNARY(Gamma, tgamma)
RB_UNARY(Log, log)
RB_UNARY(Log10, log10)
RB_UNARY(Log1p, log1p)
RB_UNARY(Log2, log2)
RB_UNARY(Sin, sin)
RB_UNARY(Sinh, sinh)
RB_UNARY(Tan, tan)
RB_UNARY(Tanh, tanh)
RB_BINARY(Atan2, atan2)
RB_BINARY(Hypot, hypot)
RB_BINARY(Pow, pow)

RB_INLINE void Sincos(double& sine, double& cosine, double x) {
#if RB_DEVICE
  ::sincos(x, &sine, &cosine);
#else
  sine = Sin(x), cosine = Cos(x);
#endif
}

#undef RB_UNARY
#undef RB_BINARY

}  // namespace rb::go::math

#undef RB_LIBM
