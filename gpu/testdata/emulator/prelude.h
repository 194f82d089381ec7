// CUDA's built-ins for a host compiler, so that it compiles the runtime's device branches.
// ptx.sed turns each line of inline PTX into a call of one of the ptx_ functions.
#pragma once

#include <math.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#include "threads.h"
#include "traffic.h"

#define __CUDACC_RTC__
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ thread_local
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define __syncwarp emulator::sync_warp
#define __shfl_xor_sync emulator::exchange
#define __syncthreads_or emulator::any_in_block
#define __any_sync emulator::any_in_warp
#define __clz __builtin_clz
#define __ldg(p) (*(p))
#define __nanosleep(ns) emulator::nap()
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)

namespace rb {
thread_local __align__(64) unsigned char block_scratch[227 << 10];
}

inline size_t __cvta_generic_to_shared(const void* pointer) {
  const size_t offset = (const unsigned char*)pointer - rb::block_scratch;
  if (offset >= sizeof rb::block_scratch) emulator::fault("a pointer that was taken for shared memory is not");
  return offset;
}
inline void* __cvta_shared_to_generic(size_t offset) { return rb::block_scratch + offset; }

// Shared memory starts with whatever was there before. Thread 0 runs first.
template <class T>
void spoil(T& shared) {
  if (threadIdx.x == 0) memset((void*)&shared, 0xa5, sizeof shared), memset(rb::block_scratch, 0xa5, sizeof rb::block_scratch);
}

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) double2 {
  double x, y;
};

template <class T>
T atomicCAS(T* p, T expected, T v) { return __sync_val_compare_and_swap(p, expected, v); }
template <class T>
T atomicExch(T* p, T v) { return __atomic_exchange_n(p, v, __ATOMIC_RELAXED); }
template <class T>
T atomicAdd(T* p, T v) { return __atomic_fetch_add(p, v, __ATOMIC_RELAXED); }
template <class T>
void atomicMin(T* p, T v) {
  for (T old = *p; v < old;) old = atomicCAS(p, old, v);
}
template <class T>
void atomicMax(T* p, T v) {
  for (T old = *p; v > old;) old = atomicCAS(p, old, v);
}

template <class T>
__attribute__((no_sanitize_address)) void ptx_ld(const char*, T& v, const T* p) {
  static thread_local unsigned loads;
  if (++loads % 16 == 0) sched_yield();  // blocks that poll outnumber the cores
  v = __atomic_load_n(p, __ATOMIC_ACQUIRE);
  emulator::traffic::poll(p, v);
}
template <class T>
__attribute__((no_sanitize_address)) void ptx_st(const char*, T* p, T v) {
  emulator::traffic::signal(p);
  __atomic_store_n(p, v, __ATOMIC_RELAXED);
}
template <class T>
void ptx_atom(const char*, T& old, T* p, T v) { old = __atomic_fetch_add(p, v, __ATOMIC_ACQ_REL); }
template <class T>
void ptx_mov(const char*, T& timer) {
  timespec now;  // it stands a day from the host's clock, so that a missing calibration shows
  clock_gettime(CLOCK_MONOTONIC, &now);
  timer = (now.tv_sec + 86400) * 1000000000ll + now.tv_nsec;
}
inline void ptx_fence(const char* kind) {
  emulator::traffic::fence(strstr(kind, ".sys"));
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
inline void ptx_prefetch(const char*, const void*) {}
inline void ptx_barrier(const char*) { emulator::sync_block(); }
