package plan

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// digestInput is the bytes that a stage's digest is computed from: a list of texts, each after its length.
//
// These digests are stored in commits. Adding a text, or wording one otherwise, makes every stored pipeline
// look changed. So a new setting must add nothing unless the pipeline uses it.
type digestInput []byte

func (f *digestInput) add(texts ...string) {
	for _, text := range texts {
		*f = append(binary.LittleEndian.AppendUint32(*f, uint32(len(text))), text...)
	}
}

func (f *digestInput) numbers(name string, numbers ...int) {
	f.add(name, strings.Join(namesOf(numbers, strconv.Itoa), " "))
}

func (f *digestInput) list(name string, texts []string) {
	f.numbers(name, len(texts))
	f.add(texts...)
}

// part adds a name and its value, unless the value is empty.
func (f *digestInput) part(name, value string) {
	if value != "" {
		f.add(name, value)
	}
}

// layout adds where each value of a record lies, and its name on the wire. Names in Go do not count.
func (f *digestInput) layout(t *schema.Type) {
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
			if field.Present != nil {
				f.numbers("present", field.Present.Offset)
			}
			f.layout(field.Type)
		}
	default:
		f.add(schema.Scalar(t.Kind).Name)
	}
}

// links adds the layout of the records that the links carry.
func (f *digestInput) links(links []*Link, kept []string) {
	for _, l := range links {
		f.numbers("link", l.Number)
		if f.add(l.Topic); l.Broadcast {
			f.add("broadcast", strconv.FormatBool(l.Reports))
		}
		f.layout(l.Record)
	}
	if len(links) > 0 {
		f.list("kept", kept)
	}
}

// timing adds what decides the order and the times of a sorting stage's records.
func (f *digestInput) timing(s *Stage) {
	t := s.Timing
	f.list("time sources", namesOf(t.Sources, TimeSource.String))
	f.add("event time, idle, max_held", strconv.FormatBool(t.Event), t.Idle.String(), strconv.FormatInt(t.MaxHeld, 10))
	f.list("hears", namesOf(t.Hears, func(heard *Stage) string { return heard.Name }))
	f.list("needs time", namesOf(s.Inputs, func(in Input) string { return strconv.FormatBool(in.NeedsTime) }))
}

// passesOnTickTimes reports whether the time of some tick's results can be seen by a kernel of the stage that depends on time, and beyond a link.
func (b *builder) passesOnTickTimes(stage *stageNode) (within, beyond bool) {
	var fed []*binding
	for _, e := range b.edges {
		if from := e.from.kernel; from.stage == stage && from.signature.Outputs[e.from.port].OnTick {
			if beyond = beyond || e.crosses(); !e.crosses() {
				fed = append(fed, e.to)
			}
		}
	}
	reached := b.kernelGraph(inExecutor).reach(fed...)
	return b.firstOf(reached, (*kernelNode).dependsOnTime) != nil, beyond || slices.ContainsFunc(b.edges, func(e *edge) bool { return e.crosses() && reached[e.from.kernel] })
}

// digestStage sets a stage's digests in a complete plan.
func (b *builder) digestStage(p *Plan, stage *stageNode) {
	var wiring digestInput
	wiring.links(stage.LinksIn, p.Kept)
	for _, l := range stage.LinksIn {
		if l.From.Timing.Event && !l.Feedback { // its records' baggage has a prefix
			wiring.numbers("event time", l.Number)
		}
	}
	if stage.Wiring = digest(wiring); p.Storage == nil {
		return
	}

	described := b.describeStage(p, stage, b.describeKernel)
	within, beyond := b.passesOnTickTimes(stage)
	underRules := func(revision int) string {
		behaviour := slices.Clone(described)
		behaviour.numbers("rules", revision)
		if within || beyond {
			behaviour.add("tick results", "within their period")
		}
		if stage.Timing.Sorts() {
			behaviour.timing(stage.Stage)
		}
		return digest(behaviour)
	}
	stage.Earlier.Change = changeOfTime(stage.Stage, within)
	stage.Behaviour, stage.Earlier.Revision2 = underRules(rulesRevision), underRules(2)
	stage.Earlier.Behaviour = digest(b.describeStage(p, stage, stage.Earlier.describeKernel(b)))
}

// describeStage lists all in a pipeline that decides a stage's results.
func (b *builder) describeStage(p *Plan, stage *stageNode, describeKernel func(*kernelNode, func(part, value string))) (f digestInput) {
	f.links(stage.LinksIn, p.Kept)
	f.add("max_drift", strconv.FormatInt(int64(p.MaxDrift), 10))
	f.numbers("partitions", stage.Partitions)
	for _, in := range stage.Inputs {
		f.add("input", in.Topic, strconv.FormatBool(in.Returns))
		b.topic(in.Name()).describe(f.part)
		f.numbers("rings", in.Rings...)
		f.numbers("max bytes", in.MaxBytes)
		if in.Replies {
			f.add("requests", strconv.FormatBool(in.OneRecord))
		}
		for _, dividing := range in.OnePartitionOf {
			f.numbers("one partition of", dividing.Partitions)
		}
	}
	for _, s := range b.stageInputs {
		if s.stage == stage {
			f.list("keep", slices.Compact(slices.Sorted(slices.Values(b.inputSpec(s.topic, s).Keep))))
		}
	}

	// The numbers of a kernel's rings count, since they break ties between messages of one origin and stamp.
	for _, k := range stage.kernels {
		f.add("kernel", k.Name.V)
		describeKernel(k, f.part)
		for _, in := range k.planned.Inputs {
			f.numbers("reads", in.Ring, in.Port)
		}
		f.numbers("writes", k.planned.Outputs...)
	}

	for _, out := range stage.Outputs {
		t := b.topic(out.Topic)
		f.add("output", out.Topic)
		t.describe(f.part)
		f.numbers("max bytes, hops", out.MaxBytes, out.MaxHops)
		if t.usesKeyParts() {
			f.list("key parts", t.inputs[0].keyParts())
		}
	}
	f.links(stage.LinksOut, p.Kept)
	for _, l := range stage.LinksOut {
		f.add("to", l.To.Name, strconv.FormatBool(l.Keeps))
		f.numbers("ring, partitions, hops", l.FromRing, l.To.Partitions, l.MaxHops)
		if l.Requests {
			f.add("requests")
		}
	}
	return f
}

func (b *builder) topic(name string) *topic {
	return b.topics[slices.IndexFunc(b.topics, func(t *topic) bool { return t.Name.V == name })]
}
