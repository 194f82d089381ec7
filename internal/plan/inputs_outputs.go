package plan

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// planOutputs makes an output of each topic that leaves, in each stage that publishes it.
func (b *builder) planOutputs() {
	for _, t := range b.topics {
		if t.role != roleOutput || t.lacksMessage() {
			continue
		}
		b.checkProtoOutput(t)
		out := Output{
			Topic:   t.Name.V,
			Subject: t.output,
			Format:  t.format,
			Stamp:   t.Stamp.V || !t.Stamp.Set(),
			Batch:   b.count("batch", t.Batch, maxBatch),
			Keeps:   len(t.Keep.V) > 0,
			Reply:   t.Reply.V,
		}
		if t.readBack {
			out.MaxHops = t.maxHops
		}
		for _, bind := range withKnownPorts(t.publishers) {
			encoder, err := codec.NewOutput(outputSpec(t, bind))
			if err != nil {
				b.specError(t, err, append(bind.publishedRecord().WireNames(), t.kept()...))
			}
			out.MaxBytes = b.sharedByteLimit(outputLimit, t.publishers, bind.kernel.stage)
			bind.kernel.stage.route(bind, out, encoder)
		}
	}
}

// route sends a ring's records to an output. Call it for all of one output's rings in a row, so that the output is listed once.
func (stage *stageNode) route(from *binding, to Output, encoder *codec.Output) {
	ring := from.ring()
	stage.Outputs = slices.Compact(append(stage.Outputs, to))
	stage.Graph.Rings[ring].Egress = true
	stage.Routes[ring] = append(stage.Routes[ring], Route{Output: len(stage.Outputs) - 1, Codec: encoder, Record: from.publishedRecord()})
}

// outputSpec returns the encoder's spec for one publisher of a topic. It leaves out the entries under
// fields that name a field of another publisher's record.
func outputSpec(t *topic, publisher *binding) codec.OutputSpec {
	spec := codec.OutputSpec{Format: t.format, Proto: t.proto, Type: publisher.publishedRecord(), Fields: toMap(t.Fields.V), Times: t.times, Keep: t.kept(), Records: t.Records.V}
	maps.DeleteFunc(spec.Fields, func(field, _ string) bool {
		mayEmit := func(bind *binding) bool { return bind.port == noPort || bind.publishedRecord().Field(field) != nil }
		return !mayEmit(publisher) && slices.ContainsFunc(t.publishers, mayEmit)
	})
	return spec
}

func (t *topic) kept() []string {
	return namesOf(t.Keep.V, func(v config.Value[string]) string { return v.V })
}

