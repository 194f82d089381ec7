// What lets a tick pass over ranges of a state table that hold no live key.
#pragma once

#include "keys.h"

namespace rb {

// Every live key gets a call in each tick, so a range has none if it has had no call since the last whole tick began.
// Ranges may share a cell, which only makes a tick look at more. Only the lead block uses this.
struct Activity {
  u64* last_call;   // by range: the tick that was the latest then
  u64 tick, since;  // ticks count from 1; since is the last whole one before this
  i64 at;
  u32 mask;
  bool partial;  // a slice of this tick was skipped

  RB_INLINE void open(const Memory& memory, const KernelPlan& plan) {
    *this = {memory.at<u64>(plan.activity), 0, 0, Keys::kForgotten, u32(plan.activity_mask)};
  }

  // note_slice may be called more than once for a slice.
  RB_INLINE void note_slice(i64 now, const Tick& slice) {
    if (now != at) {
      if (!partial) since = tick;
      tick++, at = now, partial = false;
    }
    partial |= slice.count == 0;
  }

  RB_INLINE u64* cell(u32 entry) const { return &last_call[entry / kActivityRange & mask]; }
  RB_INLINE void note_call(u32 entry) const { store_relaxed(cell(entry), tick); }

  // next_active returns the first entry from one on whose range may hold a live key, or one that is not before the end.
  RB_INLINE u32 next_active(u32 entry, u32 end) const {
    while (entry < end && *cell(entry) < since) entry += kActivityRange - entry % kActivityRange;
    return entry;
  }
};

}  // namespace rb
