// The cuda executor's entry points. It follows a stage's translated kernels in one translation unit.
//
// Each kernel is launched as one lead block and, if it has a team, once more as a grid of helpers. A round needs only its
// lead block, so a helper that the device never schedules costs only speed, and the host can recall every helper to make
// room for the lead blocks of another instance.
#include "resident.h"

namespace rb {

// As package internal/backend/cudadriver numbers them.
enum class Role : u64 { kDryRun, kLeadAlone, kLead, kHelp };

extern __shared__ __align__(64) u8 block_scratch[];

// The runtime calls a team's handlers from four places. One copy compiles in half the time, and the call costs a team little.
template <class K, bool kHasTeam = (K::kThreads > 1 && K::kTileRecords == 0)>
struct OnDevice : K {};

template <class K>
struct OnDevice<K, true> : K {
  static RB_FN __noinline__ void handle(Context& c, const u8* params, u8* state, u32 input, const u8* record) {
    K::handle(c, params, state, input, record);
  }
};

// Signals are flags between the host and a grid. They guard no other data, so they need no ordering.
struct Signals {
  u64* started;         // in host memory; a lead block sets it
  const u64* recalled;  // in device memory; while it is set, all but real lead blocks return
};

// dry_run occupies a lead block's room on the device until it is recalled, and does nothing there.
RB_INLINE void dry_run(const Block& block, const Signals& signals) {
  if (block.rank == 0) {
    store_after_fence(signals.started, 1);
    while (!load_relaxed(signals.recalled)) relax(8192);
  }
  block.sync();
}

// run gives each team team_bytes of scratch: the grid's, or if that is null, the block's shared memory.
template <class K>
RB_INLINE void run(u32 index, Role role, const Memory& memory, u8* grid_scratch, u64 team_bytes, const Signals& signals) {
  constexpr u32 kBlockThreads = Resident<K>::kBlockThreads, kTeams = kBlockThreads / K::kThreads;
  __shared__ Resident<K> kernel;
  const Block block{threadIdx.x, kBlockThreads};
  if (role == Role::kDryRun) return dry_run(block, signals);

  u8* scratch = grid_scratch ? grid_scratch + u64(blockIdx.x) * kTeams * team_bytes : block_scratch;
  scratch += block.rank / K::kThreads * team_bytes;
  if (block.rank == 0) {
    kernel.open(memory, index, kBlockThreads);
    if (role != Role::kHelp) store_after_fence(signals.started, 1);
  }
  block.sync();
  if (K::kThreads > 1 && role == Role::kHelp) kernel.run_helper_block(block, scratch, signals.recalled);
  else kernel.run_lead_block(block, scratch, K::kThreads > 1 && role == Role::kLead);
}

// A team's speed depends on how many of its blocks fit, so the compiler must leave registers for eight small blocks, or for
// 512 threads in large ones. A kernel with no team has one block, and so needs to spill nothing.
template <class K, u32 kBlockThreads = Resident<K>::kBlockThreads>
constexpr u32 kMinBlocks = K::kThreads == 1 ? 1 : kBlockThreads <= 128 ? 8 : 512 / kBlockThreads;

// Every parameter is 8 bytes, which is all that gorgonia.org/cu can pass.
#define RB_ENTRY(index, K)                                                                                                 \
  extern "C" __global__ void __launch_bounds__(Resident<K>::kBlockThreads, kMinBlocks<K>) ringbus_kernel_##index(        \
      Role role, u8* shared, u8* image, u8* heap, u8* tables, u8* grid_scratch, u64 team_bytes, u64* started,              \
      const u64* recalled) {                                                                                               \
    run<OnDevice<K>>(index, role, {{shared, image, heap, tables}}, grid_scratch, team_bytes, {started, recalled});         \
  }
RB_KERNELS(RB_ENTRY)

}  // namespace rb
