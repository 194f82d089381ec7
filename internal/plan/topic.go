package plan

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/topics"
)

// topic is a topic of the file with what the builder has learned about it.
type topic struct {
	*config.Topic
	template *topics.Template // nil if it has no subject, or a wrong one
	format   codec.Format
	times    codec.TimeFormat
	from, to *kernelNode // set if it was made for a direct link between these two, and is not in the file

	proto        *codec.ProtoMessage // of a protobuf topic, unless that has an error
	protoVersion string

	publishers, subscribers []*binding
	lookups                 []*lookupNode
	role                    role
	inputs                  []*topic // the input topics whose records can lead to it
	rekeyed                 bool     // a kernel on the way to it may call EmitKey

	maxHops  int
	inCycle  bool // it closes a cycle between kernels
	readBack bool // it is an output that an input reads back as feedback, or such an input

	output *topics.Output // the subject of an output, if it is valid
}

// role is what a topic is for, which follows from its subject and from who publishes it.
type role uint8

const (
	roleUnknown role = iota // an error hides what the topic is for
	roleInput               // read from NATS
	roleInner               // between kernels only
	roleOutput              // published to NATS, or sent as a reply
)

func (b *builder) newTopic(entry *config.Topic) *topic {
	b.checkName("topic", entry.Name)
	t := &topic{Topic: entry, maxHops: cmp.Or(b.count("max_hops", entry.MaxHops, maxHops), defaultMaxHops)}
	if entry.MaxHops.Set() && !entry.Feedback.Set() && !entry.Faulty {
		b.errorf(entry.MaxHops.Pos, "max_hops has no effect, because topic %q is not feedback; remove it", entry.Name.V)
	}
	var err error
	t.times = b.timeFormat(entry.TimeFormat.V)
	if t.format, err = codec.ParseFormat(entry.Codec.V); err != nil {
		b.errorf(entry.Codec.Pos, "%v", err)
	}
	if entry.Records.Set() && entry.Records.V == "" {
		b.errorf(entry.Records.Pos, "records is empty; remove it")
	}
	if !entry.Subject.Set() || b.refuseMQTTFilter(entry.Subject) {
		return t
	}
	if t.template, err = topics.Parse(entry.Subject.V); err != nil {
		b.errorf(entry.Subject.Pos, "%q is not a subject: %v", entry.Subject.V, err)
		return t
	}
	for _, name := range t.template.Names() {
		if suggest.Edits(name, "partition") <= 1 {
			b.errorf(entry.Subject.Pos, "{%s} looks like a misspelt {partition}; write {partition} or, if it is a part of the key, give it another name", name)
		} else if _, near := suggest.Closest(name, []string{"partition"}); near {
			b.warnf(entry.Subject.Pos, "{%s} is a part of the key; did you mean {partition}?", name)
		}
	}
	return t
}

// checkRole decides from a topic's bindings and subject what it is for.
func (b *builder) checkRole(t *topic) {
	published, subscribed := len(t.publishers) > 0, len(t.subscribers)+len(t.lookups) > 0
	switch {
	case published && (t.Subject.Set() || t.Reply.V):
		t.role = roleOutput
	case !published && subscribed && t.Subject.Set():
		t.role = roleInput
	case t.Faulty:
	case published:
		t.role = roleInner
		if from := t.publishers[0]; !subscribed && !b.wiringBroken && from.port != noPort {
			b.errorf(t.Name.Pos, "topic %q has no subject and no subscriber, so its records would be lost; give it either, or remove it here and under publishes, where {%s: []} discards a port's records",
				t.Name.V, from.kernel.outputs().ports[from.port])
		}
	case b.wiringBroken:
	case subscribed:
		b.errorf(t.Name.Pos, "nothing feeds topic %q; give it a subject to read from NATS, or list it under a kernel's publishes", t.Name.V)
	default:
		b.errorf(t.Name.Pos, "no kernel uses topic %q; list it under a kernel's subscribes or publishes, or remove it", t.Name.V)
	}
	if t.role == roleOutput || t.role == roleInner || t.role == roleInput && !b.wiringBroken {
		b.checkOptions(t)
	}
	if t.role == roleInput || t.role == roleOutput {
		b.checkTimeFormat(t)
		b.loadProto(t)
	}
	if t.role == roleInput {
		b.checkFieldPaths(t)
		b.checkStream(t)
		b.checkLookupTopic(t)
		b.checkEventTime(t)
		b.checkDeletesHaveAKey(t)
	}
}

