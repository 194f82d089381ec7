// Go's values and operators in C++. Translated code applies no C++ arithmetic operator itself,
// since promotion, overflow, shifts and conversions all differ between the two languages.
#pragma once

#include "context.h"

// RB_CHECK is one of Go's run-time checks, and RB_UNWIND follows a call of a function that contains one.
// Both expect the context in c, and a function that returns nothing.
#define RB_CHECK(holds, ...)   \
  if (RB_UNLIKELY(!(holds))) { \
    c.panic(__VA_ARGS__);      \
    return;                    \
  }
#define RB_UNWIND() \
  if (RB_UNLIKELY(c.unwinding)) return

#if RB_DEVICE
#define RB_UNLIKELY(x) (x)
#define RB_OUTLINE __device__ __noinline__
#define RB_LARGE RB_OUTLINE  // NVRTC would inline such a function at every call, and take minutes
// NVRTC keeps no offsetof, but folds this.
#define RB_OFFSET(T, field) ((unsigned long long)__INTADDR__(&((T*)0)->field))
#else
#define RB_UNLIKELY(x) __builtin_expect(x, 0)
#define RB_OUTLINE __attribute__((noinline))
#define RB_LARGE
#define RB_OFFSET(T, field) __builtin_offsetof(T, field)
#endif

