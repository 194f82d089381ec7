// A lookup's table. Package internal/backend/lookup explains its memory, and is the specification: the worker builds tables
// that this code reads, and reads those that it has changed.
#pragma once

#include "keys.h"

namespace rb {

// load_word returns a word that starts with some bytes at any address. A host reads all 8, for which a table has room after its
// last key. A device reads no word that holds none of them, since a segment may end there.
RB_INLINE u64 load_word(const u8* at, u32 bytes) {
#if RB_DEVICE
  const u64* words = (const u64*)(u64(at) & ~7ull);
  const u32 shift = u32(u64(at) & 7) * 8;
  return words[0] >> shift | (shift + 8 * bytes > 64 ? words[1] << (64 - shift) : 0);
#else
  u64 word;
  __builtin_memcpy(&word, at, sizeof word);
  return word;
#endif
}

// LookupTable is the start of a table's memory. Only the lead block changes it, and only between rounds of records.
struct LookupTable : LookupHeader {
  static constexpr u64 kHugePageBytes = 2 << 20;
  static constexpr u32 kLinkedAtOnce = RB_DEVICE ? 1 : 32;

  RB_INLINE u32* last_pages() const { return (u32*)((u8*)this + kLookupLastAt); }
  RB_INLINE LookupPage& page(u64 i) const { return *(LookupPage*)address_of(kLookupPages, i * sizeof(LookupPage)); }
  RB_INLINE u32& index(u64 cell) const { return *(u32*)address_of(kLookupIndex, 4 * cell); }
  RB_INLINE u8* data(u64 offset) const { return address_of(kLookupData, offset); }  // on a device, only a page's bytes lie side by side

  RB_INLINE bool is_segmented() const { return RB_DEVICE && segmented; }
  RB_INLINE LookupSegments& segments() const { return *(LookupSegments*)((u8*)this + kLookupPagesAt); }

  // address_of returns the address of a byte of a part.
  RB_INLINE u8* address_of(u32 part, u64 offset) const {
    if (!is_segmented()) return (u8*)this + (part == kLookupPages ? kLookupPagesAt : part == kLookupIndex ? index_at : data_at) + offset;
    const u32 first_shift = part == kLookupData ? greater(page_shift, +kLookupSegmentShift) : kLookupSegmentShift;
    const u32 doublings = 31 - leading_zeros(u32(offset >> (first_shift + kLookupStepShift)) | 1), shift = first_shift + doublings;
    const u32 segment = (doublings << kLookupStepShift) + u32(offset >> shift);
    return (u8*)segments().pointers[part * kLookupMaxSegments + segment] + (offset & ((1ull << shift) - 1));
  }

  // open makes an empty table of zeroed memory.
  RB_INLINE void open(const LookupHeader& empty) {
    (LookupHeader&)*this = empty;
    if (!is_segmented()) return;
    segments().pointers[kLookupIndex * kLookupMaxSegments] = u64(segments().first_cells);
    segments().granted.bytes[kLookupIndex] = sizeof segments().first_cells;
  }

  // An entry is named by its offset in the data.
  RB_INLINE u32 stride(u32 key_bytes) const { return (row_bytes + key_bytes + (1u << unit_shift) - 1) >> unit_shift << unit_shift; }
  RB_INLINE u64 entry(u32 page_index, u32 i) const { return (u64(page_index) << page_shift) + u64(i) * stride(page(page_index).key_bytes); }
  RB_INLINE u64 entry_in(u32 value) const { return u64((value & place_mask) - 1) << unit_shift; }
  RB_INLINE u32 value_of(u64 key_hash, u64 at) const { return (u32(key_hash) & ~place_mask) | (u32(at >> unit_shift) + 1); }

  static RB_INLINE u32 length_of(const Text& key) { return u32(key.words[0]) & 63; }

  // key_word returns word i of an entry's key as a Text has it. The row's last byte stands where a Text has its length.
  RB_INLINE u64 key_word(u64 at, u32 length, u32 i) const {
    u64 word = load_word(data(at) + row_bytes - 1 + 8 * i, i == length / 8 ? length % 8 + 1 : 8);
    if (i == length / 8) word &= ~0ull >> (56 - length % 8 * 8);
    return i == 0 ? (word & ~0xffull) | length : word;
  }

  RB_INLINE Text key_at(u64 at) const {
    const u32 length = page(at >> page_shift).key_bytes;
    Text key;
    for (u32 i = 0; i < 8; i++) key.words[i] = i <= length / 8 ? key_word(at, length, i) : 0;
    return key;
  }

  RB_INLINE u64 hash(const Text& key) const {
    return hash_words(seed, words_of(key), [&](u32 i) { return key.words[i]; });
  }

