// The native executor. It follows a stage's translated kernels in one translation unit.
//
// One thread leads every kernel in turn, so a light pipeline costs one core and no
// hand-overs. The other cores sleep until a round is worth spreading over them.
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
  u32 calls;  // a futex that counts the rounds offered

  void summon(u32 helpers) {
    __atomic_fetch_add(&calls, 1, __ATOMIC_SEQ_CST);
    wake(&calls, helpers);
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
  if (write(kBellFd, &one, sizeof one) < 0) die("waking the worker");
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
    kernel.meter.arrive();
    launched = true;
    tuner.open(pool.size + 1, K::kThreads > 1);
  }

  Outlook step(u8* scratch, u64 calls) {
    if (kernel.accept_command(calls)) return kernel.answer(kAlone), Outlook::kReady;
    Outlook outlook = kernel.survey(tuner.most);
    if (outlook != Outlook::kReady) return launched = !kernel.parked, outlook;
    if (!launched) kernel.meter.arrive(), launched = true, iterations = 0;
    const u32 n = kernel.room;
    const bool spread = tuner.should_spread(n), timed = tuner.should_time(n, spread);
    const i64 computed_before = timed ? computed_nanoseconds() : 0;
    kernel.round(kAlone, scratch, spread, [n] { pool.summon(n - 1); });
    const i64 elapsed = kernel.report();
    tuner.learn({n, kernel.handled, spread, elapsed, timed ? computed_nanoseconds() - computed_before : 0});
    if (kernel.max_iterations != 0 && kernel.handled != 0 && ++iterations == kernel.max_iterations) make_way();
    return outlook;
  }

  // make_way ends a launch that still has work, and lets whatever else wants this core have it.
  void make_way() {
    launched = false;
    wake_outlet(kernel.memory.control());
    sched_yield();
  }

  void help(u8* scratch) const {
    kernel.as_team(kAlone, scratch, [&](Context& c) { kernel.claim_chains(c); });
  }
};

#define RB_DEFINE(index, K) TunedKernel<K> kernel##index;
RB_KERNELS(RB_DEFINE)

// pass gives each kernel a round.
Wait pass(Control* control, u8* scratch) {
  const u64 calls = load_acquire(&control->doorbell, Scope::kSystem);
  bool worked = false;
  Wait wait{kWantsInput, 0};
  auto note = [&](Outlook outlook, const i64& due) {
    worked |= outlook == Outlook::kReady;
    if (outlook == Outlook::kNoRoom) wait.wants |= kWantsRoom;
    if (outlook == Outlook::kLingering && (wait.until == 0 || due < wait.until)) wait.until = due;
  };
#define RB_STEP(index, K) note(kernel##index.step(scratch, calls), kernel##index.kernel.due);
  RB_KERNELS(RB_STEP)
  return worked ? Wait{} : wait;
}

// doze sleeps until the worker offers what the kernels want, unless one last pass finds work.
u32 doze(Control* control, u8* scratch, u32 wants) {
  __atomic_store_n(&control->executor_asleep, wants, __ATOMIC_RELAXED);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  Wait still = pass(control, scratch);
  if (still.wants == wants) sleep_while(&control->executor_asleep, wants, still.until);
  __atomic_store_n(&control->executor_asleep, 0, __ATOMIC_RELAXED);
  return still.wants == wants ? pass(control, scratch).wants : still.wants;
}

// Spinner looks for work for a moment before a sleep. While that finds none, as at a steady low rate, it does so ever more rarely.
struct Spinner {
  static constexpr u32 kMostSkipped = 16;
  u32 misses, skip;

  u32 spin(Control* control, u8* scratch, u32 wants) {
    if (skip > 0) return skip--, wants;
    for (i64 deadline = nanoseconds() + kSpinNs; wants != 0 && nanoseconds() < deadline;) wants = pass(control, scratch).wants;
    if (wants == 0) misses = 0;
    else skip = misses, misses = lesser(misses + 1, kMostSkipped);
    return wants;
  }
};

[[noreturn]] void lead(Control* control, u8* scratch) {
#define RB_PERSISTS(index, K) || !kernel##index.kernel.parked
  const bool spins = false RB_KERNELS(RB_PERSISTS);
  for (Spinner spinner{};; wake_outlet(control)) {
    u32 wants = pass(control, scratch).wants;
    if (wants != 0 && spins) wants = spinner.spin(control, scratch, wants);
    while (wants != 0) wants = doze(control, scratch, wants);
  }
}

[[noreturn]] void help(u8* scratch) {
  for (;;) {
    u32 calls = __atomic_load_n(&pool.calls, __ATOMIC_SEQ_CST);
#define RB_HELP(index, K) kernel##index.help(scratch);
    RB_KERNELS(RB_HELP)
    sleep_while(&pool.calls, calls);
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
  start_beats();
  spawn([launch] { lead(launch.memory.control(), allocate(launch.scratch_bytes)); });
  for (u32 i = 0; i < pool.size; i++) spawn([launch] { help(allocate(launch.scratch_bytes)); });
  Launch::serve();
}
