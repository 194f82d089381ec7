// Package conflict stops a worker that would share a partition or a log with another that leases cannot exclude.
//
// Leases exclude only the workers that use one JetStream. But NATS carries a pipeline's subjects further: to other
// JetStream domains, to servers that have no JetStream, and to users that may not use it. So two things are checked on those subjects themselves.
// Where a link does not carry them, nothing is found, and nothing is wrong.
//
// One owner. Every worker announces its [presence] on [names.Lease]. Two are rivals if they may run the same stage and
// do not write the same lease table. The one that takes precedence objects, and the other stops. Only an objection
// stops a worker, so a rival that is dead or frozen stops nobody. A worker that starts subscribes first, and then asks
// the others to announce themselves, so of two that start together on one server, at least one hears the other.
//
// One log. A stream takes every message on its subjects, from whichever domain, and a publisher cannot address one
// alone. So a worker sends a probe that every stream refuses, and stops if a stream other than its own answers.
//
// NATS traces both messages, which tells how many answers to wait for. Where it cannot, a timeout ends the wait.
// A check that lacks a permission is left out.
package conflict

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	answerTimeout   = time.Second            // for a subscriber that is silent, or a trace that does not come
	untracedTimeout = 250 * time.Millisecond // for all answers, on a server that is too old to trace
	inboxSlots      = 1024                   // what finds them full is dropped; announcements and probes are repeated

	// The time between announcements doubles from the first to the second. They begin
	// quickly, since a question misses a subscription that is still crossing a link.
	firstInterval, longestInterval = 10 * time.Millisecond, time.Second
)

// Options says what a worker runs and stores.
type Options struct {
	Bus      *bus.Conn
	Leases   *lease.Manager
	Pipeline string
	Stages   []string        // that the worker may run
	Lease    time.Duration   // a longer absence costs a worker its precedence
	Draining <-chan struct{} // closed once the worker is stopping
	Log      *slog.Logger
	Replaces bool // it was asked to replace other versions, which it cannot do to a rival

	Streams []Stream // of which no other JetStream may have a copy within reach
	Durable bool     // it writes to them all the time, so they are probed again once in each Lease

	// CannotSave is called, at the start, for a pipeline that is not durable and shares nothing with
	// another JetStream but the subjects of its snapshots. It may run, but must not use its object store.
	CannotSave func(cause error)

	// Neither of these may wait, and either may be nil. Another subscription to the subject would upset the count of answers.
	OnUnleased func(worker string) // hears each announcement of a running worker that does not share this one's lease table
	OnOther    func(data []byte)   // gets the JSON on the subject that is no announcement
}

// detector runs both checks. One goroutine at a time uses it.
type detector struct {
	Options
	js      jetstream.JetStream
	subject string
	replies string         // begins the reply subject of each probe
	inbox   chan *nats.Msg // announcements, traces and the answers to a probe
	self    presence

	awake    time.Time // when the detector was last seen to run
	interval time.Duration
	due      *time.Timer // of the next announcement

	inquiry *inquiry // the latest
}

// conflictError says why a worker must stop.
type conflictError struct{ error }

// Watch returns an error if the worker must not start. Otherwise it watches on until stop is called,
// and abandons the worker's leases if a conflict comes later; stop then returns that. ctx bounds only the start.
func Watch(ctx context.Context, opts Options) (stop func() error, err error) {
	d := &detector{
		Options: opts, subject: names.Lease(opts.Pipeline), inbox: make(chan *nats.Msg, inboxSlots),
		self:  presence{Worker: opts.Leases.Worker(), Stages: opts.Stages, Since: time.Now().UnixNano(), Starting: true, Denied: opts.Leases.Denied() != nil},
		awake: time.Now(), interval: firstInterval, due: time.NewTimer(firstInterval), inquiry: &inquiry{},
	}
	if d.js, err = opts.Bus.JetStream(); err != nil {
		return nil, err
	}
	if err := d.findDomain(ctx); err != nil {
		return nil, err
	}
	if err := d.Leases.AwaitTable(ctx); err != nil {
		return nil, err
	}
	d.replies = d.js.Conn().NewInbox() + "."
	d.Bus.Optional(d.optional)
	life, end := d.Bus.Guard(context.WithoutCancel(ctx), func(subject string) bool { return subject == d.subject })
	var loop sync.WaitGroup
	var sub *nats.Subscription
	var conflict error
	stop = func() error {
		end()
		loop.Wait()
		_ = sub.Unsubscribe() // fails only if there is none, or it has ended already
		return conflict
	}
	starting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(life, func() { cancel(context.Cause(life)) })()
	if sub, err = d.Bus.Subscribe(starting, d.subject, d.inbox); err == nil {
		err = d.checkAtStart(starting)
	}
	if err != nil {
		_ = stop() // nothing has watched yet
		if d.Leases.Shared() || !unavailable(err) {
			return nil, err
		}
		d.Log.Warn("this worker cannot tell whether another runs its stages; let it publish and subscribe to " + d.subject)
		return stop, nil
	}
	d.self.Starting = false
	loop.Go(func() {
		if found, ok := errors.AsType[conflictError](d.watch(life)); ok { // the worker hears of any other end from the connection
			conflict = found
			d.Leases.Abandon(found)
		}
	})
	return stop, nil
}

