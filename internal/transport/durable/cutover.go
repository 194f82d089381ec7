package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/topics"
)

// cutover decides at which sequence of the log a new or rewired stage goes on, and notes the unread inputs that it would pass over.
//
// Stages stop in turn, so while inputs keep coming no two stop at one sequence. Each therefore keeps its own
// position, unless it takes an input over from another stage: only those two must agree on a sequence.
type cutover struct {
	*upgrader
	changes []*stageChange // of every stage, stored or planned
}

// droppedInputs returns the filters that the stage read, and no longer does.
func (c *stageChange) droppedInputs() []string { return without(c.stored.Inputs, c.inputs) }

// setStart sets change.start.
func (cut *cutover) setStart(ctx context.Context, change *stageChange) error {
	if !change.isNew && !change.rewired {
		return nil
	}
	added := withoutLookups(without(change.inputs, change.stored.Inputs))
	var formerReaders, otherReaders []*stageChange // of the added inputs
	for _, other := range cut.changes {
		switch {
		case other == change:
		case len(overlapping(other.droppedInputs(), added)) > 0:
			formerReaders = append(formerReaders, other)
		case len(overlapping(other.stored.Inputs, added)) > 0:
			otherReaders = append(otherReaders, other)
		}
	}
	switch {
	case len(formerReaders) > 0:
		change.start = highestPosition(append(formerReaders, change))
	case change.isNew && len(otherReaders) > 0: // a kernel may have moved out of one
		change.start = highestPosition(append(otherReaders, change))
	case change.isNew:
		change.start = highestPosition(cut.changes)
	}
	if change.isNew {
		change.start = max(change.start, lastTrimmed(cut.opened))
	} else if err := cmp.Or(cut.checkAbandoned(ctx, change), cut.checkRewiring(ctx, change)); err != nil {
		return err
	}
	for _, former := range formerReaders {
		if err := cut.checkHandOver(ctx, former, overlapping(former.droppedInputs(), added), change.start); err != nil {
			return err
		}
	}
	return nil
}

func without(filters, others []string) []string {
	return slices.DeleteFunc(slices.Clone(filters), func(filter string) bool { return slices.Contains(others, filter) })
}

// overlapping returns those filters that match some subject which one of the others matches.
func overlapping(filters, others []string) []string {
	return slices.DeleteFunc(slices.Clone(filters), func(filter string) bool {
		return !slices.ContainsFunc(others, func(other string) bool {
			x, errX := topics.Parse(anyPartition(filter))
			y, errY := topics.Parse(anyPartition(other))
			return errX != nil || errY != nil || x.Overlaps(y)
		})
	})
}

func highestPosition(changes []*stageChange) (seq uint64) {
	for _, change := range changes {
		for _, c := range change.commits {
			seq = max(seq, c.Position.Seq)
		}
	}
	return seq
}

// checkRewiring notes a loss unless a stage has nothing to replay, passes over nothing on the way to its start, and
// leaves no frames behind that it could no longer read. It moves the start past those frames.
func (cut *cutover) checkRewiring(ctx context.Context, change *stageChange) error {
	if change.running {
		return nil
	}
	start := change.start
	for _, c := range change.commits {
		var frames []string
		if change.planned == nil || change.planned.Wiring != change.stored.Wiring {
			frames = []string{names.Frame(cut.reader.pipeline, c.Stage, c.Index)}
		}
		err := checkAllRead(ctx, cut.reader, &c, change.stored, max(start, c.Position.Seq), frames)
		if err == nil {
			continue
		}
		if err := change.noteUnread(err); err != nil {
			return err
		}
		last, err := cut.reader.lastSeq(ctx, frames)
		if err != nil {
			return err
		}
		change.start = max(change.start, last)
	}
	return nil
}

// checkHandOver notes a loss unless a stage has handled all that came on some inputs up to the sequence at which another takes them over.
func (cut *cutover) checkHandOver(ctx context.Context, former *stageChange, inputs []string, seq uint64) error {
	if former.running {
		return nil
	}
	for _, c := range former.commits {
		read, err := cut.reader.noMatchUntil(ctx, cut.inputFilters(&c, former.stored.only(inputs...)), c.Base, seq)
		if err == nil && read < seq {
			err = former.noteUnread(unreadError{c.Partition, read + 1})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkAbandoned notes as a loss what waits on an input that no stage will read, since its publisher was told that it is stored.
func (cut *cutover) checkAbandoned(ctx context.Context, change *stageChange) error {
	abandoned := withoutLookups(change.stored.Inputs)
	for _, other := range cut.changes {
		for _, kept := range other.inputs {
			abandoned = slices.DeleteFunc(abandoned, func(filter string) bool { return plan.Matches(anyPartition(kept), anyPartition(filter)) })
		}
	}
	for _, c := range change.commits {
		for _, filter := range cut.inputFilters(&c, change.stored.only(abandoned...)) {
			m, err := cut.reader.next(ctx, filter, c.Base)
			if m != nil {
				err = change.noteUnread(fmt.Errorf("no stage reads %s any more, and %w", filter, unreadError{c.Partition, m.Sequence}))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// inputFilters returns what a stored partition reads of a layout's inputs, without its frames.
func (cut *cutover) inputFilters(c *storedCommit, l stageLayout) []string {
	return without(l.readBy(cut.reader.pipeline, c.Partition, c.Partitions), []string{names.Frame(cut.reader.pipeline, c.Stage, c.Index)})
}

// noteUnread adds an unreadError to the change's losses, unless it has noted one. Any other error is returned as it is.
func (c *stageChange) noteUnread(err error) error {
	unread, ok := errors.AsType[unreadError](err)
	if !ok {
		return err
	}
	if !c.unread {
		c.unread, c.losses = true, append(c.losses, fmt.Sprintf("what stage %s reads has changed, but %v. First %s", unread.Stage, err, stopAdvice))
	}
	return nil
}

// unreadError says that a partition's snapshot does not reflect messages that only that partition could handle.
type unreadError struct {
	Partition
	from uint64
}

func (e unreadError) Error() string {
	return fmt.Sprintf("its partition %d has messages left to handle, from %d on", e.Index, e.from)
}

// checkAllRead returns an unreadError unless a partition's snapshot reflects
// all that it reads up to a sequence, and every message at all that matches the filters in toEnd.
func checkAllRead(ctx context.Context, r *logReader, c *storedCommit, l stageLayout, seq uint64, toEnd []string) error {
	read, err := r.noMatchUntil(ctx, l.readBy(r.pipeline, c.Partition, c.Partitions), c.Base, seq)
	if err != nil {
		return err
	}
	last, err := r.lastSeq(ctx, toEnd)
	if err == nil && (read < seq || last > c.Base || c.Position.Steps > 0) {
		return unreadError{c.Partition, c.Base + 1}
	}
	return err
}
