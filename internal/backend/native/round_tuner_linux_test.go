package native

import (
	_ "embed"
	"os/exec"
	"strings"
	"testing"
)

//go:embed testdata/round_tuner.cc
var tunerProgram string

func TestRoundsAreSpreadForWorkAndNotForPreemption(t *testing.T) {
	if _, err := FindCompiler(); err != nil {
		t.Skip(err)
	}
	program, err := compile(t.Context(), tunerProgram, nil)
	if err != nil {
		t.Fatal(err)
	}
	// What a message takes by the clock, and in processor time.
	const light, preempted, heavy, slow, unseen = "300 300\n", "20000 350\n", "5000 5000\n", "2000000 2000000\n", "5000 0\n"
	times := strings.Repeat
	for _, c := range []struct {
		name, rounds, last, never string
		args                      []string
	}{
		{name: "light", rounds: times(light, 40), last: "1000 plain", never: "timed"},
		{name: "preempted once", rounds: times(light, 10) + preempted + times(light, 9), last: "1000 plain", never: "spread"},
		{name: "preempted always", rounds: times(light, 10) + times(preempted, 40), last: "500 timed", never: "spread"},
		{name: "heavy", rounds: times(heavy, 7), last: "1000 spread"},
		{name: "heavy, with a coarse processor clock", rounds: times(unseen+heavy, 5) + times(unseen, 40), last: "1000 spread"},
		{name: "heavy and then light", rounds: times(heavy, 10) + times(light, 9), last: "1000 plain"},
		{name: "heavy and then preempted", rounds: times(heavy, 10) + times(preempted, 40), last: "500 timed"},
		{name: "heavy between light rounds", rounds: times(light+heavy+heavy, 10), last: "1000 spread"},
		{name: "heavy and then slow", rounds: times(heavy, 10) + times(slow, 3), last: "32 spread"},
		{name: "a team", rounds: slow, last: "2 spread", args: []string{"team"}},
		{name: "a light team", rounds: times(light, 12), last: "1000 plain", args: []string{"team"}},
	} {
		cmd := exec.CommandContext(t.Context(), program, c.args...)
		cmd.Stdin = strings.NewReader(c.rounds)
		printed, err := cmd.Output()
		rounds := "\n" + string(printed)
		if err != nil || !strings.HasSuffix(rounds, "\n"+c.last+"\n") || c.never != "" && strings.Contains(rounds, c.never) {
			t.Errorf("%s: want %q last and never %q, but got %v and:%s", c.name, c.last, c.never, err, rounds)
		}
	}
}
