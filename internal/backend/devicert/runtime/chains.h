// How teams run the handlers of a round, once its lead block has listed the work.
//
// A unit of work is a chain, which is the messages of one key, or a lone message if the kernel has no state. For a model it is
// a tile of chains: their first messages go through the model together, then their second ones, and so on.
#pragma once

#include "kernel_base.h"
#include "tile.h"

namespace rb {

template <class K>
struct Chains : KernelBase<K> {
  using S = KernelBase<K>;
  using S::kWriters, S::keys, S::meter, S::writers;

  Work* work;
  u32* emitted;  // by writer, then by message
  u32* sources;  // the first message of each chain of a model with state; later, where each slot that a writer fills was staged
  Offer* offer;
  u64* finished;  // the claims that are done

  RB_INLINE const Slot* slot_of(u32 i) const { return (const Slot*)work[i].slot; }

  // by_leader returns what the team's leader gets from a function. Only a model has more than the leader here.
  template <class Function>
  static RB_INLINE u64 by_leader(Context& c, Function function) {
    if constexpr (K::kTileRecords == 0) return function();
    u64& shared = *(u64*)c.scratch;
    if (c.team.rank == 0) shared = function();
    c.team.sync();
    const u64 value = shared;
    c.team.sync();
    return value;
  }

  // claim_units runs units until none is left to claim, and reports whether it got any.
  RB_INLINE bool claim_units(Context& c) const {
    auto open = [](u64 word) { return u32(word) < u32(word >> 32); };
    auto claim = [&] { return open(load_relaxed(&offer->claims)) ? add_acq_rel(&offer->claims, 1) : 0; };
    u32 claimed = 0;
    // The add returns both the unit and its round's count, so a claim is valid even if a new round began after the load.
    for (u64 word; open(word = by_leader(c, claim)); claimed++) run_unit(c, u32(word), u32(word >> 32));
    if (claimed != 0 && c.team.rank == 0) add_acq_rel(finished, claimed);
    return claimed != 0;
  }

  RB_FN void run_unit(Context& c, u32 unit, u32 units) const {
    if constexpr (K::kTileRecords != 0) {
      run_tile(c, unit);
    } else if constexpr (!K::kKeyed) {
      run_message(c, unit, 0);
    } else if (work[unit].first == unit) {
      for (u32 i = unit, entry = work[unit].entry, next; i < units; i = next) {
        if ((next = work[i].next) < units) prefetch(&work[next].marks);  // a long chain is one thread's, which waits for each load
        run_message(c, i, entry);
      }
    }
  }

  // run_message calls the handler, which emits into the staging area.
  RB_INLINE void run_message(Context& c, u32 i, u32 entry) const {
    for (u32 w = 0; w < kWriters; w++) {
      u32 at = i * writers[w].max_emits;
      c.outboxes[w] = {{writers[w].staging, kNone, writers[w].ring.slots.stride}, at, at + writers[w].max_emits};
    }
    if (K::kThreads == 1) c.key_words = &this->staged_key_words;  // with helpers, no one block would know it
    const u32 began = coarse_time(), old_marks = K::kKeyed ? work[i].marks : 0;
    const u32 marks = S::call(c, slot_of(i), K::kInputs + K::kTicks == 1 ? 0 : work[i].input, entry, old_marks != 0, work[i].stamp);
    if (marks != old_marks) work[i].marks = marks;
    if (coarse_time() != began) store_relaxed(&meter.report->heartbeat, work[i].stamp);  // a planned round cannot be cut short
    for (u32 w = 0; w < kWriters; w++) emitted[w * S::max_batch + i] = c.outboxes[w].at - i * writers[w].max_emits;
  }

  // A model's scratch holds a line for by_leader, the lanes, a record for each, and the arena.
  RB_INLINE void run_tile(Context& c, u32 unit) const {
    const Team team = c.team;
    const Offer round = {0, offer->messages, offer->chains, offer->tile_chains};
    TileLane* const lanes = (TileLane*)(c.scratch + kLineBytes);
    const u32 first = unit * round.tile_chains;
    Tile tile{team, (const u32*)(c.tables + ((const ModelParams*)S::params)->program), (u32*)(c.scratch + K::kArenaAt), lanes, lesser(round.tile_chains, round.chains - first)};
    tile.heartbeat = &meter.report->heartbeat;
    if constexpr (K::kLookups != 0) tile.lookup = (const u8*)(u64(c.tables) + ((const ModelParams*)S::params)->lookup);
    for (u32 lane = team.rank; lane < tile.count; lane += team.size) lanes[lane].message = K::kKeyed ? sources[first + lane] : first + lane;
    while (tile.count != 0) {
      tile.width = !RB_DEVICE && tile.count == 1 ? 1 : (tile.count + kLaneMultiple - 1) / kLaneMultiple * kLaneMultiple;
      u8* const records = (u8*)(lanes + K::kTileRecords);
      for (u32 lane = team.rank; lane < tile.count; lane += team.size) prepare_lane(c, lanes[lane], records + lane * K::kInputBytes);
      team.sync();
      run_steps(tile, 0, tile.header().computing);
      for (u32 lane = team.rank; lane < tile.count; lane += team.size) {
        const i64 failure = tile.in_arena<i64>(tile.header().failure)[lane];
        if (failure != 0 && lanes[lane].fault.code == 0) lanes[lane].fault = {kFaultFailed, 0, u32(failure - 1)};
        Context own = c;
        own.scratch = (u8*)&lanes[lane];
        run_message(own, lanes[lane].message, entry_of(lanes[lane].message));
      }
      team.sync();
      run_steps(tile, tile.header().computing, tile.header().total);
      tile.count = !K::kKeyed ? 0 : u32(by_leader(c, [&] {
        u32 left = 0;
        for (u32 lane = 0; lane < tile.count; lane++)
          if (const u32 next = work[lanes[lane].message].next; next < round.messages) lanes[left++].message = next;
        return left;
      }));
    }
  }

  RB_INLINE u32 entry_of(u32 i) const { return work[work[i].first].entry; }

  // prepare_lane finds a lane's record and its state, and changes neither.
  RB_INLINE void prepare_lane(Context& c, TileLane& lane, u8* buffer) const {
    const Work& own = work[lane.message];
    const Slot* message = slot_of(lane.message);
    Entry* const entry = K::kKeyed && entry_of(lane.message) != kNone ? keys.entry(entry_of(lane.message)) : nullptr;
    lane.state = entry && !Keys::has_lapsed(entry, message->now) ? (u8*)(entry + 1) : nullptr;
    lane.out = nullptr, c.fault = {};
    K::project(c, lane.in, buffer, own.input, S::readers[own.input].record_of(message));
    lane.fault = c.fault;
  }

  RB_INLINE void run_steps(const Tile& tile, u32 from, u32 to) const {
    RB_ROLLED
    for (u32 i = from, began = coarse_time(); i < to; i++) {
      K::run_step(tile, tile.step(i));
      tile.team.sync();
      tile.beat(began);
    }
  }
};

}  // namespace rb
