package core

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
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
	joined  map[partitionID]*inheritance
	leaving bool
}

type partitionID struct {
	stage string
	index int
}

// inheritance is the input of a partition that is being handed over. The Standby's lock guards it.
type inheritance struct {
	owner    string
	subs     *subscriptions // nil once a source has taken them
	frames   []causal.Frame // likewise
	backlog  bytes.Buffer
	complete bool // the owner has left the queue groups, and has sent its whole backlog

	stopQueueing, stopWatching func()
}

// NewStandby returns once owners can reach the worker.
func NewStandby(ctx context.Context, opts StandbyOptions) (*Standby, error) {
	requests := make(chan *nats.Msg, requestSlots)
	sub, err := opts.Bus.Subscribe(ctx, subjectOf(opts.Plan.Name, opts.Worker), requests)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &Standby{StandbyOptions: opts, joined: map[partitionID]*inheritance{}}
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
	switch {
	case err != nil:
	case r.Group != "":
		err = s.join(ctx, r)
	default:
		err = s.receiveBacklog(r)
	}
	answer := &nats.Msg{Subject: m.Reply}
	if err != nil {
		answer.Data = []byte(err.Error())
	}
	_ = s.Bus.Publish(ctx, answer) // the owner reports an answer that does not come
}

// join subscribes in an owner's queue groups.
func (s *Standby) join(ctx context.Context, r handoverRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, stage := partitionID{r.Stage, r.Index}, s.Plan.Stage(r.Stage)
	if s.leaving || stage == nil || r.Index < 0 || r.Index >= stage.Partitions || !s.Runs(r.Stage) || s.joined[id] != nil {
		return errors.New("it is stopping, or has stopped that stage")
	}
	subs := newSubscriptions(newCommon(Options{Plan: s.Plan, Stage: stage, Index: r.Index, Bus: s.Bus, Log: s.Log, Now: s.Now}))
	subscribing, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := subs.recordOrder(subscribing)
	if err == nil {
		err = subs.open(subscribing, r.Group)
	}
	if err != nil {
		subs.overlap.stop()
		subs.unsubscribe()
		return err
	}
	watching, stopWatching := context.WithCancel(ctx)
	in := &inheritance{owner: r.Owner, subs: subs, stopQueueing: subs.keepQueueing(), stopWatching: stopWatching}
	s.joined[id] = in
	s.running.Go(func() {
		s.AwaitPassedOver(watching, r.Stage, r.Index)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.remove(id, in)
	})
	return nil
}

// receiveBacklog takes one part of a backlog. With the last, it merges them all with what has come since the join.
func (s *Standby) receiveBacklog(r handoverRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.joined[partitionID{r.Stage, r.Index}]
	if in == nil || in.subs == nil || in.owner != r.Owner || in.complete {
		return errors.New("it has not joined that partition")
	}
	if in.backlog.Write(r.Backlog); !r.Last {
		return nil
	}
	var rest backlog
	err := gob.NewDecoder(&in.backlog).Decode(&rest)
	frames, badFrame := in.subs.decodeFrames(rest.Frames)
	if err = cmp.Or(err, badFrame); err != nil {
		return fmt.Errorf("it cannot read the backlog: %w", err)
	}
	messages := make([]transport.Message, len(rest.Messages))
	for i, m := range rest.Messages {
		if m.Input < 0 || m.Input >= len(in.subs.subs) {
			return fmt.Errorf("its stage has no input %d", m.Input)
		}
		messages[i] = transport.Message{Msg: &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: m.Header, Data: m.Data}, Input: m.Input, At: m.At}
	}
	in.stopQueueing()
	in.subs.overlap.stop()
	own := in.subs.takeAll()
	in.subs.prepend(in.subs.overlap.merge(messages, own))
	in.stopQueueing, in.frames, in.backlog, in.complete = in.subs.keepQueueing(), frames, bytes.Buffer{}, true
	return nil
}

// take gives up the subscriptions that the worker has joined for a partition, if it has, and the frames that it was sent, and reports
// whether the subscriptions are its own alone. It abandons those of an owner other than the previous one, since a later owner has had the same messages.
func (s *Standby) take(id partitionID, previous string) (subs *subscriptions, frames []causal.Frame, alone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.joined[id]
	if in == nil || in.subs == nil || in.owner != previous {
		s.remove(id, in)
		return nil, nil, false
	}
	in.stopQueueing()
	in.subs.overlap.stop()
	subs, frames, in.subs, in.frames = in.subs, in.frames, nil, nil
	return subs, frames, in.complete
}

// started ends a partition's hand-over, if it had one.
func (s *Standby) started(id partitionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(id, s.joined[id])
}

// remove forgets an inheritance, and drops its messages unless a source has taken them. The caller holds the lock.
func (s *Standby) remove(id partitionID, in *inheritance) {
	if in == nil || s.joined[id] != in {
		return
	}
	delete(s.joined, id)
	in.stopWatching()
	var dropped uint64
	if in.subs != nil {
		in.subs.overlap.stop()
		in.subs.unsubscribe()
		in.stopQueueing()
		dropped = uint64(len(in.subs.takeAll())) + in.subs.dropped.Load()
		for _, f := range in.frames {
			dropped += uint64(f.Records)
		}
		s.Log.Warn("a partition that was being handed over will not run here", "stage", id.stage, "partition", id.index, "dropped", dropped)
	}
	s.Ended(id.stage, id.index, dropped)
}
