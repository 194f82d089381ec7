package worker

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// localStage is a stage that this worker may run, with those of its partitions that run here.
type localStage struct {
	plan          *plan.Stage // as the worker started; see Worker.plan
	current       *atomic.Pointer[version]
	maxPartitions int    // that may run here at once
	label         string // its name in errors, or "" if the pipeline has no other stage
	log           *slog.Logger

	prestarted  *executor.Instance // for the first partition; only the supervisor takes it
	commandLock chan struct{}      // holds a token while a command resets the stage

	following sync.Mutex     // taken before mu
	followed  *followedOrder // the latest

	mu    sync.Mutex
	mode  control.Mode    // as the last order set it
	slots []partitionSlot // by partition

	suspended bool // for a replacement
	spent     bool // its partitions have ended or are to, and start again only under new leases
}

// partitionSlot outlasts each run of its partition, so that totals never go back.
type partitionSlot struct {
	run  *partitionRun  // nil while the partition is not here
	past partitionStats // of the runs that have ended
}

func localStagesOf(p *plan.Plan, opts Options, current *atomic.Pointer[version]) (stages []*localStage, err error) {
	if opts.MaxPartitions < 0 {
		return nil, fmt.Errorf("a worker cannot own at most %d partitions; write 1 or more", opts.MaxPartitions)
	}
	var names []string
	for _, s := range p.Stages {
		names = append(names, s.Name)
		if len(opts.Stages) > 0 && !slices.Contains(opts.Stages, s.Name) {
			continue
		}
		local := &localStage{
			plan: s, maxPartitions: min(cmp.Or(opts.MaxPartitions, s.Partitions), s.Partitions), log: opts.Log, current: current,
			commandLock: make(chan struct{}, 1), followed: &followedOrder{}, mode: control.Running, slots: make([]partitionSlot, s.Partitions),
		}
		if len(p.Stages) > 1 {
			local.label, local.log = s.Name, opts.Log.With("stage", s.Name)
		}
		stages = append(stages, local)
	}
	for _, name := range opts.Stages {
		if p.Stage(name) == nil {
			return nil, fmt.Errorf("pipeline %s has no stage %q; %s", p.Name, name, suggest.Instead(name, names))
		}
	}
	return stages, nil
}

func (w *Worker) stageNamed(stage string) *localStage {
	return w.stages[slices.IndexFunc(w.stages, func(s *localStage) bool { return s.plan.Name == stage })]
}

func (w *Worker) running() (partitions []*partitionRun) {
	for _, s := range w.stages {
		partitions = append(partitions, s.running()...)
	}
	return partitions
}

// running returns the partitions that are here, by index.
func (s *localStage) running() (partitions []*partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.slots {
		if slot.run != nil {
			partitions = append(partitions, slot.run)
		}
	}
	return partitions
}

func (s *localStage) at(index int) *partitionRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[index].run
}

func (s *localStage) add(p *partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots[p.lease.Index].run = p
	if s.spent { // since the supervisor looked
		p.stopRequested.Store(true)
		p.life.Abort(errAborted)
	}
}

// remove takes out a partition that has ended, and keeps its totals.
func (s *localStage) remove(p *partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := &s.slots[p.lease.Index]
	*at = partitionSlot{past: p.stats().plus(at.past)}
}

// countDropped adds to a partition's totals what was dropped before it could run.
func (s *localStage) countDropped(index int, dropped uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots[index].past.Dropped += dropped
}

func (s *localStage) currentMode() control.Mode {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mode
}

func (s *localStage) stopped() bool { return s.currentMode() == control.Stopped }

func (s *localStage) modeOf(index int) control.Mode {
	switch p := s.at(index); {
	case s.stopped() && (p == nil || p.ended()):
		return control.Stopped
	case p == nil || !p.ready():
		return control.Starting
	case p.runner.Load().Paused():
		return control.Paused
	}
	return control.Running
}

// setMode applies a mode to the partitions that run. attachRunner applies it to those that start later.
func (s *localStage) setMode(mode control.Mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mode = mode; mode == control.Stopped {
		s.spendLeases()
		return
	}
	for _, slot := range s.slots {
		if slot.run == nil {
			continue
		}
		switch runner := slot.run.runner.Load(); {
		case runner != nil && mode == control.Paused:
			runner.Pause()
		case runner != nil:
			runner.Resume()
		}
	}
}

// attachRunner gives a partition its runner before that starts, and applies the stage's mode to it.
func (s *localStage) attachRunner(p *partitionRun, runner *partition.Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.runner.Store(runner)
	if s.mode == control.Paused {
		runner.Pause()
	}
}
