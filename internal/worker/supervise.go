package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// supervise keeps the running partitions in step with the leases until a drain begins or something fails, and then drains.
func (w *Worker) supervise(ctx context.Context) (err error) {
	if err := w.prepareCore(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.finishCore()) }()
	// If the server refused a message from one worker to another, the pipeline would stall with no error.
	guarded, release := w.conn.Guard(ctx, func(subject string) bool {
		return strings.HasPrefix(subject, names.Prefix(w.plan.Name)) && subject != w.plan.DeadSubject && !w.conn.IsOptional(subject)
	})
	defer release()
	defer w.answerReplacements(ctx)()
	limit := w.opts.DrainLimit
	failure := w.followLeases(guarded, w.life.Draining(), func() bool { return false })
	w.life.BeginDrain()
	w.leaveReplacement()
	if standby := w.core.standby; standby != nil {
		// A partition that this worker has joined has input queued here, so it runs before it is passed on.
		if standby.Leave(); failure == nil && standby.Pending() {
			began := time.Now()
			waiting, cancel := context.WithTimeout(ctx, limit/2)
			defer cancel()
			failure = w.followLeases(guarded, waiting.Done(), func() bool { return !standby.Pending() })
			limit -= time.Since(began)
		}
	}
	if failure != nil { // the other partitions may be waiting for the one that has failed
		limit = min(limit, w.plan.Lease)
	}
	limit -= w.leaveIntake(guarded, limit/4)
	w.leases.Leave()
	return cmp.Or(failure, w.drain(ctx, limit))
}

// followLeases starts and clears away partitions, until stop is closed, done is true or something fails.
func (w *Worker) followLeases(guarded context.Context, stop <-chan struct{}, done func() bool) error {
	for assigned := w.leases.Assigned(); !done(); {
		if err := w.reconcile(); err != nil {
			return err
		}
		if assigned == nil && !lifecycle.Reached(w.life.Ready()) && w.subscribed() {
			w.closePrestarted()
			w.life.MarkReady()
		}
		select {
		case <-assigned:
			assigned = nil
		case <-w.leases.Changed():
		case <-w.wake:
		case err := <-w.leases.Failed():
			return err
		case <-w.conn.Done():
			return w.conn.Err()
		case <-guarded.Done():
			return context.Cause(guarded)
		case <-stop:
			return nil
		}
	}
	return nil
}

// reconcile clears away the partitions that have ended, and starts those that have a lease.
// A new partition waits for a lost one to end, so no more run at once than the backend has reserved memory for.
func (w *Worker) reconcile() error {
	for _, p := range w.running() {
		if !p.ended() {
			continue
		}
		p.stage.remove(p)
		if err := p.life.Wait(); err != nil {
			return err
		}
	}
	for _, s := range w.stages {
		w.reissueLeases(s)
	}
	held := w.leases.Held() // before the orders, so that none is missed which was stored ahead of a lease
	for _, s := range w.stages {
		w.followOrder(s)
	}
	mayStart := w.reloads.starts.TryLock() // a reload wakes the supervisor once it lets go
	if mayStart {
		defer w.reloads.starts.Unlock()
	}
	for _, l := range held {
		s := w.stageNamed(l.Stage)
		switch p := s.at(l.Index); {
		case s.stopped(), p != nil && p.lease == l && p.ready():
			l.MarkStarted()
		case p == nil && mayStart && len(s.running()) < s.maxPartitions && !s.needsLeases():
			w.startPartition(s, l)
		}
	}
	return nil
}

// subscribed reports whether every lease has its partition unless that was stopped, and every partition is ready.
func (w *Worker) subscribed() bool {
	for _, l := range w.leases.Held() {
		s := w.stageNamed(l.Stage)
		if p := s.at(l.Index); (p == nil || p.lease != l) && !s.stopped() {
			return false
		}
	}
	return !slices.ContainsFunc(w.running(), func(p *partitionRun) bool { return !p.ready() })
}

// drain stops each stage only after those that feed it, so that nothing between them is lost.
// Half of the limit is set aside in equal parts, so that a stage which is stuck leaves time for the later ones.
func (w *Worker) drain(ctx context.Context, limit time.Duration) error {
	busy := slices.DeleteFunc(slices.Clone(w.stages), func(s *localStage) bool { return len(s.running()) == 0 })
	if len(busy) == 0 {
		return nil
	}
	w.log.Info("draining", "limit", limit.String())
	began, part := time.Now(), limit/time.Duration(2*len(busy))
	var failures []error
	for i, s := range busy {
		allowed := limit - part*time.Duration(len(busy)-1-i)
		ctx, cancel := context.WithDeadlineCause(ctx, began.Add(allowed), fmt.Errorf("its limit of %s has passed", allowed.Round(time.Millisecond)))
		partitions := s.running()
		var drains sync.WaitGroup
		for _, p := range partitions {
			drains.Go(func() { p.drain(ctx) })
		}
		drains.Wait()
		cancel()
		for _, p := range partitions {
			s.remove(p)
			failures = append(failures, p.life.Wait())
		}
	}
	return errors.Join(failures...)
}
