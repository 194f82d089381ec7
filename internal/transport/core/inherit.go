package core

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
)

// A partition inherits input from the suspended partitions of the version that it replaces. It is a hand-over of single inputs,
// since a topic may have moved to another stage, and the successor leads it, since the lease is already its own:
//
//  1. It joins each input's queue group. NATS makes one group of equal names, even where their subjects differ.
//  2. After overlapTime, it asks each predecessor to leave those groups, and for its backlog.
//  3. It puts that in order with its own messages. No predecessor has handled any since before the join, so on one server order holds throughout.
//
// In a cluster it can end for the round trip of step 2: a server routes a message on if its member has left, and that arrives late.

// Predecessor is a suspended partition of another version, with what one partition inherits from it. Both have the same index.
type Predecessor struct {
	Worker, Stage string
	Topics        map[string]string // by its name for each, the heir's
	Queues        map[string]string // by the heir's name for each topic, the queue group
	Frames        bool
}

// inheritRequest asks for the next part of a backlog. Workers of other releases read it, and inheritAnswer.
type inheritRequest struct {
	ID     string // equal for all the parts
	Topics []string
	Frames bool
}

type inheritAnswer struct {
	Part    []byte
	Last    bool
	Refusal string
}

// inherit subscribes in the predecessors' queue groups, and reports whether those are now the partition's alone.
func (s *source) inherit(ctx context.Context, group string) (alone bool, err error) {
	subs := s.subs
	subs.inherited = map[string]string{}
	for _, p := range s.Predecessors {
		maps.Copy(subs.inherited, p.Queues)
	}
	if err = subs.recordOrder(ctx); err == nil {
		err = subs.open(ctx, group)
	}
	defer subs.overlap.stop()
	if err != nil {
		return false, err
	}
	stopQueueing := subs.keepQueueing()
	if len(subs.inherited) > 0 {
		_ = jsapi.Sleep(ctx, overlapTime) // if ctx has ended, the request says so
	}
	var all backlog
	alone = true
	for _, p := range s.Predecessors {
		rest, err := s.fetchBacklog(ctx, p)
		if err != nil {
			s.Log.Warn("a replaced worker has not passed its input on, so some may be lost", "from", p.Worker, "cause", err)
			alone = false
		} else if len(rest.frames) > 0 && !s.afterCrash { // so the saved one is a copy
			s.saved = backlog{}
		}
		all.messages, all.frames = append(all.messages, rest.messages...), append(all.frames, rest.frames...)
	}
	stopQueueing()
	subs.overlap.stop()
	slices.SortStableFunc(all.messages, func(a, b transport.Message) int { return cmp.Compare(a.At, b.At) })
	all.messages = subs.overlap.merge(s.stillRead(all.messages), subs.takeAll())
	s.prependBacklog(all)
	return alone, nil
}

// stillRead drops the messages whose subjects this version does not read.
func (s *source) stillRead(messages []transport.Message) []transport.Message {
	var filters []string
	for _, in := range s.Stage.Inputs {
		filters = append(filters, in.Filter(s.Index))
	}
	count := len(messages)
	messages = slices.DeleteFunc(messages, func(m transport.Message) bool { return !plan.Matches(filters[m.Input], m.Msg.Subject) })
	if count -= len(messages); count > 0 {
		s.dropped.Add(uint64(count))
		s.Log.Warn("dropping messages that came during the replacement, on subjects that are no longer read", "dropped", count)
	}
	return slices.DeleteFunc(messages, func(m transport.Message) bool { return !transport.Takes(s.Stage, s.Index, m.Input, m.Msg.Subject) })
}

func (s *source) fetchBacklog(ctx context.Context, from Predecessor) (backlog, error) {
	reply, answers := names.Handover(s.Plan.Name, rand.Text()), make(chan *nats.Msg, 1)
	sub, err := s.Bus.Subscribe(ctx, reply, answers)
	if err != nil {
		return backlog{}, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only if it has ended already
	request := encodeGob(handoverRequest{
		Stage: from.Stage, Index: s.Index, Inherit: &inheritRequest{ID: reply, Topics: slices.Collect(maps.Keys(from.Topics)), Frames: from.Frames},
	})
	var encoded []byte
	for answer := (inheritAnswer{}); !answer.Last; encoded = append(encoded, answer.Part...) {
		if err := s.Bus.Publish(ctx, &nats.Msg{Subject: subjectOf(s.Plan.Name, from.Worker), Reply: reply, Data: request}); err != nil {
			return backlog{}, err
		}
		if answer, err = awaitPart(ctx, answers); err != nil {
			return backlog{}, err
		}
	}
	return decodeRenamed(s.Stage, encoded, from.Topics)
}

// partTimeout is longer than answerTimeout, since the first part waits until a whole backlog is encoded.
const partTimeout = 3 * answerTimeout

func awaitPart(ctx context.Context, answers <-chan *nats.Msg) (answer inheritAnswer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, partTimeout, fmt.Errorf("no answer came in %s", partTimeout))
	defer cancel()
	select {
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	case m := <-answers:
		if m.Header.Get("Status") != "" {
			return answer, nats.ErrNoResponders
		}
		if err = gob.NewDecoder(bytes.NewReader(m.Data)).Decode(&answer); err == nil && answer.Refusal != "" {
			err = fmt.Errorf("it has refused: %s", answer.Refusal)
		}
		return answer, err
	}
}
