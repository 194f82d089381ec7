package durable_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/worker"
)

func TestWithNoMemoryAWorkerHaltsAndSkipsNothing(t *testing.T) {
	for _, opts := range []worker.Options{{Backend: worker.Go}, {Backend: worker.Native}} {
		t.Run(string(opts.Backend), func(t *testing.T) {
			slow(t)
			r, p := newRig(t), planOf(tallyPipeline("", ""))
			g := p.Stages[0].Graph
			g.Kernels[0].MaxKeys, g.Kernels[0].GrowTo, g.AvailableMemory = 1, 1024, func() int64 { return 0 }
			opts.Server, opts.Log = r.server.ClientURL(), slog.New(slog.DiscardHandler)
			starved := must(worker.Start(t.Context(), p, opts))
			r.add("a", 1)
			r.wantSums("a", 1, 1)
			r.add("b", 1)
			r.add("a", 1)
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			err := starved.Wait(ctx)
			if !errors.Is(err, executor.ErrNoMemory) {
				t.Fatalf("the worker ended with %v", err)
			}
			r.wantText(err, "kernel tally", "add memory")

			r.start(tallyPipeline("", ""), opts).quiesce()
			r.wantSums("a", 1, 2)
			r.wantSums("b", 1, 1)
			if dead := r.stored("ring.test.dead"); len(dead) > 0 {
				t.Errorf("there are %d dead letters", len(dead))
			}
		})
	}
}
