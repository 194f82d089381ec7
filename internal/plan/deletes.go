package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/record/schema"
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

// deletedField returns a record's own ring:"deleted" field, or nil.
func deletedField(record *schema.Type) *schema.Field {
	if i := slices.IndexFunc(record.Fields, func(f schema.Field) bool { return f.Deleted }); i >= 0 {
		return &record.Fields[i]
	}
	return nil
}

// passDeletes lets deletes through each model whose results go to lookups alone, directly or through other such models.
// Anywhere else a delete would look like a result, and it would change a model's state.
func (b *builder) passDeletes() {
	passes := map[*kernelNode]bool{}
	needsResults := func(out *binding) bool {
		t := out.topic
		return t.role != roleInner || slices.ContainsFunc(t.subscribers, func(in *binding) bool { return !passes[in.kernel] })
	}
	for grown := true; grown; {
		grown = false
		for _, k := range b.kernels {
			if k.model != nil && model.IsFile(k.Use.V) && !passes[k] && k.signature.State == nil && b.feedsLookups(k, passes) && !slices.ContainsFunc(k.out, needsResults) {
				k.model.PassDeletes()
				*k.signature, passes[k], grown = k.model.Signature(), true, true
			}
		}
	}
	for _, k := range b.kernels {
		at := slices.IndexFunc(k.in, func(in *binding) bool { return in.topic.readsBucket() })
		if k.model != nil && !passes[k] && at >= 0 && b.feedsLookups(k, passes) {
			b.warnf(k.in[at].pos, "a key that is deleted from %q keeps its row in the lookups that kernel %q feeds, since deletes pass only through a model file "+
				"that has no carry and feeds nothing else; give the lookups such a kernel of their own", k.in[at].topic.Name.V, k.Name.V)
		}
	}
}

// feedsLookups reports whether a kernel publishes to a lookup, or to one of some kernels that do.
func (b *builder) feedsLookups(k *kernelNode, others map[*kernelNode]bool) bool {
	return slices.ContainsFunc(b.allEdges(), func(e *edge) bool { return e.from.kernel == k && (e.lookup != nil || others[e.to.kernel]) })
}
