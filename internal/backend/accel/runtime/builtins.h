// The types and functions that NVRTC declares for device code, as far as a CPU has them.
#pragma once

using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype((char*)0 - (char*)0);
#define NULL nullptr

extern "C" {
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
void* malloc(size_t);
void free(void*);
[[noreturn]] void __assert_fail(const char*, const char*, unsigned, const char*);
}
#define assert(holds) ((holds) ? void() : __assert_fail(#holds, __FILE__, __LINE__, __func__))

#define RINGBUS_VECTORS(name, T)                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
  struct name##3 { T x, y, z; };                                                     \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
RINGBUS_VECTORS(char, signed char) RINGBUS_VECTORS(uchar, unsigned char) RINGBUS_VECTORS(short, short)
RINGBUS_VECTORS(ushort, unsigned short) RINGBUS_VECTORS(int, int) RINGBUS_VECTORS(uint, unsigned)
RINGBUS_VECTORS(longlong, long long) RINGBUS_VECTORS(ulonglong, unsigned long long)
RINGBUS_VECTORS(float, float) RINGBUS_VECTORS(double, double)

namespace ringbus {
// Floats is float if all its types are. An overload that returns it leaves other arguments to the double version.
template <class... T> struct Floats {};
template <> struct Floats<> { using Type = float; };
template <class... T> struct Floats<float, T...> : Floats<T...> {};

// Same keeps an argument out of deduction, so that it is converted.
template <class T> struct Same { using Type = T; };

template <class T, class Change>
T update(T* p, Change change) {
  T old, next;
  __atomic_load(p, &old, __ATOMIC_RELAXED);
  do next = change(old);
  while (!__atomic_compare_exchange(p, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}
}  // namespace ringbus

#define RINGBUS_MATH(name, doubles, floats) \
  extern "C" double name doubles;           \
  extern "C" float name##f floats;          \
  template <class... T>                     \
  typename ringbus::Floats<T...>::Type name(T... x) { return name##f(x...); }
#define RINGBUS_1(name) RINGBUS_MATH(name, (double), (float))
#define RINGBUS_2(name) RINGBUS_MATH(name, (double, double), (float, float))
RINGBUS_1(sqrt) RINGBUS_1(cbrt) RINGBUS_1(exp) RINGBUS_1(exp2) RINGBUS_1(exp10) RINGBUS_1(expm1) RINGBUS_1(log) RINGBUS_1(log2)
RINGBUS_1(log10) RINGBUS_1(log1p) RINGBUS_1(sin) RINGBUS_1(cos) RINGBUS_1(tan) RINGBUS_1(asin) RINGBUS_1(acos) RINGBUS_1(atan)
RINGBUS_1(sinh) RINGBUS_1(cosh) RINGBUS_1(tanh) RINGBUS_1(asinh) RINGBUS_1(acosh) RINGBUS_1(atanh) RINGBUS_1(erf) RINGBUS_1(erfc)
RINGBUS_1(lgamma) RINGBUS_1(tgamma) RINGBUS_1(fabs) RINGBUS_1(floor) RINGBUS_1(ceil) RINGBUS_1(round) RINGBUS_1(trunc)
RINGBUS_1(rint) RINGBUS_1(nearbyint) RINGBUS_2(pow) RINGBUS_2(atan2) RINGBUS_2(hypot) RINGBUS_2(fmod) RINGBUS_2(remainder)
RINGBUS_2(fmin) RINGBUS_2(fmax) RINGBUS_2(fdim) RINGBUS_2(copysign) RINGBUS_2(nextafter)
RINGBUS_MATH(fma, (double, double, double), (float, float, float))
RINGBUS_MATH(ldexp, (double, int), (float, int))
RINGBUS_MATH(frexp, (double, int*), (float, int*))
RINGBUS_MATH(scalbn, (double, int), (float, int))
RINGBUS_MATH(modf, (double, double*), (float, float*))
extern "C" long lround(double), lroundf(float), lrint(double), lrintf(float), labs(long);
extern "C" long long llround(double), llroundf(float), llrint(double), llrintf(float), llabs(long long);
extern "C" void sincos(double, double*, double*);
extern "C" void sincosf(float, float*, float*);

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double normcdf(double x) { return erfc(-x * 0.70710678118654752440) / 2; }
inline float normcdff(float x) { return float(normcdf(x)); }
inline double sinpi(double x) {
  double r = remainder(x, 2);  // exact, as is folding it, so that whole numbers give zero
  return sin(3.14159265358979323846 * (fabs(r) > 0.5 ? copysign(1, r) - r : r));
}
inline double cospi(double x) { return sinpi(0.5 - fabs(remainder(x, 2))); }
inline float sinpif(float x) { return float(sinpi(x)); }
inline float cospif(float x) { return float(cospi(x)); }

#define RINGBUS_FAST(name) \
  inline float __##name(float x) { return name(x); }
RINGBUS_FAST(expf) RINGBUS_FAST(exp10f) RINGBUS_FAST(logf) RINGBUS_FAST(log2f) RINGBUS_FAST(log10f)
RINGBUS_FAST(sinf) RINGBUS_FAST(cosf) RINGBUS_FAST(tanf)
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

// Of the operations that name their rounding, there are those that round to the nearest.
#define RINGBUS_ROUNDED(letter, T)                         \
  inline T __##letter##add_rn(T x, T y) { return x + y; }  \
  inline T __##letter##sub_rn(T x, T y) { return x - y; }  \
  inline T __##letter##mul_rn(T x, T y) { return x * y; }  \
  inline T __##letter##div_rn(T x, T y) { return x / y; }  \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }       \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }    \
  inline T __int2##T##_rn(int x) { return T(x); }          \
  inline T __uint2##T##_rn(unsigned x) { return T(x); }
RINGBUS_ROUNDED(f, float) RINGBUS_ROUNDED(d, double)
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

// Unlike casts, these saturate.
#define RINGBUS_WHOLE(way, rounding)                                                                                     \
  inline int __float2int_##way(float x) { return x != x ? 0 : int(fmin(fmax(rounding(x), -0x1p31), 0x1p31 - 1)); }       \
  inline unsigned __float2uint_##way(float x) { return x != x ? 0 : unsigned(fmin(fmax(rounding(x), 0.0), 0x1p32 - 1)); }
RINGBUS_WHOLE(rn, rint) RINGBUS_WHOLE(rz, trunc) RINGBUS_WHOLE(ru, ceil) RINGBUS_WHOLE(rd, floor)

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }
// Of a number and a NaN, these give the number.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned long long __brevll(unsigned long long x) { return 1ull * __brev(x) << 32 | __brev(x >> 32); }
inline int __mul24(int a, int b) { return (int(a * 256u) >> 8) * (int(b * 256u) >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return 1ll * a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

#define RINGBUS_CAST(name, To, From) \
  inline To name(From x) { To to; return __builtin_memcpy(&to, &x, sizeof to), to; }
RINGBUS_CAST(__float_as_int, int, float) RINGBUS_CAST(__int_as_float, float, int)
RINGBUS_CAST(__float_as_uint, unsigned, float) RINGBUS_CAST(__uint_as_float, float, unsigned)
RINGBUS_CAST(__double_as_longlong, long long, double) RINGBUS_CAST(__longlong_as_double, double, long long)

template <class T> T __ldg(const T* p) { return *p; }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
[[noreturn]] inline void __trap() { __builtin_trap(); }

#define RINGBUS_ATOMIC(name, next) \
  template <class T>               \
  T name(T* p, typename ringbus::Same<T>::Type v) { return ringbus::update(p, [v](T old) { return T(next); }); }
RINGBUS_ATOMIC(atomicAdd, old + v) RINGBUS_ATOMIC(atomicSub, old - v) RINGBUS_ATOMIC(atomicExch, v)
RINGBUS_ATOMIC(atomicMin, min(old, v)) RINGBUS_ATOMIC(atomicMax, max(old, v))
RINGBUS_ATOMIC(atomicAnd, old & v) RINGBUS_ATOMIC(atomicOr, old | v) RINGBUS_ATOMIC(atomicXor, old ^ v)
RINGBUS_ATOMIC(atomicInc, old >= v ? 0 : old + 1) RINGBUS_ATOMIC(atomicDec, old == 0 || old > v ? v : old - 1)
template <class T>
T atomicCAS(T* p, typename ringbus::Same<T>::Type expected, typename ringbus::Same<T>::Type v) {
  return __sync_val_compare_and_swap(p, expected, v);
}