// unavailable reports whether the server has refused a subject, or one more subscription.
func unavailable(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded)
}

// optional reports whether only the checks need a subject. Leases need their own, and a durable pipeline those of its streams.
func (d *detector) optional(subject string) bool {
	return subject == d.subject && !d.Leases.Shared() || strings.HasPrefix(subject, d.replies) ||
		!d.Durable && slices.ContainsFunc(d.Streams, func(s Stream) bool { return subject == s.probe || subject == d.lookUpSubject(s) })
}

func (d *detector) findDomain(ctx context.Context) error {
	if !d.Leases.Shared() {
		return nil
	}
	return jsapi.Guarded(ctx, d.Bus, d.Bus.ServesJetStream, func(ctx context.Context, js jetstream.JetStream) error {
		account, err := jsapi.Do(ctx, jsapi.Policy{Confirm: jsapi.ConfirmFor, Warnings: &jsapi.Throttle{Log: d.Log}}, js.AccountInfo)
		if err == nil {
			d.self.Domain = account.Domain
		}
		return err
	})
}

func (d *detector) checkAtStart(ctx context.Context) error {
	if err := d.awaitNoRival(ctx); err != nil {
		return err
	}
	return d.checkStreams(ctx)
}

// watch returns the first conflict, or the end of ctx.
func (d *detector) watch(ctx context.Context) error {
	for {
		recheck := time.Now().Add(d.Lease)
		if err := d.serve(ctx, func() bool { return d.Durable && time.Now().After(recheck) }); err != nil {
			return err
		}
		if err := d.checkStreams(ctx); err != nil {
			return err
		}
	}
}

// serve handles messages and makes announcements until done is true. It fails if the worker must stop, or ctx ends.
func (d *detector) serve(ctx context.Context, done func() bool) error {
	for !done() {
		var m *nats.Msg
		select {
		case m = <-d.inbox:
		case <-d.due.C:
			d.interval = min(2*d.interval, d.Lease/5, longestInterval)
			d.due.Reset(d.interval)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		d.refresh()
		var heard notice
		switch {
		case m == nil:
			d.announce(ctx, notice{})
		case m.Subject != d.subject:
			d.inquiry.noteAnswer(m)
		case json.Unmarshal(m.Data, &heard) != nil: // a worker's name, which is for package lease
		case heard.Worker == "":
			if d.inquiry.noteTrace(m.Data); d.OnOther != nil {
				d.OnOther(m.Data)
			}
		case heard.Worker != d.self.Worker:
			if err := d.hear(ctx, heard); err != nil {
				return err
			}
		}
	}
	return nil
}

// refresh brings the worker's own presence up to date.
func (d *detector) refresh() {
	now := time.Now().Round(0)      // the monotonic clock stops while a machine is suspended
	if now.Sub(d.awake) > d.Lease { // it was frozen or cut off, so another may have started in good faith
		d.self.Since = now.UnixNano()
	}
	d.awake, d.self.Table, d.self.Draining = now, d.Leases.Table(), lifecycle.Reached(d.Draining)
	d.self.Server = d.js.Conn().ConnectedServerName()
}

// unstorable returns a message that every stream refuses, since it expects a stream of a name that none has.
func unstorable(subject string) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header{jetstream.ExpectedStreamHeader: {rand.Text()}}}
}
