// Has the compiler describe an entry point's parameters, so that arguments are checked before they reach it.
// ParseSignature in signature.go reads the result. This comes before the user's macros, which cannot change it.
#pragma once

namespace ringbus {

// A char or an enum takes an integer of either sign.
template <class T>
struct Kind {
  static constexpr unsigned letter = __is_enum(T) ? 'n' : 's', bytes = sizeof(T);
};
template <>
struct Kind<void> {
  static constexpr unsigned letter = 'v', bytes = 0;
};

#define RINGBUS_KIND(T, kind)                                   \
  template <>                                                   \
  struct Kind<T> {                                              \
    static constexpr unsigned letter = kind, bytes = sizeof(T); \
  };
#define RINGBUS_INTEGER(T) RINGBUS_KIND(signed T, 'i') RINGBUS_KIND(unsigned T, 'u')
RINGBUS_KIND(bool, 'b') RINGBUS_KIND(char, 'n') RINGBUS_KIND(float, 'f') RINGBUS_KIND(double, 'f')
RINGBUS_INTEGER(char) RINGBUS_INTEGER(short) RINGBUS_INTEGER(int) RINGBUS_INTEGER(long) RINGBUS_INTEGER(long long)

template <class T, unsigned kPassing>
struct Passed : Kind<T> {
  static constexpr unsigned passing = kPassing;
};
template <class T> struct Parameter : Passed<T, 0> {};
template <class T> struct Parameter<T*> : Passed<T, 1> {};
template <class T> struct Parameter<volatile T*> : Passed<T, 1> {};
template <class T> struct Parameter<const T*> : Passed<T, 2> {};
template <class T> struct Parameter<const volatile T*> : Passed<T, 2> {};
template <class T> struct Parameter<T* __restrict__> : Parameter<T*> {};

template <class Entry>
struct Signature {
  static_assert(sizeof(Entry) == 0, "the entry point must be a __global__ function that returns void");
};

// The first word keeps the array from being empty.
template <class... P>
struct Signature<void (*)(P...)> {
  unsigned long long words[1 + sizeof...(P)] = {
      0, (1ull * Parameter<P>::bytes << 32 | Parameter<P>::passing << 8 | Parameter<P>::letter)...};
};
template <class... P>
struct Signature<void (*)(P...) noexcept> : Signature<void (*)(P...)> {};

}  // namespace ringbus
