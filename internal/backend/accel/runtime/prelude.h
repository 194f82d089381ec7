// CUDA's built-ins for a host compiler. A block runs on one host thread, so what it shares is thread_local.
// As under NVRTC the system's headers are out of reach, so a source that compiles here does not come to rely on one.
#pragma once

#include "builtins.h"
#include "call.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
static thread_local uint3 threadIdx, blockIdx;
static thread_local dim3 blockDim, gridDim;

namespace ringbus {

static thread_local void (*barrier)();

// Headers in source.go turns each extern __shared__ array into a pointer, with this for its value.
struct SizedAtLaunch {
  template <class T>
  operator T*() const { return (T*)bytes(); }

  static char* bytes() {
    alignas(128) static thread_local char shared[48 << 10];
    return shared;
  }
};

// A library that instantiates Barriers sets has_barriers as it is loaded. Others are spared the fibers.
static bool has_barriers;
namespace {
template <int>
struct Barriers {
  static inline const bool used = has_barriers = true;
};
}  // namespace

template <unsigned... I> struct Indices {};
template <unsigned N, unsigned... I> struct Count : Count<N - 1, N - 1, I...> {};
template <unsigned... I> struct Count<0, I...> : Indices<I...> {};

template <auto kEntry, class... P, unsigned... I>
void run_with(void (*)(P...), Indices<I...>, const Call& call, unsigned long long block, unsigned& next) {
  const unsigned *g = call.shape.grid, *b = call.shape.block;
  gridDim = {g[0], g[1], g[2]}, blockDim = {b[0], b[1], b[2]}, barrier = call.barrier;
  blockIdx = {unsigned(block % g[0]), unsigned(block / g[0] % g[1]), unsigned(block / g[0] / g[1])};
  const unsigned threads = b[0] * b[1] * b[2];
  for (uint3 at = {next % b[0], next / b[0] % b[1], next / b[0] / b[1]}; next < threads;) {
    threadIdx = at, next++;
    kEntry(*static_cast<P*>(call.arguments[I])...);
    if (++at.x == b[0] && (at.x = 0, ++at.y == b[1])) at.y = 0, at.z++;
  }
}

template <class... P>
Count<sizeof...(P)> indices(void (*)(P...));

template <auto kEntry>
void run(const Call& call, unsigned long long block, unsigned& next) {
  run_with<kEntry>(kEntry, decltype(indices(kEntry))(), call, block, next);
}

template <auto kEntry, class Signature>
constexpr Library describe(const Signature& signature) {
  return {run<kEntry>, &has_barriers, &signature, sizeof signature};
}

}  // namespace ringbus

template <int N = 0>
void __syncthreads() {
  (void)&ringbus::Barriers<N>::used;
  uint3 self = threadIdx;
  ringbus::barrier();
  threadIdx = self;
}

#define RINGBUS_EXPORT(...)                                                                  \
  extern "C" __attribute__((visibility("default"))) const ringbus::Library ringbus_library = \
      ringbus::describe<&__VA_ARGS__>(ringbus_signature);

// A block's threads do not run in step here, and there is no PTX. Unsupported in source.go reads these lines.
#pragma GCC poison __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync __ballot_sync __all_sync __any_sync
#pragma GCC poison __match_any_sync __match_all_sync __reduce_add_sync __reduce_min_sync __reduce_max_sync
#pragma GCC poison __activemask __syncwarp warpSize __syncthreads_count __syncthreads_and __syncthreads_or
#pragma GCC poison asm __asm __asm__ __nanosleep clock64 __managed__ __half __half2 __nv_bfloat16 wmma cooperative_groups
#pragma GCC poison cudaTextureObject_t cudaSurfaceObject_t tex1D tex1Dfetch tex2D tex3D surf2Dread surf2Dwrite