func (b *builder) keptFields() []string {
	var fields []string
	for _, t := range b.topics {
		fields = append(fields, t.kept()...)
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

const emptyKey = "key is empty; write the name of the payload's field that holds the key, or leave it out"

// planInputs adds an [Input] to each stage for each topic that it reads from NATS.
func (b *builder) planInputs() {
	for _, s := range b.stageInputs {
		in := Input{Topic: s.Name.V, Subject: s.template, Format: s.format, KeyInPayload: s.Key.Set(), Replies: s.requests != nil, Returns: s.readBack, Mapping: b.mapping(s)}
		if !b.opts.WithoutJetStream {
			in.Stream, in.Start, in.FillsLookups = s.Stream.V, s.start(), b.fillsLookups(s)
		}
		in.MaxBytes = b.sharedByteLimit(inputLimit, s.readers, s.stage)
		in.EventTime, in.NeedsTime = s.eventTime(), b.firstOf(s.reaches, (*kernelNode).dependsOnTime) != nil
		if in.Replies {
			in.OneRecord, in.OnePartitionOf = s.requests.oneRecord || s.requests.answer.holdsOneRecord(), s.requests.dividing()
		}
		b.checkEventTimeReaders(s, in.Replies)
		if s.Key.Set() && s.Key.V == "" {
			b.errorf(s.Key.Pos, emptyKey)
		}
		if !s.Faulty && !s.lacksMessage() && !b.wiringBroken && len(withKnownPorts(s.subscribers)) == len(s.subscribers) {
			b.compileInput(s, &in)
			s.stage.Inputs = append(s.stage.Inputs, in)
		}
	}
}

// compileInput makes the decoder of an input, which fills its subscribers' records and the fields that outputs keep.
func (b *builder) compileInput(s *stageInput, in *Input) {
	// Check the topic's settings against its readers in all stages. Then compile for this stage, which may read only some fields.
	whole := b.inputSpec(s.topic, slices.DeleteFunc(slices.Clone(b.stageInputs), func(other *stageInput) bool { return other.topic != s.topic })...)
	whole.Views = append(whole.Views, s.lookupViews()...)
	if _, err := codec.NewInput(whole); err != nil {
		b.specError(s.topic, err, fieldsRead(whole))
		return
	}
	spec := b.inputSpec(s.topic, s)
	in.Codec = b.newDecoder(s.topic, spec)
	for _, v := range s.views {
		in.Rings = append(in.Rings, v.ring)
		if v.Type.HasDeleted() {
			in.DeleteRings = append(in.DeleteRings, v.ring)
		}
	}
	in.Keeps = len(spec.Keep) > 0
}

func (b *builder) inputSpec(t *topic, sources ...*stageInput) codec.InputSpec {
	spec := codec.InputSpec{Format: t.format, Proto: t.proto, Fields: toMap(t.Fields.V), Key: t.Key.V, Records: t.Records.V, Time: t.EventTime.V.Field.V, Times: t.times}
	for _, s := range sources {
		for _, v := range s.views {
			spec.Views = append(spec.Views, v.View)
		}
		for _, out := range b.outputsOf(s.reaches) {
			spec.Keep = append(spec.Keep, out.kept()...)
		}
	}
	return spec
}

// fieldsRead returns the fields of its topic that spec reads.
func fieldsRead(spec codec.InputSpec) []string {
	fields := append([]string{spec.Key, spec.Time}, spec.Keep...)
	for _, v := range spec.Views {
		for _, name := range v.Type.WireNames() {
			fields = append(fields, cmp.Or(v.Rename[name], name))
		}
	}
	return fields
}

// outputsOf returns the output topics that any of the given kernels publishes.
func (b *builder) outputsOf(kernels map[*kernelNode]bool) []*topic {
	return slices.DeleteFunc(slices.Clone(b.topics), func(t *topic) bool { return t.role != roleOutput || !anyPublishes(kernels, t) })
}

// specError reports a codec's refusal of a topic at the setting that caused it.
func (b *builder) specError(t *topic, err error, fields []string) {
	pos, cause := t.Name.Pos, err.Error()
	if spec, ok := errors.AsType[*codec.SpecError](err); ok {
		cause = spec.Cause
		if meant, near := suggest.Closest(spec.Name, fields); near && spec.Option == "fields" && !slices.Contains(fields, spec.Name) {
			cause += "; did you mean " + meant + "?"
		}
		pos = cmp.Or(b.findSetting(t, spec.Option, spec.Name), pos)
	}
	b.errorf(pos, "topic %q: %s", t.Name.V, cause)
}

// findSetting returns the place of an option or of its named entry, or else the zero Pos.
func (b *builder) findSetting(t *topic, option, name string) config.Pos {
	switch option {
	case "codec":
		return t.Codec.Pos
	case "records":
		return t.Records.Pos
	case "proto":
		return t.Proto.V.Message.Pos
	case "key":
		return t.Key.Pos
	case "event_time":
		return t.EventTime.V.Field.Pos
	case "fields":
		for _, p := range t.Fields.V {
			if p.Key.V == name {
				return p.Key.Pos
			}
		}
		return t.Fields.Pos
	case "keep":
		for _, out := range b.topics {
			for _, field := range out.Keep.V {
				if (out == t || slices.Contains(out.inputs, t)) && (field.V == name || name == "") {
					return field.Pos
				}
			}
		}
	}
	return config.Pos{}
}

// newDecoder compiles spec with only those of the topic's fields that it reads. It returns nil after an error.
func (b *builder) newDecoder(t *topic, spec codec.InputSpec) *codec.Input {
	needed := fieldsRead(spec)
	maps.DeleteFunc(spec.Fields, func(field, _ string) bool { return !slices.Contains(needed, field) })
	decoder, err := codec.NewInput(spec)
	if err != nil {
		b.specError(t, err, needed)
		return nil
	}
	return decoder
}
