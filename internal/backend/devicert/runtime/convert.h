// Conversions of numbers between a publisher's record and a subscriber's. Package schema is their specification.
#pragma once

#include "language.h"

namespace rb::go {

template <class T>
RB_INLINE bool is_negative(T x) { return kSigned<T> && i64(x) < 0; }

// conversion_fault returns the code of the fault if a To cannot hold x, and otherwise 0.
template <class To, class From>
RB_INLINE u32 conversion_fault(From x) {
  if constexpr (kFloat<To> && kFloat<From> && sizeof(To) < sizeof(From)) {
    const u64 size = to_bits(x) << 1 >> 1;  // from the least that rounds to infinity, up to infinity
    return size >= 0x47effffff0000000 && size < 0x7ff0000000000000 ? kFaultOutOfRange : 0;
  } else if constexpr (kFloat<To>) {
    return 0;
  } else if constexpr (kFloat<From>) {
    constexpr double kBeyond = 2 * double(To(~kLeast<To>) / 2 + 1), kAllWhole = double(u64(1) << 52);
    const double wide = x;
    if (to_bits(wide) << 1 >> 53 == 0x7ff) return kFaultNotWhole;
    if (wide > -kAllWhole && wide < kAllWhole && double(i64(wide)) != wide) return kFaultNotWhole;
    return wide >= double(kLeast<To>) && wide < kBeyond ? 0 : kFaultOutOfRange;
  } else {
    return From(To(x)) == x && is_negative(To(x)) == is_negative(x) ? 0 : kFaultOutOfRange;
  }
}

// convert_numbers converts n numbers, and returns the fault of the first that does not fit, or 0.
// Its main loop has no exit, so that a host vectorises it and a device has several loads in flight.
template <class To, class From>
RB_INLINE u32 convert_numbers(u8* target, const u8* source, u32 n) {
  To* to = (To*)target;
  const From* from = (const From*)source;
  u32 faults = 0;
  aliasing_barrier();
  for (u32 i = 0; i < n; i++) {
    const From x = from[i];
    const u32 fault = conversion_fault<To>(x);
    faults |= fault;
    to[i] = To(fault ? From(0) : x);
  }
  aliasing_barrier();
  if (RB_UNLIKELY(faults != 0) && n > 1) {
    RB_ROLLED
    for (u32 i = 0; i < n; i++)
      if (const u32 fault = conversion_fault<To>(from[i])) return fault;
  }
  return faults;
}

// elements_in_use reads an array's count, and brings it into the range from 0 to most.
template <class Count>
RB_INLINE u32 elements_in_use(const u8* at, u32 most) {
  aliasing_barrier();
  const Count count = *(const Count*)at;
  return count > 0 ? u32(lesser<u64>(count, most)) : 0;
}

}  // namespace rb::go
