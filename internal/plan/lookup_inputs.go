package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// lookupSuffix follows a topic's name in the Topic of an input that feeds lookups. No topic's own name has it,
// so such an input has a position, a queue group and copies in the log apart from those of the topic's subscribers.
const lookupSuffix = ":lookup"

// LookupInput is what sets an input that feeds lookups apart from one that kernels subscribe to.
// Every partition takes all of its records, on arrival, and none is a request.
//
// A record that several partitions and stages refuse is still one dead letter. Only partition 0 of a stage makes any.
type LookupInput struct {
	Source  string         // as in each target's [executor.Lookup]
	Targets []LookupTarget // one for each of the input's Rings and of its codec's views

	// Earlier are the decoders of the topic's other readers. If one of them refuses a record too, the dead letter is that reader's.
	Earlier []*codec.Input
	// ReportsFull is set on the input that feeds the topic's lookup with the lowest max_rows, and on one that feeds
	// vectors, which are refused for more reasons.
	ReportsFull bool
}

// LookupTarget is one lookup of a stage.
type LookupTarget struct {
	Kernel, Index int // in Graph.Kernels, and in that kernel's Lookups
	Row           *schema.Type
}

// Name returns the input's topic as the pipeline file names it.
func (in *Input) Name() string { return strings.TrimSuffix(in.Topic, lookupSuffix) }

// IsLookupTopic reports whether a stored name is the Topic of an input that feeds lookups.
func IsLookupTopic(topic string) bool { return strings.HasSuffix(topic, lookupSuffix) }

// LoadsLookups reports whether the input feeds lookups from a stream.
func (in *Input) LoadsLookups() bool { return in.Lookup != nil && in.Stream != "" }

// Reports says whether a partition makes the dead letter of a record, which the input's own decoder may have refused.
func (l *LookupInput) Reports(partition int, envelope *codec.Envelope, record []byte, refused bool) bool {
	if partition != 0 || !refused {
		return partition == 0 && l.ReportsFull
	}
	return !slices.ContainsFunc(l.Earlier, func(other *codec.Input) bool { return other.Refuses(envelope.Wrap(record)) })
}

// ReportsBadKeys says whether a partition makes the dead letter of a message that no reader finds a key in.
func (l *LookupInput) ReportsBadKeys(partition int) bool {
	return partition == 0 && len(l.Earlier) == 0
}

// lookupInput is an input topic as the lookups of one stage follow it.
type lookupInput struct {
	*topic
	stage   *stageNode
	targets []*lookupNode
	rings   []int
}

// assignLookupRings gives a ring to each of a stage's lookups that follows an input.
func (b *builder) assignLookupRings(stage *stageNode) {
	var inputs []*lookupInput
	for _, t := range b.topics {
		in := &lookupInput{topic: t, stage: stage, targets: slices.DeleteFunc(slices.Clone(t.lookups), func(l *lookupNode) bool { return l.kernel.stage != stage })}
		if t.role == roleInput && len(in.targets) > 0 {
			inputs = append(inputs, in)
		}
	}
	slices.SortFunc(inputs, func(x, y *lookupInput) int { return strings.Compare(x.Name.V, y.Name.V) })
	for _, in := range inputs {
		slices.SortFunc(in.targets, func(x, y *lookupNode) int {
			return cmp.Or(strings.Compare(x.kernel.Name.V, y.kernel.Name.V), x.index-y.index)
		})
		reloads := in.Stream.Set() && !b.opts.WithoutJetStream
		source := in.source(reloads)
		for _, l := range in.targets {
			ring := stage.addRing(executor.Ring{Record: l.def().Update, Trimmed: l.def().HoldsVectors()}) // any other row is stored whole
			l.planned().Source, l.planned().Reloads, in.rings = source, reloads, append(in.rings, ring)
			l.kernel.planned.Updates = append(l.kernel.planned.Updates, executor.Input{Ring: ring, Port: l.index, Projection: schema.Identity(l.def().Update)})
		}
	}
	b.lookupInputs = append(b.lookupInputs, inputs...)
}

