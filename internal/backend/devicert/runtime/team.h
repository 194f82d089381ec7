// Team loops: c.For and the reductions. Package ring is their specification.
//
// The translator turns each loop's function literal into a struct of what it captures:
//
//   struct Body {
//     static constexpr Loop kLoop;
//     static constexpr bool kFaults;       // run may panic
//     static constexpr bool kIndependent;  // run's memory accesses may be reordered across iterations
//     template <bool kChecked> void run(Lane&, double& term, i64 i) const;
//     bool proves(i64 n) const;            // on a host: no check that kChecked guards can fail
//   };
//
// It also gives each kernel a struct TeamJobs, whose function work runs whichever of those loops a Job names.
// The leader writes a Job to scratch, and then the whole team, leader included, calls work. They share that one
// function because a warp whose threads were in different copies of the code would run the copies one after another.
#pragma once

#include "language.h"
#include "team_range.h"

namespace rb::go {

enum class Loop { kFor, kSum, kMin, kMax, kArgMin, kArgMax };

constexpr u32 kSumLanes = 128;
constexpr u32 kWarp = 32;
constexpr u32 kMostThreads = 1024;

// Lane is the context of one index of a loop, and of the functions that it calls.
struct Lane {
  const u8* tables;
  bool unwinding;
  u32 code, line;
  Bounds bounds;

  RB_INLINE void panic(u32 fault_code, u32 fault_line, const Bounds& of_index = {}) {
    unwinding = true, code = fault_code, line = fault_line, bounds = of_index;
  }
};

// A FaultRank packs an index, a code and a line, so that the least is that of the lowest index.
// No loop reaches an index of 2^36, and a kernel file has fewer than 2^24 lines.
using FaultRank = u64;
constexpr FaultRank kNoFault = ~u64(0);

// LoopFault is the fault of the lowest index among some of a loop's.
struct LoopFault {
  FaultRank rank = kNoFault;
  Bounds bounds = {};