namespace rb::go {

template <class T, i64 N>
struct Array {
  T at[N];
};

template <class T>
constexpr bool kSigned = T(-1) < T(0);
template <class T>
constexpr bool kFloat = T(0.5) != T(0);
template <class T>
constexpr u32 kBits = 8 * sizeof(T);

template <class T>
RB_INLINE Bounds bounds_of(T index, i64 length) { return {u64(index), u32(length), kSigned<T> && i64(index) < 0}; }

template <u64 kBytes>
struct Words;
template <>
struct Words<1> { using Exact = u8; using Wide = u32; };
template <>
struct Words<2> { using Exact = u16; using Wide = u32; };
template <>
struct Words<4> { using Exact = u32; using Wide = u32; };
template <>
struct Words<8> { using Exact = u64; using Wide = u64; };

// Arithmetic on a Wide wraps, and is never promoted to a signed int.
template <class T>
using Wide = typename Words<sizeof(T)>::Wide;

// ---- Memory

#if RB_DEVICE

RB_INLINE u64 to_bits(double x) { return __double_as_longlong(x); }
RB_INLINE u32 to_bits(float x) { return __float_as_uint(x); }
RB_INLINE double from_bits(u64 x) { return __longlong_as_double(x); }
RB_INLINE float from_bits(u32 x) { return __uint_as_float(x); }

// NVRTC has no -fno-strict-aliasing, so this compiler barrier goes wherever the same bytes are used as another type.
RB_INLINE void aliasing_barrier() { asm volatile("" ::: "memory"); }

#else

template <class To, class From>
RB_INLINE To same_bits(From x) {
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}
RB_INLINE u64 to_bits(double x) { return same_bits<u64>(x); }
RB_INLINE u32 to_bits(float x) { return same_bits<u32>(x); }
RB_INLINE double from_bits(u64 x) { return same_bits<double>(x); }
RB_INLINE float from_bits(u32 x) { return same_bits<float>(x); }

RB_INLINE void aliasing_barrier() {}

#endif

// place starts the life of a variable in scratch or in an output slot.
template <class T>
RB_INLINE T& place(u8* at) {
  aliasing_barrier();
  return *(T*)at;
}

// move_words copies this thread's part of some words, or clears that part if from is null.
template <class Word>
RB_INLINE void move_words(const Team& team, Word* to, const Word* from, u64 words) {
  aliasing_barrier();
  if (from) {
    copy_words(team, to, from, words);
  } else {
    RB_ROLLED
    for (u64 i = team.rank; i < words; i += team.size) to[i] = 0;
  }
  aliasing_barrier();
}

// move copies bytes, or clears them if from is null. Both addresses and the count are multiples of kAlign.
template <u32 kAlign>
RB_INLINE void move(void* to, const void* from, u64 bytes) {
#if RB_DEVICE
  using Word = typename Words<kAlign>::Exact;
  if (bytes > 256) return move_words(Team{0, 1}, (Word*)to, (const Word*)from, bytes / kAlign);
  aliasing_barrier();
  for (u64 i = 0; i < bytes / kAlign; i++) ((Word*)to)[i] = from ? ((const Word*)from)[i] : Word(0);  // to may be in registers
  aliasing_barrier();
#else
  if (from) __builtin_memmove(to, from, bytes);
  else __builtin_memset(to, 0, bytes);
#endif
}

// store_record copies a small record, which is aligned to 8 bytes, to a slot.
template <class T>
RB_INLINE void store_record(u8* at, const T& record) {
#if RB_DEVICE
  u64 words[sizeof(T) / 8];
  move<8>(words, &record, sizeof(T));
  store_words((u64*)at, words);
  aliasing_barrier();
#else
  place<T>(at) = record;
#endif
}

// ContextCopy is a large handler's own copy of its context, which can stay in registers. It writes the results back when it ends.
struct ContextCopy {
  Context& original;
  Context c;
  RB_INLINE explicit ContextCopy(Context& from) : original(from), c(from) {}
  RB_INLINE ~ContextCopy() {
    original.fault = c.fault, original.unwinding = c.unwinding, original.forget = c.forget;
    if (RB_UNLIKELY(c.unwinding)) original.period = c.period, original.negative = c.negative;
  }
};

// ---- Operators

// opaque wraps each float that is compared. NVRTC turns a choice between the operands of a comparison, as in
// x < 0 ? x : 0, into a min or max instruction, which orders the two zeros. It cannot if they seem to be other values.
// That keeps the PTX exact. The assembler sees through it, but is bound by what the PTX means.
#if RB_DEVICE
RB_INLINE double opaque(double x) {
  asm("" : "+d"(x));
  return x;
}
RB_INLINE float opaque(float x) {
  asm("" : "+f"(x));
  return x;
}
#else
template <class T>
RB_INLINE T opaque(T x) { return x; }
#endif

template <class T>
RB_INLINE bool less(T a, T b) { return opaque(a) < opaque(b); }

template <class T>
RB_INLINE T add(T a, T b) { return T(Wide<T>(a) + Wide<T>(b)); }
template <class T>
RB_INLINE T sub(T a, T b) { return T(Wide<T>(a) - Wide<T>(b)); }
template <class T>
RB_INLINE T mul(T a, T b) { return T(Wide<T>(a) * Wide<T>(b)); }
template <class T>
RB_INLINE T neg(T a) { return T(Wide<T>(0) - Wide<T>(a)); }

// The least integer divided by -1 wraps in Go and traps in C++. The divisor is not zero.
template <class T>
RB_INLINE T quo(T a, T b) { return kSigned<T> && b == T(-1) ? neg(a) : T(a / b); }
template <class T>
RB_INLINE T rem(T a, T b) { return kSigned<T> && b == T(-1) ? T(0) : T(a % b); }

template <class T>
RB_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T>
RB_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T>
RB_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T>
RB_INLINE T bit_clear(T a, T b) { return T(a & ~b); }
template <class T>
RB_INLINE T bit_not(T a) { return T(~a); }

// A shift's count may exceed the width. It is not negative.
template <class T, class Count>
RB_INLINE T shl(T a, Count n) {
  return T(Wide<T>(u64(n) < kBits<T> ? a : T(0)) << (Wide<T>(n) & (kBits<T> - 1)));
}
template <class T, class Count>
RB_INLINE T shr(T a, Count n) {
  if (kSigned<T>) return T(a >> (u64(n) < kBits<T> ? Wide<T>(n) : kBits<T> - 1));
  return T((u64(n) < kBits<T> ? a : T(0)) >> (Wide<T>(n) & (kBits<T> - 1)));
}

template <class T>
RB_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T>
RB_INLINE T max(T a, T b) { return a < b ? b : a; }

// GCC's vectoriser fuses the products in a*b-c*d and a*d+c*b, whatever -ffp-contract says.
#if !RB_DEVICE && !defined(__clang__) && __GNUC__ >= 12
#define RB_ROUNDED(x) __builtin_assoc_barrier(x)
#else
#define RB_ROUNDED(x) (x)
#endif

// In min, the two selections differ only for a NaN or for zeros of both signs, and then the
// bitwise or of them is the NaN or the -0 that Go wants. There is no branch, so loops vectorise.
#define RB_FLOAT_OPERATORS(T)                                                                                \
  RB_INLINE T add(T a, T b) { return a + b; }                                                                \
  RB_INLINE T sub(T a, T b) { return a - b; }                                                                \
  RB_INLINE T mul(T a, T b) { return RB_ROUNDED(a * b); }                                                    \
  RB_INLINE T quo(T a, T b) { return a / b; }                                                                \
  RB_INLINE T neg(T a) { return -a; }                                                                        \
  RB_INLINE T min(T a, T b) { return from_bits(to_bits(less(a, b) ? a : b) | to_bits(less(b, a) ? b : a)); } \
  RB_INLINE T max(T a, T b) { return -min(-a, -b); }
RB_FLOAT_OPERATORS(float)
RB_FLOAT_OPERATORS(double)
#undef RB_FLOAT_OPERATORS

// The translator adds an overload for each struct that is compared, since padding must not count.
template <class T>
RB_INLINE bool equal(const T& a, const T& b) { return a == b; }
RB_INLINE bool equal(const Text& a, const Text& b) {
  u64 difference = 0;
  for (u32 i = 0; i < sizeof a.words / 8; i++) difference |= a.words[i] ^ b.words[i];
  return difference == 0;
}
template <class T, i64 N>
RB_FN bool equal(const Array<T, N>& a, const Array<T, N>& b) {
  for (i64 i = 0; i < N; i++) {
    if (!equal(a.at[i], b.at[i])) return false;
  }
  return true;
}

// ---- Floats to integers
//
// When the value does not fit, the result depends on the processor in Go, and the behaviour is undefined in C++.
// These give what Go's compiler does on the worker's processor, so that every backend agrees.

template <class T>
constexpr T kLeast = kSigned<T> ? T(u64(1) << (kBits<T> - 1)) : T(0);

// On amd64, what does not fit the instruction's width becomes that width's least integer.
template <class T, class F>
RB_INLINE T convert_or_least(F x) {
  return T(opaque(x) >= F(kLeast<T>) && opaque(x) < -F(kLeast<T>) ? x : F(kLeast<T>));
}

template <class T, class F>
RB_INLINE T truncate_amd64(F x) {
  constexpr F kHalf = -F(kLeast<i64>);
  if constexpr (sizeof(T) == 8 && !kSigned<T>) {
    return x < kHalf ? u64(convert_or_least<i64>(x)) : u64(convert_or_least<i64>(x - kHalf)) | u64(kLeast<i64>);
  } else if constexpr (sizeof(T) == 8 || (sizeof(T) == 4 && !kSigned<T>)) {
    return T(convert_or_least<i64>(x));
  } else {
    return T(convert_or_least<i32>(x));
  }
}

// On arm64, what does not fit becomes the nearest integer that does, and NaN becomes zero.
template <class T, class F>
RB_INLINE T convert_saturating(F x) {
  constexpr T kMost = T(~kLeast<T>);
  constexpr F kBeyond = 2 * F(kMost / 2 + 1);
  return x >= kBeyond ? kMost : x > F(kLeast<T>) ? T(x) : x == x ? kLeast<T> : T(0);
}

template <class T, class F>
RB_INLINE T truncate_arm64(F x) {
  if constexpr (sizeof(T) == 8) return convert_saturating<T>(x);
  else if constexpr (sizeof(T) == 4 && !kSigned<T>) return T(convert_saturating<i64>(x));
  else return T(convert_saturating<i32>(x));
}

// ---- Package ring's plain methods

RB_INLINE i64 text_len(const Text& t) { return i64(t.words[0] & 0xff); }
RB_INLINE u8 text_at(const Text& t, i64 i) { return u8(t.words[(i + 1) >> 3] >> (8 * ((i + 1) & 7))); }
RB_INLINE double seconds(i64 duration) { return double(duration) / 1e9; }

}  // namespace rb::go
