package partition

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Journal is a partition's view of a durable pipeline's log, and so both its source and its sink.
//
// With one, the origins of each entry, their stamps and times, and the order of their results depend
// on nothing but the log. That is what lets a replay find where an earlier run had got to.
type Journal interface {
	// Resume goes back to the latest snapshot, once all that was cut is stored.
	Resume(ctx context.Context) (Resumption, error)
	// RecordCrash says, before a Resume, what an executor held when it failed, and whether results of the first are stored. An error ends the run.
	RecordCrash(ctx context.Context, held []RecordID, stored bool, cause error) error

	// Next returns the next entry, if one waits. Ready is signalled when one may.
	Next() (Entry, bool)
	Ready() <-chan struct{}
	// Tick asks for an entry that only tells the time. It may never come.
	Tick()
	// CatchUp returns once the results of all that the log holds now are stored.
	CatchUp(ctx context.Context) error
	// Stop ends the reading, and returns once the state is in a snapshot.
	Stop(ctx context.Context)
	// Lag returns about how many entries are unread.
	Lag() uint64

	// Publish adds a message to the open piece, and Cut closes that: its messages and the
	// position that they reach will be stored together. Flush returns once all that was cut is.
	Publish(ctx context.Context, m *nats.Msg) error
	Cut(ctx context.Context, at Position, stamp uint64) error
	Flush(ctx context.Context) error
	// Fits reports whether the open piece has room for so many more messages and bytes.
	Fits(messages, bytes int) bool
	MaxPayload() int
}

// Entry is a message of the log.
type Entry struct {
	Msg *nats.Msg
	Seq uint64
	At  time.Time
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

// RecordID names an origin for good: by its entry, and its number among that entry's origins.
type RecordID struct {
	Seq   uint64 `json:"seq"`
	Index uint32 `json:"index"`
}

func (p RecordID) before(q RecordID) bool {
	return p.Seq < q.Seq || p.Seq == q.Seq && p.Index < q.Index
}

// Skip is an origin that kills the executor, and so becomes a dead letter unseen by any kernel.
type Skip struct {
	RecordID
	Cause string `json:"cause"`
}

// Checkpoint is all that a partition carries from one entry to the next.
type Checkpoint struct {
	Seq              uint64 // of the last entry that it reflects
	Now              ring.Time
	Clock, TickStamp uint64
	Kernels          []executor.KernelState // nil if they have seen nothing
}

// Resumption is where a partition picks up.
type Resumption struct {
	Checkpoint
	Stored  Position // results up to here are not published again
	Stamp   uint64   // ≥ that of every stored result
	Skipped []Skip
	Routes  int // partition 0 also reads the {partition} subjects from the stage's count up to this

	// The entries from the first to the last of these go one origin at a time, so that a failure names its cause.
	FirstSuspect, LastSuspect uint64

	tickDue ring.Time // on core NATS, the tick that the executor before was waiting for
}

// LogSubject returns an internal subject of a durable pipeline's stream.
func LogSubject(pipeline, kind, name string) string {
	return "ring." + pipeline + ".log." + kind + "." + name
}

// PartitionToken names a partition in a subject.
func PartitionToken(stage string, index int) string { return fmt.Sprintf("%s.%d", stage, index) }

// FrameSubject is where earlier stages store records for a partition.
func FrameSubject(pipeline, stage string, index int) string {
	return LogSubject(pipeline, "frame", PartitionToken(stage, index))
}

// TickSubject is where a partition stores the time, when nothing else tells it.
func TickSubject(pipeline, stage string, index int) string {
	return LogSubject(pipeline, "tick", PartitionToken(stage, index))
}

// ImportPrefix stands before the subject of each message that is copied from a user's stream.
func ImportPrefix(pipeline, topic string) string { return LogSubject(pipeline, "input", topic) + "." }

// StoredFilter returns what one partition reads of the log for an input.
func StoredFilter(pipeline string, in *plan.Input, index int) string {
	if in.Stream != "" {
		return ImportPrefix(pipeline, in.Topic) + ">"
	}
	return in.Filter(index)
}

// journalSource gives a journal's entries. The log holds what the ingress has no room for, so it drops nothing.
type journalSource struct {
	journal Journal
	stopped chan struct{}
}

func (*journalSource) open(context.Context) error { return nil }

func (s *journalSource) next() (delivery, bool) {
	e, ok := s.journal.Next()
	return delivery{msg: e.Msg, seq: e.Seq, at: ring.Time(e.At.UnixNano())}, ok
}

func (s *journalSource) await(ctx context.Context, wake alarms) {
	select {
	case <-s.journal.Ready():
	case <-s.stopped:
	case <-wake.tick:
	case <-wake.poked:
	case <-ctx.Done():
	}
}

func (*journalSource) hold(ctx context.Context, freed <-chan struct{}) {
	select {
	case <-freed:
	case <-ctx.Done():
	}
}

func (s *journalSource) stop(ctx context.Context) {
	defer close(s.stopped)
	s.journal.Stop(ctx)
}

func (s *journalSource) ended() bool { return isClosed(s.stopped) }