  RB_INLINE void keep_lower(const LoopFault& other) {
    if (other.rank < rank) *this = other;
  }
};

RB_INLINE LoopFault fault_at(i64 i, const Lane& lane) { return {u64(i) << 28 | u64(lane.code) << 24 | lane.line, lane.bounds}; }
template <class Caller>
RB_INLINE void rethrow(Caller& c, FaultRank rank, const Bounds& bounds) {
  if (RB_UNLIKELY(rank != kNoFault)) c.panic(u32(rank >> 24) & 0xf, u32(rank) & 0xffffff, bounds);
}

// Reduction is the result of Sum, Min or the like over some of its terms. Only ArgMin and ArgMax use the index.
struct Reduction {
  double value;
  i64 index;
};

// Max and ArgMin are Min and ArgMax of the negated terms.
template <Loop kLoop>
constexpr bool kNegates = kLoop == Loop::kMax || kLoop == Loop::kArgMin;
template <Loop kLoop>
constexpr bool kFindsIndex = kLoop == Loop::kArgMin || kLoop == Loop::kArgMax;

template <Loop kLoop>
RB_INLINE Reduction no_terms() {
  const double infinity = from_bits(u64(0x7ff) << 52);
  return {kLoop == Loop::kSum ? 0 : kFindsIndex<kLoop> ? -infinity : infinity, -1};
}

// merge joins the results over two sets of terms. An index of -1 is the greatest as a u64, so it loses ties.
template <Loop kLoop>
RB_INLINE Reduction merge(Reduction a, Reduction b) {
  if (kLoop == Loop::kSum) return {a.value + b.value, -1};
  if (!kFindsIndex<kLoop>) return {min(a.value, b.value), -1};
  return less(a.value, b.value) || (opaque(b.value) == opaque(a.value) && u64(b.index) < u64(a.index)) ? b : a;
}

// term runs index i of a loop and returns its value. It keeps in fault the fault of the lowest index.
template <bool kChecked, class Body>
RB_INLINE double term(const Body& body, const u8* tables, i64 i, LoopFault& fault) {
  Lane lane = {tables, false, 0, 0};
  double value = 0;
  body.template run<kChecked>(lane, value, i);
  if (RB_UNLIKELY(lane.unwinding)) fault.keep_lower(fault_at(i, lane));
  return kNegates<Body::kLoop> ? -value : value;
}

// These are inlined on a device. A host seldom runs them, so it keeps one copy of each.
#if RB_DEVICE
#define RB_DEVICE_INLINE RB_INLINE
#else
#define RB_DEVICE_INLINE RB_OUTLINE
#endif

// sum_own_lanes sums the lanes that equal rank modulo threads, folded in halves.
// It takes them in bit-reversed order, so the folds happen like the carries of a binary counter, with one partial sum for each level.
template <class Body>
RB_INLINE double sum_own_lanes(u32 rank, u32 threads, const Body& body, const u8* tables, i64 n, LoopFault& fault) {
  double carried[8], sum = 0;
  u32 lane = rank;
  for (u32 taken = 0; lane < kSumLanes; taken++) {
    sum = 0;
    RB_ROLLED
    for (i64 i = lane; i < n; i += kSumLanes) sum += term<true>(body, tables, i, fault);
    u32 level = 0, half = kSumLanes / 2;
    for (; taken >> level & 1; level++, half /= 2) sum += carried[level], lane -= half;
    if (half < threads) break;
    carried[level] = sum, lane += half;
  }
  return sum;
}

// run_own_indexes runs the indexes that equal rank modulo threads.
template <class Body>
RB_DEVICE_INLINE Reduction run_own_indexes(u32 rank, u32 threads, const Body& captured, const u8* tables, i64 n, LoopFault& fault) {
  const Body body = captured;  // a copy that no store can touch stays in registers
  Reduction own = no_terms<Body::kLoop>();
  if constexpr (Body::kLoop == Loop::kSum) {
    own.value = sum_own_lanes(rank, threads, body, tables, n, fault);
  } else {
    RB_ROLLED  // a thread has few indexes
    for (i64 i = rank; i < n; i += threads) {
      Lane lane = {tables, false, 0, 0};
      double value = 0;
      body.template run<true>(lane, value, i);
      if (RB_UNLIKELY(lane.unwinding)) {
        fault = fault_at(i, lane);
        break;
      }
      own = merge<Body::kLoop>(own, {kNegates<Body::kLoop> ? -value : value, i});
    }
  }
  return own;
}

// ---- A team of one, on a host

#if !RB_DEVICE

// run_terms is the loop that is vectorised. The language's rules let no index see what another writes.
template <class Body>
RB_OUTLINE void run_terms(const void* captured, const u8* tables, i64 first, i64 count, double* terms, LoopFault& lowest) {
  const Body body = *(const Body*)captured;
  LoopFault fault;
  auto run = [&](i64 j) __attribute__((always_inline)) {
    const double value = term<false>(body, tables, first + j, fault);
    if (Body::kLoop != Loop::kFor) terms[j] = value;
  };
  if constexpr (Body::kIndependent) {
#ifndef __clang__  // clang needs no hint: it checks for overlap at run time
#pragma GCC ivdep
#endif
    for (i64 j = 0; j < count; j++) run(j);
  } else {
    for (i64 j = 0; j < count; j++) run(j);
  }
  if (RB_UNLIKELY(fault.rank != kNoFault)) lowest.keep_lower(fault);
}

using RunTerms = void (*)(const void* body, const u8* tables, i64 first, i64 count, double* terms, LoopFault& lowest);

// reduce computes kSumLanes terms at a time and merges them. It is not a template of the body, to keep compiling quick.
template <Loop kLoop>
RB_OUTLINE Reduction reduce(RunTerms run, const void* body, const u8* tables, i64 n, LoopFault& fault) {
  Reduction result = no_terms<kLoop>();
  alignas(64) double terms[kSumLanes], lanes[kSumLanes];
  for (double& lane : lanes) lane = result.value;
  for (i64 first = 0; first < n; first += kSumLanes) {
    const i64 count = lesser<i64>(n - first, kSumLanes);
    run(body, tables, first, count, terms, fault);
    for (i64 j = 0; j < count; j++) {
      if (!kFindsIndex<kLoop>) lanes[j] = merge<kLoop>({lanes[j], -1}, {terms[j], -1}).value;
      else if (RB_UNLIKELY(terms[j] >= result.value)) result = merge<kLoop>(result, {terms[j], first + j});
    }
  }
  if (kFindsIndex<kLoop>) return result;
#pragma GCC unroll 8
  for (u32 half = kSumLanes / 2; half > 0; half /= 2) {
    for (u32 j = 0; j < half; j++) lanes[j] = merge<kLoop>({lanes[j], -1}, {lanes[j + half], -1}).value;
  }
  return {lanes[0], -1};
}

#endif

template <class Body>
RB_INLINE Reduction run_on_one_thread(const Body& body, const u8* tables, i64 n, LoopFault& fault) {
#if !RB_DEVICE
  if (body.proves(n)) {
    if constexpr (Body::kLoop != Loop::kFor) return reduce<Body::kLoop>(run_terms<Body>, &body, tables, n, fault);
    run_terms<Body>(&body, tables, 0, n, nullptr, fault);
    return {};
  }
#endif
  return run_own_indexes(0, 1, body, tables, n, fault);
}

// ---- A team of many

// in_scratch says that a pointer is into a team's scratch, so that a device uses the loads and stores of
// shared memory. worker-cuda defines RB_SCRATCH_ANYWHERE for a stage whose scratch may not fit there.
template <class T>
RB_INLINE T* in_scratch(T* pointer) {
#if RB_DEVICE && !defined(RB_SCRATCH_ANYWHERE)
  // __builtin_assume(__isShared(pointer)) would say the same, but NVRTC fails on that if T starts with a byte.
  // The two conversions would cancel, were the address not narrowed between them.
  return (T*)__cvta_shared_to_generic(u32(__cvta_generic_to_shared(pointer)));
#else
  return pointer;
#endif
}

enum : u32 { kJobReleaseFollowers, kJobMove, kJobFirstLoop };

// Job starts a team's scratch. The leader writes it before work's first barrier, and the others
// read it before the last. In a kernel of more than kWarp threads, kSumLanes doubles follow it.
struct alignas(64) Job {
  u32 id;
  i64 n;
  void* target;      // a loop's Body, or where to move n bytes
  const void* from;  // where to move them from
  FaultRank fault;
  union {
    Reduction result;
    Bounds bounds;  // if there is a fault
  };
  u64* exchange;  // on a host, a word for each thread
};
static_assert(sizeof(Job) == 64, "cppgen's jobBytes reserves this much");

#if RB_DEVICE

// shuffle swaps a word with the thread whose rank differs in one bit, below kWarp.
RB_INLINE u64 shuffle(const Team& team, const Job&, u64 word, u32 bit) { return __shfl_xor_sync(team.mask(), word, bit); }

RB_INLINE void report_fault(Job& job, FaultRank fault) { atomicMin(&job.fault, fault); }

#else

RB_INLINE u64 shuffle(const Team& team, const Job& job, u64 word, u32 bit) {
  job.exchange[team.rank] = word;
  team.sync();
  word = job.exchange[team.rank ^ bit];
  team.sync();
  return word;
}

RB_INLINE void report_fault(Job& job, FaultRank fault) {
  FaultRank seen = kNoFault;
  while (fault < seen && !__atomic_compare_exchange_n(&job.fault, &seen, fault, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

#endif

// fold_warp folds the results of up to kWarp neighbouring threads in halves.
template <Loop kLoop>
RB_INLINE Reduction fold_warp(const Team& team, const Job& job, Reduction own) {
  RB_ROLLED
  for (u32 bit = lesser(team.size, kWarp) / 2; bit > 0; bit /= 2) {
    Reduction other = {from_bits(shuffle(team, job, to_bits(own.value), bit)), -1};
    if (kFindsIndex<kLoop>) other.index = i64(shuffle(team, job, u64(own.index), bit));
    own = merge<kLoop>(own, other);
  }
  return own;
}

// end_loop is the barrier that ends a loop, and reports whether the loop had a fault. That of the lowest index is then in the job.
// It votes, and does not just read job.fault: a faster thread may by then have reported a fault of the next loop.
template <class Body>
RB_INLINE bool end_loop(const Team& team, Job& job, const LoopFault& own) {
  if (!Body::kFaults) return team.sync(), false;
  if (own.rank != kNoFault) report_fault(job, own.rank);
  if (!RB_UNLIKELY(team.any(own.rank != kNoFault))) return false;
  if (own.rank == job.fault) job.bounds = own.bounds;
  team.sync();
  return true;
}

// run_loop_job is one thread's part in a loop. It ends with the barrier that hands the results to the leader.
template <class Body>
RB_INLINE void run_loop_job(const Team& team, Job& job, const u8* tables) {
  constexpr Loop kLoop = Body::kLoop;
  LoopFault fault;
  Reduction own = run_own_indexes(team.rank, team.size, *in_scratch((const Body*)job.target), tables, job.n, fault);

  if constexpr (kLoop == Loop::kFor) {
    end_loop<Body>(team, job, fault);
  } else if (team.size <= kWarp) {
    own = fold_warp<kLoop>(team, job, own);
    if (end_loop<Body>(team, job, fault)) return;
  } else if (kLoop == Loop::kSum) {  // the first folds pair lanes of different warps
    double* lanes = (double*)(&job + 1);
    if (team.rank < kSumLanes) lanes[team.rank] = own.value;
    if (end_loop<Body>(team, job, fault)) return;
    lanes += team.rank % kWarp;
    own.value = team.size == 2 * kWarp ? lanes[0] + lanes[kWarp]
                                       : (lanes[0] + lanes[2 * kWarp]) + (lanes[kWarp] + lanes[3 * kWarp]);
    own = fold_warp<kLoop>(team, job, own);
  } else {
    Reduction* warps = (Reduction*)(&job + 1);
    own = fold_warp<kLoop>(team, job, own);
    if (team.rank % kWarp == 0) warps[team.rank / kWarp] = own;
    if (end_loop<Body>(team, job, fault)) return;
    for (u32 warp = 1; team.rank == 0 && warp < team.size / kWarp; warp++) own = merge<kLoop>(own, warps[warp]);
  }
  if (kLoop != Loop::kFor && team.rank == 0) job.result = own;
}

RB_INLINE void run_move_job(const Team& team, const Job& job) {
  const u64 low_bits = u64(job.target) | u64(job.from) | u64(job.n);
  if (low_bits % 8 == 0) move_words(team, (u64*)job.target, (const u64*)job.from, job.n / 8);
  else if (low_bits % 4 == 0) move_words(team, (u32*)job.target, (const u32*)job.from, job.n / 4);
  else move_words(team, (u8*)job.target, (const u8*)job.from, job.n);
}

// run_next_job does this thread's part of the next job, and reports whether more will come.
template <class RunLoop>
RB_INLINE bool run_next_job(const Team& team, u8* scratch, RunLoop run_loop) {
  team.sync();
  Job& job = *in_scratch((Job*)scratch);
  const u32 id = job.id;
  if (id >= kJobFirstLoop) {
    run_loop(job, id - kJobFirstLoop);
    return true;
  }
  if (id == kJobMove) run_move_job(team, job);
  team.sync();
  return id != kJobReleaseFollowers;
}

// ---- The leader's side

template <class TeamJobs>
RB_INLINE bool is_team_of_one(const Context& c) { return TeamJobs::kThreads == 1 || (!RB_DEVICE && c.team.size == 1); }

// post_job hands a job to the team, does the leader's part of it, and returns it with its results.
template <class TeamJobs>
RB_DEVICE_INLINE Job& post_job(Context& c, u32 id, i64 n, void* target) {
  Job& job = *(Job*)c.scratch;
  job.id = id, job.n = n, job.target = target;
#if !RB_DEVICE
  u64 exchange[kMostThreads];
  job.exchange = exchange;
#endif
  TeamJobs::work(c.team, c.scratch, c.tables);
  return job;
}

// loop runs a kernel's loop of the given number. Storage is scratch for the body.
template <class TeamJobs, class Body>
RB_INLINE Reduction loop(Context& c, u32 number, i64 n, const Body& body, u8* storage) {
  Reduction result;
  if (is_team_of_one<TeamJobs>(c)) {
    LoopFault fault;
    result = run_on_one_thread(body, c.tables, n, fault);
    if (Body::kFaults) rethrow(c, fault.rank, fault.bounds);
  } else {
    place<Body>(storage) = body;
    if (Body::kFaults) ((Job*)c.scratch)->fault = kNoFault;
    const Job& job = post_job<TeamJobs>(c, kJobFirstLoop + number, n, storage);
    if (Body::kFaults) rethrow(c, job.fault, job.bounds);
    result = job.result;
  }
  if (kNegates<Body::kLoop>) result.value = -result.value;
  return result;
}

// team_move is like move, for a copy large enough to split over the team. Neither address may be on a thread's stack.
template <class TeamJobs, u32 kAlign>
RB_INLINE void team_move(Context& c, void* to, const void* from, u64 bytes) {
  if (is_team_of_one<TeamJobs>(c)) return move<kAlign>(to, from, bytes);
  ((Job*)c.scratch)->from = from;
  post_job<TeamJobs>(c, kJobMove, i64(bytes), to);
}

// team_move_used copies the words of a span that are in use, and clears the others. The span's count must already be in to.
template <class TeamJobs>
RB_INLINE void team_move_used(Context& c, u64* to, const u64* from, const Span& span) {
  aliasing_barrier();
  const u32 used = used_words(span, to);
  if (used > 0) team_move<TeamJobs, 8>(c, to + span.first, from + span.first, 8 * used);
  if (used < span.words) team_move<TeamJobs, 8>(c, to + span.first + used, nullptr, 8 * (span.words - used));
}

template <class TeamJobs>
RB_INLINE void follow_leader(Context& c) {
  if constexpr (TeamJobs::kThreads > 1) {
    while (TeamJobs::work(c.team, c.scratch, c.tables)) {
    }
  }
}

template <class TeamJobs>
RB_INLINE void release_team_followers(Context& c) {
  if constexpr (TeamJobs::kThreads > 1) post_job<TeamJobs>(c, kJobReleaseFollowers, 0, nullptr);
}

}  // namespace rb::go
