// A kernel's ends of its rings. Only the leader of its block moves them.
#pragma once

#include "copy.h"
#include "posts.h"

namespace rb {

constexpr u32 kNone = ~0u;

// before compares counters that wrap.
RB_INLINE bool before(u32 a, u32 b) { return i32(a - b) < 0; }

// Memory holds the base of each region but kGrown, which needs none.
struct Memory {
  u8* regions[4];

  template <class T>
  RB_INLINE T* at(Address a) const {
    return (T*)(regions[a >> kRegionShift] + (a & ((1ull << kRegionShift) - 1)));
  }
  template <class T>
  static RB_INLINE T* grown(Address a) { return (T*)(a & ((1ull << kRegionShift) - 1)); }
  RB_INLINE Control* control() const { return (Control*)regions[kShared]; }
};

RB_INLINE Scope scope_of(Address a) { return a >> kRegionShift == kShared ? Scope::kSystem : Scope::kDevice; }

struct Ring {
  Slots slots;
  u64* head;
  Scope scope;

  RB_INLINE void open(const Memory& memory, const RingPlan& plan) {
    *this = {{memory.at<u8>(plan.slots), plan.mask, plan.stride}, memory.at<u64>(plan.head), scope_of(plan.head)};
  }
};

RB_INLINE Copier copier_of(const Memory& memory, const CopyPlan& plan) { return {plan.leading_words, plan.span_count, memory.at<Span>(plan.spans)}; }

struct Reader {
  Ring ring;
  u8* mirror;  // a copy of the ring's slots that is cheap to read again and again, or else those slots
  Slots view;  // where this round reads: the mirror, or a buffer for a lone message
  Copier copier;
  i64 record_offset;  // from a slot in the view to its record
  u64 *cursor, *gauge;
  u32 next, tail, frontier;  // next <= viewed <= tail
  u32 viewed;                // the first slot that the view lacks
  u32 visible, taken;        // in this round, counted from next

  RB_INLINE void open(const Memory& memory, const InputPlan& plan, bool mirrors) {
    ring.open(memory, plan.ring);
    mirror = mirrors && plan.mirror ? memory.at<u8>(plan.mirror) : ring.slots.base;
    view = {mirror, ring.slots.mask, ring.slots.stride};
    copier = copier_of(memory, plan.copy);
    record_offset = sizeof(Slot) + (plan.direct ? i64(ring.slots.base) - i64(mirror) : 0);
    cursor = memory.at<u64>(plan.cursor);
    gauge = memory.at<u64>(plan.gauge);
    next = viewed = kStart;
  }

  // The head must come from an acquire load, which pairs with Writer::publish or with the worker's Ring.Publish.
  RB_INLINE void see(u64 head) {
    tail = u32(head);
    frontier = u32(head >> 32);
  }

  RB_INLINE const Slot* peek(u32 position) const { return (const Slot*)view.at(next + position); }
  RB_INLINE const u8* record_of(const Slot* slot) const { return (const u8*)slot + record_offset; }

  // view_in makes a buffer the view until the round ends. Only one slot may be visible.
  RB_INLINE void view_in(u8* buffer) { view.base = buffer, view.mask = 0, viewed = next; }

  // fill_view copies the visible slots that the view lacks.
  RB_INLINE void fill_view(const Block& block) const {
    if (view.base == ring.slots.base || !before(viewed, next + visible)) return;
    const Slots to = view, from = ring.slots;
    const u32 first = viewed, n = next + visible - first;
    if (copier.copies_all_of(from) && n == 1 && copier.leading_words <= block.size) return copy_few(block, to.at(first), from.at(first), copier.leading_words);
    if (copier.copies_all_of(from) && to.base == mirror)
      return from.each_run(first, n, [&](u32 i, u64 words) { fetch_run(block, to.at(first + i), from.at(first + i), words); });
    copier.fetch(block, n, [&](u32 i) { return to.at(first + i); }, [&](u32 i) { return from.at(first + i); });
  }

