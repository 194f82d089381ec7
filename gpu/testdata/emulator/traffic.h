// Counts of what kernels ask of memory and of barriers. They say nothing of how long that takes.
//
// With EMULATE_traffic, each load and store of a kernel calls in here, and each round that a kernel
// publishes to the host adds a line to the log:
//
//   trips     across PCIe and back, one after another, from the poll that saw the input to the publishing.
//             A thread is taken to wait for each of its loads from the host, and for each system fence.
//   read      bytes loaded from the host, apart from polls
//   written   bytes stored to the host
//   requests  those stores, where the lanes of a warp that store to one line together make one
//   stored    bytes stored to device memory
//   barriers  that a whole block passed
//
// All but trips are those of the whole device since the line before.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace emulator::traffic {

enum class Memory { kHost, kDevice };

// watch must not be called while a kernel runs.
void watch(Memory memory, const void* start, size_t bytes);

void poll(const void* word, uint64_t value);
void fence(bool system);
void signal(const void* word);  // a store of inline PTX
void barrier(const unsigned* threads, size_t count, bool whole_block);

}  // namespace emulator::traffic
