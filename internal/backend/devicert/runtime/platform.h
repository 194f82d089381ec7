// All that differs between a GPU and host threads. The rest of the runtime is one text for both.
// NVRTC has no standard headers, so nothing here includes one.
#pragma once

#ifdef __CUDACC_RTC__
#define RB_DEVICE 1
#define RB_FN __device__
#define RB_INLINE __device__ __forceinline__
#define RB_ROLLED _Pragma("unroll 1")
#else
#define RB_DEVICE 0
#define RB_FN
#define RB_INLINE inline __attribute__((always_inline))
#define RB_ROLLED
#endif

namespace rb {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// Host memory needs system scope. Memory that only kernels touch needs the cheaper device scope.
enum class Scope { kDevice, kSystem };

#if RB_DEVICE

RB_INLINE u64 load_acquire(const u64* p, Scope scope) {
  u64 v;
  if (scope == Scope::kSystem) asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(v) : "l"(p) : "memory");
  else asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(v) : "l"(p) : "memory");
  return v;
}

// load_relaxed is for polling: an acquire empties the L1 cache under the multiprocessor's other threads.
RB_INLINE u64 load_relaxed(const u64* p) {
  u64 v;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(v) : "l"(p) : "memory");
  return v;
}

// One fence and then any number of these make as many release stores, for the price of one.
RB_INLINE void release_fence(Scope scope) {
  if (scope == Scope::kSystem) asm volatile("fence.acq_rel.sys;" ::: "memory");
  else asm volatile("fence.acq_rel.gpu;" ::: "memory");
}
RB_INLINE void store_after_fence(u64* p, u64 v) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(p), "l"(v) : "memory");
}

RB_INLINE void store_relaxed(u64* p, u64 v) { store_after_fence(p, v); }
RB_INLINE void full_fence() { asm volatile("fence.sc.sys;" ::: "memory"); }

RB_INLINE i64 nanoseconds() {
  i64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) :: "memory");
  return now;
}

// coarse_time changes about every 10 ms of work, and is cheap enough to read for each message.
RB_INLINE u32 coarse_time() {
  u64 cycles;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(cycles));
  return u32(cycles >> 24);
}

// Read-modify-writes are for device memory only: they do not cross PCIe.
RB_INLINE u64 add_acq_rel(u64* p, u64 v) {
  u64 old;
  asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(p), "l"(v) : "memory");
  return old;
}
RB_INLINE u32 compare_swap(u32* p, u32 expected, u32 v) { return atomicCAS(p, expected, v); }
RB_INLINE u32 exchange(u32* p, u32 v) { return atomicExch(p, v); }
RB_INLINE void atomic_add(u32* p, u32 v) { atomicAdd(p, v); }
RB_INLINE void atomic_min(u32* p, u32 v) { atomicMin(p, v); }
RB_INLINE void atomic_max(u32* p, u32 v) { atomicMax(p, v); }

RB_INLINE void prefetch(const void* p) { asm volatile("prefetch.L1 [%0];" ::"l"(p) : "memory"); }
RB_INLINE void prefetch_line(const void* p) { prefetch(p); }
RB_INLINE void use_huge_pages(u8*, u64) {}
RB_INLINE void expect_huge_pages(u8*, u64) {}

RB_INLINE u32 leading_zeros(u32 x) { return __clz(x); }

constexpr u32 kEagerPolls = 1 << 16;  // before an idle kernel relaxes between polls
RB_INLINE void relax(u32 nanoseconds) { __nanosleep(nanoseconds); }

// Block is the threads that run a round together. They all sync at the same place in the code, so the barrier is the aligned
// one, which joins a warp whose lanes have diverged. With the other kind, a block has hung after inserting keys.
struct Block {
  u32 rank, size;
  RB_INLINE void sync() const { asm volatile("barrier.sync.aligned 0;" ::: "memory"); }
};

// Team is the threads that share one message: some lanes of a warp, or else a whole block.
// Its leader and its followers meet in a function that is not inlined, and so at the same place too.
struct Team {
  u32 rank, size;
  // mask names the lanes of this thread's warp that are in the team.
  RB_INLINE u32 mask() const { return size >= 32 ? ~0u : ((1u << size) - 1) << (threadIdx.x & 31 & ~(size - 1)); }
  RB_INLINE void sync() const {
    if (size > 32) asm volatile("barrier.sync.aligned 1;" ::: "memory");
    else if (size > 1) __syncwarp(mask());
  }

