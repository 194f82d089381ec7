package worker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/topics"
)

// stopFirst is the way out for a change that an upgrade can make, and a replacement cannot.
const stopFirst = "Stop all its workers with SIGTERM, and then start this version"

// outline is all that decides whether one version of a pipeline can replace another. Workers of other releases read it.
type outline struct {
	Durable  bool           `json:"durable,omitempty"`
	Feedback bool           `json:"feedback,omitempty"` // from one stage to another
	Stages   []stageOutline `json:"stages"`             // publishers first
}

type stageOutline struct {
	Name       string            `json:"name"`
	Partitions int               `json:"partitions"`
	Wiring     string            `json:"wiring"`
	Sorts      bool              `json:"sorts,omitempty"`
	Event      bool              `json:"event,omitempty"`
	Kernels    []snapshot.Kernel `json:"kernels,omitempty"` // with no keys
	Inputs     []inputOutline    `json:"inputs,omitempty"`
}

type inputOutline struct {
	Topic   string   `json:"topic"`
	Subject string   `json:"subject"`
	Key     string   `json:"key,omitempty"`
	Stream  string   `json:"stream,omitempty"`
	Start   string   `json:"start,omitempty"`
	Readers []string `json:"readers,omitempty"` // the stage's kernels that read it
}

func outlineOf(p *plan.Plan) outline {
	o := outline{Durable: p.Storage != nil, Feedback: slices.ContainsFunc(p.Links, func(l *plan.Link) bool { return l.Feedback && l.From != l.To })}
	for _, st := range p.Stages {
		s := stageOutline{
			Name: st.Name, Partitions: st.Partitions, Wiring: st.Wiring, Sorts: st.Timing.Sorts(), Event: st.Timing.Event, Kernels: snapshot.Empty(st.Graph).Kernels,
		}
		for _, in := range st.Inputs {
			s.Inputs = append(s.Inputs, inputOutline{
				Topic: in.Topic, Subject: in.Subject.String(), Key: p.Version().KeyOf(in.Name()), Stream: in.Stream, Start: string(in.Start), Readers: readersOf(p, st, &in),
			})
		}
		o.Stages = append(o.Stages, s)
	}
	return o
}

func readersOf(p *plan.Plan, st *plan.Stage, in *plan.Input) (kernels []string) {
	if in.Lookup != nil {
		for _, target := range in.Lookup.Targets {
			kernels = append(kernels, st.Graph.Kernels[target.Kernel].Name)
		}
		return kernels
	}
	for _, t := range p.Topics {
		for _, port := range t.Subscribers {
			if t.Name == in.Topic && slices.ContainsFunc(st.Graph.Kernels, func(k executor.Kernel) bool { return k.Name == port.Kernel }) {
				kernels = append(kernels, port.Kernel)
			}
		}
	}
	return kernels
}

func sameOutline[T outline | stageOutline](a, b T) bool {
	return slices.Equal(marshal(a), marshal(b))
}

func marshal[T outline | stageOutline | replaceRequest | replaceReport | inheritance](value T) json.RawMessage {
	data, _ := json.Marshal(value) // nothing in these can fail to encode
	return data
}

// stage returns the zero value for a stage that the version does not have.
func (o outline) stage(name string) stageOutline {
	if i := slices.IndexFunc(o.Stages, func(s stageOutline) bool { return s.Name == name }); i >= 0 {
		return o.Stages[i]
	}
	return stageOutline{}
}

// subscriptions returns the inputs that are read from core NATS.
func (s stageOutline) subscriptions() []inputOutline {
	return slices.DeleteFunc(slices.Clone(s.Inputs), func(in inputOutline) bool { return in.Stream != "" })
}

// overlaps reports that some subject belongs to both inputs.
func (in inputOutline) overlaps(other inputOutline) bool {
	x, errX := topics.Parse(in.Subject)
	y, errY := topics.Parse(other.Subject)
	return errX == nil && errY == nil && x.Overlaps(y)
}

// keying stands for how a message's key, and so its partition, is found.
func (in inputOutline) keying() string {
	tokens := strings.Split(in.Subject, ".")
	for i, token := range tokens {
		if !strings.HasPrefix(token, "{") {
			tokens[i] = ""
		} else if in.Key == "" && token != "{partition}" {
			tokens[i] = "{}"
		}
	}
	return in.Key + " " + strings.TrimRight(strings.Join(tokens, "."), ".")
}

// inputID names one stage's subscription to a topic.
type inputID struct{ stage, topic string }

// succession gives an input of the old version the one of the new that goes on where it stops.
type succession map[inputID]inputID

