// A block's threads, as fibers on one host thread. What a block shares is therefore thread_local.
#pragma once

#include <stdint.h>

namespace emulator {

struct Index {
  unsigned x;
};

Index thread_index();
Index block_index();
void sync_block();
void sync_warp(unsigned mask);
bool any_in_block(bool vote);
bool any_in_warp(unsigned mask, bool vote);
uint64_t exchange(unsigned mask, uint64_t word, unsigned bit);
void nap();
[[noreturn]] void fault(const char* cause);

// run_block returns when all the threads have. It aborts if they deadlock.
using Entry = void (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void run_block(Entry entry, const uint64_t* arguments, unsigned block, unsigned threads);

}  // namespace emulator
