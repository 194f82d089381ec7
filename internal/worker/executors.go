package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
)

// The first report of something slow comes after progressAfter, and later ones at progressInterval.
const (
	progressAfter    = time.Second
	progressInterval = 10 * time.Second
)

const compiling = "compiling kernels; later starts will find them in the cache"

// prepareKernels starts one executor for each stage, before the worker has any lease.
// A standby has thus compiled them, and knows that they run here, before it is needed.
func (w *Worker) prepareKernels(ctx context.Context) error {
	machines := map[int]machine{}
	for _, s := range w.stages {
		if _, known := machines[s.plan.Device]; !known {
			machines[s.plan.Device] = thisMachine(ctx, s.plan.Device)
		}
		if err := w.chooseBackend(s, machines[s.plan.Device]); err != nil {
			return executor.InStage(s.label, err)
		}
	}
	for _, s := range w.stages {
		if s.starter != nil {
			continue
		}
		if err := w.openBackend(ctx, s); err != nil {
			return err
		}
	}
	w.onClose(func() error { w.closePrestarted(); return nil })
	for _, s := range w.stages {
		done := reportProgress(s.log, compiling)
		var err error
		s.prestarted, err = s.startExecutor(ctx)
		if done(); err != nil {
			return executor.InStage(s.label, err)
		}
	}
	return nil
}

// chooseBackend chooses a stage's backend, and generates C++ for its graph if that backend needs it.
func (w *Worker) chooseBackend(s *localStage, m machine) (err error) {
	graph := *s.plan.Graph // the plan's own has no code, and is immutable
	s.graph = &graph
	asked, own := w.opts.Backend, Backend(s.plan.Backend)
	if asked == Auto {
		asked = cmp.Or(own, Auto)
	}
	var why string
	if s.backend, why, err = choose(asked, s.graph, m); err != nil {
		return err
	}
	if own != "" && own != asked {
		why += fmt.Sprintf(", in place of the stage's own %s", own)
	}
	s.log.Info("starting kernels", "backend", string(s.backend), "why", why)
	if s.backend == Go {
		s.starter = goexec.Backend{}
		return nil
	}
	graph.Code, err = cppgen.Graph(s.graph)
	return err
}

// openBackend opens first's backend once for all the stages that share it: those on the same GPU, or all those on native.
func (w *Worker) openBackend(ctx context.Context, first *localStage) error {
	var stages []*localStage
	var specs []executor.Stage
	for _, s := range w.stages {
		if s.backend == first.backend && (s.backend != CUDA || s.plan.Device == first.plan.Device) {
			stages, specs = append(stages, s), append(specs, executor.Stage{Name: s.label, Graph: s.graph, MaxInstances: s.maxPartitions})
		}
	}
	open := native.Backend{}.Open
	if first.backend == CUDA {
		open = cuda.Backend{Device: first.plan.Device}.Open
	}
	defer reportProgress(w.log, compiling)()
	session, err := open(ctx, specs)
	if err != nil {
		return fmt.Errorf("cannot start the %s backend: %w", first.backend, err)
	}
	w.onClose(func() error { closeExecutor(session, w.log); return nil })
	for _, s := range stages {
		s.starter = session
	}
	return nil
}

func (s *localStage) startExecutor(ctx context.Context) (*executor.Instance, error) {
	instance, err := s.starter.Start(ctx, s.graph)
	if err != nil {
		return nil, fmt.Errorf("cannot start the %s backend: %w", s.backend, err)
	}
	return instance, nil
}

// closePrestarted stops the executors that no partition has taken, so that a standby costs next to nothing.
func (w *Worker) closePrestarted() {
	for _, s := range w.stages {
		if s.prestarted != nil {
			closeExecutor(s.prestarted, s.log)
			s.prestarted = nil
		}
	}
}

// reportProgress logs a message at intervals until done is called. Quick work logs nothing.
func reportProgress(log *slog.Logger, message string) (done func()) {
	began, finished := time.Now(), make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for pause := progressAfter; ; pause = progressInterval {
			select {
			case <-time.After(pause):
				log.Info(message, "elapsed", time.Since(began).Round(time.Second).String())
			case <-finished:
				return
			}
		}
	})
	return sync.OnceFunc(func() { close(finished); reporter.Wait() })
}
