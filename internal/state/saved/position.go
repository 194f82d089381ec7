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
// where the partitions of some stages have stopped. That is the furthest, provided that none has a message left before it.
//
// If rerouted, the input's subject has {partition} and is to be divided anew, so no message may be left at all.
func (u *upgrader) commonPosition(ctx context.Context, in *plan.Input, stages [][]stream.Position, rerouted bool) (stream.Position, error) {
	furthest := slices.MaxFunc(slices.Concat(stages...), func(a, b stream.Position) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Seq, b.Seq))
	})
	until := furthest
	if rerouted {
		latest := *in
		latest.Start = plan.StartNew
		var err error
		if until, err = stream.StartPosition(ctx, u.conn, stream.Options{Input: &latest, Filter: in.Subject.Filter()}); err != nil {
			return furthest, err
		}
	}
	id := u.haltID("unread", in.Topic)
	orAccept := "; or run with " + id.LossFlag() + ", which passes over them"
	if u.opts.Plan == nil {
		orAccept = ""
	}
	type reading struct {
		filter string
		seq    uint64
	}
	checked := map[reading]bool{}
	for _, positions := range stages {
		for index, from := range positions {
			key := reading{in.Filter(index), from.Seq}
			if checked[key] {
				continue
			}
			checked[key] = true
			switch left, err := u.hasLeft(ctx, in, key.filter, from, until); {
			case err != nil:
				return furthest, err
			case left && u.opts.AcceptLoss.Covers(id):
				u.log.Warn("accepting a loss: messages that a partition had left are passed over", "topic", in.Topic, "first", from.Seq+1, "last", until.Seq)
			case left:
				return furthest, fmt.Errorf("partition %d stopped at sequence %d of stream %s, and has messages left to handle up to %d. First stop the publishers, "+
					"run the earlier version until worker ctl status shows no lag, and stop it with SIGTERM%s. %s",
					index, from.Seq, in.Stream, until.Seq, orAccept, u.afreshAdvice())
			}
		}
	}
	if rerouted && until.Created.Equal(furthest.Created) {
		furthest.Seq, furthest.At = until.Seq, until.At
	}
	return furthest, nil
}

// hasLeft reports whether a message that matches a filter follows one position, up to another.
// It reads as a partition would, since a worker has no permission to look a message of a user's stream up.
func (u *upgrader) hasLeft(ctx context.Context, in *plan.Input, filter string, from, until stream.Position) (bool, error) {
	switch {
	case !from.Created.Equal(until.Created): // also a partition that has saved none
		return true, nil
	case from.Seq >= until.Seq:
		return false, nil
	}
	r, err := stream.Open(ctx, u.conn, stream.Options{Input: in, Filter: filter, From: from})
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
