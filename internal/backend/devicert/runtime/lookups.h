// A kernel's lookups: how their updates are applied, and how its records' rows are fetched ahead of its handlers.
#pragma once

#include "context.h"
#include "vectors.h"

namespace rb {

// Lookups is a view of a kernel's lookups, which holds nothing that changes.
template <class K>
struct Lookups {
  static constexpr u32 kFirstUpdate = K::kInputs + K::kTicks;  // among the kernel's readers
  static constexpr u32 kPrefetchMessages = 16;

  const Memory& memory;
  const KernelPlan& plan;

  RB_INLINE const LookupPlan& fed_by(u32 update) const {
    return memory.at<LookupPlan>(plan.lookups)[memory.at<InputPlan>(plan.inputs)[kFirstUpdate + update].lookup];
  }

  RB_INLINE LookupTable& table_of(const LookupPlan& lookup) const { return *memory.at<LookupTable>(lookup.table); }

  // bind points the kernel's fields to their tables. The leader of the lead block calls it at each launch, and after each
  // command, which may have replaced the parameters or the rows.
  RB_INLINE void bind(bool restored) const {
    RB_ROLLED
    for (u32 i = 0; i < K::kLookups; i++) {
      const LookupPlan& lookup = memory.at<LookupPlan>(plan.lookups)[i];
      if (lookup.table == 0) continue;
      LookupTable& table = table_of(lookup);
      if (table.cells == 0) table.open(lookup.empty);
      if (restored) use_huge_pages((u8*)&table.index(0), 4 * u64(table.cells)), use_huge_pages(table.data(0), u64(table.pages) << table.page_shift);
      *memory.at<u64>(lookup.field) = u64(&table) - u64(memory.regions[kTables]);
      store_relaxed(memory.at<u64>(lookup.rows), table.rows);
    }
  }

  // prepare makes room in the indexes for a round of updates, and starts to fetch their cells. The whole block calls it, and
  // it ends with a sync.
  RB_INLINE void prepare(const Block& block, const Reader* updates, u32 count, u64* heartbeat) const {
    RB_ROLLED
    for (u32 u = 0; u < K::kUpdates; u++) {
      LookupTable& table = table_of(fed_by(u));
      table.grow_index(block, updates[u].visible != 0 ? count : 0, heartbeat);
      for (u32 i = block.rank; i < updates[u].visible; i += block.size) table.prefetch_cell(table.hash(updates[u].peek(i)->key));
    }
    block.sync();
  }

  // apply applies up to count updates of origins before until, in the order of their merge, and returns their number.
  // It ends once coarse_time moves, or large rows could look like a hang. One thread calls it.
  RB_INLINE u32 apply(Reader* updates, Writer& faults, Keys& keys, u64& stamp, u32 count, u32 until) const {
    u32 applied = 0;
    for (const u32 began = coarse_time(); applied < count && (applied == 0 || coarse_time() == began); applied++) {
      u32 update = 0;
      const Slot* message = Reader::first_of(updates, K::kUpdates, update);
      if (!message || !before(message->origin, until)) break;
      const Fault fault = apply_one(update, message);
      if (RB_DEVICE && fault.code == kFaultRowMemory) {
        ask_for_memory(fed_by(update), message, keys);
        break;
      }
      updates[update].taken++;
      stamp = greater(stamp, message->stamp) + 1;
      if (fault.code != 0) {
        Slot* slot = (Slot*)faults.ring.slots.at(faults.tail + faults.written++);
        *slot = *message;
        slot->stamp = stamp;
        *(Fault*)(slot + 1) = fault;
      }
    }
    for (u32 u = 0; u < K::kUpdates; u++)
      if (updates[u].taken != 0) store_relaxed(memory.at<u64>(fed_by(u).rows), table_of(fed_by(u)).rows);
    return applied;
  }

  // ask_for_memory asks the worker for what an update lacks. The worker grants it, or ends the executor.
  RB_INLINE void ask_for_memory(const LookupPlan& lookup, const Slot* message, Keys& keys) const {
    const LookupTable& table = table_of(lookup);
    LookupGrant& request = *memory.at<LookupGrant>(lookup.request);
    for (u32 part = 0; part < kLookupParts; part++) request.bytes[part] = table.needed(part, table.length_of(message->key));
    keys.request_memory();
  }

  RB_INLINE Fault apply_one(u32 update, const Slot* message) const {
    const LookupPlan& lookup = fed_by(update);
    LookupTable& table = table_of(lookup);
    Context c{};
    const u8* row = nullptr;
    K::project_update(c, row, memory.at<u8>(lookup.update), update, (const u8*)(message + 1));
    if (is_long(message->key)) c.fail(kFaultLongRowKey, K::kInputs + update);
    if (c.fault.code != 0) return c.fault;
    if constexpr (K::kTileRecords != 0) return update_vector(table, message->key, row, K::kInputs + update);  // a model has no other lookup
    if (row[table.row_bytes] != 0) table.remove(message->key);
    else if (const u32 code = table.put(message->key, row); code != 0) c.fail(code, K::kInputs + update);
    return c.fault;
  }

  // prefetch_rows fetches the rows that an input's next messages are likely to ask for. A Get misses the cache twice, one after
  // the other, and here the misses of several messages overlap. A GPU's threads do that by themselves.
  RB_INLINE void prefetch_rows(u32 input, const Reader& reader) const {
    const u32 n = lesser(reader.visible - reader.taken, +kPrefetchMessages);
    for (u32 p = 0; n > 1 && p < plan.probe_count; p++) {
      const LookupProbe& probe = memory.at<LookupProbe>(plan.probes)[p];
      if (probe.input != input) continue;
      const LookupTable& table = *(const LookupTable*)(u64(memory.regions[kTables]) + *memory.at<u64>(plan.params + probe.field_at));
      if (table.rows < kLeastPrefetchedRows) continue;
      u64 hashes[kPrefetchMessages];
      for (u32 i = 0; i < n; i++) table.prefetch_cell(hashes[i] = table.hash(*(const Text*)((const u8*)reader.peek(reader.taken + i) + probe.key_at)));
      for (u32 i = 0; i < n; i++) table.prefetch_entry(hashes[i]);
    }
  }
};

}  // namespace rb
