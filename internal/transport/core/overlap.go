package core

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport"
)

const (
	// overlapTime is how long an owner stays in its queue groups after the successor has joined. Servers
	// learn of a new member at different times, and one that still knows only the owner would lose a message.
	overlapTime = 100 * time.Millisecond

	// recordingTime is how long a successor records the order of messages. It leaves the owner time to be slow.
	recordingTime = 10 * overlapTime
)

// overlapOrder restores the order of the messages that the server has divided between an owner and its successor.
// The successor makes plain subscriptions beside its queue groups, which get a copy of every message, and keeps
// the copies' hashes. They decide only the order: the queue groups alone decide what is handled.
type overlapOrder struct {
	subs   []*nats.Subscription // by input
	timer  *time.Timer
	seed   maphash.Seed
	hashes []uint64 // of the copies, in order of arrival
	queued int      // how many of the successor's own messages came before the last copy
}

// recordOrder comes before the queue groups are joined.
func (s *subscriptions) recordOrder(ctx context.Context) (err error) {
	o := &overlapOrder{subs: make([]*nats.Subscription, len(s.subs)), seed: maphash.MakeSeed()}
	for i, in := range s.Stage.Inputs {
		if in.Stream == "" && err == nil {
			o.subs[i], err = s.Bus.Subscribe(ctx, in.Filter(s.Index), s.arrivals)
		}
	}
	s.overlap, o.timer = o, time.AfterFunc(recordingTime, func() { unsubscribe(o.subs) })
	return err
}

func (o *overlapOrder) stop() {
	if o == nil {
		return
	}
	o.timer.Stop()
	unsubscribe(o.subs)
}

// noteCopy takes a message that came on none of the inputs' own subscriptions.
func (s *subscriptions) noteCopy(m *nats.Msg) {
	if o := s.overlap; o != nil {
		if input := slices.Index(o.subs, m.Sub); input >= 0 && transport.Takes(s.Stage, s.Index, input, m.Subject) {
			o.hashes, o.queued = append(o.hashes, o.hash(transport.Message{Msg: m, Input: input})), len(s.queued())
		}
	}
}

func (o *overlapOrder) hash(m transport.Message) uint64 {
	type parts struct {
		input          int
		subject, reply string
		data, header   uint64
	}
	p := parts{input: m.Input, subject: m.Msg.Subject, reply: m.Msg.Reply, data: maphash.Bytes(o.seed, m.Msg.Data)}
	for key, values := range m.Msg.Header {
		for _, value := range values {
			p.header += maphash.Comparable(o.seed, [2]string{key, value})
		}
	}
	return maphash.Comparable(o.seed, p)
}

// merge returns the owner's unhandled messages and the successor's own, each once, in the order of the copies.
// Those of the owner that have no copy came earlier, and those of the successor later.
//
// Equal messages can stand for each other. They are matched from the end, since the owner has handled the first copies' originals.
func (o *overlapOrder) merge(owners, own []transport.Message) []transport.Message {
	all := slices.Concat(owners, own)
	candidates := map[uint64][]int{}
	// A message follows its copy, so one more of the successor's may have one.
	for i := max(len(owners)-len(o.hashes), 0); i < min(len(owners)+o.queued+1, len(all)); i++ {
		hash := o.hash(all[i])
		candidates[hash] = append(candidates[hash], i)
	}
	var copied []transport.Message
	for _, hash := range slices.Backward(o.hashes) {
		if equal := candidates[hash]; len(equal) > 0 {
			last := equal[len(equal)-1]
			copied, candidates[hash], all[last].Msg = append(copied, all[last]), equal[:len(equal)-1], nil
		}
	}
	slices.Reverse(copied)
	return slices.DeleteFunc(slices.Concat(all[:len(owners)], copied, all[len(owners):]), func(m transport.Message) bool { return m.Msg == nil })
}
