package core

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// requestSlots exceeds the partitions that can be handed over at once, each of which has one request open.
const requestSlots = 1 << 14

// StandbyOptions connects a [Standby] to its worker.
type StandbyOptions struct {
	Plan   *plan.Plan
	Bus    *bus.Conn
	Log    *slog.Logger
	Now    func() int64 // as in [Options]
	Worker string       // its name in the lease table

	// Runs reports whether the worker would start a partition of a stage, if it had the lease.
	Runs func(stage string) bool
	// AwaitPassedOver returns once the worker neither owns a partition nor is to, or when ctx ends.
	AwaitPassedOver func(ctx context.Context, stage string, index int)
	// Ended hears of the end of each hand-over. If the partition will not run here, the messages that were queued for it are dropped.
	Ended func(stage string, index int, dropped uint64)
}

// Standby is a worker's end of the hand-overs to it. It queues a partition's input until that partition runs here.
type Standby struct {
	StandbyOptions
	stop    func()
	running sync.WaitGroup

	mu      sync.Mutex
	joined  map[partitionID]*pendingHandover
	leaving bool
}

type partitionID struct {
	stage string
	index int
}

// pendingHandover is the input of a partition that is being handed over.
type pendingHandover struct {
	id    partitionID
	owner string

	// Each has a lock of its own, held across round trips, since all of an owner's partitions ask at once.
	// It is taken before the Standby's.
	mu       sync.Mutex
	removed  bool
	subs     *subscriptions // nil once a source has taken them
	frames   []causal.Frame // likewise
	backlog  bytes.Buffer
	complete bool // the owner has left the queue groups, and has sent its whole backlog

	suspension *suspension // nil unless the owner is this worker

	stopQueueing, stopWatching func()
}

// NewStandby returns once owners can reach the worker.
func NewStandby(ctx context.Context, opts StandbyOptions) (*Standby, error) {
	requests := make(chan *nats.Msg, requestSlots)
	sub, err := opts.Bus.QueueSubscribe(ctx, subjectOf(opts.Plan.Name, opts.Worker), "ringbus-handover", requests) // a group lasts through a change of servers
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &Standby{StandbyOptions: opts, joined: map[partitionID]*pendingHandover{}}
	s.stop = func() { _ = sub.Unsubscribe(); cancel() } // fails only if it has ended already
	s.running.Go(func() {
		for {
			select {
			case m := <-requests:
				s.running.Go(func() { s.answer(life, m) })
			case <-life.Done():
				return
			}
		}
	})
	return s, nil
}

// Leaving reports that Leave was called.
func (s *Standby) Leaving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leaving
}

// Leave says that the worker is stopping. It joins no more partitions, and those that it drains are handed over.
func (s *Standby) Leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = true
}

// Pending reports that the worker has joined a partition that is not yet ready here.
func (s *Standby) Pending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.joined) > 0
}

// Close abandons what is pending.
func (s *Standby) Close() {
	s.stop()
	s.running.Wait()
}

func (s *Standby) answer(ctx context.Context, m *nats.Msg) {
	var r handoverRequest
	err := gob.NewDecoder(bytes.NewReader(m.Data)).Decode(&r)
	answer := &nats.Msg{Subject: m.Reply}
	switch {
	case err != nil:
	case r.Inherit != nil:
		part, refusal := s.release(ctx, r)
		if refusal != nil {
			part.Refusal = refusal.Error()
		}
		answer.Data = encodeGob(part)
	case r.Group != "":
		err = s.join(ctx, r)
	default:
		err = s.receiveBacklog(r)
	}
	if err != nil {
		answer.Data = []byte(err.Error())
	}
	_ = s.Bus.Publish(ctx, answer) // the owner reports an answer that does not come
}

// join subscribes in an owner's queue groups.
func (s *Standby) join(ctx context.Context, r handoverRequest) error {
	p, err := s.reserve(r)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	subs := newSubscriptions(newCommon(Options{Plan: s.Plan, Stage: s.Plan.Stage(r.Stage), Index: r.Index, Bus: s.Bus, Log: s.Log, Now: s.Now}))
	subs.inherited = r.Inherited
	subscribing, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err = subs.recordOrder(subscribing); err == nil {
		err = subs.open(subscribing, r.Group)
	}
	watching, stopWatching := context.WithCancel(ctx)
	p.subs, p.stopQueueing, p.stopWatching = subs, subs.keepQueueing(), stopWatching
	if err != nil {
		s.remove(p)
		return err
	}
	s.running.Go(func() {
		s.AwaitPassedOver(watching, r.Stage, r.Index)
		p.mu.Lock()
		defer p.mu.Unlock()
		s.remove(p)
	})
	return nil
}

