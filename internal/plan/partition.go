package plan

import (
	"slices"

	"github.com/ringbus/ringbus/topics"
)

// Mapping is an entry for the mappings block of a NATS server.
type Mapping struct {
	From string `json:"from"` // what clients publish to, such as sensors.*
	To   string `json:"to"`   // such as sensors.{{partition(4,1)}}.{{wildcard(1)}}
}

// Mappings returns those that the server needs for the inputs with {partition}, each once.
func (p *Plan) Mappings() []Mapping {
	var all []Mapping
	for _, s := range p.Stages {
		for _, in := range s.Inputs {
			if in.Mapping != nil && !slices.Contains(all, *in.Mapping) {
				all = append(all, *in.Mapping)
			}
		}
	}
	return all
}

// Filter returns the subject that one partition subscribes to.
func (in *Input) Filter(partition int) string {
	if in.Lookup != nil {
		return in.Subject.Filter()
	}
	return in.Subject.InPartition(partition).Filter()
}

// PartitionOf returns the partition that owns a key, as the server's partition() does:
// by the 32-bit FNV-1a hash of the key's tokens, joined with nothing between.
func (s *Stage) PartitionOf(key []byte) int {
	if s.Partitions == 1 {
		return 0
	}
	const offsetBasis, prime = 2166136261, 16777619
	hash := uint32(offsetBasis)
	for _, c := range key {
		if c != '.' {
			hash = (hash ^ uint32(c)) * prime
		}
	}
	return int(hash % uint32(s.Partitions))
}

// clientSubject returns the subject that clients publish an input's messages to: its own, without {partition}.
func (t *topic) clientSubject() *topics.Template {
	from, _ := t.template.Mapping(1)
	return from
}

// filters returns the subjects by which a message can get to an input.
func (t *topic) filters() []*topics.Template {
	return []*topics.Template{t.template, t.clientSubject()}
}

// mapping returns the server mapping that an input needs, or nil if its subject has no {partition}.
func (b *builder) mapping(s *stageInput) *Mapping {
	if s.template == nil || !s.template.Partitioned() || s.Stream.Set() {
		return nil
	}
	const byTokens = "{partition} lets the server route messages by the key in their subject"
	switch {
	case s.Key.Set():
		b.errorf(s.Key.Pos, "%s, but this key is in the payload; remove {partition}, and each partition reads all and keeps its own keys", byTokens)
	case len(s.template.Names()) == 0:
		b.errorf(s.Subject.Pos, "%s, but no token of %s is named as the key; write one such as sensors.{partition}.{key}", byTokens, s.template)
	default:
		b.checkMapping(s)
	}
	return s.mapping()
}

func (s *stageInput) mapping() *Mapping {
	from, to := s.template.Mapping(s.stage.Partitions)
	return &Mapping{From: from.Filter(), To: to}
}

// checkMapping refuses an input with {partition} whose server mapping conflicts with another input.
// A server rewrites each message's subject once, for all subscribers.
func (b *builder) checkMapping(s *stageInput) {
	for _, other := range b.stageInputs {
		if other == s || other.template == nil || !s.clientSubject().Overlaps(other.clientSubject()) {
			continue
		}
		switch routed := other.template.Partitioned(); {
		case !routed && !s.template.Overlaps(other.template):
			token := "*"
			if s.stage.Partitions == other.stage.Partitions && !other.Key.Set() && !other.Stream.Set() {
				token = "* or {partition}"
			}
			b.errorf(other.Subject.Pos, "input %q would miss messages to %s, which the server renames to %s for input %q; write %s in the same place here",
				other.Name.V, s.clientSubject(), s.template, s.Name.V, token)
		case !routed || *s.mapping() == *other.mapping() || slices.Index(b.stageInputs, other) > slices.Index(b.stageInputs, s):
		case s.stage.Partitions != other.stage.Partitions:
			b.errorf(s.Subject.Pos, "stage %q has %d partitions and stage %q has %d, but the server can fill {partition} into %s for only one count; give them the same, or let one read a topic that has * in its place",
				other.stage.Name, other.stage.Partitions, s.stage.Name, s.stage.Partitions, s.clientSubject())
		default:
			b.errorf(s.Subject.Pos, "a message could need the server's mapping for both %s and %s of input %q, but it gets only one; make the subjects the same, or differ in a fixed token",
				s.template, other.template, other.Name.V)
		}
	}
}
