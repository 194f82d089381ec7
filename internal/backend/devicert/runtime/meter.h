// What a kernel tells the worker of itself. Only the leader of its block keeps it.
#pragma once

#include "rings.h"

namespace rb {

struct Meter {
  Report tally;  // the report is only ever written, since a read may cross PCIe
  Report* report;
  const i64* flushed;  // null without timestamps
  u32 origin_mask;
  i64 began, handlers;  // of the round in hand: its start, and that of its handlers or how long they took

  RB_INLINE void open(const Memory& memory, const KernelPlan& plan) {
    *this = {{}, memory.at<Report>(plan.report), plan.flushed ? memory.at<i64>(plan.flushed) : nullptr, plan.origin_mask};
  }

  RB_INLINE void arrive() {
    store_relaxed(&report->launches, ++tally.launches);
    store_relaxed(&report->resident, 1);
  }
  RB_INLINE void leave() const { store_relaxed(&report->resident, 0); }

  RB_INLINE void start_handlers() {
    if (flushed) handlers = nanoseconds();
  }
  RB_INLINE void end_handlers() {
    if (flushed) handlers = nanoseconds() - handlers;
  }

  // note_wait comes before the round is published, after which the origin's place may be reused.
  // A wait that is shorter than the calibration's error may come out below zero.
  RB_INLINE void note_wait(u32 origin) { tally.queue += greater(began - flushed[origin & origin_mask], 0ll); }

  // post comes after the round is published, so that no result waits for it. It returns how long the round took.
  RB_INLINE i64 post(u32 messages) {
    i64 took = nanoseconds() - began;
    store_relaxed(&report->busy, tally.busy += took);
    if (flushed) store_relaxed(&report->queue, tally.queue), store_relaxed(&report->handler, tally.handler += handlers);
    if (tally.fences != 0) store_relaxed(&report->fences, tally.fences);
    store_relaxed(&report->rounds, ++tally.rounds);
    store_relaxed(&report->messages, tally.messages += messages);
    return took;
  }

  RB_INLINE void post_keys(u32 keys) {
    if (keys != tally.keys) store_relaxed(&report->keys, tally.keys = keys);
  }
};

}  // namespace rb
