package plan

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// facts is a run of texts that a digest stands for.
//
// These digests are stored in commits. To add a fact, or to spell one otherwise, makes every stored pipeline
// look changed; so the fact of a new setting must be left out unless the setting is used.
type facts []byte

func (f *facts) add(texts ...string) {
	for _, text := range texts {
		*f = append(binary.LittleEndian.AppendUint32(*f, uint32(len(text))), text...)
	}
}

func (f *facts) numbers(name string, numbers ...int) {
	f.add(name, strings.Join(namesOf(numbers, strconv.Itoa), " "))
}

func (f *facts) list(name string, texts []string) {
	f.numbers(name, len(texts))
	f.add(texts...)
}

// part adds a fact unless it is empty.
func (f *facts) part(name, value string) {
	if value != "" {
		f.add(name, value)
	}
}

// layout adds where each value of a record lies, and its name on the wire. Names in Go do not count.
func (f *facts) layout(t *schema.Type) {
	switch t.Kind {
	case schema.Array:
		f.numbers("array", t.Len)
		f.layout(t.Elem)
	case schema.Struct:
		f.numbers("struct", t.Size, len(t.Fields))
		for _, field := range t.Fields {
			f.numbers(field.Name, field.Offset)
			if field.Count != nil {
				f.numbers("count", field.Count.Offset)
			}
			f.layout(field.Type)
		}
	default:
		f.add(schema.Scalar(t.Kind).Name)
	}
}

// links adds how the records of some links lie in a frame.
func (f *facts) links(links []*Link, kept []string) {
	for _, l := range links {
		f.numbers("link", l.Number)
		f.add(l.Topic)
		f.layout(l.Record)
	}
	if len(links) > 0 {
		f.list("kept", kept)
	}
}

// digestStages sets Wiring and Behaviour in a plan that is whole.
func (b *builder) digestStages(p *Plan) {
	for _, g := range b.groups {
		var f facts
		f.links(g.LinksIn, p.Kept)
		g.Wiring = digest(f)

		f.add("max_drift", strconv.FormatInt(int64(p.MaxDrift), 10))
		f.numbers("partitions", g.Partitions)
		b.addInputs(&f, g)
		b.addKernels(&f, g)
		b.addOutputs(&f, g)
		f.links(g.LinksOut, p.Kept)
		for _, l := range g.LinksOut {
			f.add("to", l.To.Name, strconv.FormatBool(l.Keeps))
			f.numbers("ring, partitions, hops", l.FromRing, l.To.Partitions, l.MaxHops)
		}
		g.Behaviour = digest(f)
	}
}

func (b *builder) addInputs(f *facts, g *group) {
	for _, in := range g.Inputs {
		f.add("input", in.Topic, strconv.FormatBool(in.Returns))
		b.topic(in.Topic).describe(f.part)
		f.numbers("rings", in.Rings...)
		f.numbers("max bytes", in.MaxBytes)
	}
	for _, s := range b.sources {
		if s.group == g {
			f.list("keep", slices.Compact(slices.Sorted(slices.Values(b.inputSpec(s.topic, s).Keep))))
		}
	}
}

// addKernels adds the rings' numbers too, since they order messages of one origin and stamp.
func (b *builder) addKernels(f *facts, g *group) {
	for _, u := range g.units {
		f.add("kernel", u.Name.V)
		b.describeUnit(u, f.part)
		for _, in := range u.planned.Inputs {
			f.numbers("reads", in.Ring, in.Port)
		}
		f.numbers("writes", u.planned.Outputs...)
	}
}

func (b *builder) addOutputs(f *facts, g *group) {
	for _, out := range g.Outputs {
		t := b.topic(out.Topic)
		f.add("output", out.Topic)
		t.describe(f.part)
		f.numbers("max bytes, hops", out.MaxBytes, out.MaxHops)
		if t.placesParts() {
			f.list("key parts", t.inputs[0].keyParts())
		}
	}
}

func (b *builder) topic(name string) *topic {
	return b.topics[slices.IndexFunc(b.topics, func(t *topic) bool { return t.Name.V == name })]
}
