package worker

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// share is a stage that this worker may run, with the partitions of it that it does.
type share struct {
	stage *plan.Stage
	most  int // the partitions that may run at once

	backend Backend
	starter executor.Backend
	graph   *executor.Graph    // the stage's, with code if the backend needs any
	spare   *executor.Instance // started ahead, for the first partition; only the supervisor takes it

	carriages []carriage
	steering  chan struct{} // holds a token while an order changes the stage

	mu    sync.Mutex
	mode  control.Mode // as last ordered; it binds a standby too
	slots []slot       // by partition
}

// slot is a partition's place. It outlasts each run, so that totals never go back.
type slot struct {
	run  *partitionRun // nil while the partition is not here
	past tally         // of the runs that have ended
}

func sharesOf(p *plan.Plan, opts Options) (shares []*share, err error) {
	if opts.MaxPartitions < 0 {
		return nil, fmt.Errorf("a worker cannot own at most %d partitions; write 1 or more", opts.MaxPartitions)
	}
	var names []string
	for _, s := range p.Stages {
		names = append(names, s.Name)
		if len(opts.Stages) == 0 || slices.Contains(opts.Stages, s.Name) {
			most := min(cmp.Or(opts.MaxPartitions, s.Partitions), s.Partitions)
			shares = append(shares, &share{
				stage: s, most: most, carriages: carriagesOf(p, s), steering: make(chan struct{}, 1),
				mode: control.Running, slots: make([]slot, s.Partitions),
			})
		}
	}
	for _, name := range opts.Stages {
		if p.Stage(name) == nil {
			return nil, fmt.Errorf("pipeline %s has no stage %q; %s", p.Name, name, suggest.Instead(name, names))
		}
	}
	return shares, nil
}

func (n *Worker) shareOf(stage string) *share {
	return n.shares[slices.IndexFunc(n.shares, func(s *share) bool { return s.stage.Name == stage })]
}

func (n *Worker) running() (partitions []*partitionRun) {
	for _, s := range n.shares {
		partitions = append(partitions, s.running()...)
	}
	return partitions
}

// running returns the partitions that are here, by index.
func (s *share) running() (partitions []*partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.slots {
		if slot.run != nil {
			partitions = append(partitions, slot.run)
		}
	}
	return partitions
}

func (s *share) at(index int) *partitionRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[index].run
}

func (s *share) enter(p *partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots[p.lease.Index].run = p
}

// leave takes out a partition that has ended, and keeps its totals.
func (s *share) leave(p *partitionRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := &s.slots[p.lease.Index]
	*at = slot{past: at.past.plus(p.read().tally)}
}
