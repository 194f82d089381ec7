// What a hand-written device handler sees. Namespace ring is a stable interface; docs/guides/device-handlers.md describes it.
#pragma once

#include "lookup.h"
#include "table.h"
#include "team.h"

// A table can change under a resident kernel, and the cache behind __ldg need not notice. So a handler's is a plain load.
#define __ldg(p) (*(p))

namespace rb::go {

// A follower's failure packs its rank above the index of its reason, so that the least is that of the lowest rank.
// A rank is below kMostThreads, and a kernel's file has far fewer than 2^22 reasons.
constexpr u32 kReasonBits = 22, kNoFailure = ~u32(0);
constexpr u32 kLongKeyReason = (1u << kReasonBits) - 2;  // stands for kFaultLongKey

RB_INLINE void fail_for(Context& c, u32 reason) {
  if (reason == kLongKeyReason) c.fail(kFaultLongKey, 0);
  else c.fail(kFaultFailed, 0, reason);
}

// HandlerCall is the arguments of one call of a hand-written handler. The leader puts it in scratch, where its team can read it.
struct HandlerCall {
  Context* leader;  // on the leader's stack, so no other thread may use it
  const Slot* message;
  u64 stamp;
  i64 period;
  const void* params;
  void* state;
  const void* in;
  mutable u32 failure;  // followers lower it atomically; the leader reads it after the barrier that ends the job
};
static_assert(sizeof(HandlerCall) <= 64, "cppgen reserves handlerCallBytes for it");

// call_handler makes the whole team run a hand-written handler. It posts the call as a job, like a team loop,
// so that every thread runs the same copy of the code. Storage is scratch for the HandlerCall.
template <class TeamJobs, class Handler>
RB_INLINE void call_handler(Context& c, u32 number, const void* params, void* state, const void* in, u8* storage) {
  const HandlerCall call{&c, c.message, c.stamp, c.period, params, state, in, kNoFailure};
  aliasing_barrier();
  if constexpr (TeamJobs::kThreads == 1) {
    Handler::run({0, 1}, call, c.tables);
  } else {
    place<HandlerCall>(storage) = call;
    post_job<TeamJobs>(c, kJobFirstLoop + number, 0, storage);
    const u32 failure = place<HandlerCall>(storage).failure;
    if (RB_UNLIKELY(failure != kNoFailure)) fail_for(c, failure % (1u << kReasonBits));  // unless the leader has failed
  }
  aliasing_barrier();
}

template <class Handler>
RB_INLINE void run_handler_job(const Team& team, const Job& job, const u8* tables) {
  Handler::run(team, *(const HandlerCall*)job.target, tables);
  team.sync();
}

}  // namespace rb::go

namespace ring {

using Time = long long;      // nanoseconds since 1970
using Duration = long long;  // nanoseconds

template <class T, long long kLength>
using Array = T[kLength];

struct alignas(8) Text {
  unsigned char length;
  char bytes[63];  // zero from length on

  RB_INLINE bool operator==(const Text& other) const {
    for (int i = 0; i < length; i++)
      if (bytes[i] != other.bytes[i]) return false;
    return length == other.length;
  }
  RB_INLINE bool operator!=(const Text& other) const { return !(*this == other); }
};

template <class T>
struct Out {
  using Record = T;
  unsigned port;
};

template <class T>
using Table = rb::go::Table<T>;

template <class T>
using Lookup = rb::go::Lookup<T>;

class Context {
 public:
  // The reasons are those of the kernel's Go file, each ended by a zero.
  RB_INLINE Context(const rb::Team& team, const rb::go::HandlerCall& call, const rb::u8* tables, const char* reasons, unsigned reason_count)
      : team_(team), call_(call), tables_(tables), reasons_(reasons), reason_count_(reason_count) {}

  RB_INLINE unsigned rank() const { return team_.rank; }
  RB_INLINE unsigned size() const { return team_.size; }
  RB_INLINE unsigned mask() const { return team_.mask(); }
  RB_INLINE void sync() const { team_.sync(); }

  // key fails the record, and is empty, if the record's key does not fit in a Text.
  RB_INLINE const Text& key() const {
    static const Text empty{};
    if (!RB_UNLIKELY(rb::is_long(call_.message->key))) return held_key();
    fail_for(rb::go::kLongKeyReason);
    return empty;
  }
  RB_INLINE unsigned long long stamp() const { return call_.stamp; }
  RB_INLINE Time now() const { return call_.message->now; }
  RB_INLINE Duration period() const { return call_.period; }

  template <class T>
  RB_INLINE const T* row(const Table<T>& table, long long index) const { return rb::go::table_row(tables_, table, index); }
  template <class T>
  RB_INLINE double norm(const Table<T>& table, long long index) const { return rb::go::table_norm(tables_, table, index); }

  // get copies a key's row and returns true, or gives the zero row and returns false.
  template <class T>
  RB_INLINE bool get(const Lookup<T>& lookup, const Text& key, T& row) const {
    bool found;
    rb::go::aliasing_barrier();
    rb::go::lookup_get<(sizeof(T) < 8 ? 1 : 4)>(row, found, tables_, lookup, (const rb::Text&)key);
    return found;
  }

  template <class T>
  RB_INLINE void emit(Out<T> out, const typename Out<T>::Record& record) const { emit_key(out, held_key(), record); }

  template <class T>
  RB_INLINE void emit_key(Out<T> out, const Text& key, const typename Out<T>::Record& record) const {
    if (!may_act()) return;
    rb::go::aliasing_barrier();
    rb::u8* slot = call_.leader->emit(out.port, (const rb::Text&)key, 0);
    if (slot && !__is_empty(T)) rb::go::place<T>(slot) = record;
  }

  RB_INLINE void forget() const {
    if (may_act()) call_.leader->forget = true;
  }

  RB_FN void fail(const char* reason) const {
    unsigned index = 0;
    for (const char* known = reasons_; index < reason_count_; index++) {
      const char* given = reason;
      while (*known && *known == *given) known++, given++;
      if (*known == *given) break;
      while (*known++) continue;
    }
    fail_for(index);
  }

 private:
  RB_INLINE const Text& held_key() const { return (const Text&)call_.message->key; }

  RB_INLINE void fail_for(unsigned reason) const {
    if (failed_) return;
    failed_ = true;
    if (team_.rank == 0) rb::go::fail_for(*call_.leader, reason);
    else rb::atomic_min(&call_.failure, team_.rank << rb::go::kReasonBits | reason);
  }

  // Only the leader emits or forgets, and not after one emit too many, at which a Go handler would have stopped.
  RB_INLINE bool may_act() const { return team_.rank == 0 && !call_.leader->unwinding; }

  const rb::Team team_;
  const rb::go::HandlerCall& call_;
  const rb::u8* tables_;
  const char* reasons_;
  unsigned reason_count_;
  mutable bool failed_ = false;  // this thread has, and its first reason stands
};

}  // namespace ring
