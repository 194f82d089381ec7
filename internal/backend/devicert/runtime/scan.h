// A prefix scan by a block. It is how threads that work apart agree on an order.
#pragma once

#include "platform.h"

namespace rb {

template <u32 kMaxThreads>
struct Scanner {
  static constexpr u32 kRow = 16;
  u64 of_thread[kMaxThreads], of_row[(kMaxThreads + kRow - 1) / kRow];

  // scan calls visit(i, prefix, value(i)) for each i below n, where the prefix joins all earlier values,
  // and returns the join of them all. Zero is join's identity. Every thread calls it, and it ends with a sync.
  template <class Value, class Join, class Visit>
  RB_INLINE u64 scan(const Block& block, u32 n, Value value, Join join, Visit visit) {
    u32 per_thread = (n + block.size - 1) / block.size;
    u32 begin = lesser(n, block.rank * per_thread), end = lesser(n, begin + per_thread);
    u64 prefix = 0, total = 0;
    if (block.size > 1) {
      u64 own = 0;
      for (u32 i = begin; i < end; i++) own = join(own, value(i));
      of_thread[block.rank] = own;
      block.sync();
      u32 row = block.rank / kRow;
      for (u32 t = row * kRow; t < block.rank; t++) prefix = join(prefix, of_thread[t]);
      if (block.rank == lesser(row * kRow + kRow, block.size) - 1) of_row[row] = join(prefix, own);
      block.sync();
      for (u32 r = 0; r * kRow < block.size; r++) {
        if (r == row) prefix = join(total, prefix);
        total = join(total, of_row[r]);
      }
    }
    for (u32 i = begin; i < end; i++) {
      u64 v = value(i);
      visit(i, prefix, v);
      prefix = join(prefix, v);
    }
    block.sync();
    return block.size > 1 ? total : prefix;
  }

  // prefix_sum is a scan that adds.
  template <class Count, class Visit>
  RB_INLINE u32 prefix_sum(const Block& block, u32 n, Count count, Visit visit) {
    return u32(scan(block, n, count, [](u64 a, u64 b) { return a + b; }, visit));
  }
};

}  // namespace rb
