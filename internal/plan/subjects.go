package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/topics"
)

// wholeKey is the name by which an output's subject refers to the whole key.
const wholeKey = "key"

// outputSubject binds an output's named tokens to the parts of its inputs' keys.
// It returns nil if there is no subject, or after an error.
func (b *builder) outputSubject(t *topic) *topics.Output {
	if t.template == nil {
		return nil
	}
	var parts []string
	if t.usesKeyParts() {
		if parts = b.commonKeyParts(t); parts == nil {
			return nil
		}
	}
	subject, err := t.template.Output(parts)
	if err != nil {
		b.errorf(t.Subject.Pos, "kernel %q publishes topic %q, so it is an output, but %v", t.publishers[0].kernel.Name.V, t.Name.V, err)
	}
	return subject
}

// usesKeyParts reports whether an output's subject names a part of the key, such as {site}, and not only {key}.
func (t *topic) usesKeyParts() bool {
	return t.template != nil && slices.ContainsFunc(t.template.Names(), func(name string) bool { return name != wholeKey })
}

// commonKeyParts returns the names of the key's parts, or nil after an error. It refuses the output
// unless every input that feeds it has the parts that its subject names, and in the same positions.
func (b *builder) commonKeyParts(out *topic) (parts []string) {
	for i, in := range out.inputs {
		if in.template == nil || in.Faulty {
			return nil
		}
		own := in.keyParts()
		if i == 0 {
			parts = own
		}
		for _, name := range out.template.Names() {
			switch at := slices.Index(own, name); {
			case at < 0 && name != wholeKey:
				choices := namesOf(slices.Compact(append(own, wholeKey)), func(name string) string { return "{" + name + "}" })
				b.errorf(out.Subject.Pos, "input %q does not supply {%s}: its key is %s; %s",
					in.Name.V, name, in.describeKey(), suggest.Instead("{"+name+"}", choices))
				return nil
			case at != slices.Index(parts, name) || len(own) != len(parts):
				first := out.inputs[0]
				b.errorf(out.Subject.Pos, "{%s} is ambiguous: the key of input %q is %s, but that of %q is %s; write {key}, or give both keys one form",
					name, first.Name.V, first.describeKey(), in.Name.V, in.describeKey())
				return nil
			}
		}
	}
	return parts
}

// keyParts names the parts of an input's key. One from the payload is a single part, named as its field.
func (t *topic) keyParts() []string {
	if t.Key.Set() {
		return []string{t.Key.V}
	}
	return t.template.Names()
}

func (t *topic) describeKey() string {
	switch names := t.template.Names(); {
	case t.Key.Set():
		return "the payload's field " + t.Key.V
	case len(names) > 0:
		return "{" + strings.Join(names, "}.{") + "}"
	}
	return "the whole subject"
}

// bindSubjects makes the outputs' subjects. It refuses a pipeline that would read its
// own results without feedback, or whose topics could match its internal subjects.
func (b *builder) bindSubjects(plan *Plan) {
	dead, private := ownSubjects(plan)
	internal := names.Prefix(plan.Name)
	for _, t := range b.topics {
		if t.role == roleOutput {
			t.output = b.outputSubject(t)
		}
		touched := slices.IndexFunc(private, t.overlapsSubject)
		switch {
		case t.template == nil:
		case strings.HasPrefix(t.Subject.V, internal):
			b.errorf(t.Subject.Pos, "subjects under %s> belong to the pipeline itself; start this one with another token", internal)
		case t.output != nil && strings.HasPrefix(t.Subject.V, "{"):
			b.errorf(t.Subject.Pos, "%s starts with the key, so a sender would choose where results go; start it with a fixed token, as in %s", t.template, b.prefixedSubject(t))
		case t.role == roleInput && dead != nil && t.overlapsSubject(dead):
			b.errorf(t.Subject.Pos, "%s also matches the pipeline's dead letters on %s, which would be read again; start it with a fixed token other than ring", t.template, dead)
		case dead != nil && t.overlapsSubject(dead):
			b.errorf(t.Subject.Pos, "a key could turn %s into %s, where dead letters go; start it with a fixed token other than ring", t.template, dead)
		case touched >= 0:
			b.errorf(t.Subject.Pos, "%s can also match %s, where the pipeline's workers talk to each other; start it with a fixed token other than ring", t.template, private[touched])
		case t.output != nil:
			b.checkOutputSubject(t)
		}
		if t.Feedback.V && !t.inCycle && !t.readBack {
			also := ""
			if t.MaxHops.Set() {
				also = " and max_hops"
			}
			b.warnf(t.Feedback.Pos, "feedback has no effect, because topic %q is in no cycle; remove it%s", t.Name.V, also)
		}
	}
}

