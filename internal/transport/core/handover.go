package core

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// A hand-over moves a partition's subscriptions to its next owner, with no message lost or delivered to both:
//
//  1. The owner has a successor named in the lease table, and asks it to join its queue groups. The server
//     gives each message to one member of a group, and the successor queues what it gets.
//  2. From the answer on, the owner holds back what it gets. It leaves the groups after overlapTime.
//  3. It handles what came before the answer, for up to backlogTime.
//  4. It sends the rest to the successor, which puts that in order with its own messages.
//  5. It saves its state, and releases its lease.
//
// So order ends only between the join and its answer: a message that the owner gets then may pass one that the successor got.
//
// A frozen member would take its part of the messages for as long as the server keeps its connection.
// So only a hand-over that is complete passes a group on, and every other owner makes up a new one.

// answerTimeout is how long an owner waits for each answer of its successor, unless [handover.mustWait].
const answerTimeout = 3 * time.Second

// errDeclined is the answer of a worker that has not joined, and will not.
var errDeclined = errors.New("the worker does not take the partition")

// handoverRequest is what an owner sends to its successor, encoded with gob. The answer is empty, or says why it is declined.
type handoverRequest struct {
	Owner, Stage string
	Index        int

	Group   string // if set, this is the first request, and asks to join
	Backlog []byte // the next part of an encoded backlog
	Last    bool   // the owner has left the groups, and has sent its whole backlog

	Inherited map[string]string // with Group; see subscriptions
	Inherit   *inheritRequest   // if set, a partition of another version asks, and the answer is an inheritAnswer
}

// subjectOf returns where a worker takes requests. Its name holds a host's, which may have any character.
func subjectOf(pipeline, worker string) string {
	sum := sha256.Sum256([]byte(worker))
	return names.Handover(pipeline, hex.EncodeToString(sum[:8]))
}

func encodeGob[T handoverRequest | inheritAnswer | storedBacklog](value T) []byte {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(value) // nothing in these can fail to encode
	return encoded.Bytes()
}

// Succession finds a partition's successor. A [*lease.Lease] is one.
type Succession interface {
	// NameSuccessor reserves the partition for a worker that has not declined it. It returns "" if there is none.
	NameSuccessor(ctx context.Context, declined []string) string
	WithdrawSuccessor()
	// Successor returns the worker for which the partition is reserved now. One whose lease expires is no longer named.
	Successor() string
}

// handover is an owner's end of a hand-over.
type handover struct {
	*common
	successor string // a worker that has joined or may have; "" if there is none
}

// begin returns once the owner may leave its queue groups.
func (h *handover) begin(ctx context.Context, subs *subscriptions) {
	for declined := []string(nil); ; declined = append(declined, h.successor) {
		naming, cancel := context.WithTimeout(ctx, answerTimeout)
		h.successor = h.Succession.NameSuccessor(naming, declined)
		if cancel(); h.successor == "" {
			return
		}
		switch err := h.ask(ctx, handoverRequest{Group: subs.group, Inherited: subs.inherited}); {
		case err == nil:
			h.joined.Store(true)
			subs.holding.Store(true)
			h.Log.Info("handing the partition over", "to", h.successor)
			if subscribes(h.Stage) {
				_ = jsapi.Sleep(ctx, overlapTime) // a drain that is out of time leaves sooner
			}
			return
		case errors.Is(err, nats.ErrPermissionViolation):
			h.Log.Warn("cannot hand the partition over, so what is published until it has a new owner is lost", "cause", err)
			h.successor = ""
			return
		case !errors.Is(err, errDeclined): // it may join yet, so no other worker is asked
			h.Log.Warn("the successor has not answered, so what is published until the partition has a new owner may be lost", "to", h.successor, "cause", err)
			return
		}
	}
}

// finish sends the successor a backlog, and tells it that the queue groups are its own.
func (h *handover) finish(ctx context.Context, rest backlog) error {
	var requests []handoverRequest
	for part := range slices.Chunk(rest.encode(h.Stage), h.Bus.MaxPayload()/2) {
		requests = append(requests, handoverRequest{Backlog: part})
	}
	requests[len(requests)-1].Last = true
	err := h.ask(ctx, requests...)
	if err != nil {
		h.Succession.WithdrawSuccessor()
		return fmt.Errorf("the hand-over to %s did not finish: %w", h.successor, err)
	}
	h.Log.Info("handed the partition over", "to", h.successor, "backlog", rest.size())
	return nil
}

// mustWait reports that the backlog cannot be saved, and that a successor which has joined may still take it.
func (h *handover) mustWait() bool {
	return h.Saved == nil && h.joined.Load() && h.Succession.Successor() == h.successor
}

// ask sends requests to the successor, each once the one before has its answer.
func (h *handover) ask(ctx context.Context, requests ...handoverRequest) error {
	to, reply, answers := subjectOf(h.Plan.Name, h.successor), names.Handover(h.Plan.Name, rand.Text()), make(chan *nats.Msg, 1)
	ctx, release := h.Bus.Guard(ctx, func(subject string) bool { return subject == to })
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(answerTimeout, func() {
		_ = poll(ctx, func() bool { return !h.mustWait() }) // it fails only once ctx has ended
		cancel(fmt.Errorf("no answer came in %s", answerTimeout))
	})
	defer timeout.Stop()
	sub, err := h.Bus.Subscribe(ctx, reply, answers)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only if it has ended already
	for _, r := range requests {
		r.Owner, r.Stage, r.Index = h.Standby.Worker, h.Stage.Name, h.Index
		if err := h.Bus.Publish(ctx, &nats.Msg{Subject: to, Reply: reply, Data: encodeGob(r)}); err != nil {
			return err
		}
		select {
		case answer := <-answers:
			if answer.Header.Get("Status") != "" { // from the server: nobody is subscribed
				return errDeclined
			} else if len(answer.Data) > 0 {
				return fmt.Errorf("%w: %s", errDeclined, answer.Data)
			}
			timeout.Reset(answerTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
