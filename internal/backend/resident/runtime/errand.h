// What a kernel does for the worker between two rounds: it tells the time, and moves its state out or in.
#pragma once

#include "keys.h"

namespace rb {

// run_errand is for every thread of the lead block, once its leader has acquired the call. It ends with a sync.
RB_INLINE void run_errand(const Block& block, const Memory& memory, Keys& keys, u64& stamp) {
  Errand& errand = memory.control()->errand;
  Ledger& ledger = errand.ledger;
  load_acquire(&errand.done, Scope::kSystem);  // the worker has ordered this errand after the last, which ThreadSanitizer cannot see
  const u64 kind = errand.kind;
  if (kind == kErrandCopy) {
    copy_words(block, memory.at<u64>(errand.to), memory.at<u64>(errand.from), errand.words);
  } else if (kind == kErrandAdopt) {
    if (block.rank == 0) stamp = ledger.stamp, keys.adopt(ledger);
    block.sync();
    keys.link_all(block);
  } else if (block.rank == 0) {
    ledger = {stamp, keys.next_sweep, keys.used, keys.limit, keys.freed_at, keys.freed_end, keys.forgot};
    errand.clock = nanoseconds();
  }
  block.sync();
}

}  // namespace rb
