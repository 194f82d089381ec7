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
)

// supervise keeps the running partitions in step with the leases until ctx ends or something fails, and then drains.
func (n *Worker) supervise(ctx context.Context) error {
	limit := n.opts.DrainLimit
	failure := n.follow(ctx)
	if failure != nil { // the others may be waiting for what has failed
		limit = min(limit, n.plan.Lease)
	}
	n.phase.Store(int32(stopping))
	n.leases.Leave()
	return cmp.Or(failure, n.drain(context.WithoutCancel(ctx), limit))
}

func (n *Worker) follow(ctx context.Context) error {
	// A refused frame, credit or bell would be a silent stall.
	guarded, release := n.conn.Guard(context.WithoutCancel(ctx), func(subject string) bool {
		return strings.HasPrefix(subject, "ring."+n.plan.Name+".") && subject != n.plan.DeadSubject
	})
	defer release()
	for settled := n.leases.Settled(); ; {
		if err := n.reconcile(); err != nil {
			return err
		}
		if settled == nil && !closed(n.started) && n.subscribed() {
			n.dropSpares()
			n.phase.Store(int32(ready))
			close(n.started)
		}
		select {
		case <-settled:
			settled = nil
		case <-n.leases.Changed():
		case <-n.stirred:
		case err := <-n.leases.Failed():
			return err
		case <-n.conn.Done():
			return n.conn.Err()
		case <-guarded.Done():
			return context.Cause(guarded)
		case <-ctx.Done():
			return nil
		}
	}
}

func (n *Worker) stir() {
	select {
	case n.stirred <- struct{}{}:
	default:
	}
}

// reconcile clears away the partitions that have ended, and starts those that have a lease.
// A new one waits for a lost one to end, so no more run at once than their device was prepared for.
func (n *Worker) reconcile() error {
	for _, p := range n.running() {
		if !closed(p.done) {
			continue
		}
		if p.share.leave(p); p.err != nil {
			return p.err
		}
	}
	for _, l := range n.leases.Held() {
		if s := n.shareOf(l.Stage); s.at(l.Index) == nil && len(s.running()) < s.most && !s.stopped() {
			n.launch(s, l)
		}
	}
	return nil
}

// subscribed reports whether every lease has its partition unless that was stopped, and every partition is ready.
func (n *Worker) subscribed() bool {
	for _, l := range n.leases.Held() {
		s := n.shareOf(l.Stage)
		if p := s.at(l.Index); (p == nil || p.lease != l) && !s.stopped() {
			return false
		}
	}
	return !slices.ContainsFunc(n.running(), func(p *partitionRun) bool { return !p.ready() })
}

// drain stops each stage only after those that feed it, so that nothing between them is lost.
// Half of the limit is set aside in equal parts, so that a stage which is stuck leaves time for the later ones.
func (n *Worker) drain(ctx context.Context, limit time.Duration) error {
	busy := slices.DeleteFunc(slices.Clone(n.shares), func(s *share) bool { return len(s.running()) == 0 })
	if len(busy) == 0 {
		return nil
	}
	n.log.Info("draining", "limit", limit.String())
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
			s.leave(p)
			failures = append(failures, p.err)
		}
	}
	return errors.Join(failures...)
}
