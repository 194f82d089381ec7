package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/resident"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
)

// The first report of something slow comes after progressAfter, and later ones at progressInterval.
const (
	progressAfter    = time.Second
	progressInterval = 10 * time.Second
)

const compiling = "compiling kernels; later starts will find them in the cache"

// prepareKernels starts one copy of each stage's kernels before the worker has any lease.
// So a standby has compiled them, and knows that they run here, before it is needed.
func (n *Worker) prepareKernels(ctx context.Context) error {
	machines := map[int]machine{}
	for _, s := range n.shares {
		if _, known := machines[s.stage.Device]; !known {
			machines[s.stage.Device] = thisMachine(ctx, s.stage.Device)
		}
		if err := n.place(s, machines[s.stage.Device]); err != nil {
			return n.inStage(s, err)
		}
	}
	for _, s := range n.shares {
		if s.starter != nil {
			continue
		}
		if err := n.openSite(ctx, s); err != nil {
			return err
		}
	}
	n.onClose(func() error { n.dropSpares(); return nil })
	for _, s := range n.shares {
		done := reportProgress(n.logOf(s), compiling)
		var err error
		s.spare, err = s.startKernels(ctx)
		if done(); err != nil {
			return n.inStage(s, err)
		}
	}
	return nil
}

// place chooses a stage's backend, and gives its graph the code that this needs.
func (n *Worker) place(s *share, m machine) (err error) {
	graph := *s.stage.Graph // the plan's own has no code, and is immutable
	s.graph = &graph
	asked, own := n.opts.Backend, Backend(s.stage.Backend)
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
	n.logOf(s).Info("starting kernels", "backend", string(s.backend), "why", why)
	if s.backend == Go {
		s.starter = goexec.Backend{}
		return nil
	}
	graph.Code, err = cppgen.Graph(s.graph)
	return err
}

// openSite opens first's backend for every stage that runs in the same place: on its GPU, or else on native.
func (n *Worker) openSite(ctx context.Context, first *share) error {
	var sharers []*share
	var jobs []resident.Job
	for _, s := range n.shares {
		if s.backend == first.backend && (s.backend != CUDA || s.stage.Device == first.stage.Device) {
			sharers, jobs = append(sharers, s), append(jobs, resident.Job{Name: n.nameOf(s), Graph: s.graph, Copies: s.most})
		}
	}
	open := resident.Native{}.Open
	if first.backend == CUDA {
		open = resident.CUDA{Device: first.stage.Device}.Open
	}
	defer reportProgress(n.log, compiling)()
	site, err := open(ctx, jobs)
	if err != nil {
		return fmt.Errorf("cannot start the %s backend: %w", first.backend, err)
	}
	n.onClose(func() error { dismiss(site, n.log); return nil })
	for _, s := range sharers {
		s.starter = site
	}
	return nil
}

func (s *share) startKernels(ctx context.Context) (*executor.Instance, error) {
	kernels, err := s.starter.Start(ctx, s.graph)
	if err != nil {
		return nil, fmt.Errorf("cannot start the %s backend: %w", s.backend, err)
	}
	return kernels, nil
}

// dropSpares stops the kernels that no partition has come for, so that a standby costs next to nothing.
func (n *Worker) dropSpares() {
	for _, s := range n.shares {
		if s.spare != nil {
			dismiss(s.spare, n.logOf(s))
			s.spare = nil
		}
	}
}

func (n *Worker) logOf(s *share) *slog.Logger {
	if len(n.plan.Stages) == 1 {
		return n.log
	}
	return n.log.With("stage", s.stage.Name)
}

// nameOf returns a stage's name, or "" if it is the only one.
func (n *Worker) nameOf(s *share) string {
	if len(n.plan.Stages) == 1 {
		return ""
	}
	return s.stage.Name
}

func (n *Worker) inStage(s *share, err error) error { return resident.InStage(n.nameOf(s), err) }

// reportProgress logs a message now and then until done is called, unless that is soon.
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
