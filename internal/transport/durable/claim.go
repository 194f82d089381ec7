package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ringbus/ringbus/internal/plan"
)

// Claim is a worker's request to run one partition.
type Claim struct {
	Stage   *plan.Stage
	Index   int
	Backend string
	Log     *slog.Logger // nil is the store's
	// CheckLease returns nil while the worker has the lease. Safety does not rest on it: it keeps two
	// workers from taking turns, and a superseded owner's refused results from core subscribers.
	CheckLease func(context.Context) error
}

// claimer makes a worker the owner of a partition, by committing a higher epoch.
type claimer struct {
	Claim
	opts   Options
	reader *logReader
	writer *batchWriter
	losses *lossDetector
}

// run returns the new owner's first commit. It starts again whenever another commit gets in between.
func (cl *claimer) run(ctx context.Context) (storedCommit, error) {
	for {
		c, err := cl.reader.commit(ctx, Partition{cl.Stage.Name, cl.Index}, true)
		if err == nil {
			err = cl.CheckLease(ctx) // after the read, so that a worker which was frozen before it supersedes nobody
		}
		if err == nil {
			err = cl.check(ctx, &c)
		}
		if err == nil {
			c.Epoch, c.Owner, c.Count = c.Epoch+1, rand.Text()[:8], 0
			c.seq, err = cl.writer.write(ctx, &batch{}, c.message(cl.reader.pipeline))
		}
		if !errors.Is(err, ErrSuperseded) && !errors.Is(err, errGuardGone) {
			return c, err
		}
	}
}

// check refuses a commit that this worker cannot go on from. If a loss is accepted, it changes the commit to go on without what is lost.
func (cl *claimer) check(ctx context.Context, c *storedCommit) error {
	if c.missing() {
		return commitLost(cl.reader.pipeline, c.Partition)
	}
	switch err := cl.checkVersion(c, cl.Stage); {
	case err != nil:
		return err
	case c.Clean() || cl.opts.AcceptReplay:
	case c.Behaviour != cl.Stage.Behaviour:
		return otherCodeRefused(c)
	case c.Backend != cl.Backend:
		return replayRefused(c, "the "+c.Backend+" backend", "it with --backend "+c.Backend)
	}
	if err := cl.checkReceivers(ctx); err != nil {
		return err
	}
	switch info, err := cl.losses.check(ctx, c); {
	case !errors.Is(err, ErrLoss):
		return err
	case info != nil && cl.opts.AcceptLoss:
		cl.Log.Warn("accepting a loss", "cause", err)
		c.acceptLoss(info)
		return nil
	case cl.reader.newerCommit(ctx, c) != nil: // a later commit has let the stream be trimmed
		return ErrSuperseded
	default:
		return err
	}
}

// checkReceivers keeps a worker that has run since before a change of partitions from sending keys to their former owners.
func (cl *claimer) checkReceivers(ctx context.Context) error {
	for _, link := range cl.Stage.LinksOut {
		c, err := cl.reader.commit(ctx, Partition{link.To.Name, 0}, false)
		if err == nil && !c.missing() {
			err = cl.checkVersion(&c, link.To)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkVersion refuses a commit whose stage has another number of partitions than planned, or reads other things.
func (cl *claimer) checkVersion(c *storedCommit, st *plan.Stage) error {
	if c.Partitions != st.Partitions || c.Shape != shapeOf(cl.reader.pipeline, st) {
		return fmt.Errorf("stage %s is now stored for another version of the pipeline; start this worker again, with the latest", st.Name)
	}
	return nil
}
