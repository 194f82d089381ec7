// Words for other processors to see. The leader collects them, and a warp then stores them all with one instruction.
#pragma once

#include "platform.h"

namespace rb {

template <u32 kMost>
struct Posts {
  u64* places[kMost];
  u64 values[kMost];
  u32 count;
  Scope scope;  // of the fence that comes before them, if they publish other data

  // The leader clears and adds, before a sync. A place is added once.
  RB_INLINE void clear() { count = 0; }
  RB_INLINE void add(u64* place, u64 value) { places[count] = place, values[count++] = value; }

  RB_INLINE void store(const Team& pollers) const {
    for (u32 i = pollers.rank; i < count; i += pollers.size) store_after_fence(places[i], values[i]);
  }
};

}  // namespace rb