  RB_INLINE u64 hash_at(u64 at) const {
    const u32 length = page(at >> page_shift).key_bytes;
    return hash_words(seed, length / 8 + 1, [&](u32 i) { return key_word(at, length, i); });
  }

  RB_INLINE u32 home(u64 key_hash) const { return u32((key_hash >> 32) * cells >> 32); }
  RB_INLINE u32 after(u32 cell) const { return cell + 1 == cells ? 0 : cell + 1; }
  RB_INLINE bool may_hold(u32 value, u64 key_hash) const { return ((value ^ u32(key_hash)) & ~place_mask) == 0; }

  RB_INLINE bool has_key(u64 at, const Text& key) const {
    const u32 length = length_of(key);
    if (page(at >> page_shift).key_bytes != length) return false;
    RB_ROLLED
    for (u32 i = 0; i <= length / 8; i++)
      if (key_word(at, length, i) != key.words[i]) return false;
    return true;
  }

  // search returns the cell that holds a key, or else the empty one that would.
  RB_INLINE u32 search(const Text& key, u64 key_hash) const {
    for (u32 cell = home(key_hash);; cell = after(cell)) {
      const u32 value = index(cell);
      if (value == 0 || (may_hold(value, key_hash) && has_key(entry_in(value), key))) return cell;
    }
  }

  // find returns a key's row, or null.
  RB_INLINE const u8* find(const Text& key) const {
    const u32 value = index(search(key, hash(key)));
    return value == 0 ? nullptr : data(entry_in(value));
  }

  RB_INLINE void prefetch_cell(u64 key_hash) const { prefetch_line(&index(home(key_hash))); }

  // prefetch_entry starts to fetch the first entry that may be that of a hash.
  RB_INLINE void prefetch_entry(u64 key_hash) const {
    u32 cell = home(key_hash);
    while (index(cell) != 0 && !may_hold(index(cell), key_hash)) cell = after(cell);
    if (index(cell) == 0) return;
    const u64 at = entry_in(index(cell));
    prefetch_line(data(at)), prefetch_line(data(at) + row_bytes + 8), prefetch_line(&page(at >> page_shift));
  }

  // put adds or replaces a key's row, which is aligned to 8 bytes. It returns 0, or the code of the fault for which a new key
  // has no room. grow_index has been called.
  RB_INLINE u32 put(const Text& key, const u8* row) {
    const u64 key_hash = hash(key);
    u32& value = index(search(key, key_hash));
    if (value == 0) {
      if (rows == max_rows) return kFaultRows;
      if (is_segmented() && lacks_memory(length_of(key))) return kFaultRowMemory;
      const u64 at = add_entry(length_of(key));
      copy_bytes(data(at) + row_bytes, (const u8*)&key + 1, length_of(key));
      value = value_of(key_hash, at);
    }
    copy_bytes(data(entry_in(value)), row, row_bytes);
    return 0;
  }

  RB_INLINE bool needs_page(u32 key_bytes) const {
    const u32 last = last_pages()[key_bytes];
    return last == 0 || (page(last - 1).entries + 1) * stride(key_bytes) > 1u << page_shift;
  }

  // cells_for returns the size that the index must have for some rows.
  RB_INLINE u32 cells_for(u64 wanted) const { return 5 * wanted > 4 * u64(cells) ? u32(wanted * 7 / 4) : cells; }

  // needed returns the bytes that a part must have for one more key.
  RB_INLINE u64 needed(u32 part, u32 key_bytes) const {
    if (part == kLookupIndex) return 4 * u64(cells_for(rows + 1));
    const u64 count = pages + (free_page == 0 && needs_page(key_bytes));
    return part == kLookupData ? count << page_shift : count * sizeof(LookupPage);
  }

  RB_INLINE bool lacks_memory(u32 key_bytes) const {
    for (u32 part = 0; part < kLookupParts; part++)
      if (needed(part, key_bytes) > segments().granted.bytes[part]) return true;
    return false;
  }

  RB_INLINE u64 add_entry(u32 key_bytes) {
    u32& last = last_pages()[key_bytes];
    if (needs_page(key_bytes)) {
      u32 added = free_page;
      if (added != 0) {
        free_page = page(added - 1).previous;
      } else {
        if (!RB_DEVICE) use_huge_pages_if_due(key_bytes);
        added = ++pages;
      }
      page(added - 1) = {key_bytes, 0, last};
      last = added;
    }
    rows++;
    return entry(last - 1, page(last - 1).entries++);
  }