// reserve adds a hand-over, and returns it locked.
func (s *Standby) reserve(r handoverRequest) (*pendingHandover, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &pendingHandover{id: partitionID{r.Stage, r.Index}, owner: r.Owner}
	switch stage := s.Plan.Stage(r.Stage); {
	case stage == nil || r.Index < 0 || r.Index >= stage.Partitions:
		return nil, errors.New("it has no such partition")
	case s.leaving || !s.Runs(r.Stage):
		return nil, errors.New("it is stopping, or has stopped that stage")
	case s.joined[p.id] != nil:
		return nil, errors.New("it has joined that partition already")
	}
	p.mu.Lock()
	s.joined[p.id] = p
	return p, nil
}

// with calls use under the lock of a partition's hand-over, if it has one.
func (s *Standby) with(id partitionID, use func(*pendingHandover)) {
	s.mu.Lock()
	p := s.joined[id]
	s.mu.Unlock()
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.removed {
		use(p)
	}
}

// receiveBacklog takes one part of a backlog.
func (s *Standby) receiveBacklog(r handoverRequest) error {
	err := errors.New("it has not joined that partition")
	s.with(partitionID{r.Stage, r.Index}, func(p *pendingHandover) {
		if p.subs == nil || p.owner != r.Owner || p.complete {
			return
		}
		p.backlog.Write(r.Backlog)
		if err = nil; r.Last {
			err = p.mergeBacklog()
		}
	})
	return err
}

// mergeBacklog puts the owner's whole backlog in order with what has come since the join.
func (p *pendingHandover) mergeBacklog() error {
	rest, err := decodeBacklog(p.subs.Stage, p.backlog.Bytes())
	if err != nil {
		return fmt.Errorf("it cannot read the backlog: %w", err)
	}
	p.stopQueueing()
	p.subs.overlap.stop()
	own := p.subs.takeAll()
	p.subs.prepend(p.subs.overlap.merge(rest.messages, own))
	p.stopQueueing, p.frames, p.backlog, p.complete = p.subs.keepQueueing(), rest.frames, bytes.Buffer{}, true
	return nil
}

// take gives up the subscriptions that the worker has joined for a partition, if it has, and the frames that it was sent.
// It reports whether the subscriptions are its own alone. It abandons those of an owner other than the
// previous one, since a later owner has had the same messages.
func (s *Standby) take(id partitionID, previous string) (subs *subscriptions, frames []causal.Frame, alone bool) {
	s.with(id, func(p *pendingHandover) {
		if p.subs == nil || p.owner != previous {
			s.remove(p)
			return
		}
		p.stopQueueing()
		p.subs.overlap.stop()
		subs, frames, alone = p.subs, p.frames, p.complete
		p.subs, p.frames = nil, nil
	})
	return subs, frames, alone
}

// started ends a partition's hand-over, if it had one.
func (s *Standby) started(id partitionID) { s.with(id, s.remove) }

// remove forgets a hand-over, and drops its input unless a source has taken that. The caller holds its lock.
func (s *Standby) remove(p *pendingHandover) {
	if p.removed {
		return
	}
	p.removed = true
	p.stopWatching()
	var dropped uint64
	if p.subs != nil {
		p.subs.overlap.stop()
		p.subs.unsubscribe()
		p.stopQueueing()
		dropped = backlog{p.subs.takeAll(), p.frames}.size() + p.subs.dropped.Load()
		if p.suspension == nil {
			s.Log.Warn("a partition that was being handed over will not run here", "stage", p.id.stage, "partition", p.id.index, "dropped", dropped)
		} else if dropped > 0 {
			s.Log.Warn("dropping messages that came during the replacement, and that no partition has taken", "stage", p.id.stage, "partition", p.id.index, "dropped", dropped)
		}
	}
	s.mu.Lock()
	delete(s.joined, p.id)
	s.mu.Unlock()
	s.Ended(p.id.stage, p.id.index, dropped)
}
