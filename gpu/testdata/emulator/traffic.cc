#include "traffic.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "log.h"
#include "threads.h"

namespace emulator::traffic {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024, kLineBytes = 128;

const bool counting = getenv("EMULATE_traffic");

std::vector<std::pair<uintptr_t, size_t>> watched[2];  // by Memory
std::atomic<long> read, written, requests, stored, barriers;

struct Block {
  unsigned trips[kMostThreads];   // that each thread has waited for, itself or at a barrier
  unsigned stores[kMostThreads];  // to the host, by each thread in this round
  std::set<std::tuple<unsigned, unsigned, uintptr_t>> requests;  // of this round: warp, nth store and line
  std::map<const void*, uint64_t> polled;
  std::optional<unsigned> began;  // the trips before the poll that saw this round's input
  bool fenced;
};
thread_local Block block;

bool in(Memory memory, uintptr_t address) {
  const auto& ranges = watched[int(memory)];
  return counting && std::any_of(ranges.begin(), ranges.end(), [=](auto range) { return address - range.first < range.second; });
}

void load(uintptr_t address, size_t bytes) {
  if (in(Memory::kHost, address)) read += bytes, block.trips[thread_index().x] += (bytes + 7) / 8;
}

void store(uintptr_t address, size_t bytes) {
  if (in(Memory::kDevice, address)) stored += bytes;
  if (!in(Memory::kHost, address)) return;
  written += bytes;
  const unsigned thread = thread_index().x;
  for (size_t at = 0; at < bytes; at += 8)
    requests += block.requests.emplace(thread / kWarp, block.stores[thread]++, (address + at) / kLineBytes).second;
}

void end_round() {
  const unsigned trips = block.trips[thread_index().x];
  std::string line = "round trips=" + std::to_string(trips - block.began.value_or(trips));
  for (auto [name, count] : {std::pair{" read=", &read}, {" written=", &written}, {" requests=", &requests}, {" stored=", &stored}, {" barriers=", &barriers}})
    line += name + std::to_string(count->exchange(0));
  note(line);
  block.began.reset();
  block.requests.clear();
  std::fill_n(block.stores, kMostThreads, 0);
}

}  // namespace

void watch(Memory memory, const void* start, size_t bytes) { watched[int(memory)].emplace_back(uintptr_t(start), bytes); }

void poll(const void* word, uint64_t value) {
  if (!in(Memory::kHost, uintptr_t(word))) return;
  unsigned& trips = block.trips[thread_index().x];
  if (std::exchange(block.polled[word], value) != value && !block.began) block.began = trips;
  trips++;
}

void fence(bool system) { block.trips[thread_index().x] += system, block.fenced = true; }

void signal(const void* word) {
  if (std::exchange(block.fenced, false) && in(Memory::kHost, uintptr_t(word))) end_round();
  store(uintptr_t(word), 8);
}

void barrier(const unsigned* threads, size_t count, bool whole_block) {
  if (!counting) return;
  barriers += whole_block;
  unsigned most = 0;
  for (size_t i = 0; i < count; i++) most = std::max(most, block.trips[threads[i]]);
  for (size_t i = 0; i < count; i++) block.trips[threads[i]] = most;
}

// The compiler's address sanitizer calls these.
#define HOOKS(access)                                                                            \
  void __asan_##access##N_noabort(uintptr_t address, size_t bytes) { access(address, bytes); }  \
  HOOK(access, 1) HOOK(access, 2) HOOK(access, 4) HOOK(access, 8) HOOK(access, 16)
#define HOOK(access, bytes) \
  void __asan_##access##bytes##_noabort(uintptr_t address) { access(address, bytes); }
extern "C" {
HOOKS(load)
HOOKS(store)
void __asan_handle_no_return() {}
}

}  // namespace emulator::traffic
