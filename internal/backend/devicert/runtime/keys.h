// A kernel's state table. Ticks visit keys in the order of their entries,
// so it hands out and frees entries by exactly the rules of the go backend's keys.go.
#pragma once

#include "rings.h"

namespace rb {

RB_INLINE bool same_key(const Text& a, const Text& b) {
  for (u32 i = 0, n = words_of(a); i < n; i++)
    if (a.words[i] != b.words[i]) return false;
  return true;
}

// hash_words hashes a key of n words, of which word(i) gives each.
template <class Word>
RB_INLINE u64 hash_words(u64 seed, u32 n, Word word) {
  constexpr u64 kOdd = 0x9e3779b97f4a7c15ull;
  u64 h = seed;
  for (u32 i = 0; i < n; i++) {
    h = (h ^ word(i)) * kOdd;
    h = (h ^ h >> 32) * kOdd;
    h ^= h >> 29;
  }
  return h;
}

// Forgetting and expiry only mark an entry. It is freed when the table next runs out of room.
//
// The reserved entries lie side by side, and further ones in segments, so that growing moves and frees nothing:
// a GPU cannot free memory while kernels are resident. The worker grants the capacity, as executor/growth.go explains.
// A helper block's copy of this struct is as open left it, so such a block may call only entry, refresh and refusal.
struct Keys {
  static constexpr i64 kForever = ~0ull >> 1, kForgotten = -kForever - 1;

  u8* entries;
  u32* index;  // open addressing, at most half full; a cell is 0 or one more than an entry
  u32* freed;  // ascending
  u64 seed;
  i64 ttl, sweep_gap, next_sweep;
  u32 stride, mask;
  u32 used, limit, max_keys;  // used <= limit <= max_keys
  u32 freed_at, freed_end;
  u32 forgot;     // since the last sweep
  u32 forgotten;  // the entries that are marked so and not yet free

  u8** segments;
  u64* starved;
  Report* report;
  u64 memory_requests;
  i64 ask_at;  // it asks for no memory before a message of this time
  u32 reserved, segment_shift;
  u32 capacity, indexed;  // used <= capacity <= indexed, the keys for which index and freed have room
  u32 reported;           // used, as the report has it
  bool awaits_memory;

  RB_INLINE void open(const Memory& memory, const KernelPlan& plan) {
    *this = {memory.at<u8>(plan.entries), memory.at<u32>(plan.index), memory.at<u32>(plan.free), plan.seed, plan.ttl, plan.sweep_gap};
    stride = plan.entry_stride;
    max_keys = plan.max_keys;
    segments = memory.at<u8*>(plan.segments);
    starved = memory.at<u64>(plan.starved);
    report = memory.at<Report>(plan.report);
    ask_at = kForgotten;
    reserved = indexed = plan.reserved_keys;
    segment_shift = u32(plan.segment_shift);
    capacity = plan.capacity;
    set_limit(kFirstKeyLimit);
  }

  RB_INLINE void set_limit(u32 wanted) {
    limit = lesser(wanted, max_keys);
    while (mask + 1 < 2 * lesser(limit, indexed)) mask = 2 * mask + 1;
  }

  // restore applies a saved header to a table that has had no key. Its entries and its free list are in place, and
  // clear_index and link_all follow.
  RB_INLINE void restore(const StateHeader& state_header) {
    set_limit(state_header.limit);
    used = state_header.used, freed_at = state_header.free_at, freed_end = state_header.free_end;
    next_sweep = state_header.next_sweep, forgot = u32(state_header.forgot);
  }

  // link_all indexes every entry that is not free. An expired or forgotten entry still belongs to its key.
  RB_INLINE void link_all(const Block& block) {
    for (u32 i = block.rank, next_free = freed_at; i < used; i += block.size) {
      for (u32 high = lesser(freed_end, next_free + block.size); next_free < high;) {
        u32 middle = (next_free + high) / 2;
        if (freed[middle] < i) next_free = middle + 1;
        else high = middle;
      }
      if (next_free == freed_end || freed[next_free] != i) {
        link(i);
        if (entry(i)->expires == kForgotten) atomic_add(&forgotten, 1);
      }
      beat(i);
    }
  }

  // beat shows the watchdog that a pass over a large table, which has come to entry i, is no hang.
  RB_INLINE void beat(u32 i) const {
    if (i % kEntriesPerHeartbeat == kEntriesPerHeartbeat - 1) store_relaxed(&report->heartbeat, nanoseconds());
  }

  // report_used writes Report::entries if that has changed, and reports whether it has.
  RB_INLINE bool report_used() {
    if (used == reported) return false;
    store_relaxed(&report->entries, reported = used);
    return true;
  }

  RB_INLINE u32 taken() const { return used - (freed_end - freed_at) - forgotten; }

  RB_INLINE Entry* entry(u32 i) const {
    if (__builtin_expect(i < reserved, 1)) return (Entry*)(entries + u64(i) * stride);
    i -= reserved;
    return (Entry*)(segments[i >> segment_shift] + u64(i & ((1u << segment_shift) - 1)) * stride);
  }

  RB_INLINE u32 hash(const Text& key) const {
    return u32(hash_words(seed, words_of(key), [&](u32 i) { return key.words[i]; }) >> 32);
  }

