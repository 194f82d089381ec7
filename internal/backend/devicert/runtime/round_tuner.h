// Decides how long a kernel's rounds are on the native backend, and which are spread over the other cores. It reads no
// clock: times arrive as values.
#pragma once

#include "platform.h"

namespace rb {

// Timing is what one round did, and what that took.
struct Timing {
  u32 planned, handled;
  bool spread;
  i64 elapsed_ns;
  i64 cpu_ns;  // the leader's processor time, or 0 if it was not read
};

struct RoundTuner {
  static constexpr i64 kWorthSpreadingNs = 1000, kRoundWorthSpreadingNs = 100000;
  static constexpr i64 kLongRoundNs = 10000000;  // no result leaves until its round ends
  static constexpr u32 kRoundsPerSample = 32;
  static constexpr u32 kTimedRounds = 8;  // after one that seemed heavy, since light ones may come between
  static constexpr u32 kMessagesPerThread = 16;  // with fewer messages each, threads wait long for the last

  u32 threads;
  u32 full_round;    // the messages that keep every thread busy, which a round may take longer for
  u32 max_messages;  // messages in the next round
  i64 message_ns;
  u32 spread_rounds, rounds_to_time;

  // A kernel that asks for a team is taken to be heavy until it shows otherwise.
  void open(u32 thread_count, bool has_team, u32 tile_records = 0) {
    threads = thread_count;
    full_round = greater(tile_records, kMessagesPerThread) * min_messages();
    message_ns = has_team ? 1000000 : 0;
    max_messages = has_team ? min_messages() : full_round;
  }

  u32 min_messages() const { return greater(threads, 2u); }

  // A spread round says little of what a message costs, so now and then one runs alone.
  bool should_spread(u32 n) {
    if (threads == 1 || n < 2) return false;
    if (message_ns < kWorthSpreadingNs || message_ns * n < kRoundWorthSpreadingNs) return false;
    return message_ns > kRoundWorthSpreadingNs || ++spread_rounds % kRoundsPerSample != 0;
  }

  // Reading processor time takes two system calls, which a quick round would feel.
  bool should_time(u32 n, bool spread) const { return threads > 1 && rounds_to_time > 0 && n > 1 && !spread; }

  void learn(const Timing& round) {
    if (round.planned < 2 || round.handled == 0) return;
    learn_cost(round);
    fit_rounds(round);
  }

  // The clock runs on while a thread is preempted, so it can only lower the cost. Processor time
  // raises it only in steps, since that counts page faults too. A coarse count of it may be 0.
  void learn_cost(const Timing& round) {
    const i64 by_clock = round.elapsed_ns * (round.spread ? lesser(round.handled, threads) : 1) / round.handled;
    if (round.cpu_ns > 0) message_ns = lesser(round.cpu_ns / round.handled, 4 * message_ns + 64);
    message_ns = lesser(message_ns, by_clock);
    if (by_clock >= kWorthSpreadingNs && round.elapsed_ns >= kRoundWorthSpreadingNs) rounds_to_time = kTimedRounds;
    else if (rounds_to_time > 0) rounds_to_time--;
  }

  void fit_rounds(const Timing& round) {
    if (round.elapsed_ns > kLongRoundNs) {
      auto fitting = [&](i64 ns) { return u32(lesser<i64>(max_messages, round.handled * ns / round.elapsed_ns)); };
      max_messages = greater(greater(fitting(kLongRoundNs), min_messages()), lesser(fitting(kMessagesPerThread * kLongRoundNs), full_round));
    }
    bool quick = round.elapsed_ns < (max_messages < full_round ? kMessagesPerThread : 1) * kLongRoundNs / 2;
    if (round.planned == max_messages && quick) max_messages *= 2;
  }
};

}  // namespace rb
