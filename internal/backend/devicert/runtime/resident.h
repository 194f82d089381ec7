// A resident kernel: what its blocks do from a launch until they return.
#pragma once

#include "rounds.h"

namespace rb {

// Duty is what a lead block does next.
enum class Duty { kPoll, kRound, kCommand, kLeave };

// In event mode a kernel stays this long for more work, which is a few times what a launch costs.
constexpr i64 kStayNs = 200000;

template <class K>
struct Resident : Rounds<K> {
  using R = Rounds<K>;
  using S = KernelState<K>;
  using S::meter;

  // In event mode: a word that is 1 while the lead block runs, one that is 1 once it has left, and then its station.
  u64* parked;
  u32 max_iterations;
  static_assert(sizeof(S) % 8 == 0 && 16 + sizeof(S) <= kParkedBytes * (1 + K::kInputs + K::kPorts), "");

  Duty duty;
  u32 polls, rounds;  // of this launch; here they take no registers from the handlers
  u32 looked;         // the beat in which it last looked for calls
  u32 attentive;      // polls that look for the next errand, which keeps a reading of the clock tight

  // A poll loads each reader's head and, if it looks for calls, that word too.
  const u64* watched[S::kReaders + 1];
  u64 seen[S::kReaders + 1];
  bool looks;

  // One thread of each block opens the kernel, before a sync.
  RB_FN void open(const Memory& memory, u32 index, u32 block_threads) {
    const KernelPlan& plan = ((const KernelPlan*)memory.regions[kImage])[index];
    R::open(memory, plan, index, block_threads);
    parked = plan.parked ? memory.at<u64>(plan.parked) : nullptr;
    max_iterations = plan.max_iterations;
    polls = rounds = looked = attentive = 0;
    for (u32 i = 0; i < S::kReaders; i++) watched[i] = S::readers[i].ring.head;
    watched[S::kReaders] = &memory.control()->doorbell;
  }

  // lead runs rounds until the worker says stop or, in event mode, until the launch is over.
  // Each thread of the lead block calls it, with its team's scratch.
  RB_FN void lead(const Block& block, u8* scratch, bool has_helpers) {
    if (parked) resume(block);
    if (block.rank == 0) meter.arrive();
    for (;;) {
      if (const Team pollers = pollers_of(block); block.rank < pollers.size) await_duty(pollers, block);
      block.sync();
      if (duty == Duty::kLeave) break;
      if (duty == Duty::kCommand) {
        S::answer(block);
        continue;
      }
      R::round(block, scratch, has_helpers, [] {});
      if (block.rank == 0) S::report(), rounds += S::handled != 0;
    }
    if (parked) park(block);
    if (block.rank == 0) meter.leave();
  }

  // A station points only into the partition's regions, which stay where they are between launches.
  RB_INLINE void resume(const Block& block) {
    if (parked[1]) copy_words(block, (u64*)(S*)this, parked + 2, sizeof(S) / 8);
    if (block.rank == 0) R::offered = load_relaxed(R::finished), store_relaxed(parked, 1);
    block.sync();
  }

  RB_INLINE void park(const Block& block) {
    copy_words(block, parked + 2, (const u64*)(S*)this, sizeof(S) / 8);
    if (block.rank == 0) parked[1] = 1, store_relaxed(parked, 0);
  }

  // help takes chains from the lead block until recalled is set or, in event mode, that block has left.
  // Each thread of any other block calls it. A team leaves only between chains, so no round misses it.
  RB_FN void help(const Block& block, u8* scratch, const u64* recalled) const {
    S::as_team(block, scratch, [&](Context& c) {
      // Thousands of teams poll the same words, so idle ones back off.
      for (u32 pause = 256; !load_relaxed(recalled) && (!parked || load_relaxed(parked)); relax(pause))
        pause = R::claim_chains(c) ? 256 : lesser(2 * pause, 8192u);
    });
  }

  // await_duty polls until there is a duty. The loads of one poll go out together, so they cost one trip to the host.
  RB_INLINE void await_duty(const Team& pollers, const Block& block) {
    const i64 leave_at = parked ? nanoseconds() + kStayNs : 0;
    for (u32 idle = 0;; idle = lesser(idle + 1, +kEagerPolls)) {
      // A look for calls is a trip to the host, which a kernel that reads only device memory does not otherwise make.
      // So only every so many polls take one, or a kernel that has been at work for long.
      if (pollers.rank == 0) looks = polls++ % 64 == 0 || beat() != looked || attentive != 0;
      pollers.sync();
      for (u32 i = pollers.rank; i < S::kReaders + looks; i += pollers.size) seen[i] = load_acquire(watched[i], Scope::kSystem);
      pollers.sync();
      if (pollers.rank == 0) {
        duty = choose_duty(leave_at);
        if (duty == Duty::kRound && block.size > 1) R::view_lone_message();
        if (duty == Duty::kPoll && idle == kEagerPolls) relax(500);
      }
      pollers.sync();
      if (duty != Duty::kPoll) return;
    }
  }

  RB_INLINE Duty choose_duty(i64 leave_at) {
    if (rounds == max_iterations && rounds != 0) return Duty::kLeave;
    if (looks) {
      const u64 calls = seen[S::kReaders];
      looked = beat();
      attentive -= attentive != 0;
      if (calls & kDoorbellStop) return Duty::kLeave;
      if (S::accept_command(calls)) return attentive = 256, Duty::kCommand;
    }
    for (u32 i = 0; i < S::kReaders; i++) S::readers[i].see(seen[i]);
    if (S::plan_round(kNone) == Outlook::kReady) return Duty::kRound;
    return parked && nanoseconds() >= leave_at ? Duty::kLeave : Duty::kPoll;
  }
};

}  // namespace rb