// source returns the digest under which snapshots store the input's rows. For rows that can be loaded again, it covers all that decides them.
func (in *lookupInput) source(reloads bool) string {
	var f digestInput
	if f.add(in.Subject.V, in.Key.V); !reloads {
		return digest(f)
	}
	f.add(in.Name.V, in.Stream.V, string(in.loadFrom()), in.format.String(), describePairs(in.Fields.V))
	f.part("records", in.Records.V)
	f.part("proto", in.protoVersion)
	f.part("time_format", in.describeTimeFormat())
	for _, l := range in.targets {
		f.add(l.kernel.Name.V, l.def().Name, strconv.Itoa(l.planned().RowBound()), describePairs(l.entry.Rename.V))
		f.layout(l.def().Row)
		f.defaults(l.def().Row)
	}
	return digest(f)
}

// defaults adds what a record holds for the fields that a payload leaves out.
func (f *digestInput) defaults(t *schema.Type) {
	if t.Kind == schema.Array {
		f.defaults(t.Elem)
	}
	for _, field := range t.Fields {
		f.add(strconv.FormatBool(field.Optional), string(field.Default))
		f.defaults(field.Type)
	}
}

// loadFrom returns where the lookups of a topic with a stream start to read it. They need its history even if its subscribers do not.
func (t *topic) loadFrom() Start {
	switch start := t.start(); {
	case start != StartNew:
		return start
	case strings.HasPrefix(t.Stream.V, names.KVStreamPrefix):
		return StartLastPerSubject
	}
	return StartAll
}

func (in *lookupInput) views() (views []codec.View) {
	for _, l := range in.targets {
		views = append(views, codec.View{Type: l.def().Row, Rename: l.rename()})
	}
	return views
}

// lookupViews returns the rows of all the lookups that follow a topic.
func (t *topic) lookupViews() []codec.View { return (&lookupInput{targets: t.lookups}).views() }

// planLookupInputs adds the inputs that feed lookups, after each stage's others.
func (b *builder) planLookupInputs() {
	for _, t := range b.topics {
		if t.role != roleInput || len(t.lookups) == 0 || t.template == nil || t.Faulty || t.lacksMessage() || b.wiringBroken {
			continue
		}
		if whole := (codec.InputSpec{Format: t.format, Proto: t.proto, Fields: toMap(t.Fields.V), Key: t.Key.V, Records: t.Records.V, Views: t.lookupViews()}); len(t.subscribers) == 0 {
			if _, err := codec.NewInput(whole); err != nil {
				b.specError(t, err, fieldsRead(whole))
				continue
			}
		}
		b.planLookupsOf(t)
	}
}

func (b *builder) planLookupsOf(t *topic) {
	var earlier []*codec.Input
	for _, stage := range b.stages {
		for _, in := range stage.Inputs {
			if in.Topic == t.Name.V && in.Start != StartNew {
				earlier = append(earlier, in.Codec)
			}
		}
	}
	smallest := t.smallestLookup()
	reporting := []*stageNode{smallest.kernel.stage}
	if at := slices.IndexFunc(t.lookups, func(l *lookupNode) bool { return l.def().HoldsVectors() }); at >= 0 && !smallest.def().HoldsVectors() {
		reporting = append(reporting, t.lookups[at].kernel.stage)
	}
	for _, s := range b.lookupInputs {
		if s.topic != t {
			continue
		}
		decoder := b.newDecoder(t, codec.InputSpec{Format: t.format, Proto: t.proto, Fields: toMap(t.Fields.V), Key: t.Key.V, Records: t.Records.V, Times: t.times, Views: s.views()})
		if decoder == nil {
			return
		}
		in := Input{
			Topic: t.Name.V + lookupSuffix, Subject: t.template, Format: t.format, Codec: decoder, Rings: s.rings, DeleteRings: s.rings, KeyInPayload: t.Key.Set(),
			Lookup: &LookupInput{Source: s.targets[0].planned().Source, Earlier: slices.Clone(earlier), ReportsFull: slices.Contains(reporting, s.stage)},
		}
		if !b.opts.WithoutJetStream {
			in.Stream, in.Start = t.Stream.V, t.loadFrom()
		}
		for _, l := range s.targets {
			in.Lookup.Targets = append(in.Lookup.Targets, LookupTarget{Kernel: slices.Index(s.stage.kernels, l.kernel), Index: l.index, Row: l.def().Row})
		}
		s.stage.Inputs, earlier = append(s.stage.Inputs, in), append(earlier, decoder)
	}
}
