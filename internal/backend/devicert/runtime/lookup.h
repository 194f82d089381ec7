// ring.Lookup, as a translated handler reads it.
#pragma once

#include "language.h"
#include "lookup_table.h"

namespace rb::go {

template <class T>
struct Lookup {
  i64 at;  // the table's offset from the context's tables, also for one that lies in the heap
};

// lookup_get is Lookup.Get. The table's rows are aligned to kAlign.
template <u32 kAlign, class T>
RB_INLINE void lookup_get(T& row, bool& found, const u8* tables, const Lookup<T>& lookup, const Text& key) {
  const u8* stored = ((const LookupTable*)(u64(tables) + lookup.at))->find(key);
  move<(kAlign < alignof(T) ? kAlign : alignof(T))>(&row, stored, sizeof(T));
  found = stored != nullptr;
}

}  // namespace rb::go
