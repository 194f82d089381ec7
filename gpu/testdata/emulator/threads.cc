#include "threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "traffic.h"

namespace emulator {
namespace {

constexpr size_t kStackBytes = 512 << 10;

// As on a GPU, every thread's stack has the same addresses, so a pointer into one means nothing to another.
struct Thread {
  ucontext_t context;
  std::vector<char> stack;  // the part in use, while it is suspended
  bool vote;                // its own as it reaches a barrier, and then whether any thread's was true
};

struct Block {
  Entry entry;
  const uint64_t* arguments;
  unsigned index, current, naps, returned;
  ucontext_t scheduler;
  std::vector<Thread> threads;
  char* lowest;  // of the stack that the last thread to suspend was using
  std::vector<uint64_t> words;
  std::deque<unsigned> runnable;
  std::map<uint64_t, std::vector<unsigned>> waiting;  // by warp and mask; 0 is the block's barrier
};
thread_local Block block;

void suspend() {
  block.lowest = (char*)__builtin_frame_address(0) - 256;
  swapcontext(&block.threads[block.current].context, &block.scheduler);
}

bool meet(uint64_t barrier, size_t parties, bool vote) {
  auto& waiting = block.waiting[barrier];
  block.threads[block.current].vote = vote;
  waiting.push_back(block.current);
  if (waiting.size() == parties) {
    traffic::barrier(waiting.data(), parties, barrier == 0);
    for (unsigned thread : waiting) vote |= block.threads[thread].vote;
    for (unsigned thread : waiting) block.threads[thread].vote = vote;
    block.runnable.insert(block.runnable.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  suspend();
  return block.threads[block.current].vote;
}

void begin() {
  const uint64_t* a = block.arguments;
  block.entry(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]);
  block.returned++;
}

}  // namespace

void fault(const char* cause) {
  fprintf(stderr, "emulator: %s\n", cause);
  _exit(3);
}

Index thread_index() { return {block.current}; }
Index block_index() { return {block.index}; }

bool any_in_block(bool vote) { return meet(0, block.threads.size(), vote); }

bool any_in_warp(unsigned mask, bool vote) {
  if (!(mask >> block.current % 32 & 1)) fault("a thread is not in its own mask");
  return meet(uint64_t(block.current / 32) << 32 | mask, __builtin_popcount(mask), vote);
}

void sync_block() { any_in_block(false); }
void sync_warp(unsigned mask) { any_in_warp(mask, false); }

uint64_t exchange(unsigned mask, uint64_t word, unsigned bit) {
  if (!(mask >> (block.current ^ bit) % 32 & 1)) fault("a shuffle reads outside its mask");
  block.words[block.current] = word;
  sync_warp(mask);
  word = block.words[block.current ^ bit];
  sync_warp(mask);
  return word;
}

void nap() {
  if (++block.naps > block.runnable.size()) block.naps = 0, usleep(500);
  block.runnable.push_back(block.current);
  suspend();
}

void run_block(Entry entry, const uint64_t* arguments, unsigned index, unsigned threads) {
  block.entry = entry, block.arguments = arguments, block.index = index;
  block.threads.resize(threads);
  block.words.resize(threads);
  std::vector<char> stack(kStackBytes);
  char* top = stack.data() + stack.size();
  for (unsigned i = 0; i < threads; i++) block.runnable.push_back(i);
  while (!block.runnable.empty()) {
    block.current = block.runnable.front();
    block.runnable.pop_front();
    Thread& thread = block.threads[block.current];
    if (thread.stack.empty()) {
      getcontext(&thread.context);
      thread.context.uc_stack = {stack.data(), 0, stack.size()};
      thread.context.uc_link = &block.scheduler;
      makecontext(&thread.context, begin, 0);
    }
    std::copy_backward(thread.stack.begin(), thread.stack.end(), top);
    block.lowest = top;
    swapcontext(&block.scheduler, &thread.context);
    thread.stack.assign(block.lowest, top);
    std::fill(block.lowest, top, char(0xa5));
  }
  if (block.returned != threads) fault("threads wait at a barrier that the others never reach");
}

}  // namespace emulator
