// The commands that a kernel runs for the worker between two rounds: report its clock, copy its state out or in, find a key, and grow its tables.
#pragma once

#include "keys.h"

namespace rb {

// run_command is called by every thread of the lead block, once its leader has acquired the doorbell. It ends with a sync.
RB_INLINE void run_command(const Block& block, const Memory& memory, Keys& keys, u64& stamp) {
  Command& command = memory.control()->command;
  StateHeader& state_header = command.state_header;
  load_acquire(&command.done, Scope::kSystem);  // the worker has ordered this command after the last, which ThreadSanitizer cannot see
  const u64 kind = command.kind;
  if (kind == kCommandCopy) {
    auto words_at = [&](Address a) { return a >> kRegionShift == kGrown ? Memory::grown<u64>(a) : memory.at<u64>(a); };
    copy_words(block, words_at(command.to), words_at(command.from), command.words);
  } else if (kind == kCommandRestore) {
    if (block.rank == 0) stamp = state_header.stamp, keys.restore(state_header), keys.report_used();
    block.sync();
    keys.clear_index(block);
    keys.link_all(block);
  } else if (kind == kCommandGrow) {
    keys.grow(block, command.growth);
  } else if (kind == kCommandResume) {
    if (block.rank == 0) keys.awaits_memory = false;
  } else if (kind == kCommandFind) {
    if (block.rank == 0) {
      const Text& key = *memory.at<Text>(command.from);
      command.words = u32(keys.find(key, keys.hash(key)) + 1);  // kNone becomes 0
    }
#if !RB_DEVICE
  } else if (kind == kCommandAllocate) {
    if (block.rank == 0) command.to = u64(kGrown) << kRegionShift | u64(try_allocate(8 * command.words));
#endif
  } else if (block.rank == 0) {
    state_header = {stamp, keys.next_sweep, keys.used, keys.limit, keys.freed_at, keys.freed_end, keys.forgot};
    command.clock = nanoseconds();
  }
  block.sync();
}

}  // namespace rb
