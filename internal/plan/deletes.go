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

// checkDeletesHaveAKey refuses an input that reads a bucket, takes its keys from payloads, and feeds a port that takes deletes.
func (b *builder) checkDeletesHaveAKey(t *topic) {
	if i := slices.IndexFunc(t.subscribers, (*binding).takesDeletes); i >= 0 && t.readsBucket() && t.Key.Set() && len(t.lookups) == 0 {
		b.errorf(t.Key.Pos, "kernel %q takes deletes, but a delete has no payload to take a key from; remove key, and name the key in the subject, as in $KV.BUCKET.{key}",
			t.subscribers[i].kernel.Name.V)
	}
}

func (t *topic) readsBucket() bool {
	return strings.HasPrefix(t.Stream.V, names.KVStreamPrefix) || strings.HasPrefix(t.Subject.V, names.KVSubjectPrefix)
}

// takesDeletes reports whether a subscriber's port has a ring:"deleted" field.
func (bind *binding) takesDeletes() bool {
	return bind.port != noPort && bind.inputRecord().HasDeleted()
}