  RB_INLINE void use_huge_pages_if_due(u32 key_bytes) const {
    const u64 used = u64(pages) << page_shift, recent = lesser(used, 2 * kHugePageBytes);
    if (used % kHugePageBytes != 0) return;
    use_huge_pages(data(used - recent), recent);
    const u64 room = u64(max_rows - rows) * stride(key_bytes);  // what lies beyond it may be another table's
    if (used >= 16 * u64(rows) + 2 * kHugePageBytes) expect_huge_pages(data(used), lesser(room, 2 * kHugePageBytes));
  }

  RB_INLINE void remove(const Text& key) {
    const u32 cell = search(key, hash(key));
    if (index(cell) == 0) return;
    const u64 gap = entry_in(index(cell));
    unlink(cell);

    u32& last = last_pages()[length_of(key)];
    LookupPage& source = page(last - 1);
    rows--;
    if (const u64 from = entry(last - 1, --source.entries); from != gap) {
      const u64 key_hash = hash_at(from);
      u32 moved = home(key_hash);
      while (index(moved) != value_of(key_hash, from)) moved = after(moved);
      index(moved) = value_of(key_hash, gap);
      copy_bytes(data(gap), data(from), stride(source.key_bytes));
    }
    if (source.entries != 0) return;
    const u32 emptied = last;
    last = source.previous, source.previous = free_page, free_page = emptied;
  }

  // unlink empties a cell, and moves back each later one that a search would no longer reach.
  RB_INLINE void unlink(u32 empty) {
    for (u32 cell = after(empty); index(cell) != 0; cell = after(cell)) {
      const u32 first = home(hash_at(entry_in(index(cell))));
      const bool reachable = empty < cell ? empty < first && first <= cell : empty < first || first <= cell;
      if (!reachable) index(empty) = index(cell), empty = cell;
    }
    index(empty) = 0;
  }

  // grow_index makes room in the index for some more rows or, if it is segmented, spreads it over all that it has been granted.
  // The whole block calls it, and it ends with a sync.
  RB_INLINE void grow_index(const Block& block, u32 more, u64* heartbeat) {
    const u32 wanted = lesser(rows + more, greater(max_rows, row_limit));  // a row may change max_rows of vectors
    const u32 new_cells = is_segmented() ? u32(segments().granted.bytes[kLookupIndex] / 4) : cells_for(wanted);
    const bool grows = new_cells != cells;
    block.sync();  // every thread has decided before the leader changes the header
    if (!grows) return;
    if (block.rank == 0) cells = new_cells, expect_huge_pages((u8*)&index(0), 4 * u64(new_cells));
    for (u32 cell = block.rank; cell < new_cells; cell += block.size) index(cell) = 0;
    block.sync();
    if (block.rank == 0) use_huge_pages((u8*)&index(0), 4 * u64(cells));
    // A warp shares a page, since there may be few pages of many entries each.
    const u32 lanes = RB_DEVICE ? 32 : 1;
    for (u32 p = block.rank / lanes, beat = coarse_time(); p < pages; p += block.size / lanes) {
      for (u32 i = block.rank % lanes; i < page(p).entries; i += lanes * kLinkedAtOnce) link(p, i, block.size > 1);
      if (coarse_time() != beat) beat = coarse_time(), store_relaxed(heartbeat, nanoseconds());
    }
    block.sync();
  }

  // link indexes the next kLinkedAtOnce entries of a page. A lone thread avoids the atomic operation, which would keep its cache
  // misses from overlapping.
  RB_INLINE void link(u32 page_index, u32 first, bool shared) {
    const u32 count = RB_DEVICE ? 1 : lesser(page(page_index).entries - first, +kLinkedAtOnce), step = stride(page(page_index).key_bytes);
    const u64 start = entry(page_index, first);
    u64 hashes[kLinkedAtOnce];
    for (u32 i = 0; i < count; i++) {
      hashes[i] = hash_at(start + i * step);
      if (!RB_DEVICE) prefetch_cell(hashes[i]);
    }
    for (u32 i = 0; i < count; i++) {
      const u32 value = value_of(hashes[i], start + i * step);
      u32 cell = home(hashes[i]);
      while ((shared ? compare_swap(&index(cell), 0, value) : index(cell)) != 0) cell = after(cell);
      if (!shared) index(cell) = value;
    }
  }

  static RB_INLINE void copy_bytes(u8* to, const u8* from, u32 bytes) {
#if RB_DEVICE
    u32 i = 0;
    asm volatile("" ::: "memory");  // the same bytes are read and written as other types
    if ((u64(to) | u64(from)) % 4 == 0)
      for (; i + 4 <= bytes; i += 4) *(u32*)(to + i) = *(const u32*)(from + i);
    RB_ROLLED
    for (; i < bytes; i++) to[i] = from[i];
    asm volatile("" ::: "memory");
#else
    __builtin_memcpy(to, from, bytes);
#endif
  }
};

}  // namespace rb
