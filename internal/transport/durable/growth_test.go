package durable_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/ringbus/ringbus/internal/worker"
)

// A replay may run where there is memory, so the record is skipped by way of a commit, as one that kills the executor is.
func TestARecordThatFindsNoMemoryIsSkipped(t *testing.T) {
	slow(t)
	r := newRig(t)
	p := planOf(tallyPipeline("", ""))
	g := p.Stages[0].Graph
	g.Kernels[0].MaxKeys, g.Kernels[0].GrowTo, g.AvailableMemory = 1, 1024, func() int64 { return 0 }
	w := must(worker.Start(t.Context(), p, worker.Options{Server: r.server.ClientURL(), Backend: worker.Go, Log: slog.New(slog.DiscardHandler)}))
	running, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- w.Wait(running) }()
	r.add("a", 1)
	r.add("b", 1)
	r.add("a", 1)
	r.wantSums("a", 1, 2)
	stop()
	r.check(<-ended)

	dead := r.stored("ring.test.dead")
	if len(dead) != 1 {
		t.Fatalf("there are %d dead letters", len(dead))
	}
	r.wantText(dead[0].Header.Get("Ring-Error"), "kernel tally: there is no memory left for more keys")
	r.start(tallyPipeline("", ""))
	r.add("b", 1)
	r.wantSums("b", 1, 1)
}