// succeed returns how a version takes over the subscriptions of another, or why it cannot without loss.
func (o outline) succeed(old outline) (succession, error) {
	if o.Durable != old.Durable {
		return nil, fmt.Errorf("durable is %t here and %t there, and input that comes during that change would be lost. %s", o.Durable, old.Durable, stopFirst)
	}
	for _, s := range o.Stages {
		before := old.stage(s.Name)
		keepsAny := before.Sorts || slices.ContainsFunc(before.Kernels, func(k snapshot.Kernel) bool { return k.Layout != nil })
		if before.Partitions != 0 && before.Partitions != s.Partitions && (o.Durable || keepsAny || len(before.subscriptions()) > 0) {
			return nil, fmt.Errorf("stage %s runs with %s, and this version asks for %d, so keys would change partitions. "+
				"Stop all its workers with SIGTERM, move the state with worker ctl partitions --pipeline FILE, and then start this version",
				s.Name, quantity.Count(before.Partitions, "partition"), s.Partitions)
		}
	}
	heirs := succession{}
	if o.Durable { // its inputs wait in the log
		return heirs, nil
	}
	// A kernel that goes on reading must miss nothing, so those inputs are matched first. Then come a stage's own, and then those that no stage has taken.
	for _, matches := range []func(from, to stageOutline, was, is inputOutline) bool{
		func(_, _ stageOutline, was, is inputOutline) bool { return shareReader(was, is) },
		func(from, to stageOutline, was, is inputOutline) bool {
			return from.Name == to.Name && was.Topic == is.Topic
		},
		func(_, _ stageOutline, was, is inputOutline) bool { return was.Topic == is.Topic },
		func(_, _ stageOutline, _, _ inputOutline) bool { return true },
	} {
		for _, pair := range overlappingInputs(old, o) {
			if !matches(pair.from, pair.to, pair.was, pair.is) {
				continue
			}
			if err := heirs.add(pair); err != nil {
				return nil, err
			}
		}
	}
	return heirs, nil
}

// inputPair is an input of the old version, and one of the new that reads some of the same subjects.
type inputPair struct {
	from, to stageOutline
	was, is  inputOutline
}

// overlappingInputs returns the pairs that keep their topic's name before the others.
func overlappingInputs(old, next outline) (pairs []inputPair) {
	var renamed []inputPair
	for _, to := range next.Stages {
		for _, is := range to.subscriptions() {
			for _, from := range old.Stages {
				for _, was := range from.subscriptions() {
					switch pair := (inputPair{from, to, was, is}); {
					case !was.overlaps(is), plan.IsLookupTopic(was.Topic) != plan.IsLookupTopic(is.Topic):
					case was.Topic == is.Topic:
						pairs = append(pairs, pair)
					case !old.reads(is.Topic) || !next.reads(was.Topic): // or else the two merely overlap, in both versions
						renamed = append(renamed, pair)
					}
				}
			}
		}
	}
	return append(pairs, renamed...)
}

func (o outline) reads(topic string) bool {
	return slices.ContainsFunc(o.Stages, func(s stageOutline) bool {
		return slices.ContainsFunc(s.subscriptions(), func(in inputOutline) bool { return in.Topic == topic })
	})
}

func shareReader(was, is inputOutline) bool {
	return slices.ContainsFunc(is.Readers, func(kernel string) bool { return slices.Contains(was.Readers, kernel) })
}

// add makes one input the heir of another, unless either is taken. Each subscription ends at a moment of its own, so it can have only one heir.
func (heirs succession) add(p inputPair) error {
	from, to := inputID{p.from.Name, p.was.Topic}, inputID{p.to.Name, p.is.Topic}
	heir, taken := heirs[from]
	for _, other := range heirs {
		taken = taken || other == to
	}
	switch {
	case heir == to:
	case taken && shareReader(p.was, p.is) && (p.was.Topic == p.is.Topic || p.from.Name != p.to.Name):
		return fmt.Errorf("kernels that read topic %s move from stage %s to stage %s, and others that read it do not move with them, so some messages would be missed or handled twice. %s",
			p.is.Topic, p.from.Name, p.to.Name, stopFirst)
	case taken:
	case p.from.Partitions != p.to.Partitions:
		return fmt.Errorf("topic %s passes from stage %s, with %s, to stage %s, with %d, so keys would change partitions. %s",
			p.is.Topic, p.from.Name, quantity.Count(p.from.Partitions, "partition"), p.to.Name, p.to.Partitions, stopFirst)
	case p.to.Partitions > 1 && p.was.keying() != p.is.keying():
		return fmt.Errorf("topic %s has its key in %s here and in %s there, so messages would change partitions. %s",
			p.is.Topic, cmp.Or(p.is.Key, p.is.Subject), cmp.Or(p.was.Key, p.was.Subject), stopFirst)
	default:
		heirs[from] = to
	}
	return nil
}
