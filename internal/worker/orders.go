package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// A worker does not act on an order to pause, end or start a stage as it hears it. It stores the order in the lease table,
// and follows the latest that is there. So all workers end alike, whatever order they hear them in and whenever they start.

// storeTimeout is how long an order waits for JetStream before the worker follows it all the same.
const storeTimeout = 2 * time.Second

var errStopped = errors.New("the stage is stopped; launch it first")

// followedOrder is an order that a stage has begun to follow.
type followedOrder struct {
	lease.Order
	done     chan struct{}     // closed once the partitions that it ends have ended
	outcomes []control.Outcome // of those; set before that
}

// modeAfter returns the mode that an order leaves a stage in.
func modeAfter(o lease.Order) control.Mode {
	switch control.Verb(o.Verb) {
	case control.Pause:
		return control.Paused
	case control.Drain, control.Stop:
		return control.Stopped
	}
	return control.Running
}

// applies reports whether an order has any effect on a stage in some mode.
func applies(verb control.Verb, mode control.Mode) bool {
	return verb == control.Drain || verb == control.Stop || (verb == control.Launch) == (mode == control.Stopped)
}

// order carries out a command that sets a stage's mode.
func (w *Worker) order(ctx context.Context, s *localStage, verb control.Verb, r control.Request) (outcomes []control.Outcome, err error) {
	order := lease.Order{Verb: string(verb), Timeout: r.Timeout.Duration(), At: time.Now().UTC()}
	storing, cancel := context.WithTimeoutCause(ctx, storeTimeout, errors.New("JetStream does not take the write"))
	defer cancel()
	unstored := w.leases.StoreOrder(storing, r.ID, s.plan.Name, order, func(before lease.Order) bool { return applies(verb, modeAfter(before)) })
	followed := w.followOrder(s)
	if unstored != nil && applies(verb, s.currentMode()) {
		s.following.Lock()
		order.Number = s.followed.Number // so that it gives way only to an order that is stored later
		followed = w.beginOrder(s, order)
		s.following.Unlock()
		unstored = fmt.Errorf("it has obeyed, but the order will not hold for other workers until it is stored: %w", unstored)
	}
	switch stopped := modeAfter(followed.Order) == control.Stopped; {
	case stopped && modeAfter(order) == control.Stopped:
		<-followed.done
		return followed.outcomes, unstored
	case stopped && verb != control.Launch:
		return nil, errStopped
	case verb == control.Launch && !stopped:
		err = w.awaitLaunch(ctx, s)
	}
	return w.forHeld(s, nil), errors.Join(unstored, err)
}

// followOrder brings a stage to its latest stored order, and returns that.
func (w *Worker) followOrder(s *localStage) *followedOrder {
	s.following.Lock()
	defer s.following.Unlock()
	order := w.leases.Order(s.plan.Name)
	if order.Number <= s.followed.Number {
		return s.followed
	}
	if mode := modeAfter(order); mode != control.Running && !lifecycle.Reached(w.life.Ready()) {
		until := map[control.Mode]control.Verb{control.Paused: control.Resume, control.Stopped: control.Launch}[mode]
		w.log.Warn(fmt.Sprintf("the stage is %s by an earlier order, until worker ctl %s", mode, until),
			"stage", s.plan.Name, "order", order.Verb, "given", order.At.Format(time.RFC3339))
	}
	return w.beginOrder(s, order)
}

// beginOrder sets a stage's mode, and does not wait for partitions to end. The caller holds s.following.
func (w *Worker) beginOrder(s *localStage, order lease.Order) *followedOrder {
	followed := &followedOrder{Order: order, done: make(chan struct{})}
	s.followed = followed
	s.setMode(modeAfter(order))
	if lifecycle.Signal(w.wake); modeAfter(order) != control.Stopped {
		close(followed.done)
		return followed
	}
	timeout := cmp.Or(order.Timeout, control.DefaultTimeout)
	go func() {
		defer close(followed.done)
		ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("the timeout of %s has passed", timeout))
		defer cancel()
		followed.outcomes = w.endPartitions(ctx, s, control.Verb(order.Verb))
	}()
	return followed
}

// endPartitions drains or stops those of a stage's partitions that are to end. A stop aborts a drain or a reset that is stuck.
// The worker keeps their leases, or a standby would take the partitions over.
func (w *Worker) endPartitions(ctx context.Context, s *localStage, verb control.Verb) []control.Outcome {
	return w.forHeld(s, func(p *partitionRun, o *control.Outcome) (failure error) {
		if p == nil || !p.stopRequested.Load() {
			return nil
		}
		before := p.stats()
		if verb == control.Stop {
			p.stop(ctx)
		} else if p.drain(ctx) {
			failure = p.stopErr
		}
		if err := await(ctx, p.ended); err != nil {
			return fmt.Errorf("it has not ended yet: %w", err)
		}
		after := p.stats()
		o.Dropped, o.Dead = after.Dropped-before.Dropped, after.Dead-before.Dead
		o.StateLost = w.plan.Storage == nil && s.stateful() && p.runner.Load() != nil && !p.wasSaved.Load()
		return failure
	})
}

// awaitLaunch returns once a stage that may run does.
func (w *Worker) awaitLaunch(ctx context.Context, s *localStage) error {
	if err := await(ctx, func() bool { return !s.needsLeases() }); err != nil {
		return fmt.Errorf("the stage has not finished stopping: %w", err)
	}
	if w.leases.Shared() {
		if err := w.leases.ConfirmTable(ctx); err != nil {
			return fmt.Errorf("the stage will start once JetStream renews its leases: %w", err)
		}
	}
	starting := func(index int) bool { return s.modeOf(index) == control.Starting }
	if err := await(ctx, func() bool { return !slices.ContainsFunc(w.held(s), starting) }); err != nil {
		return fmt.Errorf("the stage is still starting: %w", err)
	}
	return nil
}

// reissueLeases gets new leases for a stage whose partitions were ended under theirs, once it may run again. It does not wait for them.
func (w *Worker) reissueLeases(s *localStage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.spent || s.suspended || s.mode == control.Stopped || slices.ContainsFunc(s.slots, func(slot partitionSlot) bool { return slot.run != nil }) {
		return
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = w.leases.Reissue(ended, s.plan.Name) // the leases still come
	s.spent = false
}

// spendLeases has a stage's partitions keep their leases when they end, and none start under those. The caller holds s.mu.
func (s *localStage) spendLeases() {
	s.spent = true
	for _, slot := range s.slots {
		if slot.run != nil {
			slot.run.stopRequested.Store(true)
		}
	}
}

// needsLeases reports that no partition of a stage may start before reissueLeases.
func (s *localStage) needsLeases() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spent
}
