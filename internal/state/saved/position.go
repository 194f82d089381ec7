package saved

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// commonPosition returns the one position from which any number of partitions can go on reading an input, given
// where some have stopped. That is the furthest, provided that the hindmost has no message of the input left before it.
func (u *upgrader) commonPosition(ctx context.Context, in *plan.Input, positions []stream.Position) (stream.Position, error) {
	hindmost, furthest := slices.MinFunc(positions, comparePositions), slices.MaxFunc(positions, comparePositions)
	left, err := u.hasLeft(ctx, in, hindmost, furthest)
	if err != nil || !left {
		return furthest, err
	}
	id := u.haltID("unread", in.Topic)
	if u.opts.AcceptLoss.Covers(id) {
		u.log.Warn("accepting a loss: messages that some partitions had left are passed over", "topic", in.Topic, "first", hindmost.Seq+1, "last", furthest.Seq)
		return furthest, nil
	}
	advice := "First stop the publishers, run the earlier version until worker ctl status shows no lag, and stop it with SIGTERM"
	if u.opts.Plan != nil {
		advice += "; or run with " + id.LossFlag() + ", which passes over those messages"
	}
	return furthest, fmt.Errorf("one partition stopped at sequence %d of stream %s and another at %d, with messages in between. %s. %s",
		hindmost.Seq, in.Stream, furthest.Seq, advice, u.afreshAdvice())
}

func comparePositions(a, b stream.Position) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Seq, b.Seq))
}

// hindmostLoaded returns the position from which the rows of any partition that has loaded a lookup can go on, or zero if none has.
// It does no harm to apply updates again, in order, before other input. The position counts as one where reading began.
func hindmostLoaded(positions []stream.Position) (hindmost stream.Position) {
	for _, p := range positions {
		if p.Stream != "" && !p.Loading && (hindmost.Stream == "" || comparePositions(p, hindmost) < 0) {
			hindmost = p
		}
	}
	hindmost.History = hindmost.Seq
	return hindmost
}

// inheritLookupPositions keeps the positions of an input that feeds lookups, if the partitions keep their snapshots.
// Another stage's positions would not fit the rows, and with none the lookups are loaded again. old may be nil.
func (s *stageRecord) inheritLookupPositions(old *stageRecord, topic string) {
	if old == nil || len(old.Partitions) != len(s.Partitions) {
		return
	}
	for i, p := range old.Partitions {
		if position := p.Streams[topic]; position.Stream != "" {
			s.Partitions[i].Streams[topic] = position
		}
	}
}

// hasLeft reports whether a message of an input follows one position, up to another.
// It reads as a partition would, since a worker has no permission to look a message of a user's stream up.
func (u *upgrader) hasLeft(ctx context.Context, in *plan.Input, from, until stream.Position) (bool, error) {
	switch {
	case !from.Created.Equal(until.Created): // also a partition that has saved none
		return true, nil
	case from.Seq >= until.Seq:
		return false, nil
	}
	r, err := stream.Open(ctx, u.conn, stream.Options{Input: in, Filter: in.Subject.Filter(), From: from})
	if err != nil {
		return false, err
	}
	defer r.Close()
	for {
		failed := r.Err() != nil // before the Take, which then leaves nothing behind
		for _, m := range r.Take() {
			if m.Msg != nil || m.Seq >= until.Seq {
				return m.Msg != nil && m.Seq <= until.Seq, nil
			}
		}
		if failed { // the stream has lost what would tell
			return true, nil
		}
		select {
		case <-r.Ready():
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
}
