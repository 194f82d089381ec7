// A kernel's statistics, which it writes to its Report in shared memory. Only the leader of its block keeps them.
#pragma once

#include "rings.h"

namespace rb {

struct Meter {
  static constexpr u32 kMostPosts = 7;

  Report totals;  // the report is only ever written, since a read may cross PCIe
  Report* report;
  const i64* flushed;  // null without timestamps
  u32 origin_mask;
  i64 began, handlers;  // of the current round: its start, and that of its handlers or how long they took
  i64 took;             // by the last round that handled something

  RB_INLINE void open(const Memory& memory, const KernelPlan& plan) {
    *this = {{}, memory.at<Report>(plan.report), plan.flushed ? memory.at<i64>(plan.flushed) : nullptr, plan.origin_mask};
  }

  RB_INLINE void record_launch() {
    store_relaxed(&report->launches, ++totals.launches);
    store_relaxed(&report->resident, 1);
  }
  RB_INLINE void record_return() const { store_relaxed(&report->resident, 0); }

  RB_INLINE void start_handlers() {
    if (flushed) handlers = nanoseconds();
  }
  RB_INLINE void end_handlers() {
    if (flushed) handlers = nanoseconds() - handlers;
  }

  // record_queue_time is called before the round is published, after which the origin's cell may be reused. A wait that is
  // shorter than the calibration's error may come out below zero.
  RB_INLINE void record_queue_time(u32 origin) { totals.queue += greater(began - flushed[origin & origin_mask], 0ll); }

  // record_round is called after the round is published, so that no result waits for it.
  template <class Posts>
  RB_INLINE void record_round(Posts& posts, u32 messages) {
    took = nanoseconds() - began;
    posts.add(&report->busy, totals.busy += took);
    if (flushed) posts.add(&report->queue, totals.queue), posts.add(&report->handler, totals.handler += handlers);
    if (totals.fences != 0) posts.add(&report->fences, totals.fences);
    posts.add(&report->rounds, ++totals.rounds);
    posts.add(&report->messages, totals.messages += messages);
  }

  template <class Posts>
  RB_INLINE void record_keys(Posts& posts, u32 keys) {
    if (keys != totals.keys) posts.add(&report->keys, totals.keys = keys);
  }
};

}  // namespace rb
