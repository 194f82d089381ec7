package plan

import (
	"slices"

	"github.com/ringbus/ringbus/internal/natsx/names"
)

// inboxToken starts the reply subjects of most clients.
const inboxToken = "_INBOX"

// Requests returns the subjects on which a worker of a durable pipeline takes messages and appends them to the log: those of
// the inputs that lead to a reply. The stream does not store them as they are published, since it would answer a request itself.
// No two overlap, and none overlaps a subject of [Storage].
func (p *Plan) Requests() []string {
	var filters []string
	for _, st := range p.Stages {
		for i := range st.Inputs {
			if in := &st.Inputs[i]; p.Storage != nil && in.Replies && !MatchesAny(p.Storage.Results, in.Subject.Filter()) {
				filters = append(filters, in.Subject.Filter())
			}
		}
	}
	return Cover(filters)
}

// ReservedSubjects returns the filters of the subjects that a durable pipeline never answers on.
// A requester chooses its reply subject, and could otherwise use the worker's permissions to write to the log, an input or NATS itself.
func (p *Plan) ReservedSubjects() []string {
	var filters []string
	for _, token := range systemTokens {
		if token != inboxToken {
			filters = append(filters, token+".>")
		}
	}
	for _, st := range p.Stages {
		for i := range st.Inputs {
			in := &st.Inputs[i]
			if filters = append(filters, in.Subject.Filter()); in.Mapping != nil {
				filters = append(filters, in.Mapping.From)
			}
		}
	}
	return Cover(append(filters, p.Storage.Results...))
}

// StoredSubject returns the subject or filter under which a durable pipeline's log holds the messages of an input that has no Stream.
func (p *Plan) StoredSubject(subject string) string {
	if MatchesAny(p.Requests(), subject) {
		return names.RequestPrefix(p.Name) + subject
	}
	return subject
}

// MatchesAny reports whether one of the filters [Matches] a subject.
func MatchesAny(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return Matches(filter, subject) })
}

// checkRequestsNotStored refuses an input that leads to a reply, if the stream must store its subject for another topic.
// An input that reads feedback back may be stored, as long as requests have another way in.
func (b *builder) checkRequestsNotStored(plan *Plan, all []streamFilter) {
	answered := slices.DeleteFunc(slices.Clone(all), func(s streamFilter) bool { return !b.takesRequests(s.topic) })
	hasOtherWay := slices.ContainsFunc(answered, func(s streamFilter) bool { return !s.readBack })
	for _, s := range answered {
		i := slices.IndexFunc(all, func(other streamFilter) bool {
			wider := other.filter != s.filter && Matches(other.filter, s.filter) && !b.takesRequests(other.topic)
			return wider || other.role == roleOutput && overlaps(other.filter, s.filter)
		})
		if i < 0 || s.readBack && hasOtherWay && MatchesAny(plan.Storage.Results, s.filter) || b.hasErrorAt(s.Subject.Pos) || b.hasErrorAt(all[i].Subject.Pos) {
			continue
		}
		advice := "make them differ in a fixed token"
		if s.readBack {
			advice = "take requests on an input of their own, whose subject differs in a fixed token"
		}
		b.errorf(s.Subject.Pos, "requests to %s would get JetStream's acknowledgement in place of their answer, because a durable pipeline stores %s (line %d); %s",
			s.filter, all[i], all[i].Subject.Pos.Line, advice)
	}
}

func (b *builder) takesRequests(t *topic) bool {
	return slices.ContainsFunc(b.stageInputs, func(s *stageInput) bool { return s.topic == t && s.requests != nil })
}
