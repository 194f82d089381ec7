package core

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// backlog is input that an owner has received and not handled. It goes to a successor, or is saved with the state.
type backlog struct {
	messages []transport.Message
	frames   []causal.Frame // in causal order
}

func (b backlog) empty() bool { return len(b.messages)+len(b.frames) == 0 }

// size counts the messages, and the records in frames.
func (b backlog) size() uint64 {
	size := len(b.messages)
	for _, f := range b.frames {
		size += f.Records
	}
	return uint64(size)
}

// takeBacklog empties the queues, except for late frames, which are to be dead letters.
func (s *source) takeBacklog() backlog {
	b := backlog{messages: s.subs.takeAll()}
	for _, f := range s.frames.takeAll() {
		if f.Late {
			s.frames.add(f)
		} else {
			b.frames = append(b.frames, f)
		}
	}
	return b
}

// prependBacklog puts a backlog ahead of all that is queued.
func (s *source) prependBacklog(b backlog) {
	for _, f := range b.frames {
		s.clock.Follow(f.Stamp) // so that its results are stamped above it
	}
	s.subs.prepend(b.messages)
	s.frames.add(slices.Concat(b.frames, s.frames.takeAll())...)
}

// storedBacklog is a stored format, in gob. Later releases must read it.
type storedBacklog struct {
	Messages []storedMessage
	Frames   [][]byte // as in a durable log
}

type storedMessage struct {
	Topic          string // since workers of one version may number their inputs differently
	Subject, Reply string
	Header         nats.Header
	Data           []byte
	At             ring.Time
}

func (b backlog) encode(st *plan.Stage) []byte {
	var stored storedBacklog
	for _, m := range b.messages {
		stored.Messages = append(stored.Messages, storedMessage{
			Topic: st.Inputs[m.Input].Topic, Subject: m.Msg.Subject, Reply: m.Msg.Reply, Header: m.Msg.Header, Data: m.Msg.Data, At: m.At,
		})
	}
	var w causal.StoredWriter
	for _, f := range b.frames {
		for r := new(causal.Record); f.Next(r); {
			w.Add(r)
		}
		stored.Frames = append(stored.Frames, bytes.Clone(w.Seal(st.Wiring, f.Stamp)))
	}
	return encodeGob(stored)
}

func decodeBacklog(st *plan.Stage, data []byte) (backlog, error) { return decodeRenamed(st, data, nil) }

// decodeRenamed is decodeBacklog for one from a version in which some topics had other names.
func decodeRenamed(st *plan.Stage, data []byte, topics map[string]string) (b backlog, _ error) {
	var stored storedBacklog
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&stored); err != nil {
		return backlog{}, err
	}
	for _, m := range stored.Messages {
		input := slices.IndexFunc(st.Inputs, func(in plan.Input) bool { return in.Topic == cmp.Or(topics[m.Topic], m.Topic) })
		if input < 0 {
			return backlog{}, fmt.Errorf("stage %s has no input %q", st.Name, m.Topic)
		}
		b.messages = append(b.messages, transport.Message{Msg: &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: m.Header, Data: m.Data}, Input: input, At: m.At})
	}
	links := map[uint16]causal.Link{}
	for _, link := range st.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	reader := causal.NewStoredReader(st.Wiring, links)
	for _, encoded := range stored.Frames {
		f, err := reader.Read(encoded)
		if err != nil {
			return backlog{}, err
		}
		b.frames = append(b.frames, f)
	}
	return b, nil
}
