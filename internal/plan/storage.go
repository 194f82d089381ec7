package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/names"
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
var systemTokens = []string{names.Root, inboxToken, "$JS", "$JSC", "$KV", "$O", "$SYS", "$SRV", "$NRG", "$MQTT"}

// newStorage returns nil unless the pipeline is durable. It leaves the subjects for [builder.planStreamSubjects].
func (b *builder) newStorage() *Storage {
	written := b.file.Storage
	s := &Storage{
		Replicas: b.count("replicas", written.V.Replicas, maxReplicas),
		MaxAge:   cmp.Or(b.duration("max_age", written.V.MaxAge, minAge), defaultMaxAge),
		MaxBytes: written.V.MaxBytes.V,
	}
	if written.V.MaxBytes.Set() && s.MaxBytes < minStored {
		b.errorf(written.V.MaxBytes.Pos, "max_bytes cannot be %s; write at least %s, or leave it out for no limit", quantity.FormatBytes(s.MaxBytes), quantity.FormatBytes(minStored))
	}
	if b.file.Durable.V {
		return s
	}
	// storage is allowed beside durable: false, so that a ${VAR} can turn durability on.
	if written.Set() && !b.file.Durable.Set() && !b.file.Faulty {
		b.errorf(written.Pos, "storage has no effect, because the pipeline is not durable; add durable: true, or remove it")
	}
	return nil
}

// streamFilter is a subject filter that a durable pipeline's stream must store for a topic.
type streamFilter struct {
	*topic
	filter string
}

func (s streamFilter) String() string {
	what := "output"
	if s.role == roleInput {
		what = "input"
	}
	return fmt.Sprintf("%s for %s %q", s.filter, what, s.Name.V)
}

// planStreamSubjects finds the subjects of a durable pipeline's stream.
func (b *builder) planStreamSubjects(plan *Plan) {
	var all []streamFilter
	for _, t := range b.topics {
		if t.Stream.Set() || t.Faulty || b.hasErrorAt(t.Subject.Pos) {
			continue
		}
		for _, filter := range t.streamFilters() {
			if s := (streamFilter{t, filter}); b.checkStorable(s) {
				all = append(all, s)
			}
		}
	}
	results := []string{plan.DeadSubject}
	for _, filter := range b.cover(all, "one stream cannot store") {
		if slices.ContainsFunc(all, func(s streamFilter) bool { return s.role == roleOutput && Matches(filter, s.filter) }) {
			results = append(results, filter)
		} else if !slices.ContainsFunc(all, func(s streamFilter) bool { return s.filter == filter && b.takesRequests(s.topic) }) {
			plan.Storage.Captured = append(plan.Storage.Captured, filter)
		}
	}
	plan.Storage.Results = Cover(results)
	b.checkRequestsNotStored(plan, all)
	for _, stage := range b.stages {
		b.cover(slices.DeleteFunc(slices.Clone(all), func(s streamFilter) bool {
			return !slices.ContainsFunc(b.stageInputs, func(source *stageInput) bool { return source.topic == s.topic && source.stage == stage })
		}), "one stage cannot read from its stream")
	}
}

// checkStorable refuses a filter that matches subjects of NATS itself, or of a user's stream.
func (b *builder) checkStorable(s streamFilter) bool {
	const cannot = "a durable pipeline cannot store %s"
	switch first, _, _ := strings.Cut(s.filter, "."); {
	case first == "*" || first == ">":
		b.errorf(s.Subject.Pos, cannot+", which would take in the subjects of NATS itself, such as $JS.> and _INBOX.>; start it with a fixed token", s)
	case s.role == roleInput && s.streamOfBucket() != "":
		b.errorf(s.Subject.Pos, cannot+", because the bucket does; add %s to read it from there", s, s.streamOfBucket())
	case s.role == roleInput && first+"." == names.KVSubjectPrefix:
		b.errorf(s.Subject.Pos, cannot+", because buckets do; read one bucket, with subject: $KV.BUCKET.{key} and stream: KV_BUCKET", s)
	case slices.Contains(systemTokens, first):
		b.errorf(s.Subject.Pos, cannot+", because subjects under %s.> are reserved; start it with another token", s, first)
	default:
		i := slices.IndexFunc(b.topics, func(t *topic) bool {
			return t.role == roleInput && t.Stream.Set() && t.template != nil && overlaps(s.filter, t.template.Filter())
		})
		if i < 0 {
			return true
		}
		other, advice := b.topics[i], " before the key"
		if s.role == roleInput {
			advice = ", or add stream: " + other.Stream.V + " here too"
		}
		b.errorf(s.Subject.Pos, cannot+", because it overlaps %s, which stream %s holds for input %q (line %d); make them differ in a fixed token%s",
			s, other.template.Filter(), other.Stream.V, other.Name.V, other.Subject.Pos.Line, advice)
	}
	return false
}

// cover returns the filters that no other covers. It refuses two of those that overlap, as a server would.
func (b *builder) cover(all []streamFilter, cannot string) []string {
	filters := Cover(namesOf(all, func(s streamFilter) string { return s.filter }))
	var kept []streamFilter
	for _, s := range all {
		if !slices.Contains(filters, s.filter) || slices.ContainsFunc(kept, func(k streamFilter) bool { return k.filter == s.filter }) {
			continue
		}
		if i := slices.IndexFunc(kept, func(k streamFilter) bool { return overlaps(k.filter, s.filter) }); i >= 0 && !b.hasErrorAt(s.Subject.Pos) {
			b.errorf(s.Subject.Pos, "%s both %s and %s (line %d), because they overlap and neither covers the other; make them differ in a fixed token",
				cannot, s, kept[i], kept[i].Subject.Pos.Line)
		}
		kept = append(kept, s)
	}
	return filters
}

// streamFilters returns filters that match all that an input reads or an output can publish. They are
// exact, unless a key of any number of tokens stands before another token, which no filter can say.
func (t *topic) streamFilters() []string {
	switch {
	case t.role == roleInput && t.template != nil:
		return []string{t.template.Filter()}
	case t.output == nil:
		return nil
	}
	var filters []string
	for _, in := range t.inputs {
		if in.template != nil {
			filters = append(filters, t.filterFrom(in))
		}
	}
	return Cover(filters)
}

// filterFrom returns the filter of what an output publishes for the keys of one input.
func (t *topic) filterFrom(in *topic) string {
	key := in.template.Filter()
	switch {
	case t.usesKeyParts():
		if slices.Contains(in.keyParts(), wholeKey) {
			return t.template.Filter()
		}
		key = anyTokens(len(in.keyParts()))
	case t.rekeyed || in.Key.Set():
		key = ">"
	case len(in.template.Names()) > 0:
		key = anyTokens(len(in.template.Names()))
	}
	tokens := strings.Split(strings.Replace(t.template.String(), "{"+wholeKey+"}", key, 1), ".")
	open := false
	for i, token := range tokens {
		if open = open || token == ">"; open || token[0] == '{' {
			tokens[i] = "*"
		}
	}
	if open {
		tokens[len(tokens)-1] = ">"
	}
	return strings.Join(tokens, ".")
}

func anyTokens(count int) string { return "*" + strings.Repeat(".*", count-1) }
