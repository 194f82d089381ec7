// What a translated handler sees of the runtime.
//
// For each kernel of a stage, the translator defines a struct of this shape:
//
//   struct Kernel0 {
//     static constexpr u32 kInputs;      // subscriptions, not counting ticks or updates
//     static constexpr u32 kLookups, kUpdates;  // lookups, and the subscriptions that feed them
//     static constexpr u32 kPorts;       // output ports
//     static constexpr u32 kThreads;     // the team size that the kernel asks for
//     static constexpr u32 kTileRecords; // 0, but for a model
//     static constexpr u32 kLogs;        // calls of c.Log
//     static constexpr u64 kStateBytes;  // 0 if stateless or the state is an empty struct
//     static constexpr bool kKeyed, kTicks, kForgets;
//     static constexpr bool kFails;      // some call can fail
//
//     // A team's leader calls these. The record is the publisher's, is shared and is aligned to 8 bytes.
//     // One that fails puts the state back as it was; the runtime undoes the rest.
//     static RB_FN void handle(Context&, const u8* params, u8* state, u32 input, const u8* record);
//     static RB_FN void tick(Context&, const u8* params, u8* state);
//
//     // The rest of a team stays in follow, joining its leader's loops, until the leader calls release_followers.
//     // Only the context's team, scratch and tables are set. Neither is called for a team of one.
//     static RB_FN void follow(Context&, const u8* params);
//     static RB_FN void release_followers(Context&);
//
//     // Only with updates. It points to the update's record, which it builds in the buffer if it must. It may fail.
//     static RB_FN void project_update(Context&, const u8*& projected, u8* buffer, u32 update, const u8* record);
//   };
//
// A model has these in place of tick, follow and release_followers. Its handle is finish_lane of tile.h.
//
//     static constexpr u64 kInputBytes, kArenaAt;  // of the record that it declares, and in scratch
//     static RB_FN void project(Context&, const u8*& in, u8* buffer, u32 input, const u8* record);  // it may fail
//     static RB_FN void run_step(const Tile&, const Step&);
//
// The translator ends with: #define RB_KERNELS(X) X(0, Kernel0) X(1, Kernel1) ...
#pragma once

#include "copy.h"

namespace rb {

// Outbox is where one message's emits on one port go: a ring, or a round's staging area.
struct Outbox {
  Slots slots;
  u32 at, limit;  // the next slot, and the first that this message may not use
};

struct Context {
  Team team;
  u8* scratch;      // the team's own, aligned to 64 bytes; holds whatever the last message left
  const u8* tables;  // the base of a table's offsets

  const Slot* message;  // its key is c.Key(), unless that is long, and its now is c.Now()
  u64 stamp;
  i64 emit_at;  // the time of its results
  i64 period;   // but after a kFaultIndex, the index: a larger context would cost every handler stack on a GPU
  Outbox* outboxes;  // for each port, then for faults and, if the kernel logs, for log.h
  u32* key_words;  // if it is set, no key in the outboxes has ever had more words than this, so the rest are zero already

  Fault fault;     // the first failure, or code 0
  bool unwinding;  // Go would be panicking: every caller must return at once
  bool forget;
  bool negative;  // the index of a kFaultIndex is

  // fail is c.Fail when the code is kFaultFailed; detail is then the reason's index.
  RB_INLINE void fail(u32 code, u32 line, u32 detail = 0) {
    if (fault.code == 0) fault = {code, line, detail};
  }

  RB_INLINE void panic(u32 code, u32 line, u32 detail = 0) {
    fail(code, line, detail);
    unwinding = true;
  }

  RB_INLINE void panic(u32 code, u32 line, const Bounds& bounds) {
    panic(code, line, bounds.length);
    period = i64(bounds.index), negative = bounds.negative;
  }

  RB_INLINE Bounds bounds() const { return {u64(period), fault.detail, negative}; }

  // emit returns where to write a record, aligned to 8 bytes, or panics and returns null.
  RB_INLINE u8* emit(u32 port, const Text& key, u32 line) {
    Outbox& box = outboxes[port];
    if (box.at == box.limit) {
      panic(kFaultEmits, line, port);
      return nullptr;
    }
    Slot* slot = (Slot*)box.slots.at(box.at++);
    if (RB_DEVICE && key_words) {
      const u32 used = words_of(key), written = greater(used, *key_words);
      if (used > *key_words) atomic_max(key_words, used);
      store_words((u64*)slot, {message->origin, stamp, u64(emit_at), key.words[0]});
      RB_ROLLED
      for (u32 i = 1; i < written; i++) slot->key.words[i] = i < used ? key.words[i] : 0;
    } else {
      slot->origin = message->origin;
      slot->stamp = stamp;
      slot->now = emit_at;
      slot->key = key;
    }
    return (u8*)(slot + 1);
  }
};

}  // namespace rb