// ownSubjects returns the subject of dead letters, and those on which the pipeline's workers talk to each other.
// It leaves out any that an invalid name spoils, since that name has been reported already.
func ownSubjects(plan *Plan) (dead *topics.Template, private []*topics.Template) {
	if !safeName.MatchString(plan.Name) {
		return nil, nil
	}
	filters := []string{names.Lease(plan.Name), names.Control(plan.Name, "*"), names.Handover(plan.Name, "*")}
	for _, s := range plan.Stages {
		if len(s.LinksIn)+len(s.LinksOut) > 0 {
			filters = append(filters, names.LinkFilter(plan.Name, s.Name))
		}
	}
	for _, filter := range filters {
		if subject, err := topics.Parse(filter); err == nil {
			private = append(private, subject)
		}
	}
	dead, _ = topics.Parse(plan.DeadSubject)
	return dead, private
}

// overlapsSubject reports whether a topic can read or write a subject that filter matches.
func (t *topic) overlapsSubject(filter *topics.Template) bool {
	if t.role == roleInput && t.template != nil {
		return slices.ContainsFunc(t.filters(), filter.Overlaps)
	}
	return t.output != nil && t.canPublishTo(filter)
}

// prefixedSubject suggests a subject for an output that starts with the key: the same after the topic's name,
// and with more fixed tokens if an input would read that.
func (b *builder) prefixedSubject(out *topic) string {
	first := out.Name.V + "."
	starts := func(subject string) bool { return strings.HasPrefix(subject, first) }
	for starts(names.Prefix(b.file.Name.V)) || slices.ContainsFunc(b.topics, func(t *topic) bool { return starts(t.Subject.V) }) {
		first = "out_" + first
	}
	trial := *out
	isRead := func(in *topic) bool {
		return in.role == roleInput && in.template != nil && slices.ContainsFunc(in.filters(), trial.canPublishTo)
	}
	for subject := out.Subject.V; ; subject = "out." + subject {
		var err error
		if trial.template, err = topics.Parse(first + subject); err != nil { // it has grown too long
			return first + out.Subject.V
		}
		if trial.output = b.outputSubject(&trial); trial.output == nil || !slices.ContainsFunc(b.topics, isRead) {
			return first + subject
		}
	}
}

func (b *builder) checkOutputSubject(out *topic) {
	for _, in := range b.topics {
		switch {
		case in.role != roleInput || in.template == nil || !slices.ContainsFunc(in.filters(), out.canPublishTo):
		case out.Feedback.V:
			out.readBack, in.readBack = true, true
			b.checkReadBack(out, in)
		case !out.Faulty:
			orFeedback := ""
			if !out.Batch.Set() && out.format == in.format { // or checkReadBack would refuse it
				orFeedback = fmt.Sprintf(", or set feedback: true on %q", out.Name.V)
			}
			b.errorf(out.Subject.Pos, "output %q publishes to %s, which input %q reads as %s (line %d), so results would come back in; change one, so that they differ in a fixed token%s",
				out.Name.V, out.template, in.Name.V, in.template, in.Subject.Pos.Line, orFeedback)
		}
	}
}

// checkReadBack checks a feedback output that an input reads back from NATS.
func (b *builder) checkReadBack(out, in *topic) {
	for _, bind := range out.subscribers {
		if slices.ContainsFunc(in.subscribers, func(m *binding) bool { return m.kernel == bind.kernel && m.port == bind.port }) {
			b.errorf(bind.pos, "kernel %q would get each record of %q twice, because input %q reads it back from %s; subscribe to %[3]q alone, or make the subjects differ",
				bind.kernel.Name.V, out.Name.V, in.Name.V, out.template)
		}
	}
	if out.Batch.Set() {
		b.errorf(out.Batch.Pos, "input %q reads topic %q back, and each record needs a message of its own to count its hops; remove batch", in.Name.V, out.Name.V)
	}
	if out.format != in.format {
		b.errorf(out.Subject.Pos, "input %q reads topic %q back as %s, but it is written as %s; give both one codec", in.Name.V, out.Name.V, in.format, out.format)
	}
}

// canPublishTo reports whether an output can publish to a subject that filter matches.
func (t *topic) canPublishTo(filter *topics.Template) bool {
	return slices.ContainsFunc(t.inputs, func(in *topic) bool {
		if t.rekeyed || in.Key.Set() {
			return t.output.Reaches(filter, nil)
		}
		return in.template != nil && t.output.Reaches(filter, in.template)
	})
}
