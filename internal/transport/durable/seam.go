package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/topics"
)

const stopCleanly = "stop the publishers, run the earlier version until worker ctl status shows no lag, and stop it with SIGTERM"

// place decides where in the log a stage that is new, or reads other things, goes on.
//
// Stages stop in turn, so while inputs keep coming no two stop at one sequence. Each therefore keeps its own
// place, unless it takes an input over from another: only between those two must there be a seam.
func (s *Store) place(ctx context.Context, c *change, all []*change) error {
	if !c.fresh && !c.moved {
		return nil
	}
	gained := without(s.inputsNow(c), c.was.Inputs)
	var givers, sharers []*change
	for _, other := range all {
		switch {
		case other == c:
		case len(overlapping(without(other.was.Inputs, s.inputsNow(other)), gained)) > 0:
			givers = append(givers, other)
		case len(overlapping(other.was.Inputs, gained)) > 0:
			sharers = append(sharers, other)
		}
	}
	switch {
	case len(givers) > 0:
		c.start = furthest(append(givers, c))
	case c.fresh && len(sharers) > 0: // a kernel may have moved out of one
		c.start = furthest(append(sharers, c))
	case c.fresh:
		c.start = furthest(all)
	}
	if c.fresh {
		c.start = max(c.start, max(s.stream.CachedInfo().State.FirstSeq, 1)-1)
	} else if err := cmp.Or(s.checkAbandoned(ctx, c, all), s.checkMove(ctx, c)); err != nil {
		return err
	}
	for _, giver := range givers {
		given := overlapping(without(giver.was.Inputs, s.inputsNow(giver)), gained)
		if err := s.checkHandOver(ctx, giver, given, c.start); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) inputsNow(c *change) []string {
	if c.planned == nil {
		return nil
	}
	return layoutOf(s.pipeline, c.planned).Inputs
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

func anyPartition(filter string) string { return strings.Replace(filter, partitionToken, "*", 1) }

func furthest(changes []*change) (seq uint64) {
	for _, c := range changes {
		for _, h := range c.heads {
			seq = max(seq, h.Position.Seq)
		}
	}
	return seq
}

// checkMove makes sure that a stage has nothing to replay, passes over nothing on the way to its start,
// and leaves no frames behind that it could no longer read.
func (s *Store) checkMove(ctx context.Context, c *change) error {
	seam := c.start
	for _, h := range c.heads {
		var frames []string
		if c.planned == nil || c.planned.Wiring != c.was.Wiring {
			frames = stageLayout{}.inputs(s.pipeline, h.Partition)
		}
		err := s.checkStoppedAt(ctx, &h, c.was, max(seam, h.Position.Seq), frames)
		if err == nil {
			continue
		}
		if err := s.unlessAccepted(err); err != nil {
			return err
		}
		last, err := s.lastOf(ctx, frames)
		if err != nil {
			return err
		}
		c.start = max(c.start, last)
	}
	return nil
}

// checkHandOver makes sure that a stage has handled all that came on some inputs before another takes them over.
func (s *Store) checkHandOver(ctx context.Context, giver *change, filters []string, seam uint64) error {
	for _, h := range giver.heads {
		quiet, err := s.quietUntil(ctx, s.shareOf(&h, giver.was, filters), h.Base, seam)
		if err == nil && quiet < seam {
			err = s.unlessAccepted(unreadError{h.Partition, quiet + 1})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkAbandoned makes sure that nothing waits on an input that no stage will read, since its publisher was told that it is stored.
func (s *Store) checkAbandoned(ctx context.Context, c *change, all []*change) error {
	abandoned := slices.Clone(c.was.Inputs)
	for _, other := range all {
		for _, kept := range s.inputsNow(other) {
			abandoned = slices.DeleteFunc(abandoned, func(filter string) bool { return plan.Matches(anyPartition(kept), anyPartition(filter)) })
		}
	}
	for _, h := range c.heads {
		for _, filter := range s.shareOf(&h, c.was, abandoned) {
			m, err := s.next(ctx, filter, h.Base)
			if m != nil {
				err = s.unlessAccepted(fmt.Errorf("no stage reads %s any more, and %w", filter, unreadError{h.Partition, m.Sequence}))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// shareOf returns a stored partition's filters for some of its stage's inputs.
func (s *Store) shareOf(h *head, reads stageLayout, inputs []string) []string {
	reads.Inputs = inputs
	return without(s.readBy(h, reads), stageLayout{}.inputs(s.pipeline, h.Partition))
}

func (s *Store) unlessAccepted(err error) error {
	switch unread, ok := errors.AsType[unreadError](err); {
	case !ok:
		return err
	case !s.opts.AcceptLoss:
		return fmt.Errorf("what stage %s reads has changed, but %w. First %s; or run once with --accept-loss, which passes over them", unread.Stage, err, stopCleanly)
	}
	s.log.Warn("accepting a loss", "cause", err)
	return nil
}

// unreadError says that a partition's snapshot does not reflect messages that only it could take.
type unreadError struct {
	Partition
	from uint64
}

func (e unreadError) Error() string {
	return fmt.Sprintf("its partition %d has messages left to handle, from %d on", e.Index, e.from)
}

// readBy returns the filters of a stored partition's inputs and frames, with those of retired partitions if it has taken them over.
func (s *Store) readBy(h *head, reads stageLayout) []string {
	filters := reads.inputs(s.pipeline, h.Partition)
	if h.Index == 0 {
		filters = plan.Cover(append(filters, reads.strays(h.Partitions)...))
	}
	return filters
}

// checkStoppedAt makes sure that a partition's snapshot reflects all its inputs up to a sequence, and all that match some filters.
func (s *Store) checkStoppedAt(ctx context.Context, h *head, reads stageLayout, seq uint64, wholly []string) error {
	quiet, err := s.quietUntil(ctx, s.readBy(h, reads), h.Base, seq)
	if err != nil {
		return err
	}
	last, err := s.lastOf(ctx, wholly)
	if err == nil && (quiet < seq || last > h.Base || h.Position.Steps > 0) {
		return unreadError{h.Partition, h.Base + 1}
	}
	return err
}
