// The native executor. It follows a stage's translated kernels in one translation unit.
//
// One thread runs every kernel's rounds in turn, so a light pipeline costs one core and no hand-overs. The other cores sleep
// until a round is worth spreading over them.
#include "host.h"
#include "round_tuner.h"
#include "resident.h"

namespace rb {
namespace {

constexpr Block kAlone{0, 1, nullptr};
constexpr i64 kSpinNs = 20000;  // about what falling asleep and being woken costs

// Pool is the threads that help with rounds.
struct Pool {
  u32 size;
  u32 offers;  // a futex that counts the rounds offered

  void wake_helpers(u32 helpers) {
    __atomic_fetch_add(&offers, 1, __ATOMIC_SEQ_CST);
    wake(&offers, helpers);
  }
} pool;

// Wait is what kernels that could not take a round are waiting for.
struct Wait {
  u32 wants;  // 0 if one did take a round
  i64 until;  // when the first that lingers is due, or 0
};

void wake_outlet(Control* control) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (!__atomic_load_n(&control->outlet_asleep, __ATOMIC_RELAXED) || !__atomic_exchange_n(&control->outlet_asleep, 0, __ATOMIC_SEQ_CST)) return;
  u64 one = 1;
  if (write(kEventFd, &one, sizeof one) < 0) die("waking the worker");
}

// TunedKernel is a kernel with what its rounds have been measured to cost.
template <class K>
struct TunedKernel {
  Resident<K> kernel;
  RoundTuner tuner;
  bool launched;  // these two are for event mode
  u32 iterations;

  void open(const Memory& memory, u32 index) {
    kernel.open(memory, index, 1);
    kernel.bind_lookups(false);
    kernel.meter.record_launch();
    launched = true;
    kernel.sharers = pool.size + 1;
    tuner.open(pool.size + 1, K::kThreads > 1, K::kTileRecords);
  }

  Readiness step(u8* scratch, u64 doorbell) {
    if (kernel.accept_command(doorbell)) return kernel.serve_command(kAlone), Readiness::kReady;
    Readiness readiness = kernel.poll_inputs(tuner.max_messages);
    if (readiness != Readiness::kReady) return launched = !kernel.parked, readiness;
    if (!launched) kernel.meter.record_launch(), launched = true, iterations = 0;
    const u32 n = kernel.is_updating() ? 0 : kernel.room;  // updates say nothing of what a message costs
    const bool spread = tuner.should_spread(n), timed = tuner.should_time(n, spread);
    const i64 cpu_before = timed ? cpu_nanoseconds() : 0;
    kernel.round(kAlone, scratch, spread, [n] { pool.wake_helpers(n - 1); });
    kernel.report(kAlone);
    tuner.learn({n, kernel.handled, spread, kernel.meter.took, timed ? cpu_nanoseconds() - cpu_before : 0});
    if (kernel.max_iterations != 0 && kernel.handled != 0 && ++iterations == kernel.max_iterations) yield_core();
    return readiness;
  }

  // yield_core ends a launch that still has work, and lets whatever else wants this core have it.
  void yield_core() {
    launched = false;
    wake_outlet(kernel.memory.control());
    sched_yield();
  }

  void help(u8* scratch) const {
    kernel.as_team(kAlone, scratch, [&](Context& c) { kernel.claim_units(c); });
  }
};

#define RB_DEFINE(index, K) TunedKernel<K> kernel##index;
RB_KERNELS(RB_DEFINE)

// pass gives each kernel a round.
Wait pass(Control* control, u8* scratch) {
  const u64 doorbell = load_acquire(&control->doorbell, Scope::kSystem);
  bool worked = false;
  Wait wait{kWantsInput, 0};
  auto note = [&](Readiness readiness, const i64& due) {
    worked |= readiness == Readiness::kReady;
    if (readiness == Readiness::kNoRoom) wait.wants |= kWantsRoom;
    if (readiness == Readiness::kLingering && (wait.until == 0 || due < wait.until)) wait.until = due;
  };
#define RB_STEP(index, K) note(kernel##index.step(scratch, doorbell), kernel##index.kernel.due);
  RB_KERNELS(RB_STEP)
  return worked ? Wait{} : wait;
}

// sleep_until_work sleeps until the worker offers what the kernels want, unless one last pass finds work.
u32 sleep_until_work(Control* control, u8* scratch, u32 wants) {
  __atomic_store_n(&control->executor_asleep, wants, __ATOMIC_RELAXED);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  Wait still = pass(control, scratch);
  if (still.wants == wants) sleep_while(&control->executor_asleep, wants, still.until);
  __atomic_store_n(&control->executor_asleep, 0, __ATOMIC_RELAXED);
  return still.wants == wants ? pass(control, scratch).wants : still.wants;
}

// Spinner looks for work for a moment before a sleep. While that finds none, as at a steady low rate, it does so ever more rarely.
struct Spinner {
  static constexpr u32 kMaxSkipped = 16;
  u32 misses, skip;

  u32 spin(Control* control, u8* scratch, u32 wants) {
    if (skip > 0) return skip--, wants;
    for (i64 deadline = nanoseconds() + kSpinNs; wants != 0 && nanoseconds() < deadline;) wants = pass(control, scratch).wants;
    if (wants == 0) misses = 0;
    else skip = misses, misses = lesser(misses + 1, kMaxSkipped);
    return wants;
  }
};

[[noreturn]] void run_main_thread(Control* control, u8* scratch) {
#define RB_PERSISTS(index, K) || !kernel##index.kernel.parked
  const bool spins = false RB_KERNELS(RB_PERSISTS);
  for (Spinner spinner{};; wake_outlet(control)) {
    u32 wants = pass(control, scratch).wants;
    if (wants != 0 && spins) wants = spinner.spin(control, scratch, wants);
    while (wants != 0) wants = sleep_until_work(control, scratch, wants);
  }
}

[[noreturn]] void help(u8* scratch) {
  for (;;) {
    u32 offers = __atomic_load_n(&pool.offers, __ATOMIC_SEQ_CST);
#define RB_HELP(index, K) kernel##index.help(scratch);
    RB_KERNELS(RB_HELP)
    sleep_while(&pool.offers, offers);
  }
}

}  // namespace
}  // namespace rb

int main(int, char** args) {
  using namespace rb;
  Launch launch(args);
  pool.size = launch.threads - 1;
#define RB_OPEN(index, K) kernel##index.open(launch.memory, index);
  RB_KERNELS(RB_OPEN)
  start_coarse_timer();
  spawn([launch] { run_main_thread(launch.memory.control(), allocate(launch.scratch_bytes)); });
  for (u32 i = 0; i < pool.size; i++) spawn([launch] { help(allocate(launch.scratch_bytes)); });
  launch.serve();
}
