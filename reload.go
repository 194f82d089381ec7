package ringbus

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

// ErrRefused is wrapped by the error of a reload that has left the version before running on every worker.
var ErrRefused = errors.New("the reload was refused")

// Reload has every worker of the pipeline read its files again, as `worker ctl reload` does. Parameters, tables, models and kernel
// code change between two records, and state stays. It returns nil once all run the new version, or if nothing has changed.
// If ctx ends first, the reload goes on.
func (w *Worker) Reload(ctx context.Context) error {
	outcome, err := w.worker.Reload(ctx)
	switch {
	case errors.Is(err, reload.ErrStopping):
		return ErrStopped
	case outcome.Result == reload.Refused:
		return fmt.Errorf("%w: %s", ErrRefused, outcome.Reason)
	}
	return err
}

// ReloadTo is [Worker.Reload] for a pipeline that was loaded or parsed anew, as with other text or variables.
// Whatever the outcome, later reloads read p's files. Where several workers run, it is refused until each has been given the same.
func (w *Worker) ReloadTo(ctx context.Context, p *Pipeline) error {
	w.source.set(p, p.plan)
	return w.Reload(ctx)
}

// Version returns the digest of the version that the worker runs, as `worker ctl status` shows it.
func (w *Worker) Version() string { return w.worker.Version() }

// Version returns the digest by which workers tell whether they run the same pipeline.
func (p *Pipeline) Version() string { return p.plan.Version().Digest() }

// source is where a worker's reloads get their plans.
type source struct {
	mu    sync.Mutex
	read  func() (*plan.Plan, error)
	given *plan.Plan // the next reload takes this, and reads nothing
}

func (s *source) set(p *Pipeline, given *plan.Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read, s.given = p.read, given
}

func (s *source) load() (*plan.Plan, error) {
	s.mu.Lock()
	read, given := s.read, s.given
	s.given = nil
	s.mu.Unlock()
	if given != nil {
		return given, nil
	}
	return read()
}