  // any is a sync that also tells each thread whether one of them passed true.
  RB_INLINE bool any(bool own) const {
    if (size > 32) return __syncthreads_or(own);
    sync();
    return __any_sync(mask(), own);
  }

  // of_size returns this thread's team with its size as a constant, for a function that is not inlined.
  // On a device a team always has the size that its kernel asks for; on a host it may be smaller.
  static RB_INLINE Team of_size(u32 size, const Team&) { return {threadIdx.x % size, size}; }
};

// pollers_of returns the threads that poll for a lead block: its first warp, whose loads cross PCIe together.
RB_INLINE Team pollers_of(const Block& block) { return {block.rank, 32}; }

RB_INLINE Team team_of(const Block& block, u32 size) { return {block.rank % size, size}; }

#else

RB_INLINE u64 load_acquire(const u64* p, Scope) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
RB_INLINE u64 load_relaxed(const u64* p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }

// On a host each store releases by itself, which costs nothing more and which ThreadSanitizer can follow.
RB_INLINE void release_fence(Scope) {}
RB_INLINE void store_after_fence(u64* p, u64 v) { __atomic_store_n(p, v, __ATOMIC_RELEASE); }

RB_INLINE void store_relaxed(u64* p, u64 v) { __atomic_store_n(p, v, __ATOMIC_RELAXED); }
RB_INLINE void full_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline u64 coarse_ticks;  // a timer's signal counts them
RB_INLINE u32 coarse_time() { return u32(load_relaxed(&coarse_ticks)); }

RB_INLINE u64 add_acq_rel(u64* p, u64 v) { return __atomic_fetch_add(p, v, __ATOMIC_ACQ_REL); }
RB_INLINE u32 compare_swap(u32* p, u32 expected, u32 v) {
  __atomic_compare_exchange_n(p, &expected, v, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
RB_INLINE u32 exchange(u32* p, u32 v) { return __atomic_exchange_n(p, v, __ATOMIC_RELAXED); }
RB_INLINE void atomic_add(u32* p, u32 v) { __atomic_fetch_add(p, v, __ATOMIC_RELAXED); }
RB_INLINE void atomic_min(u32* p, u32 v) {
  for (u32 old = __atomic_load_n(p, __ATOMIC_RELAXED); v < old;) old = compare_swap(p, old, v);
}
RB_INLINE void atomic_max(u32* p, u32 v) {
  for (u32 old = __atomic_load_n(p, __ATOMIC_RELAXED); v > old;) old = compare_swap(p, old, v);
}

// prefetch is for what a processor fetches in time by itself, and prefetch_line for what it cannot foresee.
RB_INLINE void prefetch(const void*) {}
RB_INLINE void prefetch_line(const void* p) { __builtin_prefetch(p); }

RB_INLINE u32 leading_zeros(u32 x) { return __builtin_clz(x); }

constexpr u32 kEagerPolls = 256;

// host.h defines these with the operating system's help.
i64 nanoseconds();
void relax(u32 nanoseconds);
u8* try_allocate(u64 bytes);
void use_huge_pages(u8* memory, u64 bytes);
void expect_huge_pages(u8* memory, u64 bytes);
struct Barrier;
void arrive_and_wait(Barrier* barrier);
bool arrive_and_vote(Barrier* barrier, bool vote);
Barrier* team_barrier(Barrier* block, u32 team);

// In service a block is one thread. Tests give it more, to run it as a GPU would.
struct Block {
  u32 rank, size;
  Barrier* barrier;
  RB_INLINE void sync() const {
    if (size > 1) arrive_and_wait(barrier);
  }
  RB_INLINE bool any(bool own) const { return size > 1 ? arrive_and_vote(barrier, own) : own; }
  static RB_INLINE Block of_size(u32, const Block& team) { return team; }
};

using Team = Block;

RB_INLINE Team pollers_of(const Block& block) { return {block.rank, 1, nullptr}; }

RB_INLINE Team team_of(const Block& block, u32 size) {
  if (size == 1) return {0, 1, nullptr};
  return {block.rank % size, size, team_barrier(block.barrier, block.rank / size)};
}

#endif

template <class T>
RB_INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T>
RB_INLINE T greater(T a, T b) { return a < b ? b : a; }

}  // namespace rb
