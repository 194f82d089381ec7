package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/natsx/names"
)

// WithholdsDeletes reports whether the input feeds a port that gets no deletes, since it has no ring:"deleted" field.
func (in *Input) WithholdsDeletes() bool { return len(in.DeleteRings) < len(in.Rings) }

// WithholdsDeletes reports whether an input that reads a bucket or a stream, which can mark its
// subjects as deleted, feeds a port that gets no deletes. It trusts that no other subject has any.
func (s *Stage) WithholdsDeletes() bool {
	return slices.ContainsFunc(s.Inputs, func(in Input) bool {
		return in.WithholdsDeletes() && (in.Stream != "" || strings.HasPrefix(in.Subject.String(), names.KVSubjectPrefix))
	})
}

// takesDeletes reports whether a subscriber's port has a ring:"deleted" field.
func (bind *binding) takesDeletes() bool {
	return bind.port != noPort && bind.inputRecord().HasDeleted()
}
