package rig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Reply stands for a subject where the answer to a request is meant. No real subject has a space.
const Reply = "the reply"

// replyPrefix goes before a request's subject to make its reply subject, so that a reply shows which topic's codec it has.
const replyPrefix = "_INBOX.rig."

// Payload is what a test sends.
type Payload struct {
	Data     []byte
	Verbatim bool // Data is not JSON to put into the topic's codec, but the bytes to publish
}

// endpoint is a topic where the pipeline meets NATS.
type endpoint struct {
	subject string // as the file has it
	filter  string
	format  codec.Format
	proto   *codec.ProtoMessage
	record  *schema.Type // matters only for raw, where all of a topic's kernels agree on it
	batched bool

	eventTime bool // it is an input that has one
}

// topology is what a test needs to know of a plan.
type topology struct {
	plan            *plan.Plan
	inputs, outputs []endpoint
	replies         []endpoint // each with the subject of the requests that it answers
	dead, internal  string
	periods         []time.Duration // of ticks
}

// keyed finds the first named token of an output's subject. A key may hold dots, so anything can follow.
var keyed = regexp.MustCompile(`\{.*`)

func topologyOf(p *plan.Plan) topology {
	t := topology{plan: p, dead: p.DeadSubject, internal: names.Prefix(p.Name)}
	for _, s := range p.Stages {
		for _, in := range s.Inputs {
			t.addInput(s, in)
		}
		for ring := range s.Routes {
			t.addOutputs(s, ring)
		}
		for _, k := range s.Graph.Kernels {
			if k.Tick > 0 {
				t.periods = append(t.periods, k.Tick)
			}
		}
	}
	return t
}

func (t *topology) addInput(s *plan.Stage, in plan.Input) {
	published := in.Subject
	if in.Mapping != nil {
		published, _ = published.Mapping(s.Partitions)
	}
	subject, filter := published.String(), published.Filter()
	record := s.Graph.Rings[in.Rings[0]].Record
	if in.Lookup != nil {
		record = in.Lookup.Targets[0].Row
	}
	t.inputs = append(t.inputs, endpoint{subject, filter, in.Format, in.Codec.Proto(), record, false, in.EventTime != nil})

	if in.Replies {
		t.addReplies(s, in.Rings, subject, filter)
	}
}

// addReplies adds the answers that requests to one subject can get, from some rings of a stage on.
func (t *topology) addReplies(s *plan.Stage, rings []int, subject, filter string) {
	reached := slices.Clone(rings)
	for _, k := range s.Graph.Kernels {
		if slices.ContainsFunc(k.Inputs, func(from executor.Input) bool { return slices.Contains(reached, from.Ring) }) {
			reached = append(reached, k.Outputs...)
		}
	}
	for _, ring := range reached {
		for _, route := range s.Routes[ring] {
			if out := s.Outputs[route.Output]; out.Reply {
				t.replies = append(t.replies, endpoint{subject, filter, out.Format, route.Codec.Proto(), route.Record, out.Batch > 0, false})
			}
		}
	}
	var next *plan.Stage // the requests of one input all go on to the same stage
	var entered []int
	for _, link := range s.LinksOut {
		if link.Requests && slices.Contains(reached, link.FromRing) {
			next, entered = link.To, append(entered, link.ToRing)
		}
	}
	if next != nil {
		t.addReplies(next, entered, subject, filter)
	}
}

func (t *topology) addOutputs(s *plan.Stage, ring int) {
	for _, route := range s.Routes[ring] {
		if out := s.Outputs[route.Output]; out.Subject != nil {
			subject := out.Subject.String()
			t.outputs = append(t.outputs, endpoint{subject, keyed.ReplaceAllString(subject, ">"), out.Format, route.Codec.Proto(), route.Record, out.Batch > 0, false})
		}
	}
}

// find returns the endpoint of a subject, which may have wildcards. Of several, it takes the one with the most fixed text.
func find(endpoints []endpoint, subject string) (found *endpoint) {
	best := -1
	for i, e := range endpoints {
		if !server.SubjectsCollide(e.filter, subject) {
			continue
		}
		tokens, score := strings.Split(subject, "."), 0
		for token := range strings.SplitSeq(e.subject, ".") {
			if slices.Contains(tokens, token) {
				score++
			}
		}
		if score > best {
			found, best = &endpoints[i], score
		}
	}
	return found
}

func subjectsOf(endpoints []endpoint) string {
	var subjects []string
	for _, e := range endpoints {
		if !slices.Contains(subjects, e.subject) {
			subjects = append(subjects, e.subject)
		}
	}
	return suggest.Or(subjects)
}

// checkOutput refuses a subject on which nothing can arrive.
func (t *topology) checkOutput(subject string) error {
	switch topic, _ := t.private(subject, t.outputs); {
	case topic != "":
	case subject == Reply && len(t.replies) == 0:
		return errors.New("the pipeline answers no request; give a topic reply: true")
	case subject == Reply:
	case len(t.outputs) == 0:
		return fmt.Errorf("no output writes %q, or any other subject%s", subject, t.orPrivate())
	case !server.IsValidSubject(subject) || find(t.outputs, subject) == nil:
		return fmt.Errorf("no output writes %q; the pipeline writes %s%s", subject, subjectsOf(t.outputs), t.orPrivate())
	}
	return nil
}

// isResult leaves out what stages say to each other, and the reply to a failed request, which repeats its dead letter.
func (t *topology) isResult(m *nats.Msg) bool {
	switch {
	case m.Subject == t.dead:
		return true
	case strings.HasPrefix(m.Subject, replyPrefix):
		return m.Header.Get("Nats-Service-Error") == ""
	}
	return !strings.HasPrefix(m.Subject, t.internal) && find(t.outputs, m.Subject) != nil
}

// encode refuses a subject that the pipeline would not hear, since a test of that passes for no reason.
func (t *topology) encode(subject string, p Payload) ([]byte, error) {
	if topic, key := t.private(subject, t.inputs); topic != "" {
		_, err := t.checkFed(topic, key, p.Data)
		return p.Data, err
	}
	if !server.IsValidPublishSubject(subject) || find(t.inputs, subject) == nil {
		return nil, fmt.Errorf("no input reads %q; publish to %s%s", subject, subjectsOf(t.inputs), t.orPrivate())
	}
	if p.Verbatim {
		return p.Data, nil
	}
	in := find(t.inputs, subject)
	data, err := in.fromJSON(p.Data)
	if err != nil {
		return nil, fmt.Errorf("cannot write the payload for %s as %s: %w", subject, in.format, err)
	}
	return data, nil
}

func (t *topology) decode(m *nats.Msg) Message {
	if m.Subject == t.dead {
		return Message{Subject: m.Header.Get("Ring-Subject"), Data: m.Data, Dead: m.Header.Get("Ring-Error")}
	}
	subject, out := m.Subject, find(t.outputs, m.Subject)
	if request, ok := strings.CutPrefix(subject, replyPrefix); ok {
		subject, out = Reply, find(t.replies, request)
	}
	if out == nil || len(m.Data) == 0 && out.proto == nil {
		return Message{Subject: subject, Data: []byte("null")}
	}
	data, err := out.toJSON(m.Data)
	if err != nil {
		data = m.Data // shown as it is, and equal to nothing
	}
	return Message{Subject: subject, Data: data}
}
