// Tunes a kernel's rounds on two threads, with a backlog of 1,000 messages.
// Each line of input is what a message of the next round takes on one thread: by the clock, and in processor time.
// For each it prints the round's length, and whether that is spread, timed or plain.
#include <stdio.h>

#include "round_tuner.h"

int main(int arguments, char**) {
  using namespace rb;
  RoundTuner tuner{};
  tuner.open(2, arguments > 1);
  for (i64 elapsed, cpu; scanf("%lld %lld", &elapsed, &cpu) == 2;) {
    const u32 n = lesser(tuner.max_messages, 1000u);
    const bool spread = tuner.should_spread(n), timed = tuner.should_time(n, spread);
    tuner.learn({n, n, spread, elapsed * n / (spread ? 2 : 1), timed ? cpu * n : 0});
    printf("%u %s\n", n, spread ? "spread" : timed ? "timed" : "plain");
  }
}
