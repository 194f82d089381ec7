package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/watch"
)

// pipelineFiles reads a worker's pipeline, at its start and at each reload.
type pipelineFiles struct {
	path    string
	watched bool
	files   watch.Files
	hangups chan os.Signal
}

// newPipelineFiles catches SIGHUP from now on, so one that comes during the start reloads after it.
func newPipelineFiles(path string, watched bool) *pipelineFiles {
	f := &pipelineFiles{path: path, watched: watched, hangups: make(chan os.Signal, 1)}
	signal.Notify(f.hangups, syscall.SIGHUP)
	return f
}

func (f *pipelineFiles) load() (p *plan.Plan, err error) {
	err = f.files.Read(func(beforeOpen func(string)) (err error) {
		p, err = loadPlanNoting(f.path, beforeOpen)
		return err
	})
	return p, err
}

// triggerReloads reloads on SIGHUP and, if asked, when a file changes, until stop is called. The worker logs each outcome.
func (f *pipelineFiles) triggerReloads(ctx context.Context, w *worker.Worker, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-f.hangups:
				log.Info("received SIGHUP, and reloading")
				_, _ = w.Reload(ctx) // it fails only once the worker is stopping
			case <-ctx.Done():
				return
			}
		}
	})
	if f.watched {
		running.Go(func() {
			f.files.Watch(ctx, log, func(ctx context.Context) bool {
				log.Info("a file has changed, so reloading")
				outcome, err := w.Reload(ctx)
				if err != nil {
					<-ctx.Done() // the worker is stopping
				}
				return outcome.Transient
			})
		})
	}
	return func() { cancel(); running.Wait() }
}
