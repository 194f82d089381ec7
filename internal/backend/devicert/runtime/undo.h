// The undo log, which keeps the old bytes of a large state as a handler overwrites them, so that a failed call can be taken back.
// The translator logs only the stores that can precede a failure, and copies small parts of the state ahead of the call instead.
#pragma once

#include "language.h"

namespace rb::go {

// UndoLog lies in a team's scratch, and only the leader uses it. It copies a chunk of the state before the first store to that chunk,
// so its size is bounded however many stores a call makes, and a call pays only for the chunks that it writes.
template <u64 kBytes>
struct UndoLog {
  static constexpr u64 kMarkWords = 16, kChunkBytes = (kBytes + 64 * 64 * kMarkWords - 1) / (64 * 64 * kMarkWords) * 64;

  u8* state;
  u64 kept[kMarkWords];  // a bit for each chunk
  u8 old[kBytes];        // each kept chunk, at its offset in the state

  RB_INLINE void open(u8* of) {
    state = of;
    for (u64& word : kept) word = 0;
  }

  // keep comes before a store. A function's pointer may lead elsewhere at another of its calls, and such a store is passed over.
  RB_FN void keep(const void* place, u64 bytes) {
    const u64 offset = u64(place) - u64(state);
    if (offset >= kBytes) return;
    for (u64 chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + bytes; chunk++) {
      if (is_kept(chunk)) continue;
      kept[chunk / 64] |= 1ull << chunk % 64;
      copy_chunk(old, state, chunk);
    }
  }

  RB_FN void roll_back() {
    for (u64 chunk = 0; chunk * kChunkBytes < kBytes; chunk++)
      if (is_kept(chunk)) copy_chunk(state, old, chunk);
  }

  RB_INLINE bool is_kept(u64 chunk) const { return kept[chunk / 64] >> chunk % 64 & 1; }

  static RB_INLINE void copy_chunk(u8* to, const u8* from, u64 chunk) {
    const u64 at = chunk * kChunkBytes;
    move<8>(to + at, from + at, lesser(+kChunkBytes, kBytes - at));
  }

  static_assert(kBytes % 8 == 0 && sizeof(state) + sizeof(kept) == 136, "cppgen reserves undoLogHeaderBytes and the state's size");
};

}  // namespace rb::go