  RB_INLINE u32 find(const Text& key, u32 key_hash) const {
    for (u32 cell = key_hash;; cell++) {
      u32 i = index[cell & mask] - 1;
      if (i == kNone || same_key(key, entry(i)->key)) return i;
    }
  }

  RB_INLINE void link(u32 i) const {
    for (u32 cell = hash(entry(i)->key); compare_swap(&index[cell & mask], 0, i + 1) != 0;) cell++;
  }

  RB_INLINE u32 spare() const { return freed_end - freed_at + lesser(limit, capacity) - used; }

  // refusal returns why the table had no entry for a new key.
  RB_INLINE u32 refusal() const { return *starved ? kFaultMemory : kFaultKeys; }

  // admit gives a key the nth spare entry. Threads may admit side by side; one then calls take_spares.
  RB_INLINE u32 admit(u32 nth, const Text& key) const {
    u32 reusable = freed_end - freed_at;
    u32 i = nth < reusable ? freed[freed_at + nth] : used + nth - reusable;
    entry(i)->key = key;
    link(i);
    return i;
  }

  RB_INLINE void take_spares(u32 count) {
    u32 reused = lesser(count, freed_end - freed_at);
    freed_at += reused;
    used += count - reused;
  }

  // An expiry of zero is that of an entry that was never used.
  static RB_INLINE bool has_lapsed(const Entry* e, i64 now) { return e->expires <= now && e->expires != 0; }

  // refresh is called for each message. It resets the state of an expired or forgotten entry, and extends its life.
  template <u64 kStateBytes>
  RB_INLINE void refresh(Entry* e, i64 now) const {
    if (has_lapsed(e, now))
      for (u64 i = 0; i * 8 < kStateBytes; i++) ((u64*)(e + 1))[i] = 0;
    e->expires = ttl == 0 ? kForever : now + lesser(ttl, kForever - now);
  }

  // can_make_room and make_room are for when no entry is spare. Threads call the first while one takes the last spares.
  RB_INLINE bool can_make_room(i64 now) const {
    return (capacity < limit ? now >= ask_at : limit < max_keys) || forgot || (ttl != 0 && now >= next_sweep);
  }

  // make_room asks for memory if that is lacking. Otherwise, or if it was refused, it sweeps. The whole block calls it.
  template <class Scan>
  RB_FN void make_room(const Block& block, Scan& scanner, i64 now) {
    if (capacity >= limit || now < ask_at) return sweep(block, scanner, now);
    block.sync();
    if (block.rank != 0) return;
    ask_at = now + kMemoryRetryGap;
    request_memory();
  }

  // request_memory stops the kernel until the worker answers, for this table or for a lookup. One thread calls it.
  RB_INLINE void request_memory() {
    awaits_memory = true;
    release_fence(Scope::kSystem);
    store_after_fence(&report->memory_requests, ++memory_requests);  // pairs with conn.grantMemory in package child
  }

  // sweep frees expired and forgotten entries, and doubles a limit that is used up unless that gained a quarter of it.
  template <class Scan>
  RB_INLINE void sweep(const Block& block, Scan& scanner, i64 now) {
    const u32 old_mask = mask;
    u32 dead = scanner.prefix_sum(
        block, used, [&](u32 i) { return beat(i), entry(i)->expires <= now; },
        [&](u32 i, u64 nth, u64 is_dead) {
          if (is_dead) freed[nth] = i;
        });
    if (block.rank == 0) {
      forgot = forgotten = freed_at = 0;
      freed_end = dead;
      next_sweep = now + sweep_gap;
      if (used == limit && dead < greater(limit / 4, 1u)) set_limit(2 * limit);
    }
    block.sync();
    if (dead == 0 && mask == old_mask) return;
    clear_index(block);
    for (u32 i = block.rank; i < used; i += block.size) {
      if (entry(i)->expires > now) link(i);
      beat(i);
    }
  }

  RB_INLINE void clear_index(const Block& block) const {
    for (u32 cell = block.rank; cell <= mask; cell += block.size) index[cell] = 0;
    block.sync();
  }

  // grow applies the worker's answer to a request for memory. The whole block calls it, when no entry is free.
  RB_FN void grow(const Block& block, const Growth growth) {
    u8* const added = Memory::grown<u8>(growth.entries);
    const u32 from = capacity;
    if (RB_DEVICE && added)  // a host's new pages are zero, and take no memory until they are touched
      for (u64 i = block.rank, words = u64(growth.capacity - from) * (stride / 8); i < words; i += block.size) ((u64*)added)[i] = 0;
    block.sync();
    if (block.rank == 0) {
      awaits_memory = false;
      *starved = growth.capacity == 0;
      if (growth.capacity != 0) capacity = growth.capacity, ask_at = kForgotten;
      for (u32 i = from; added && i < capacity; i += 1u << segment_shift) segments[(i - reserved) >> segment_shift] = added + u64(i - from) * stride;
      if (growth.indexed != 0) {
        index = Memory::grown<u32>(growth.index), freed = Memory::grown<u32>(growth.free), indexed = growth.indexed;
        set_limit(limit);
        forgotten = 0;  // link_all counts them again
      }
    }
    block.sync();
    if (growth.indexed == 0) return;
    clear_index(block);
    link_all(block);
  }
};

}  // namespace rb
