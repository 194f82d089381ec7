package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// feedbackLimit is how long feedback between a core pipeline's stages may take to run out.
const feedbackLimit = 3 * time.Second

// attempt is one try of the leader.
type attempt struct {
	w         *Worker
	next, old outline
	disturbed bool
	room      map[string]int // the candidates' capacity, if it was too little

	// As of the first answers.
	workers []string
	version string
	owned   []partitionReport
}

func (a *attempt) run(ctx context.Context) error {
	checked, err := a.ask(ctx, replaceRequest{Check: &a.next})
	if err != nil {
		return err
	}
	heirs, err := a.next.succeed(a.old)
	if err != nil {
		return err
	}
	if err := a.checkRunning(ctx, checked); err != nil {
		return err
	}
	awaited, err := a.awaitedPartitions()
	if err != nil {
		return err
	}
	a.disturbed = true
	suspended, err := a.suspend(ctx)
	if err != nil {
		return err
	}
	// With one outline, only a partition that was not running can have stored anything that does not fit, and that has been checked.
	if !sameOutline(a.old, a.next) || slices.ContainsFunc(suspended.Partitions, func(p partitionReport) bool { return p.Input.Frames }) {
		if err := a.checkStored(ctx, func(string, int) bool { return false }); err != nil {
			return err
		}
	}
	inherited, err := a.inheritance(heirs, suspended.Partitions)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	return a.w.leases.Commit(ctx, marshal(inherited), awaited)
}

// ask returns the old workers' reports as one. They must come from the same workers, with the same partitions, as the first did.
func (a *attempt) ask(ctx context.Context, request replaceRequest) (all replaceReport, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, fmt.Errorf("its workers have not all answered in %s", stepLimit))
	defer cancel()
	answers, err := a.w.leases.Ask(ctx, marshal(request))
	if err != nil {
		return all, err
	}
	var busy error
	workers := slices.Sorted(maps.Keys(answers))
	for _, worker := range workers {
		var r replaceReport
		if err := json.Unmarshal(answers[worker], &r); err != nil {
			return all, fmt.Errorf("cannot read the answer of %s, which may be of another release: %w. %s", worker, err, stopFirst)
		}
		switch a.version = cmp.Or(a.version, r.Version); {
		case r.Refusal != "":
			return all, fmt.Errorf("on %s, %s", worker, r.Refusal)
		case r.Busy != "":
			busy = notYetError(worker + " " + r.Busy)
		case r.Version != a.version:
			busy = lease.ErrInterrupted
		case r.Outline != nil:
			a.old = *r.Outline
		}
		for _, p := range r.Partitions {
			p.worker = worker
			all.Partitions = append(all.Partitions, p)
		}
		all.Activity += r.Activity
	}
	if a.workers == nil {
		a.workers, a.owned = workers, all.Partitions
	}
	same := func(p, q partitionReport) bool {
		return p.Stage == q.Stage && p.Index == q.Index && p.worker == q.worker
	}
	if busy == nil && (len(workers) == 0 || !slices.Equal(workers, a.workers) || !slices.EqualFunc(all.Partitions, a.owned, same)) {
		busy = lease.ErrInterrupted
	}
	return all, busy
}

// checkRunning applies the rules for upgrades to the old version as it runs. Its workers have applied those for state.
func (a *attempt) checkRunning(ctx context.Context, checked replaceReport) error {
	running := map[lease.Partition]bool{}
	for _, s := range a.old.Stages {
		var holds []held.Summary
		for _, p := range checked.Partitions {
			if p.Stage == s.Name {
				holds, running[lease.Partition{Stage: p.Stage, Index: p.Index}] = append(holds, p.Held), p.Running
			}
		}
		if err := held.Check(s.Name, a.w.plan.Stage(s.Name), holds...); err != nil {
			return err
		}
	}
	return a.checkStored(ctx, func(stage string, index int) bool { return running[lease.Partition{Stage: stage, Index: index}] })
}