// checkOptions refuses each setting that would have no effect on a topic of its role.
func (b *builder) checkOptions(t *topic) {
	options := []struct {
		key               string
		pos               config.Pos
		set               bool
		onInput, onOutput bool
	}{
		{"key", t.Key.Pos, t.Key.Set(), true, false},
		{"records", t.Records.Pos, t.Records.Set(), true, t.format == codec.Protobuf},
		{"stream", t.Stream.Pos, t.Stream.Set(), true, false},
		{"start", t.Start.Pos, t.Start.Set(), true, false},
		{"codec", t.Codec.Pos, t.Codec.Set(), true, true},
		{"proto", t.Proto.Pos, t.Proto.Set(), true, true},
		{"fields", t.Fields.Pos, t.Fields.Set(), true, true},
		{"time_format", t.TimeFormat.Pos, t.TimeFormat.Set(), true, true},
		{"stamp", t.Stamp.Pos, t.Stamp.Set(), false, true},
		{"batch", t.Batch.Pos, t.Batch.Set(), false, true},
		{"keep", t.Keep.Pos, t.Keep.Set(), false, true},
		{"reply", t.Reply.Pos, t.Reply.V, false, true},
	}
	if t.role == roleInput && t.Feedback.V {
		b.errorf(t.Feedback.Pos, "feedback is for topics that a kernel publishes, but none publishes %q; remove it, or move it to the topic that closes a cycle", t.Name.V)
	}
	if t.role != roleInput && t.EventTime.Set() {
		b.errorf(t.EventTime.Pos, "event_time is for inputs, but kernel %q publishes topic %q, whose records inherit their times; move it to the input that leads here",
			t.publishers[0].kernel.Name.V, t.Name.V)
	}
	for _, o := range options {
		switch {
		case !o.set:
		case t.role == roleInput && !o.onInput:
			b.errorf(o.pos, "%s is for outputs, but no kernel publishes topic %q; move it to the topic that holds the results", o.key, t.Name.V)
		case t.role != roleInput && !o.onOutput && o.key == "records":
			b.errorf(o.pos, "records is for inputs, but kernel %q publishes topic %q; remove it", t.publishers[0].kernel.Name.V, t.Name.V)
		case t.role != roleInput && !o.onOutput && o.key != "key":
			b.errorf(o.pos, "%s is for inputs, but kernel %q publishes topic %q; remove it, and write durable: true at the top level to store results",
				o.key, t.publishers[0].kernel.Name.V, t.Name.V)
		case t.role != roleInput && !o.onOutput:
			b.errorf(o.pos, "%s is for inputs, but kernel %q publishes topic %q, whose records inherit their keys; move it to the input, or call EmitKey in the kernel",
				o.key, t.publishers[0].kernel.Name.V, t.Name.V)
		case t.role == roleInner:
			b.errorf(o.pos, "%s has no effect, because topic %q has no subject and stays between kernels; remove it, or give the topic a subject", o.key, t.Name.V)
		}
	}
}

func portsOf(bindings []*binding) (list []Port) {
	for _, bind := range bindings {
		list = append(list, Port{Kernel: bind.kernel.Name.V, Port: bind.port})
	}
	return list
}

const maxStreamName = 255

var starts = []string{string(StartAll), string(StartNew), string(StartLastPerSubject)}

// start returns where an input's stream is read from, or nothing if it has none.
// The defaults are those of a JetStream consumer and of a bucket's watcher.
func (t *topic) start() Start {
	switch {
	case !t.Stream.Set():
		return ""
	case t.Start.Set():
		return Start(t.Start.V)
	case strings.HasPrefix(t.Stream.V, names.KVStreamPrefix):
		return StartLastPerSubject
	}
	return StartAll
}

// checkStream checks the stream and start of an input.
func (b *builder) checkStream(t *topic) {
	switch {
	case !t.Start.Set():
	case !slices.Contains(starts, t.Start.V):
		b.errorf(t.Start.Pos, "start cannot be %q; %s", t.Start.V, suggest.Instead(t.Start.V, starts))
	case !t.Stream.Set() && !t.Faulty:
		b.errorf(t.Start.Pos, "start has no effect, because input %q has no stream; add stream: NAME, or remove it", t.Name.V)
	}
	name := t.Stream.V
	bucket, isBucket := strings.CutPrefix(name, names.KVStreamPrefix)
	switch {
	case !t.Stream.Set():
		b.warnOfMissingStream(t)
	case name == "" || len(name) > maxStreamName || strings.ContainsFunc(name, unfitForStream):
		b.errorf(t.Stream.Pos, `%q cannot name a stream; write 1 to %d bytes with no white space and none of . * > / \`, name, maxStreamName)
	case name == names.Stream(b.file.Name.V):
		b.errorf(t.Stream.Pos, "%s is this pipeline's own stream; remove stream, since a durable pipeline stores its inputs there by itself", name)
	case t.template == nil:
	case t.template.Partitioned():
		b.errorf(t.Subject.Pos, "{partition} cannot share out a stream, whose history may have been numbered for another count; write * in its place, and each partition keeps its own keys")
	case isBucket && !strings.HasPrefix(t.Subject.V, names.KVSubjectPrefix):
		b.warnf(t.Subject.Pos, "stream %s is named like a bucket, which has no subject that %s matches; did you mean $KV.%s.%[2]s?", name, t.template, bucket)
	case !isBucket && strings.HasPrefix(t.Subject.V, names.KVSubjectPrefix+name+"."):
		b.errorf(t.Stream.Pos, "%s names the bucket; write its stream, %s%[1]s", name, names.KVStreamPrefix)
	}
}

// warnOfMissingStream warns of an input that reads a bucket's subjects on core NATS. A durable pipeline refuses that.
func (b *builder) warnOfMissingStream(t *topic) {
	if t.template == nil || t.template.Partitioned() || t.Faulty || b.file.Durable.V {
		return
	}
	if setting := t.streamOfBucket(); setting != "" {
		b.warnf(t.Subject.Pos, "input %q has no stream, so it misses all that is put in the bucket while no worker runs; add %s", t.Name.V, setting)
	}
}

// streamOfBucket returns the settings that make an input read the stream of the bucket that its subject names, or "" if it names none.
func (t *topic) streamOfBucket() string {
	for subjects, streams := range map[string]string{names.KVSubjectPrefix: names.KVStreamPrefix, names.ObjectSubjectPrefix: names.ObjectStreamPrefix} {
		rest, inBucket := strings.CutPrefix(t.template.Filter(), subjects)
		bucket, _, _ := strings.Cut(rest, ".")
		switch {
		case !inBucket || strings.ContainsFunc(bucket, unfitForStream):
		case t.EventTime.Set() && !t.Start.Set():
			return "stream: " + streams + bucket + " and start: all"
		default:
			return "stream: " + streams + bucket
		}
	}
	return ""
}

func unfitForStream(r rune) bool {
	return unicode.IsSpace(r) || !unicode.IsPrint(r) || strings.ContainsRune(`.*>/\`, r)
}
