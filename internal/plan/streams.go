package plan

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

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
	case name == "" || len(name) > maxStreamName || strings.ContainsFunc(name, unfitForStream):
		b.errorf(t.Stream.Pos, `%q cannot name a stream; write 1 to %d bytes with no white space and none of . * > / \`, name, maxStreamName)
	case name == names.Stream(b.file.Name.V):
		b.errorf(t.Stream.Pos, "%s is this pipeline's own stream; remove stream, since a durable pipeline stores its inputs there by itself", name)
	case t.template == nil:
	case t.template.Partitioned():
		b.errorf(t.Subject.Pos, "{partition} cannot share out a stream, whose history may have been numbered for another count; write * in its place, and each partition keeps its own keys")
	case isBucket && !strings.HasPrefix(t.Subject.V, names.KVSubjectPrefix):
		b.warnf(t.Subject.Pos, "stream %s is named like a bucket, which has no subject that %s matches; did you mean $KV.%s.%[2]s?", name, t.template, bucket)
	case isBucket && t.Key.Set():
		b.warnf(t.Key.Pos, "a delete from bucket %s has no payload, so it has no key either; name the key in the subject, as in $KV.%[1]s.{key}", bucket)
	case !isBucket && strings.HasPrefix(t.Subject.V, names.KVSubjectPrefix+name+"."):
		b.errorf(t.Stream.Pos, "%s names the bucket; write its stream, %s%[1]s", name, names.KVStreamPrefix)
	}
}

func unfitForStream(r rune) bool {
	return unicode.IsSpace(r) || !unicode.IsPrint(r) || strings.ContainsRune(`.*>/\`, r)
}

// checkStreamReaders checks what an input with a stream leads to: it cannot be answered, and its history distorts ticks and ttl.
func (b *builder) checkStreamReaders(s *stageInput, answered bool) {
	if !s.Stream.Set() {
		return
	}
	if answered && !b.file.Durable.V {
		b.errorf(s.Stream.Pos, "input %q feeds a reply, but a stream does not keep where a request's answer goes; remove stream, or publish the answer to a subject, with keep: [id]", s.Name.V)
	}
	i := slices.IndexFunc(b.kernels, func(k *kernelNode) bool { return s.reaches[k] && (k.Tick.Set() || k.TTL.Set()) })
	if i < 0 || s.start() != StartAll {
		return
	}
	k, timer := b.kernels[i], "tick"
	if !k.Tick.Set() {
		timer = "ttl"
	}
	b.warnf(s.Stream.Pos, "start: all feeds the %s of kernel %q, whose time is when a message is read, so the history of %s seems to happen at once; write start: new, or let the kernel go by a time in the message",
		timer, k.Name.V, s.Stream.V)
}
