package durable

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// An importer that may have missed a delete goes on from its bucket's end, and stores a cut among the copies. A partition whose rows are
// older stops at the cut, commits a snapshot there, and replaces its executor, which loads the rows again since nothing is left to replay.
// So no result after a cut comes of the rows from before it, and a replay never crosses a load.

// headerCut marks the entry that is a cut. Its place is where copying goes on.
const headerCut = "Ring-Cut"

// presentEnd returns the position after all that an input's stream holds.
func (s *imports) presentEnd(ctx context.Context, in *plan.Input) (stream.Position, error) {
	fresh := new(*in)
	fresh.Start = plan.StartNew
	return stream.StartPosition(ctx, s.Bus, s.inputOptions(fresh, stream.Position{}))
}

// cut stores a cut, and moves the import commit to the stream's end.
func (im *importer) cut(ctx context.Context, cause error) error {
	end, err := im.imports.presentEnd(ctx, im.in)
	if err != nil {
		return err
	}
	subject := names.ImportPrefix(im.imports.Plan.Name, im.in.Topic) + strings.NewReplacer("*", "_", ">", "_").Replace(im.in.Subject.Filter())
	entry, entries := &nats.Msg{Subject: subject, Header: nats.Header{headerCut: {"1"}}}, &batch{}
	setPlace(entry, end, end.Seq)
	entries.add(entry)
	if err = im.commit(ctx, entries, importCommit{Position: end}); err == nil {
		im.imports.Log.Warn("loading lookups again", "cause", cause)
	}
	return err
}

// staleRows says that a partition has stopped at a cut.
type staleRows struct {
	waiting atomic.Bool // until an executor starts from a snapshot
	reached chan struct{}
}

func (s *staleRows) stop() {
	s.waiting.Store(true)
	lifecycle.Signal(s.reached)
}

// reloadAtCuts has the lookups loaded again whenever the partition stops at a cut.
func (j *Journal) reloadAtCuts(ctx context.Context) error {
	for {
		select {
		case <-j.stale.reached:
			if err := j.reloadLookups(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// reloadLookups holds the checkpointer's lock, which keeps out a drain and a reload of the code.
func (j *Journal) reloadLookups(ctx context.Context) error {
	cp := j.checkpoints
	if err := cp.advancing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer cp.advancing.Release(1)
	for j.stale.waiting.Load() && !j.commits.latest().Stopped && ctx.Err() == nil {
		state, failed := cp.runner.Checkpoint(ctx)
		if failed != nil { // the next executor comes to the cut again, or starts after it
			if err := jsapi.Sleep(ctx, jsapi.RetryDelay); err != nil {
				return err
			}
			continue
		}
		if err := cp.advance(ctx, state, state.Seq, false); err != nil {
			return err
		}
		return j.restart(ctx)
	}
	return nil
}
