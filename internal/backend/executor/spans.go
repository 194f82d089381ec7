package executor

import (
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// TeamCopyBytes is the size from which a team's threads copy a value together, and from which an array is worth copying only
// in part.
const TeamCopyBytes = 1024

// Spans divides the ring's record into the parts that are copied whole, and then the arrays that are copied
// only up to their counts. The record starts at an offset, and the first span includes what is before it.
func (r Ring) Spans(offset int) []shm.Span {
	var counted, spans []shm.Span
	if r.Trimmed {
		counted = countedSpans(r.Record, offset)
	}
	next := uint32(0)
	whole := func(end uint32) {
		if next < end {
			spans = append(spans, shm.Span{First: next, Words: end - next})
		}
	}
	for _, s := range counted {
		whole(s.First)
		next = s.First + s.Words
	}
	whole(uint32(shm.Align(offset+r.Record.Size, 8) / 8))
	return append(spans, counted...)
}

// countedSpans returns the whole words of a struct's large arrays that have counts, in order. It does not look inside arrays.
func countedSpans(t *schema.Type, offset int) (spans []shm.Span) {
	for _, f := range t.Fields {
		at := offset + f.Offset
		if f.Count == nil || f.Type.Size < TeamCopyBytes {
			spans = append(spans, countedSpans(f.Type, at)...)
			continue
		}
		first := shm.Align(at, 8) / 8
		spans = append(spans, shm.Span{
			First: uint32(first), Words: uint32((at+f.Type.Size)/8 - first),
			ArrayAt: uint32(at), ElemBytes: uint32(f.Type.Elem.Size),
			CountAt: uint32(offset + f.Count.Offset), CountBytes: uint32(f.Count.Type.Size),
		})
	}
	return spans
}

// planCopy places the spans of a slot, of which the first is whole because it holds the slot's head.
func (l *Layout) planCopy(spans []shm.Span) shm.CopyPlan {
	return shm.CopyPlan{LeadingWords: spans[0].Words, SpanCount: uint32(len(spans) - 1), Spans: put(l, spans[1:])}
}

// readsDirectly reports whether k's teams take an input's records straight from a shared ring, and not from its mirror.
// A team copies a large record to its scratch in any case, and all the teams together read faster than one lead block.
// A projection of many small copies would make a trip across PCIe for each.
func (k *Kernel) readsDirectly(in *Input, recordBytes int) bool {
	return k.Def.Threads > 1 && recordBytes >= TeamCopyBytes && in.Projection.IsIdentity(recordBytes)
}
