// A tile: some records that a team takes through a model's steps together, so that each weight is read once for them all.
//
// Each record has a lane. In the arena, the lanes of one element of a tensor lie side by side, so a vector register or
// a warp holds that element of many records, whatever the tensor's shape.
#pragma once

#include "context.h"

namespace rb {

// ModelParams is a model's parameters.
struct ModelParams {
  i64 program;      // its offset from the context's tables
  u64 device_tile;  // the records whose arenas fit in a team's scratch on a GPU
  u64 lookup;       // its offset from the same, if the model has one
};

// TileLane is one record of a tile.
struct TileLane {
  const u8* in;  // as the model declares it
  u8* state;     // null if it counts as zeros, and then that of the key once the record has succeeded
  u8* out;       // null unless the record has succeeded
  Fault fault;
  u32 message;  // in the round's work list
};
static_assert(sizeof(TileLane) == 40, "cppgen's laneBytes reserves this much");

// A tile's width is a multiple of this, or on a host is 1 for a lone record.
constexpr u32 kLaneMultiple = RB_DEVICE ? 4 : 16;

// View is an operand of a step.
template <class T>
struct View {
  const T* base;
  const i32 *index, *offsets;
  u32 pitch, lane_step;  // from one element to the next, and from one lane to the next: 1 and 0 for a constant

  RB_INLINE u32 start(u32 item) const { return index ? index[item] : item; }
  RB_INLINE const T* row(u32 element) const { return base + u64(element) * pitch; }
  RB_INLINE T at(u32 element, u32 lane) const { return row(element)[lane * lane_step]; }
};

struct Tile {
  Team team;
  const u32* data;  // the program's
  u32* arena;
  TileLane* lanes;
  u32 count, width;  // the lanes from count on hold no record, and what is computed for them is ignored
  const u8* lookup;
  u64* heartbeat;

  // beat shows the watchdog that a long tile is no hang. It keeps the coarse_time of the last beat.
  RB_INLINE void beat(u32& last) const {
    if (team.rank == 0 && coarse_time() != last) last = coarse_time(), store_relaxed(heartbeat, nanoseconds());
  }

  RB_INLINE const Header& header() const { return *(const Header*)data; }
  RB_INLINE const Step& step(u32 i) const { return ((const Step*)(data + header().steps))[i]; }

  template <class T>
  RB_INLINE T* in_arena(u32 position) const { return (T*)(arena + u64(position) * width); }

  template <class T>
  RB_INLINE View<T> view(const Operand& o) const {
    const i32 *index = o.index ? (const i32*)(data + o.index) : nullptr, *offsets = (const i32*)(data + o.offsets);
    return o.constant ? View<T>{(const T*)(data + o.at), index, offsets, 1, 0} : View<T>{in_arena<T>(o.at), index, offsets, width, 1};
  }

  // each shares out the calls of body(item, column) among the team. Neighbouring threads take neighbouring columns.
  template <class Body>
  RB_INLINE void each(u32 items, u32 columns, Body body) const {
    if (!RB_DEVICE && team.size == 1) {
      for (u32 item = 0; item < items; item++)
        for (u32 column = 0; column < columns; column++) body(item, column);
      return;
    }
    const u32 across = lesser(columns, team.size), down = team.size / across;
    RB_ROLLED
    for (u32 item = team.rank / across; team.rank < across * down && item < items; item += down) {
      RB_ROLLED
      for (u32 column = team.rank % across; column < columns; column += across) body(item, column);
    }
  }
};

// finish_lane is a model's handler, which the runtime calls with a lane as the scratch, once that has been computed.
RB_INLINE void finish_lane(Context& c, u8* state) {
  TileLane& lane = *(TileLane*)c.scratch;
  if (lane.fault.code != 0) c.fault = lane.fault;
  else lane.state = state, lane.out = c.emit(0, c.message->key, 0);
}

}  // namespace rb
