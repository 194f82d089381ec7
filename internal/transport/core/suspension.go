package core

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport"
)

// A suspension is a drain that keeps the subscriptions. It comes before a replacement by another version, which may yet be refused.
// The partition handles what it had received and saves its state, and its worker's [Standby] queues what comes from then on,
// as in a hand-over to itself. So the partition can start here again, or the other version can inherit the input.

// Suspended describes the input of a suspended partition. Workers of other releases read it.
type Suspended struct {
	Queues  map[string]string `json:"queues,omitempty"`  // by topic, the name of each input's queue group
	Waiting []string          `json:"waiting,omitempty"` // the topics with messages that it should have handled, but for a pause or a lack of time
	Frames  bool              `json:"frames,omitempty"`  // likewise, it has records from other stages
}

// suspension is what a [pendingHandover] has besides, if its owner is this worker.
type suspension struct {
	Suspended
	unsaved  *saved.State      // the state, if it could not be saved
	released map[string][]byte // by inheritRequest.ID, what is left to send of a backlog
}

// Suspendable is the source of a core partition, as its worker needs it before a suspension.
type Suspendable interface {
	// Stranded reports that records wait for a receiver that is absent. A suspension would make dead letters of them.
	Stranded() bool
	// Postpone has the partition take only records from other stages, or everything again. Wake its ingress after the latter.
	Postpone(messages bool)
}

func (s *source) Stranded() bool         { return s.links != nil && s.links.Stranded() }
func (s *source) Postpone(messages bool) { s.postponed.Store(messages) }

// queueOf returns the name of an input's queue group.
func (s *subscriptions) queueOf(topic string) string {
	if inherited := s.inherited[topic]; inherited != "" {
		return inherited
	}
	return s.group + "-" + topic
}

// describe is called before the messages that were held back are released.
func (s *subscriptions) describe() Suspended {
	d := Suspended{Queues: map[string]string{}}
	for i, in := range s.Stage.Inputs {
		if in.Stream != "" {
			continue
		}
		d.Queues[in.Topic] = s.queueOf(in.Topic)
		ofInput := func(m transport.Message) bool { return m.Input == i }
		if slices.ContainsFunc(s.queued(), ofInput) || in.Returns && slices.ContainsFunc(s.held, ofInput) { // the latter are its own results
			d.Waiting = append(d.Waiting, in.Topic)
		}
	}
	return d
}

// suspend leaves the subscriptions and the backlog with the standby, and saves the state.
func (r *recovery) suspend(ctx context.Context, left transport.Unfinished, reached positions, described Suspended) error {
	rest, from := r.source.takeBacklog(), r.source.subs
	from.countMissed()
	unsubscribe(from.announcements.subs)
	subs := newSubscriptions(newCommon(Options{Plan: r.Plan, Stage: r.Stage, Index: r.Index, Bus: r.Bus, Log: r.Log, Now: r.Now}))
	from.mu.Lock()
	subs.group, subs.inherited = from.group, from.inherited
	subs.subs, from.subs, subs.arrivals, from.arrivals, subs.missed, from.missed = from.subs, subs.subs, from.arrivals, subs.arrivals, from.missed, subs.missed
	from.mu.Unlock()
	subs.prepend(rest.messages)
	described.Frames = len(rest.frames) > 0
	p := &pendingHandover{
		id: partitionID{r.Stage.Name, r.Index}, owner: r.Standby.Worker, subs: subs, frames: rest.frames, complete: true,
		stopQueueing: subs.keepQueueing(), stopWatching: func() {}, suspension: &suspension{Suspended: described, released: map[string][]byte{}},
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r.Standby.started(p.id) // one that ends before it was ready still has its own hand-over
	r.Standby.mu.Lock()
	r.Standby.joined[p.id] = p
	r.Standby.mu.Unlock()

	err := r.save(ctx, left, reached, backlog{frames: rest.frames})
	if err != nil && !errors.Is(err, saved.ErrBacklog) {
		if checkpoint, failed := left.Checkpoint(context.WithoutCancel(ctx)); failed == nil {
			p.suspension.unsaved = &saved.State{Checkpoint: checkpoint, Streams: reached}
		}
	}
	return err
}

// withUnsaved returns the state that a suspension here could not save, if there is one, in place of the last that was.
func (s *Standby) withUnsaved(id partitionID, previous string, state saved.State) saved.State {
	s.with(id, func(p *pendingHandover) {
		if p.suspension != nil && p.suspension.unsaved != nil && previous == s.Worker {
			streams := positions{}
			maps.Copy(streams, state.Streams)
			maps.Copy(streams, p.suspension.unsaved.Streams)
			state = saved.State{Checkpoint: p.suspension.unsaved.Checkpoint, Streams: streams}
		}
	})
	return state
}

// Suspended describes a partition's input, if that is suspended here.
func (s *Standby) Suspended(stage string, index int) (described Suspended) {
	s.with(partitionID{stage, index}, func(p *pendingHandover) {
		if p.suspension != nil {
			described = p.suspension.Suspended
		}
	})
	return described
}

// EndSuspensions drops what is left of the input of suspended partitions, other than those that will start here again.
func (s *Standby) EndSuspensions(restarts func(stage string, index int) bool) {
	s.mu.Lock()
	ids := slices.Collect(maps.Keys(s.joined))
	s.mu.Unlock()
	for _, id := range ids {
		if restarts(id.stage, id.index) {
			continue
		}
		s.with(id, func(p *pendingHandover) {
			if p.suspension != nil {
				s.remove(p)
			}
		})
	}
}

// release takes some inputs from a suspended partition, once a partition of another version has joined their queue groups.
// It returns the next part of their backlog.
func (s *Standby) release(ctx context.Context, r handoverRequest) (answer inheritAnswer, err error) {
	err = errors.New("it has not suspended that partition")
	s.with(partitionID{r.Stage, r.Index}, func(p *pendingHandover) {
		if p.suspension == nil || p.subs == nil {
			return
		}
		rest, begun := p.suspension.released[r.Inherit.ID]
		if !begun {
			rest = p.takeInputs(ctx, r.Inherit).encode(p.subs.Stage)
		}
		size := min(len(rest), s.Bus.MaxPayload()/2)
		answer, err = inheritAnswer{Part: rest[:size], Last: size == len(rest)}, nil
		if p.suspension.released[r.Inherit.ID] = rest[size:]; answer.Last {
			delete(p.suspension.released, r.Inherit.ID)
		}
	})
	return answer, err
}

// takeInputs leaves the queue groups of some inputs, and returns all that came on them.
func (p *pendingHandover) takeInputs(ctx context.Context, r *inheritRequest) (taken backlog) {
	subs := p.subs
	wanted := func(input int) bool { return slices.Contains(r.Topics, subs.Stage.Inputs[input].Topic) }
	subs.countMissed()
	for input, sub := range subs.subs {
		if wanted(input) {
			_ = sub.Drain() // as in subscriptions.drain
		}
	}
	_ = subs.Bus.Flush(ctx)
	p.stopQueueing()
	var kept []transport.Message
	for _, m := range subs.takeAll() {
		if wanted(m.Input) {
			taken.messages = append(taken.messages, m)
		} else {
			kept = append(kept, m)
		}
	}
	subs.prepend(kept)
	if p.stopQueueing = subs.keepQueueing(); r.Frames {
		taken.frames, p.frames = p.frames, nil
	}
	return taken
}
