package transport

import (
	"cmp"
)

// Position is how far a partition's results have got: through every entry up to Seq, and some steps into the next.
// A step is one result of a kernel with all its copies, or the end of an origin with its dead letter.
type Position struct {
	Seq   uint64 `json:"seq"`
	Steps uint64 `json:"steps,omitempty"`
}

// Before reports whether p lies before q.
func (p Position) Before(q Position) bool {
	return cmp.Or(cmp.Compare(p.Seq, q.Seq), cmp.Compare(p.Steps, q.Steps)) < 0
}

// RecordID names an origin in a way that a replay repeats: by its entry, and its number among
// that entry's origins. It is zero for input that cannot be replayed.
type RecordID struct {
	Seq   uint64 `json:"seq"`
	Index uint32 `json:"index"`
}

// Before reports whether id lies before other.
func (id RecordID) Before(other RecordID) bool {
	return id.Seq < other.Seq || id.Seq == other.Seq && id.Index < other.Index
}

// Skip is an origin that crashes the executor, and so becomes a dead letter unseen by any kernel.
type Skip struct {
	RecordID
	Cause string `json:"cause"`
}
