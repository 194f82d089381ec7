// c.Log: a kernel's ends of its queues of lines, which internal/backend/shm/log.go explains.
#pragma once

#include "context.h"
#include "rings.h"

namespace rb {

// log_outbox holds a kernel's writers, and counts one context's lines. Fields of Context would cost every kernel stack on a GPU.
RB_INLINE Outbox log_outbox(LogWriter* writers) { return {{(u8*)writers, kNone, sizeof(LogWriter)}, 0}; }

// reserve_log_line returns where the values of a call's next line go, aligned to 8 bytes, or null if its queue is full.
RB_INLINE u8* reserve_log_line(Context& c, u32 ports, u32 call, u32 stride) {
  Outbox& box = c.outboxes[ports + 1];
  LogWriter& writer = *(LogWriter*)box.slots.at(call);
  const u64 nth = add_acq_rel(&writer.calls, 1);
  if (nth >= writer.room) return nullptr;
  LogLine* const line = (LogLine*)(writer.lines + (writer.tail + nth) % kLogSlots * stride);
  line->message = *c.message;
  line->message.stamp = c.stamp;
  line->order = box.at++;
  return (u8*)(line + 1);
}

// open_logs finds each queue's room before a round. It reads the worker's cursor only if the queue was not known to be empty.
RB_INLINE void open_logs(const Memory& memory, LogWriter* writers, u32 count) {
  RB_ROLLED
  for (LogWriter* writer = writers; writer != writers + count; writer++) {
    if (writer->room == kLogSlots) continue;
    LogQueue* const queue = memory.at<LogQueue>(writer->queue);
    writer->lines = u64(queue + 1);
    writer->room = kLogSlots - (writer->tail - load_acquire(&queue->cursor, Scope::kSystem));  // pairs with LogCall.read
  }
}

// publish_logs hands a round's lines to the worker, and reports whether it had anything to tell.
RB_INLINE bool publish_logs(const Memory& memory, LogWriter* writers, u32 count) {
  bool told = false;
  RB_ROLLED
  for (LogWriter* writer = writers; writer != writers + count; writer++) {
    const u64 calls = load_relaxed(&writer->calls), written = lesser(calls, writer->room);
    if (calls == 0) continue;
    if (!told) release_fence(Scope::kSystem), told = true;
    store_relaxed(&writer->calls, 0);
    writer->room -= written;
    LogQueue* const queue = memory.at<LogQueue>(writer->queue);
    store_relaxed(&queue->dropped, writer->dropped += calls - written);
    store_after_fence(&queue->tail, writer->tail += written);  // pairs with LogCall.read
  }
  return told;
}

}  // namespace rb
