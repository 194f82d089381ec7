// A resident kernel: what its blocks do from a launch until they return.
#pragma once

#include "rounds.h"

namespace rb {

// Action is what a lead block does next.
enum class Action { kPoll, kRound, kCommand, kReturn };

// In event mode a kernel stays this long for more work, which is a few times what a launch costs.
constexpr i64 kIdleTimeoutNs = 200000;

template <class K>
struct Resident : Rounds<K> {
  using R = Rounds<K>;
  using S = KernelBase<K>;
  using S::meter;

  // In event mode: a word that is 1 while the lead block runs, one that is 1 once it has returned, and then its KernelBase.
  u64* parked;
  u32 max_iterations;
  static_assert(sizeof(S) % 8 == 0 && 16 + sizeof(S) <= kParkedBytes * (1 + K::kInputs + K::kUpdates + K::kPorts), "");

  Action action;
  u32 polls, rounds;  // of this launch; here they take no registers from the handlers
  u32 doorbell_polled_at;  // the coarse_time at which it last read the doorbell
  u32 eager_doorbell_polls;  // polls left that all read the doorbell, so that a clock sample's round trip is short

  // A poll loads each reader's head and, if polls_doorbell is set, the doorbell too.
  const u64* watched[S::kReaders + 1];
  u64 seen[S::kReaders + 1];
  bool polls_doorbell;

  // One thread of each block opens the kernel, before a sync.
  RB_FN void open(const Memory& memory, u32 index, u32 block_threads) {
    const KernelPlan& plan = ((const KernelPlan*)memory.regions[kImage])[index];
    R::open(memory, plan, index, block_threads);
    parked = plan.parked ? memory.at<u64>(plan.parked) : nullptr;
    max_iterations = plan.max_iterations;
    polls = rounds = doorbell_polled_at = eager_doorbell_polls = 0;
    for (u32 i = 0; i < S::kReaders; i++) watched[i] = S::readers[i].ring.head;
    watched[S::kReaders] = &memory.control()->doorbell;
  }

  // run_lead_block runs rounds until the worker says stop or, in event mode, until the launch is over. Each thread of the
  // lead block calls it, with its team's scratch.
  RB_FN void run_lead_block(const Block& block, u8* scratch, bool has_helpers) {
    if (parked) resume(block);
    if (block.rank == 0) S::bind_lookups(false), meter.record_launch();
    for (const Team pollers = pollers_of(block);;) {
      if (block.rank < pollers.size) await_action(pollers, block);
      block.sync();
      if (action == Action::kReturn) break;
      if (action == Action::kCommand) {
        S::serve_command(block);
        continue;
      }
      R::round(block, scratch, has_helpers, [] {});
      if (block.rank < pollers.size) S::report(pollers);
      if (block.rank == 0) rounds += S::handled != 0;
    }
    if (parked) park(block);
    if (block.rank == 0) meter.record_return();
  }

  // A KernelBase points only into the instance's regions, which stay where they are between launches.
  RB_INLINE void resume(const Block& block) {
    if (parked[1]) copy_words(block, (u64*)(S*)this, parked + 2, sizeof(S) / 8);
    if (block.rank == 0) R::offered = load_relaxed(R::finished), store_relaxed(parked, 1);
    block.sync();
  }

  RB_INLINE void park(const Block& block) {
    copy_words(block, parked + 2, (const u64*)(S*)this, sizeof(S) / 8);
    if (block.rank == 0) parked[1] = 1, store_relaxed(parked, 0);
  }

  // run_helper_block takes chains from the lead block until recalled is set or, in event mode, that block has returned. Each
  // thread of any other block calls it. A team returns only between chains, so no round misses it.
  RB_FN void run_helper_block(const Block& block, u8* scratch, const u64* recalled) const {
    S::as_team(block, scratch, [&](Context& c) {
      // Thousands of teams poll the same words, so idle ones back off.
      auto is_wanted = [&] { return !load_relaxed(recalled) && (!parked || load_relaxed(parked)); };
      for (u32 pause = 256; R::by_leader(c, is_wanted); relax(pause)) pause = R::claim_units(c) ? 256 : lesser(2 * pause, 8192u);
    });
  }

  // await_action polls until there is work. The loads of one poll go out together, so they cost one trip to the host.
  RB_INLINE void await_action(const Team& pollers, const Block& block) {
    const i64 return_at = parked ? nanoseconds() + kIdleTimeoutNs : 0;
    for (u32 idle = 0;; idle = lesser(idle + 1, +kEagerPolls)) {
      // Reading the doorbell is a trip to the host, which a kernel that reads only device memory does not otherwise make. So
      // only every 64th poll reads it, or the first after coarse_time has moved.
      if (pollers.rank == 0) polls_doorbell = polls++ % 64 == 0 || coarse_time() != doorbell_polled_at || eager_doorbell_polls != 0;
      pollers.sync();
      const u32 loads = polls_doorbell ? S::kReaders + 1 : idle == 0 && knows_of_full_round() ? 0 : S::kReaders;
      for (u32 i = pollers.rank; i < loads; i += pollers.size) seen[i] = load_acquire(watched[i], Scope::kSystem);
      pollers.sync();
      if (pollers.rank == 0) {
        action = choose_action(return_at);
        if (action == Action::kRound && block.size > 1) R::view_lone_message();
        if (action == Action::kPoll && idle == kEagerPolls) relax(500);
      }
      pollers.sync();
      if (action != Action::kPoll) return;
    }
  }

  // knows_of_full_round reports whether the last poll saw enough for the next round too. A launch's first poll reads the doorbell,
  // so there has been one.
  RB_INLINE bool knows_of_full_round() const { return S::kReaders == 1 && S::readers[0].tail - S::readers[0].next > S::max_batch; }

  RB_INLINE Action choose_action(i64 return_at) {
    if (rounds == max_iterations && rounds != 0) return Action::kReturn;
    if (polls_doorbell) {
      const u64 doorbell = seen[S::kReaders];
      doorbell_polled_at = coarse_time();
      eager_doorbell_polls -= eager_doorbell_polls != 0;
      if (doorbell & kDoorbellStop) return Action::kReturn;
      if (S::accept_command(doorbell)) return eager_doorbell_polls = 256, Action::kCommand;
    }
    for (u32 i = 0; i < S::kReaders; i++) S::readers[i].see(seen[i]);
    if (S::plan_round(kNone) == Readiness::kReady) return Action::kRound;
    return parked && nanoseconds() >= return_at ? Action::kReturn : Action::kPoll;
  }
};

}  // namespace rb
