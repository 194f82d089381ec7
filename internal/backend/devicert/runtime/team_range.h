// Interval arithmetic, with which a host proves before a team loop that none of its checks can fail.
// The loop then runs without them, and so can be vectorised. A device does not gain by this.
//
// Each operator mirrors the one of language.h. It may widen a range but never leaves a value out.
#pragma once

#include "language.h"

#if !RB_DEVICE

namespace rb::go::range {

using Bound = __int128;

// Range is the integers from lo to hi. If lo > hi there are none, because the code is not reached.
struct Range {
  Bound lo, hi;
  RB_INLINE bool none() const { return lo > hi; }
};

constexpr Range kNone = {1, 0};
constexpr Range kAny = {-(Bound(1) << 64), Bound(1) << 64};  // wider than every type

RB_INLINE Range only(Bound x) { return {x, x}; }
RB_INLINE Range below(Range n) { return {0, n.hi - 1}; }

template <class T>
RB_INLINE Range whole() { return {kLeast<T>, T(~kLeast<T>)}; }

// fit gives the values once they have wrapped into T. Every operator's result goes through it.
template <class T>
RB_INLINE Range fit(Range r) {
  return r.none() ? kNone : r.lo < whole<T>().lo || r.hi > whole<T>().hi ? whole<T>() : r;
}

// hull returns the least range that holds four values: an operator's results for each pair of its operands' bounds.
RB_INLINE Range hull(Bound a, Bound b, Bound c, Bound d) {
  return {lesser(lesser(a, b), lesser(c, d)), greater(greater(a, b), greater(c, d))};
}

RB_INLINE bool nonnegative(Range a) { return a.lo >= 0; }
RB_INLINE bool multipliable(Range a) { return a.hi <= whole<i64>().hi; }

// all_ones is the least 2^n-1 that is at least x.
RB_INLINE Bound all_ones(Bound x) { return x == 0 ? 0 : Bound(~u64(0) >> __builtin_clzll(u64(x))); }

#define RB_RANGE_OPERATOR(name, ...)           \
  RB_INLINE Range name(Range a, Range b) {     \
    if (a.none() || b.none()) return kNone;    \
    return __VA_ARGS__;                        \
  }
RB_RANGE_OPERATOR(add, {a.lo + b.lo, a.hi + b.hi})
RB_RANGE_OPERATOR(sub, {a.lo - b.hi, a.hi - b.lo})
RB_RANGE_OPERATOR(mul, multipliable(a) && multipliable(b) ? hull(a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi) : kAny)
RB_RANGE_OPERATOR(quo, b.lo > 0 ? hull(a.lo / b.lo, a.lo / b.hi, a.hi / b.lo, a.hi / b.hi) : kAny)
RB_RANGE_OPERATOR(rem, b.lo > 0 ? Range{nonnegative(a) ? 0 : 1 - b.hi, lesser(greater(a.hi, Bound(0)), b.hi - 1)} : kAny)
RB_RANGE_OPERATOR(bit_and, nonnegative(a) && nonnegative(b) ? Range{0, lesser(a.hi, b.hi)}
                           : nonnegative(a) || nonnegative(b) ? Range{0, nonnegative(a) ? a.hi : b.hi} : kAny)
RB_RANGE_OPERATOR(bit_or, nonnegative(a) && nonnegative(b) ? Range{0, lesser(a.hi + b.hi, all_ones(a.hi | b.hi))} : kAny)
RB_RANGE_OPERATOR(bit_xor, bit_or(a, b))
RB_RANGE_OPERATOR(bit_clear, nonnegative(a) ? Range{0, a.hi} : kAny)
RB_RANGE_OPERATOR(shl, nonnegative(b) && b.hi < 63 ? mul(a, {Bound(1) << b.lo, Bound(1) << b.hi}) : kAny)
RB_RANGE_OPERATOR(shr, nonnegative(b) && b.hi < 64 ? hull(a.lo >> b.lo, a.lo >> b.hi, a.hi >> b.lo, a.hi >> b.hi) : kAny)
RB_RANGE_OPERATOR(min, {lesser(a.lo, b.lo), lesser(a.hi, b.hi)})
RB_RANGE_OPERATOR(max, {greater(a.lo, b.lo), greater(a.hi, b.hi)})

// These keep the values of a for which a comparison with some value of b holds.
RB_RANGE_OPERATOR(if_less, {a.lo, lesser(a.hi, b.hi - 1)})
RB_RANGE_OPERATOR(if_at_most, {a.lo, lesser(a.hi, b.hi)})
RB_RANGE_OPERATOR(if_greater, {greater(a.lo, b.lo + 1), a.hi})
RB_RANGE_OPERATOR(if_at_least, {greater(a.lo, b.lo), a.hi})
RB_RANGE_OPERATOR(if_equal, {greater(a.lo, b.lo), lesser(a.hi, b.hi)})
RB_RANGE_OPERATOR(if_unequal, b.lo == b.hi ? Range{a.lo + (a.lo == b.lo), a.hi - (a.hi == b.lo)} : a)
#undef RB_RANGE_OPERATOR

RB_INLINE bool can_index(Range a, Bound length) { return a.none() || (a.lo >= 0 && a.hi < length); }
RB_INLINE bool can_divide(Range a) { return a.none() || a.lo > 0 || a.hi < 0; }
RB_INLINE bool can_shift(Range a) { return a.none() || nonnegative(a); }

}  // namespace rb::go::range

#endif
