// A kernel's state table. Ticks visit keys in the order of their entries,
// so it hands out and frees entries by exactly the rules of the go backend's keys.go.
#pragma once

#include "rings.h"

namespace rb {

// Only the words up to a key's length can differ from zero.
RB_INLINE u32 words_of(const Text& key) { return u32(key.words[0] & 63) / 8 + 1; }

RB_INLINE bool same_key(const Text& a, const Text& b) {
  for (u32 i = 0, n = words_of(a); i < n; i++)
    if (a.words[i] != b.words[i]) return false;
  return true;
}

// Forgetting and expiry only mark an entry. It is freed when the table next runs out of room.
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
  u32 forgot;  // since the last sweep

  RB_INLINE void open(const Memory& memory, const KernelPlan& plan) {
    *this = {memory.at<u8>(plan.entries), memory.at<u32>(plan.index), memory.at<u32>(plan.free), plan.seed, plan.ttl, plan.sweep_gap};
    stride = plan.entry_stride;
    max_keys = plan.max_keys;
    set_limit(kFirstKeyLimit);
  }

  RB_INLINE void set_limit(u32 wanted) {
    limit = lesser(wanted, max_keys);
    while (mask + 1 < 2 * limit) mask = 2 * mask + 1;
  }

  // restore applies a saved header to a table that has had no key. Its entries and its free list are in place, and link_all
  // follows.
  RB_INLINE void restore(const StateHeader& state_header) {
    set_limit(state_header.limit);
    used = state_header.used, freed_at = state_header.free_at, freed_end = state_header.free_end;
    next_sweep = state_header.next_sweep, forgot = u32(state_header.forgot);
  }

  // link_all indexes every entry that is not free. An expired or forgotten entry still belongs to its key.
  RB_INLINE void link_all(const Block& block) const {
    for (u32 i = block.rank, next_free = freed_at; i < used; i += block.size) {
      for (u32 high = lesser(freed_end, next_free + block.size); next_free < high;) {
        u32 middle = (next_free + high) / 2;
        if (freed[middle] < i) next_free = middle + 1;
        else high = middle;
      }
      if (next_free == freed_end || freed[next_free] != i) link(i);
    }
  }

  RB_INLINE u32 taken() const { return used - (freed_end - freed_at); }

  RB_INLINE Entry* entry(u32 i) const { return (Entry*)(entries + u64(i) * stride); }

  RB_INLINE u32 hash(const Text& key) const {
    constexpr u64 kOdd = 0x9e3779b97f4a7c15ull;
    u64 h = seed;
    for (u32 i = 0, n = words_of(key); i < n; i++) {
      h = (h ^ key.words[i]) * kOdd;
      h = (h ^ h >> 32) * kOdd;
      h ^= h >> 29;
    }
    return u32(h >> 32);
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

  RB_INLINE u32 spare() const { return freed_end - freed_at + limit - used; }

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

  // refresh is called for each message. It resets the state of an expired or forgotten entry, and extends its life.
  template <u64 kStateBytes>
  RB_INLINE void refresh(Entry* e, i64 now) const {
    if (e->expires <= now && e->expires != 0)  // zero is an entry that was never used
      for (u64 i = 0; i * 8 < kStateBytes; i++) ((u64*)(e + 1))[i] = 0;
    e->expires = ttl == 0 ? kForever : now + lesser(ttl, kForever - now);
  }

  RB_INLINE bool can_make_room(i64 now) const { return limit < max_keys || forgot || (ttl != 0 && now >= next_sweep); }

  // make_room frees expired and forgotten entries, and doubles the limit unless that gained a quarter of it.
  // The whole block calls it, when no entry is spare.
  template <class Scan>
  RB_FN void make_room(const Block& block, Scan& scanner, i64 now) {
    bool can_grow = limit < max_keys;
    u32 dead = scanner.prefix_sum(
        block, used, [&](u32 i) { return entry(i)->expires <= now; },
        [&](u32 i, u64 nth, u64 is_dead) {
          if (is_dead) freed[nth] = i;
        });
    if (block.rank == 0) {
      forgot = freed_at = 0;
      freed_end = dead;
      next_sweep = now + sweep_gap;
      if (dead < limit / 4) set_limit(2 * limit);
    }
    block.sync();
    if (dead == 0 && !can_grow) return;
    for (u32 cell = block.rank; cell <= mask; cell += block.size) index[cell] = 0;
    block.sync();
    for (u32 i = block.rank; i < used; i += block.size)
      if (entry(i)->expires > now) link(i);
  }
};

}  // namespace rb
