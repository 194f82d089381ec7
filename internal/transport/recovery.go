package transport

import (
	"cmp"
	"context"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Recovery decides where each executor of a partition starts, and what becomes of the records that one leaves unfinished.
type Recovery interface {
	// Resume returns where a new executor starts.
	Resume(ctx context.Context) (Start, error)
	// Preserve comes before a planned replacement that is to keep the state. A recovery that
	// has no other copy calls save, which stops the executor and puts its state in the Interruption.
	Preserve(ctx context.Context, save func(context.Context) error) error
	// PrepareReload readies a running partition's transport for other code, on a backend. The stage keeps its inputs, links and time sources.
	PrepareReload(ctx context.Context, next *plan.Plan, backend string) (Reload, error)
	// Recover accounts for an executor that has stopped and will be replaced.
	Recover(ctx context.Context, stopped Interruption) (Loss, error)
	// Close accounts for all that the run leaves behind, and returns the run's error. cause is nil after a whole drain.
	Close(ctx context.Context, left Unfinished, cause error) error
}

// Start is where an executor picks up.
type Start struct {
	Resumption
	// TicksFrom is a time in the kernels' open tick periods, or zero to leave that to the first delivery.
	TicksFrom ring.Time
	// RepeatedUntil is the time up to which an earlier owner may have run the ticks. They change state again, but publish nothing.
	RepeatedUntil ring.Time
	// KeepsHeld says that a clean stop saves the records that are held for sorting. Otherwise a drain has them handled.
	KeepsHeld bool
	// MaxOrigins, unless it is zero, bounds the origins in flight more tightly than the rings do.
	MaxOrigins int
	// Bulk says that only throughput counts, so the ingress wakes the kernels less often.
	Bulk bool
	// MayRead, unless it is nil, is closed once the ingress may begin.
	MayRead <-chan struct{}
	// Inputs and Outputs stamp what comes in and what goes out. They may be one clock.
	Inputs, Outputs *hlc.Clock
}

// Resumption is a checkpoint, and what is known of the entries that follow it and will be replayed.
type Resumption struct {
	snapshot.Checkpoint
	Stored  Position // results up to here are not published again
	Stamp   uint64   // ≥ that of every stored result
	Skipped []Skip

	// The entries from the first to the last of these go one origin at a time, so that a crash shows which caused it.
	FirstSuspect, LastSuspect uint64
}

// Interruption describes an executor that has stopped.
type Interruption struct {
	Unfinished
	Cause   error
	Planned bool // it was replaced on request

	// State has no Kernels unless Saved is set, but it has the held records. Then nothing is unfinished, and TickDue is the tick that was awaited.
	// In a reload it is in the new code's layout, and has no Kernels if the next executor has those already.
	State   snapshot.Checkpoint
	Saved   bool
	TickDue ring.Time
}

// Unfinished is the records that a partition has taken and whose results have not gone to the sink.
type Unfinished interface {
	// IDs returns those that the kernels were given.
	IDs() []RecordID
	// DeadLetter makes dead letters of them, and returns their number. What is still in the source, or held for sorting, stays there.
	DeadLetter(ctx context.Context, cause error) uint64
	// Abandon makes dead letters of some frames that never left and, unless cause is nil, of them, of those held for sorting
	// and of all that the source still gives. It returns how many records it had to drop instead, and why the sink failed.
	Abandon(ctx context.Context, unsent []causal.Frame, cause error) (dropped uint64, _ error)
	// Checkpoint returns the state that a whole drain has left. Only Close may call it, and only if its cause is nil.
	Checkpoint(ctx context.Context) (snapshot.Checkpoint, error)
}

// Loss is what the replacement of an executor has cost.
type Loss struct {
	Records uint64 // that were in flight, and became dead letters
	State   bool   // the kernels started empty, or from an older state
}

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
