// Checks that every operator of team_range.h holds each value that the one of language.h can give.
// A range that left one out would let a loop run past the end of an array.
#include <stdio.h>

#include "team_range.h"

using namespace rb;
using go::range::Range;

u64 next() {
  static u64 state = 1;
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return state >> 33;
}

// Values crowd around zero and the powers of two.
template <class T>
T any() { return T((next() % 2 ? u64(1) << next() % go::kBits<T> : 0) + next() % 9 - 4); }

template <class T>
Range around(T x) {
  const T a = next() % 3 ? any<T>() : x, b = next() % 3 ? any<T>() : x;
  return {lesser(x, lesser(a, b)), greater(x, greater(a, b))};
}

template <class T>
int check() {
  int failures = 0;
  for (int round = 0; round < 50000 && failures < 5; round++) {
    const T x = any<T>(), y = any<T>();
    const Range a = around(x), b = around(y);
    auto expect = [&](const char* name, Range r, T value) {
      if (r.lo <= value && value <= r.hi) return;
      failures++;
      printf("%s of %lld in [%lld, %lld] and %lld in [%lld, %lld], with %u bits\n", name, i64(x), i64(a.lo), i64(a.hi), i64(y),
             i64(b.lo), i64(b.hi), go::kBits<T>);
    };
#define OPERATOR(name, defined) \
  if (defined) expect(#name, go::range::fit<T>(go::range::name(a, b)), go::name(x, y));
#define CONDITION(name, op) \
  if (x op y) expect(#name, go::range::name(a, b), x);
    OPERATOR(add, true) OPERATOR(sub, true) OPERATOR(mul, true) OPERATOR(min, true) OPERATOR(max, true)
    OPERATOR(bit_and, true) OPERATOR(bit_or, true) OPERATOR(bit_xor, true) OPERATOR(bit_clear, true)
    OPERATOR(quo, y != 0) OPERATOR(rem, y != 0) OPERATOR(shl, y >= 0) OPERATOR(shr, y >= 0)
    CONDITION(if_less, <) CONDITION(if_at_most, <=) CONDITION(if_greater, >) CONDITION(if_at_least, >=)
    CONDITION(if_equal, ==) CONDITION(if_unequal, !=)
  }
  return failures;
}

int main() { return check<i8>() + check<u8>() + check<i32>() + check<i64>() + check<u64>() != 0; }