  // count_ahead_of returns how many visible messages a merge takes before one of another input.
  RB_INLINE u32 count_ahead_of(const Slot* other, bool wins_ties) const {
    u32 low = 0, high = visible;
    while (low < high) {
      u32 middle = (low + high) / 2;
      const Slot* slot = peek(middle);
      if (wins_ties ? !precedes(other, slot) : precedes(slot, other)) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  static RB_INLINE bool precedes(const Slot* a, const Slot* b) {
    return a->origin != b->origin ? before(a->origin, b->origin) : a->stamp < b->stamp;
  }

  // first_of returns the message that a merge of some readers takes next, and sets whose it is. It is null if they have no more.
  static RB_INLINE const Slot* first_of(const Reader* readers, u32 count, u32& whose) {
    const Slot* first = nullptr;
    for (u32 i = 0; i < count; i++) {
      if (readers[i].taken == readers[i].visible) continue;
      const Slot* slot = readers[i].peek(readers[i].taken);
      if (!first || precedes(slot, first)) first = slot, whose = i;
    }
    return first;
  }

  // earlier_origin returns the origin of the next message if there is one before a bound, or else the bound. It reads the ring itself.
  RB_INLINE u32 earlier_origin(u32 bound) const {
    if (next == tail) return bound;
    const u32 origin = ((const Slot*)ring.slots.at(next))->origin;
    return before(origin, bound) ? origin : bound;
  }

  // release posts the cursor, which follows a release fence and pairs with Writer::room.
  template <class Posts>
  RB_INLINE void release(Posts& posts) {
    const u32 in_mirror = view.base == mirror ? visible : taken;  // slots that were viewed in a buffer never reached the mirror
    if (before(viewed, next + in_mirror)) viewed = next + in_mirror;
    view.base = mirror, view.mask = ring.slots.mask;
    if (taken == 0) return;
    next += taken;
    posts.add(cursor, next);
  }
};

struct Writer {
  Ring ring;
  const Address* cursors;
  u8* staging;
  Copier copier;
  u64* gauge;  // null if the worker sees the head
  u32 readers, max_emits;
  u32 tail, limit;  // slots before the limit were free when the cursors were last read
  u32 written;      // in this round

  RB_INLINE void open(const Memory& memory, const OutputPlan& plan) {
    ring.open(memory, plan.ring);
    cursors = memory.at<Address>(plan.cursors);
    staging = memory.at<u8>(plan.staging);
    copier = copier_of(memory, plan.copy);
    gauge = plan.gauge ? memory.at<u64>(plan.gauge) : nullptr;
    readers = plan.readers;
    max_emits = plan.max_emits;
    tail = limit = kStart;
    written = 0;
  }

  // room returns how many of the wanted messages have room for their worst case.
  RB_INLINE u32 room(const Memory& memory, u32 wanted) {
    if (wanted * max_emits <= limit - tail) return wanted;
    u32 slowest = tail;
    for (u32 i = 0; i < readers; i++) {
      u32 cursor = u32(load_acquire(memory.at<u64>(cursors[i]), scope_of(cursors[i])));
      if (before(cursor, slowest)) slowest = cursor;
    }
    limit = slowest + ring.slots.mask + 1;
    return lesser(wanted, (limit - tail) / max_emits);
  }

  // fill copies the written slots to the ring from an array: the ith from slot sources[i], or from slot i if sources is null.
  RB_INLINE void fill(const Block& block, u8* array, const u32* sources) const {
    const Slots to = ring.slots, from{array, kNone, to.stride};
    const u32 first = tail;
    const bool is_run = !sources && copier.copies_all_of(to);
    if (is_run && written == 1 && copier.leading_words <= block.size) return copy_few(block, to.at(first), from.at(0), copier.leading_words);
    if (is_run)
      return to.each_run(first, written, [&](u32 i, u64 words) { copy_run(block, to.at(first + i), from.at(i), words, to.at(first + i)); });
    copier.store(block, written, [&](u32 i) { return to.at(first + i); }, [&](u32 i) { return from.at(sources ? sources[i] : i); });
  }

  // publish posts the head, which follows a release fence. It pairs with the polls in Resident::await_action and
  // KernelBase::poll_inputs, or with the worker's Ring.Head.
  template <class Posts>
  RB_INLINE void publish(Posts& posts, u32 frontier) {
    tail += written;
    written = 0;
    posts.add(ring.head, u64(frontier) << 32 | tail);
  }
};

}  // namespace rb
