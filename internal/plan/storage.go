package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// Bounds and defaults of a durable pipeline's stream.
const (
	maxReplicas   = 5
	minAge        = time.Second
	minStored     = 1 << 20
	defaultMaxAge = 7 * 24 * time.Hour
)

// systemTokens start the subjects of NATS itself and of every pipeline. A stream that took them would answer their requests.
var systemTokens = []string{"ring", "_INBOX", "$JS", "$JSC", "$KV", "$O", "$SYS", "$SRV", "$NRG", "$MQTT"}

// StreamName returns the name of a durable pipeline's stream.
func StreamName(pipeline string) string { return "RING_" + pipeline }

// newStorage returns nil unless the pipeline is durable. It leaves the subjects for [builder.planStored].
func (b *builder) newStorage() *Storage {
	written := b.file.Storage
	s := &Storage{
		Replicas: cmp.Or(b.count("replicas", written.V.Replicas, maxReplicas), 1),
		MaxAge:   cmp.Or(b.duration("max_age", written.V.MaxAge, minAge), defaultMaxAge),
		MaxBytes: written.V.MaxBytes.V,
	}
	if written.V.MaxBytes.Set() && s.MaxBytes < minStored {
		b.errorf(written.V.MaxBytes.Pos, "max_bytes cannot be %s; write at least %s, or leave it out for no limit", quantity.FormatBytes(s.MaxBytes), quantity.FormatBytes(minStored))
	}
	if b.file.Durable.V {
		return s
	}
	// Beside durable: false it is allowed, so that a variable can choose.
	if written.Set() && !b.file.Durable.Set() && !b.file.Faulty {
		b.errorf(written.Pos, "storage has no effect, because the pipeline is not durable; add durable: true, or remove it")
	}
	return nil
}

// stored is a filter that the pipeline's stream needs for a topic.
type stored struct {
	*topic
	filter string
}

func (s stored) String() string {
	what := "output"
	if s.role == input {
		what = "input"
	}
	return fmt.Sprintf("%s for %s %q", s.filter, what, s.Name.V)
}

// planStored finds the subjects of a durable pipeline's stream.
func (b *builder) planStored(plan *Plan) {
	var all []stored
	for _, t := range b.topics {
		if t.Reply.V && t.role == output {
			b.errorf(t.Reply.Pos, "a durable pipeline cannot reply, because JetStream answers a request as it stores it; publish the answer to a subject, with keep: [id], or remove durable")
		}
		if t.Stream.Set() || t.Faulty || b.refused(t.Subject.Pos) {
			continue
		}
		for _, filter := range t.storedAs() {
			if s := (stored{t, filter}); b.checkStorable(s) {
				all = append(all, s)
			}
		}
	}
	results := []string{plan.DeadSubject}
	for _, filter := range b.cover(all, "one stream cannot store") {
		if slices.ContainsFunc(all, func(s stored) bool { return s.role == output && Matches(filter, s.filter) }) {
			results = append(results, filter)
		} else {
			plan.Storage.Captured = append(plan.Storage.Captured, filter)
		}
	}
	plan.Storage.Results = Cover(results)
	for _, g := range b.groups {
		b.cover(slices.DeleteFunc(slices.Clone(all), func(s stored) bool {
			return !slices.ContainsFunc(b.sources, func(source *source) bool { return source.topic == s.topic && source.group == g })
		}), "one stage cannot read from its stream")
	}
}

// checkStorable refuses a filter that takes in what belongs to another stream, or to none.
func (b *builder) checkStorable(s stored) bool {
	const cannot = "a durable pipeline cannot store %s"
	tokens := strings.Split(s.filter, ".")
	switch first := tokens[0]; {
	case first == "*" || first == ">":
		b.errorf(s.Subject.Pos, cannot+", which would take in the subjects of NATS itself, such as $JS.> and _INBOX.>; start it with a fixed token", s)
	case first == "$KV" && s.role == input && len(tokens) > 2:
		b.errorf(s.Subject.Pos, cannot+", because the bucket does; add stream: KV_%s to read it from there", s, tokens[1])
	case slices.Contains(systemTokens, first):
		b.errorf(s.Subject.Pos, cannot+", because subjects under %s.> are reserved; start it with another token", s, first)
	default:
		i := slices.IndexFunc(b.topics, func(t *topic) bool {
			return t.role == input && t.Stream.Set() && t.template != nil && overlaps(s.filter, t.template.Filter())
		})
		if i < 0 {
			return true
		}
		other := b.topics[i]
		b.errorf(s.Subject.Pos, cannot+", because it overlaps %s, which stream %s holds for input %q (line %d); make them differ in a fixed token%s",
			s, other.template.Filter(), other.Stream.V, other.Name.V, other.Subject.Pos.Line, s.adviceForStream(other))
	}
	return false
}

func (s stored) adviceForStream(other *topic) string {
	if s.role == input {
		return ", or add stream: " + other.Stream.V + " here too"
	}
	return " before the key"
}

// cover returns the filters that no other covers. It refuses those that overlap even so, as a server would.
func (b *builder) cover(all []stored, cannot string) []string {
	filters := Cover(namesOf(all, func(s stored) string { return s.filter }))
	var kept []stored
	for _, s := range all {
		if !slices.Contains(filters, s.filter) || slices.ContainsFunc(kept, func(k stored) bool { return k.filter == s.filter }) {
			continue
		}
		if i := slices.IndexFunc(kept, func(k stored) bool { return overlaps(k.filter, s.filter) }); i >= 0 && !b.refused(s.Subject.Pos) {
			b.errorf(s.Subject.Pos, "%s both %s and %s (line %d), because they overlap and neither covers the other; make them differ in a fixed token",
				cannot, s, kept[i], kept[i].Subject.Pos.Line)
		}
		kept = append(kept, s)
	}
	return filters
}

// refused reports whether there is an error at pos.
func (b *builder) refused(pos config.Pos) bool {
	return slices.ContainsFunc(b.errs, func(e config.Error) bool { return e.Pos == pos })
}

// leaveJetStream makes a whole plan run on core NATS.
func (p *Plan) leaveJetStream() {
	p.Storage = nil
	for _, s := range p.Stages {
		for i := range s.Inputs {
			s.Inputs[i].Stream, s.Inputs[i].Start = "", ""
		}
	}
}
