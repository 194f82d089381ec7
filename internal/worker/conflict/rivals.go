package conflict

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// notice is one announcement.
type notice struct {
	presence
	Question bool      `json:"question,omitempty"` // every other worker is to announce itself at once
	Against  *presence `json:"against,omitempty"`  // an objection: that worker is to stop
}

func (d *detector) message(n notice) *nats.Msg {
	n.presence = d.self
	m := unstorable(d.subject)
	m.Data, _ = json.Marshal(n) // nothing in it can fail to encode
	return m
}

func (d *detector) announce(ctx context.Context, n notice) {
	_ = d.Bus.Publish(ctx, d.message(n)) // the next one says the same
}

// awaitNoRival asks who else is there, until no rival answers. A rival that stays objects, which is the error.
func (d *detector) awaitNoRival(ctx context.Context) error {
	waiting := jsapi.Throttle{Log: d.Log}
	for {
		d.refresh()
		q, err := d.inquire(ctx, d.message(notice{Question: true}), func(q *inquiry) bool {
			return d.rivalIn(q) == nil && (d.vouchedFor(q) || d.allAnswered(q))
		})
		rival := d.rivalIn(q)
		if err != nil || rival == nil {
			return err
		}
		waiting.Warn("waiting for another worker of the same stage to stop", "worker", rival.Worker)
	}
}

func (d *detector) rivalIn(q *inquiry) *presence {
	for _, other := range q.workers {
		if d.self.contested(other) != "" {
			return &other
		}
	}
	return nil
}

// vouchedFor reports whether a running worker of the same table has answered, and has all the stages of this one. It would have met any rival.
func (d *detector) vouchedFor(q *inquiry) bool {
	for _, other := range q.workers {
		if d.self.sharesTable(other) && !other.Starting && !slices.ContainsFunc(d.Stages, func(s string) bool { return !slices.Contains(other.Stages, s) }) {
			return true
		}
	}
	return false
}

// allAnswered reports whether the workers that have answered account for every subscription that the question reached.
func (d *detector) allAnswered(q *inquiry) bool {
	known := d.self.subscriptions()
	for _, other := range q.workers {
		known += other.subscriptions()
	}
	return q.traced() && known >= q.subscriptions
}

// subscriptions counts those that a worker has to the subject: its detector's, and its lease manager's.
func (p presence) subscriptions() int {
	if p.leased() {
		return 2
	}
	return 1
}

// hear acts on another worker's announcement. It returns an error if this worker must stop.
func (d *detector) hear(ctx context.Context, other notice) error {
	d.inquiry.noteWorker(other.presence)
	if d.OnUnleased != nil && !d.self.sharesTable(other.presence) && !other.Starting && !other.Draining {
		d.OnUnleased(other.Worker)
	}
	if other.Question {
		d.announce(ctx, notice{})
	}
	// An objection to an earlier standing may have waited out a freeze, and its sender may be gone.
	objection := other.Against != nil && other.Against.sameStanding(d.self)
	switch objects := d.self.precedes(other.presence) && !d.self.Draining; {
	case d.self.contested(other.presence) == "" || !objection && !objects || !d.confirmApart(ctx, other.presence):
	case objection && d.Replaces && d.self.Starting:
		return conflictError{fmt.Errorf("%w. --replace works only among workers that take leases from one JetStream", rivalError(d.Pipeline, d.self, other.presence))}
	case objection:
		return conflictError{rivalError(d.Pipeline, d.self, other.presence)}
	default:
		d.announce(ctx, notice{Against: &other.presence})
	}
	return nil
}

// confirmApart reports whether this worker's table is still the same, after it has heard of another's.
// The objector and the worker that stops both ask. So one table was written before and after the other, and
// since a lost table never comes back, they lie in two buckets.
func (d *detector) confirmApart(ctx context.Context, other presence) bool {
	if !d.self.mayShareBucket(other) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return d.Leases.ConfirmTable(ctx) == nil && d.Leases.Table() == d.self.Table
}
