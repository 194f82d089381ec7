// How the threads of a block or a team copy memory together. Neighbouring threads take neighbouring
// words, so that a warp's loads or stores make few requests of the bus.
#pragma once

#include "layout.h"

namespace rb {

// A thread that copies starts this many loads before its first store, because one across PCIe takes a microsecond.
constexpr u32 kLoadsInFlight = 8;

template <class Threads, class Word>
RB_INLINE void copy_words(const Threads& threads, Word* to, const Word* from, u64 count) {
  RB_ROLLED
  for (u64 i = threads.rank; i < count; i += kLoadsInFlight * threads.size) {
    Word words[kLoadsInFlight] = {};
    for (u32 d = 0; d < kLoadsInFlight; d++)
      if (i + d * threads.size < count) words[d] = from[i + d * threads.size];
    for (u32 d = 0; d < kLoadsInFlight; d++)
      if (i + d * threads.size < count) to[i + d * threads.size] = words[d];
  }
}

// Pair is two words, which a thread loads or stores with one request.
struct alignas(16) Pair {
  u64 words[2];
};

// store_words stores what one thread holds, in pairs as far as the alignment lets it. A device's handlers are limited by the
// number of their stores, since each thread's go to a line of its own.
template <u32 kCount>
RB_INLINE void store_words(u64* to, const u64 (&words)[kCount]) {
  auto store = [&](u32 odd) {
    if (odd) to[0] = words[0];
    for (u32 i = odd; i + 1 < kCount; i += 2) *(Pair*)(to + i) = {{words[i], words[i + 1]}};
    if ((kCount - odd) % 2) to[kCount - 1] = words[kCount - 1];
  };
  if (u64(to) % sizeof(Pair) == 0) store(0);
  else store(1);
}

// used_words returns how many of a span's words are in use, in the slot or record that its offsets refer to.
// A count that is out of range, or negative, gives them all.
RB_INLINE u32 used_words(const Span& span, const u64* whole) {
  if (span.count_bytes == 0) return span.words;
  const u32 unused_bits = 64 - 8 * span.count_bytes;
  const u64 count = whole[span.count_at / 8] >> 8 * (span.count_at % 8) << unused_bits >> unused_bits;
  const u64 end = span.array_at + lesser(count, 8ull * span.words + 16) * span.elem_bytes;
  return u32(lesser<u64>((end + 7) / 8 - span.first, span.words));
}

// A long key is held as its digest, which no handler may see.
RB_INLINE bool is_long(const Text& key) { return u8(key.words[0]) == kLongKeyMark; }

// Only the words up to a key's length can differ from zero.
RB_INLINE u32 words_of(const Text& key) { return u32(key.words[0] & 63) / 8 + 1; }

// Slots is an array of slots, which a running index wraps around.
struct Slots {
  u8* base;
  u32 mask, stride;

  RB_INLINE u64* at(u32 index) const { return (u64*)(base + u64(index & mask) * stride); }

  // each_run calls visit(skipped, words) for the one or two parts of n slots that lie side by side.
  template <class Visit>
  RB_INLINE void each_run(u32 first, u32 n, Visit visit) const {
    RB_ROLLED
    for (u32 skipped = 0, run; skipped < n; skipped += run) {
      run = lesser(n - skipped, mask + 1 - ((first + skipped) & mask));
      visit(skipped, u64(run) * (stride / 8));
    }
  }
};

// copy_run copies words that lie side by side. Each warp takes whole cache lines of the side that may be across PCIe, since a
// part of a line costs a request too.
template <class Word>
RB_INLINE void copy_run(const Block& block, Word* to, const Word* from, u64 count, const void* aligned) {
  constexpr u32 kLineWords = kLineBytes / sizeof(Word);
  const i64 first = i64(block.rank) - i64(u64(aligned) / sizeof(Word) % kLineWords);
  RB_ROLLED
  for (i64 i = first; i < i64(count); i += kLoadsInFlight * block.size) {
    Word words[kLoadsInFlight] = {};
    for (u32 d = 0; d < kLoadsInFlight; d++)
      if (u64(i + d * block.size) < count) words[d] = from[i + d * block.size];
    for (u32 d = 0; d < kLoadsInFlight; d++)
      if (u64(i + d * block.size) < count) to[i + d * block.size] = words[d];
  }
}

// fetch_run is copy_run from the host to a mirror, which has the same alignment. What limits it is the number of loads in
// flight, so they are of two words.
RB_INLINE void fetch_run(const Block& block, u64* to, const u64* from, u64 count) {
  const u32 odd = u64(from) / 8 % 2;
  if (block.rank == block.size - 1 && odd) to[0] = from[0];
  if (block.rank == block.size / 2 && (count - odd) % 2) to[count - 1] = from[count - 1];
  copy_run(block, (Pair*)(to + odd), (const Pair*)(from + odd), (count - odd) / 2, from + odd);
}

// copy_few copies at most a word for each thread, with the least work.
RB_INLINE void copy_few(const Block& block, u64* to, const u64* from, u32 count) {
  if (block.rank < count) to[block.rank] = from[block.rank];
}

// Unused says what becomes of the words of a span that are not in use.
enum class Unused { kCleared, kLeft };

// copy_span copies one span of n slots, from from(i) to to(i) for each i below n.
// The count is read from counted(i), which is one of the two.
template <Unused kUnused, class To, class From, class Counted>
RB_INLINE void copy_span(const Block& block, const Span span, u32 n, To to, From from, Counted counted) {
  const u32 slot_step = block.size / span.words, word_step = block.size % span.words;
  u32 measured = ~0u, used = 0;
  for (u32 slot = block.rank / span.words, word = block.rank % span.words; slot < n;) {
    u64 values[kLoadsInFlight] = {}, *places[kLoadsInFlight] = {};
    for (u32 d = 0; d < kLoadsInFlight && slot < n; d++) {
      if (slot != measured) used = used_words(span, counted(measured = slot));
      if (word < used) values[d] = from(slot)[span.first + word];
      if (word < used || kUnused == Unused::kCleared) places[d] = to(slot) + span.first + word;
      slot += slot_step;
      if ((word += word_step) >= span.words) word -= span.words, slot++;
    }
    for (u32 d = 0; d < kLoadsInFlight; d++)
      if (places[d]) *places[d] = values[d];
  }
}

// Copier copies slots as a CopyPlan says.
struct Copier {
  u32 leading_words, span_count;
  const Span* spans;

  RB_INLINE bool copies_all_of(const Slots& slots) const { return 8 * leading_words == slots.stride; }

  // fetch is for slots that come from the host. It reads each array's count from the destination, which is faster
  // to read and has the count already, because spans of fixed length are copied first.
  template <class To, class From>
  RB_INLINE void fetch(const Block& block, u32 n, To to, From from) const {
    RB_ROLLED
    for (u32 i = 0; i <= span_count; i++) {
      if (span(i).count_bytes != 0) block.sync();
      copy_span<Unused::kCleared>(block, span(i), n, to, from, to);
    }
  }

  // store is for slots that go to a ring.
  template <class To, class From>
  RB_INLINE void store(const Block& block, u32 n, To to, From from) const {
    RB_ROLLED
    for (u32 i = 0; i <= span_count; i++) copy_span<Unused::kLeft>(block, span(i), n, to, from, from);
  }

  RB_INLINE Span span(u32 i) const { return i == 0 ? Span{0, leading_words} : spans[i - 1]; }
};

}  // namespace rb
