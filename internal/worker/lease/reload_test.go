package lease_test

import (
	"strings"
	"testing"
)

func TestTheFirstWriteDecidesAReload(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), serve(t, freePort, "").URL()
	a, b := join(t, url, long, 2), join(t, url, long, 2)
	held, both := a.await(0, 1), []string{a.Worker(), b.Worker()}
	next := optionsFor(t, url, long, 4, "20")
	for round, c := range []struct {
		first, second []string
		committed     bool
	}{
		{nil, both, false},      // one has given up waiting
		{both[:1], both, false}, // one has not heard of the other
		{both, nil, true},
	} {
		first, second := a.Vote(uint64(round+1), next.Version()), b.Vote(uint64(round+1), next.Version())
		if got, then := first.Decide(ctx, c.first), second.Decide(ctx, c.second); got != c.committed || then != got {
			t.Fatalf("round %d is committed for one worker: %t, and for the other: %t", round+1, got, then)
		}
	}
	must(t, a.ConfirmTable(ctx))
	if now := a.await(0, 1); now[0] != held[0] || held[0].AwaitValid(ctx) != nil {
		t.Error("a lease has ended")
	}
	must(t, launch(t, next).outcome())
	if err := launch(t, optionsFor(t, url, long, 4, "10")).outcome(); err == nil || !strings.Contains(err.Error(), "window is 10 here, and 20 there") {
		t.Errorf("a worker of the version before got %v", err)
	}
}
