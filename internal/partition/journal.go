package partition

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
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

type (
	Entry      = transport.Entry
	Position   = transport.Position
	RecordID   = transport.RecordID
	Skip       = transport.Skip
	Checkpoint = transport.Checkpoint
	Resumption = transport.Resumption
)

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
