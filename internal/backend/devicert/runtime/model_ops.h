// A model's operators on single elements, as op.go in package program defines them.
#pragma once

#include "model_math.h"

namespace rb::model {

using go::kFloat;

// below is < in a form from which NVRTC makes no min or max instruction.
template <class T>
RB_INLINE bool below(T a, T b) {
  if constexpr (kFloat<T>) return less(a, b);
  else return a < b;
}

template <class To, class From>
RB_INLINE To cast(From x) {
  if constexpr (kFloat<From> && !kFloat<To>) return go::convert_saturating<To>(x);
  else return To(x);
}

// Each operator takes three operands, and ignores those beyond its own number. First is the type of the first, and T that of the others.
#define RB_OPERATOR(name, operands, ...)                               \
  struct Op##name {                                                    \
    static constexpr u32 kOperands = operands;                         \
    template <class T>                                                 \
    using First = T;                                                   \
    template <class T>                                                 \
    static RB_INLINE auto apply(T a, T b, T c) { return __VA_ARGS__; } \
  };

RB_OPERATOR(Copy, 1, a)
RB_OPERATOR(Neg, 1, go::neg(a))
RB_OPERATOR(Abs, 1, below(T(0), a) ? a : go::sub(T(0), a))
RB_OPERATOR(Relu, 1, below(a, T(0)) ? T(0) : a)
RB_OPERATOR(Add, 2, go::add(a, b))
RB_OPERATOR(Sub, 2, go::sub(a, b))
RB_OPERATOR(Mul, 2, go::mul(a, b))
RB_OPERATOR(Div, 2, !kFloat<T> && b == 0 ? T(0) : go::quo(a, b))
RB_OPERATOR(Min, 2, (below(b, a) | (b != b)) ? b : a)
RB_OPERATOR(Max, 2, (below(a, b) | (b != b)) ? b : a)
RB_OPERATOR(Less, 2, i64(a < b))
RB_OPERATOR(LessEqual, 2, i64(a <= b))
RB_OPERATOR(Equal, 2, i64(a == b))
RB_OPERATOR(FMA, 3, fma(b, c, a))
RB_OPERATOR(And, 2, a & b)
RB_OPERATOR(Floor, 1, floor(a))
RB_OPERATOR(Round, 1, round_to_even(a))
RB_OPERATOR(Sqrt, 1, sqrt(a))
RB_OPERATOR(Exp, 1, exp(a))
RB_OPERATOR(Log, 1, log(a))
RB_OPERATOR(Tanh, 1, tanh(a))
RB_OPERATOR(Sigmoid, 1, sigmoid(a))
RB_OPERATOR(Erf, 1, erf(a))
RB_OPERATOR(Sin, 1, sin_after(a, 0))
RB_OPERATOR(Cos, 1, sin_after(a, 1))
RB_OPERATOR(Pow, 2, pow(a, b))
RB_OPERATOR(Distance, 3, fma(c - b, b - c, a))
#undef RB_OPERATOR

struct OpWhere {
  static constexpr u32 kOperands = 3;
  template <class T>
  using First = i64;
  template <class T>
  static RB_INLINE T apply(i64 a, T b, T c) { return a != 0 ? b : c; }
};

}  // namespace rb::model
