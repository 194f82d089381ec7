package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// A replacement is a stop of all the old workers and a start of the new ones, during which the old ones keep the input,
// and which they can take back until the new ones run. The leader of the new workers drives it through the lease table:
//
//  1. It checks all that it can while the old version runs.
//  2. It has the old workers suspend their partitions, stage by stage from the inputs on, so nothing is left between stages.
//  3. It checks what they have stored, since state may have changed in between.
//  4. It commits. The new partitions start as after any upgrade, and on core NATS inherit the old ones' subscriptions.
//
// This file is the new workers' side, replace_attempt.go has those steps, and replaced.go is the old workers' side.

const (
	// replaceLimit bounds the attempts of a replacement, with its wait for the other new workers.
	replaceLimit = time.Minute

	// The wait between attempts doubles from the first to the second, since each may pause the old version.
	firstAttemptDelay, longestAttemptDelay = 250 * time.Millisecond, 8 * time.Second

	// stepLimit bounds a check, or the wait for one request's answers.
	stepLimit = 45 * time.Second

	// copySlots is the room for messages that are only discarded. The client reports those that find none.
	copySlots = 1 << 16
)

// replaceRequest is what the leader asks of the old workers. One field says what. Workers of other releases read it, and replaceReport.
type replaceRequest struct {
	Check   *outline `json:"check,omitempty"`   // the new version; it ends any earlier attempt
	Settle  bool     `json:"settle,omitempty"`  // handle only records from other stages
	Suspend []string `json:"suspend,omitempty"` // these stages
}

// replaceReport is an old worker's answer.
type replaceReport struct {
	Refusal string `json:"refusal,omitempty"`
	Busy    string `json:"busy,omitempty"` // why the leader should try again

	Version    string            `json:"version"`
	Outline    *outline          `json:"outline,omitempty"`  // for Check
	Activity   uint64            `json:"activity,omitempty"` // for Settle; it grows with each record that passes between stages
	Partitions []partitionReport `json:"partitions,omitempty"`
}

// partitionReport is a partition whose lease an old worker has.
type partitionReport struct {
	Stage   string         `json:"stage"`
	Index   int            `json:"index"`
	Running bool           `json:"running,omitempty"` // for Check
	Held    held.Summary   `json:"held,omitzero"`     // for Check, if the change may concern them
	Input   core.Suspended `json:"input,omitzero"`

	worker string
}

// inheritance gives each partition of the new version, by name, its predecessors.
type inheritance map[string][]core.Predecessor

