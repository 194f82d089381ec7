package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/partition/kernellog"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/file"
)

// filesGCPercent keeps a long file from filling as much again with garbage. Most of the heap is rings, which cost a collection nothing.
const filesGCPercent = 30

// RunFiles runs a pipeline on files, and returns at their end. It opens no socket. Of opts it uses Backend, Watchdog and Log.
func RunFiles(ctx context.Context, run *file.Run, opts Options) (err error) {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(filesGCPercent))
	}
	p := run.Plan.Plan
	opts = Options{Backend: cmp.Or(opts.Backend, Auto), Watchdog: opts.Watchdog, Log: slog.New(withoutRoutine{opts.Log.Handler()})}
	w := &Worker{plan: p, opts: opts, log: opts.Log}
	if w.stages, err = localStagesOf(p, opts, &w.current); err != nil {
		return err
	}
	w.current.Store(w.newVersion(p))
	defer func() { err = errors.Join(err, w.release()) }()
	if err := w.prepareKernels(ctx); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var runners []*partition.Runner
	for _, s := range w.stages {
		runner := partition.New(partition.Options{Plan: p, Stage: s.plan, Executor: s.prestarted, Transport: run.Transport(s.plan), Log: s.log, Watchdog: opts.Watchdog})
		runners, s.prestarted = append(runners, runner), nil
		running.Go(func() {
			defer closeExecutor(runner, s.log)
			_ = runner.Run(ctx) // the transport has Feed return a failure
		})
	}
	return run.Feed(ctx, func(ctx context.Context, stage *plan.Stage) (snapshot.Checkpoint, error) {
		return runners[stage.Number].Checkpoint(ctx)
	})
}

// withoutRoutine leaves out of a log the choice of a backend, so that a clean run prints only results, and the notes of dead
// letters, which the transport reports in full.
type withoutRoutine struct{ slog.Handler }

func (h withoutRoutine) Handle(ctx context.Context, r slog.Record) error {
	if (r.Message == "starting kernels" || r.Message == "dead letter") && !kernellog.FromKernel(ctx) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h withoutRoutine) WithAttrs(attrs []slog.Attr) slog.Handler {
	return withoutRoutine{h.Handler.WithAttrs(attrs)}
}