func (a *attempt) checkStored(ctx context.Context, running func(stage string, index int) bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, fmt.Errorf("its stored state could not be checked in %s", stepLimit))
	defer cancel()
	w := a.w
	if w.plan.Storage != nil {
		return durable.Check(ctx, durable.Options{Bus: w.conn, Plan: w.plan, AcceptReplay: w.opts.AcceptReplay, AcceptLoss: w.opts.AcceptLoss}, running)
	}
	return saved.Check(ctx, saved.Options{Bus: w.conn, Plan: w.plan, AcceptLoss: w.opts.AcceptLoss}, running)
}

// awaitedPartitions returns the partitions that must start before the old workers go: all but those that have no owner now.
// The new workers must have room for them.
func (a *attempt) awaitedPartitions() (awaited []lease.Partition, _ error) {
	view, _ := a.w.leases.Replacement()
	for _, s := range a.next.Stages {
		count := s.Partitions
		if a.old.stage(s.Name).Partitions == count {
			count = 0
			for _, p := range a.owned {
				if p.Stage == s.Name {
					count = max(count, p.Index+1) // workers take the lowest first
				}
			}
		}
		if room := view.Capacity[s.Name]; room < count {
			a.room = view.Capacity
			return nil, notYetError(fmt.Sprintf("the workers of this version have room for %d of the %d partitions of stage %s; "+
				"start the others with --replace too, or leave out --stage and --max-partitions", room, count, s.Name))
		}
		for index := range count {
			awaited = append(awaited, lease.Partition{Stage: s.Name, Index: index})
		}
	}
	return awaited, nil
}

// suspend returns the last report, which covers all stages.
func (a *attempt) suspend(ctx context.Context) (last replaceReport, err error) {
	for began, quiet := time.Now(), 0; a.old.Feedback && !a.old.Durable && quiet < 2 && time.Since(began) < feedbackLimit; quiet++ {
		before := last.Activity
		if last, err = a.ask(ctx, replaceRequest{Settle: true}); err != nil {
			return last, err
		} else if last.Activity != before {
			quiet = 0
		}
	}
	for _, s := range a.old.Stages { // one by one even if the log would keep what is between them, so that a record meets one version
		if last, err = a.ask(ctx, replaceRequest{Suspend: []string{s.Name}}); err != nil {
			break
		}
	}
	return last, err
}

// inheritance gives out the input of the suspended partitions. It refuses to leave behind any that came before the suspension.
func (a *attempt) inheritance(heirs succession, suspended []partitionReport) (inheritance, error) {
	all := inheritance{}
	for _, p := range suspended {
		byStage := map[string]*core.Predecessor{}
		of := func(stage string) *core.Predecessor {
			if byStage[stage] == nil {
				byStage[stage] = &core.Predecessor{Worker: p.worker, Stage: p.Stage, Topics: map[string]string{}, Queues: map[string]string{}}
			}
			return byStage[stage]
		}
		for topic, queue := range p.Input.Queues {
			if heir, found := heirs[inputID{p.Stage, topic}]; found {
				of(heir.stage).Topics[topic], of(heir.stage).Queues[heir.topic] = heir.topic, queue
			} else if slices.Contains(p.Input.Waiting, topic) {
				return nil, fmt.Errorf("stage %s has messages of topic %s left to handle, and no stage of this version would read them. %s", p.Stage, topic, catchUpFirst)
			}
		}
		if was, is := a.old.stage(p.Stage), a.next.stage(p.Stage); p.Input.Frames && (was.Wiring != is.Wiring || was.Partitions != is.Partitions) {
			return nil, fmt.Errorf("stage %s has records from other stages left to handle, and this version could not read them. %s", p.Stage, catchUpFirst)
		} else if p.Input.Frames {
			of(p.Stage).Frames = true
		}
		for stage, predecessor := range byStage {
			name := lease.Partition{Stage: stage, Index: p.Index}.String()
			all[name] = append(all[name], *predecessor)
		}
	}
	return all, nil
}

const catchUpFirst = "Resume the stage if it is paused, or stop its publishers, and try again once worker ctl status shows nothing queued"
