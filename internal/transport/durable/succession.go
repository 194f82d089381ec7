package durable

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/header"
)

// A succession keeps a publisher's order while the server divides the messages between a taker that is leaving and its successor:
//
//  1. The taker makes plain subscriptions beside its queue group, and says so in its presence. From then on it appends every message.
//  2. The successor joins the group, and holds back what it gets.
//  3. The taker leaves, and waits until the log has all that it took. It then lists the messages that it got only as copies.
//  4. The successor discards those, and appends the rest.
//
// So the queue group alone decides how often a message is appended. Equal messages can stand for each other.

// messageHash stands for a message. Workers must agree on it.
type messageHash = uint64

func hashOf(m *nats.Msg) messageHash {
	h := sha256.New()
	_, _ = fmt.Fprintln(h, m.Subject, m.Reply, header.Values(m.Header, jetstream.MsgIDHeader)) // a hash takes every write
	_, _ = h.Write(m.Data)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// succession is a taker's part in one, at either end.
type succession struct {
	// Of a taker that is leaving.
	copies    map[string]*nats.Subscription // by subject
	surplus   map[messageHash]int           // how many more copies have come than messages of the group
	beginning bool                          // the messages in hand may be from before the copies, so none is waited for

	// Of a successor.
	held      []*nats.Msg
	heldBytes int
	listed    bool                // the predecessor's list is complete
	appended  map[messageHash]int // what is on that list, and has yet to be discarded
	beatsLeft int                 // until the rest of the list is forgotten; in a cluster, a message may come after it
}

func (t *taker) isCopy(m *nats.Msg) bool {
	for _, sub := range t.succession.copies {
		if sub == m.Sub {
			return true
		}
	}
	return false
}

// beginCopying comes before a taker says that it wants a successor.
func (t *taker) beginCopying(ctx context.Context) error {
	s := &t.succession
	s.copies, s.surplus, t.election.self.Passes = map[string]*nats.Subscription{}, map[messageHash]int{}, t.election.self.Group
	for subject := range t.subs {
		sub, err := t.Bus.Subscribe(ctx, subject, t.inbox)
		if err != nil {
			return err
		}
		s.copies[subject] = sub
	}
	s.beginning = true
	t.receiveAll(ctx)
	s.beginning = false
	return nil
}

// endCopying sends the successor its list.
func (t *taker) endCopying(ctx context.Context) {
	var list []messageHash
	for hash, count := range t.succession.surplus {
		list = append(list, slices.Repeat([]messageHash{hash}, max(count, 0))...)
	}
	const textBytes = 32 // of a hash in JSON, with room for the rest of the message
	self := &t.election.self
	for part := range slices.Chunk(list, max(t.Bus.MaxPayload()/textBytes, 1)) {
		t.publish(ctx, intakeMessage{presence: *self, Appended: part})
	}
	t.publish(ctx, intakeMessage{presence: *self, Listed: true})
	self.Passes, t.succession.surplus = 0, nil
}

// take appends a message of the queue group, or a copy, unless it is appended already or has to wait.
func (t *taker) take(ctx context.Context, m *nats.Msg, isCopy bool) {
	s := &t.succession
	if t.holds() {
		if len(s.held) >= maxQueuedMessages || s.heldBytes+m.Size() > maxQueuedBytes {
			t.Dropped(1)
			return
		}
		s.held, s.heldBytes = append(s.held, m), s.heldBytes+m.Size()
		return
	}
	t.appendOnce(ctx, m, isCopy)
}

func (t *taker) appendOnce(ctx context.Context, m *nats.Msg, isCopy bool) {
	s := &t.succession
	if len(s.appended) > 0 && !isCopy {
		if hash := hashOf(m); s.appended[hash] > 0 {
			s.appended[hash]--
			return
		}
	}
	if s.surplus != nil {
		hash, change := hashOf(m), -1
		if isCopy {
			change = 1
		}
		paired := s.surplus[hash]*change < 0
		if s.surplus[hash] += change; s.surplus[hash] == 0 || s.surplus[hash] < 0 && s.beginning {
			delete(s.surplus, hash)
		}
		if paired {
			return
		}
	}
	t.appends.add(ctx, m)
}

// holds reports that this worker is a successor that may not append yet.
func (t *taker) holds() bool { return len(t.succession.held) > 0 || t.election.hasPredecessor() }

// noteList takes a part of a predecessor's list.
func (t *taker) noteList(m *intakeMessage) {
	s := &t.succession
	if m.Passes == 0 || m.Worker == t.election.self.Worker || m.Passes != t.election.lastGroup {
		return
	}
	for _, hash := range m.Appended {
		if s.appended == nil {
			s.appended = map[messageHash]int{}
		}
		s.appended[hash]++
	}
	s.listed, s.beatsLeft = m.Listed, silentBeats
}

// release ends the holding back, once the predecessor is gone. If that has sent no list, it may have appended any of the messages.
func (t *taker) release(ctx context.Context) {
	s := &t.succession
	if t.election.hasPredecessor() {
		return
	}
	if len(s.held) > 0 && !s.listed {
		t.Log.Warn("dropping messages that came while another worker was passing the requests on, since it has not said which it stored", "dropped", len(s.held))
		t.Dropped(uint64(len(s.held)))
		s.held = nil
	}
	for _, m := range s.held {
		t.appendOnce(ctx, m, false)
	}
	s.held, s.heldBytes, s.listed = nil, 0, false
}

func (s *succession) beat() {
	if s.beatsLeft--; s.beatsLeft < 0 && len(s.held) == 0 {
		s.appended = nil
	}
}
