// An executor for tests, which runs each kernel as a GPU does: blocks of many threads, all polling.
// It follows a stage's translated kernels in one translation unit.
#include "host.h"
#include "resident.h"

namespace rb {
namespace {

constexpr u64 kNever = 0;

// run_lead_block also stands in for worker-cuda: it launches a kernel in event mode again once that has work, with the
// block's memory overwritten as on a GPU.
template <class K>
void run_lead_block(Resident<K>* kernel, const Launch& launch, u32 index, const Block& block, u8* scratch) {
  for (const bool returns = kernel->parked; kernel->run_lead_block(block, scratch, launch.blocks > 1), returns; block.sync()) {
    block.sync();
    if (block.rank != 0) continue;
    while (!kernel->accept_command(load_relaxed(&launch.memory.control()->doorbell)) && kernel->poll_inputs(kNone) == Readiness::kNoInput) relax(0);
    __builtin_memset((void*)kernel, 0xa5, sizeof *kernel);
    kernel->open(launch.memory, index, block.size);
  }
}

template <class K>
void start_block(const Launch& launch, u32 index, bool is_lead) {
  u32 threads = lesser(launch.threads, +Resident<K>::kBlockThreads);
  u32 team_size = lesser(threads, +K::kThreads), teams = threads / team_size;
  auto* kernel = new Resident<K>;
  kernel->open(launch.memory, index, threads);
  auto* barriers = new Barrier[1 + teams];
  for (u32 i = 0; i <= teams; i++) pthread_barrier_init(&barriers[i].posix, nullptr, i == 0 ? threads : team_size);
  u8* scratch = allocate(teams * launch.scratch_bytes);
  for (u32 rank = 0; rank < threads; rank++) {
    Block block{rank, threads, barriers};
    u8* own = scratch + rank / team_size * launch.scratch_bytes;
    spawn([=] {
      if (is_lead) return run_lead_block(kernel, launch, index, block, own);
      for (;; relax(0)) kernel->run_helper_block(block, own, &kNever);
    });
  }
}

}  // namespace
}  // namespace rb

int main(int, char** args) {
  using namespace rb;
  Launch launch(args);
  for (u32 block = 0; block < launch.blocks; block++) {
#define RB_START(index, K) start_block<K>(launch, index, block == 0);
    RB_KERNELS(RB_START)
  }
  launch.serve();
}