// replaceOthers returns once no worker of another version runs, or with why those are left running.
func (w *Worker) replaceOthers(ctx context.Context) error {
	view, next := w.leases.Replacement()
	if view.Role == lease.Member {
		return nil
	}
	defer reportProgress(w.log, "replacing the workers of another version")()
	err := w.checkOwnAccess(ctx)
	if err == nil && w.plan.Storage == nil {
		err = w.overhearRequests(ctx)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", lease.ErrNotReplaced, err))
	}
	for w.leases.Prepare(); view.Role != lease.Member; view, next = w.leases.Replacement() {
		if view.Role == lease.Leader {
			if err := w.lead(ctx); err != nil {
				return err
			}
			continue
		}
		select {
		case <-next:
		case err := <-w.leases.Failed():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// checkOwnAccess finds what would keep this worker's partitions from starting, and is no matter of stored state.
func (w *Worker) checkOwnAccess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	var subjects []string
	for _, s := range w.stages {
		for i, in := range s.plan.Inputs {
			if in.Stream == "" {
				subjects = append(subjects, in.Filter(0))
			} else if _, err := stream.StartPosition(ctx, w.conn, stream.Options{Input: &s.plan.Inputs[i], Filter: in.Subject.Filter(), Log: w.log}); err != nil {
				return err
			}
		}
		if len(s.plan.LinksIn)+len(s.plan.LinksOut) > 0 {
			subjects = append(subjects, names.Link(w.plan.Name, s.plan.Name, 0))
		}
	}
	if w.plan.Storage != nil {
		return nil
	}
	for _, subject := range append(subjects, names.Handover(w.plan.Name, rand.Text())) {
		sub, err := w.conn.Subscribe(ctx, subject, make(chan *nats.Msg, copySlots))
		if err != nil {
			return err
		}
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
	w.core.mu.Lock()
	defer w.core.mu.Unlock()
	return w.core.unsaved
}

// overhearRequests gets a copy of each request until the worker is ready, and discards it.
// Under allow_responses it may answer only requests that NATS has delivered to it, and it will inherit some that went to the old workers.
func (w *Worker) overhearRequests(ctx context.Context) error {
	var filters []string
	for _, s := range w.stages {
		for _, in := range s.plan.Inputs {
			for index := 0; in.Replies && index < s.plan.Partitions; index++ {
				filters = append(filters, in.Filter(index))
			}
		}
	}
	copies, released := make(chan *nats.Msg, copySlots), make(chan struct{})
	w.onClose(func() error { close(released); return nil })
	var subs []*nats.Subscription
	var err error
	for _, filter := range slices.Compact(filters) {
		var sub *nats.Subscription
		if sub, err = w.conn.Subscribe(ctx, filter, copies); err != nil {
			break
		}
		subs = append(subs, sub)
	}
	go func() {
		for hears := len(subs) > 0; hears; {
			select {
			case <-copies:
			case <-w.life.Ready():
				hears = false
			case <-released:
				hears = false
			}
		}
		for _, sub := range subs {
			_ = sub.Unsubscribe() // fails only if it has ended already
		}
	}()
	return err
}

// lead makes attempts until one is committed or refused, or this worker no longer leads.
func (w *Worker) lead(ctx context.Context) error {
	waiting := jsapi.Throttle{Log: w.log}
	for began, delay := time.Now(), firstAttemptDelay; ; delay = min(2*delay, longestAttemptDelay) {
		a := &attempt{w: w, next: outlineOf(w.plan)}
		err := a.run(ctx)
		switch view, _ := w.leases.Replacement(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			w.log.Info("replaced the workers of another version", "workers", strings.Join(a.workers, ","))
			return nil
		case errors.Is(err, lease.ErrInterrupted) && view.Role != lease.Leader:
			return nil
		case errors.Is(err, lease.ErrNotReplaced):
			return err
		case !errors.Is(err, lease.ErrInterrupted) || time.Since(began) > replaceLimit:
			if strings.Contains(err.Error(), "--accept-") {
				err = fmt.Errorf("%w. A replacement gives nothing up, and that ID lapses as the running version goes on: to accept this, stop its workers, and start this version for the ID", err)
			}
			w.leases.Refuse(ctx, err)
			return fmt.Errorf("%w: %w", lease.ErrNotReplaced, err)
		}
		waiting.Warn("cannot replace the running version yet", "cause", err)
		if a.disturbed { // so that the old version does not stay suspended meanwhile
			_, _ = a.ask(ctx, replaceRequest{Check: &a.next}) // the next attempt asks the same
		}
		w.awaitCandidates(ctx, a.room, delay)
	}
}

// awaitCandidates returns after a delay, or once the candidates' capacity differs from what it was, or the old workers have gone.
func (w *Worker) awaitCandidates(ctx context.Context, was map[string]int, delay time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	for view, next := w.leases.Replacement(); ctx.Err() == nil && view.Role == lease.Leader && (was == nil || maps.Equal(view.Capacity, was)); view, next = w.leases.Replacement() {
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

// notYetError is a cause that may pass. It is a [lease.ErrInterrupted].
type notYetError string

func (e notYetError) Error() string        { return string(e) }
func (e notYetError) Is(target error) bool { return target == lease.ErrInterrupted }

// predecessorsOf returns the partitions of the replaced version whose input waits for one of this.
func (w *Worker) predecessorsOf(l *lease.Lease) []core.Predecessor {
	var all inheritance
	if view, _ := w.leases.Replacement(); l.Previous == w.leases.Worker() || json.Unmarshal(view.Inheritance, &all) != nil {
		return nil
	}
	return all[l.String()]
}
