package durable

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
)

func TestAnEarlierReplayIsRefusedIfHandWrittenCUDAMayFailOnAnyThread(t *testing.T) {
	p, err := plan.Parse("p.yaml", []byte(`
name: p
topics: {in: {subject: in}, out: {subject: out}}
kernels: {k: {use: option, subscribes: [in], publishes: [out]}}`), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	st, c := p.Stages[0], &storedCommit{}
	c.Backend, st.Graph.Kernels[0].CUDASource = "cuda", `c.fail("no");`
	if change, err := new(replayChecker).changeSinceRelease(t.Context(), c, st); !strings.Contains(change, "c.fail") {
		t.Errorf("got %q and %v", change, err)
	}
}
