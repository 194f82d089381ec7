package durable

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// A reload leaves no entry that one version has handled and the other might replay. Each partition first commits a snapshot
// with nothing to replay, and stays paused. Only then is the version committed, in the lease table. The partition's commits
// name the new code from the batch with its first result on, since the two are stored together.

// replayWait is how long a reload waits for a partition that is recovering.
const replayWait = 10 * time.Second

var errReplaying = errors.New("it has yet to replay the log after a crash; resume it if it is paused, and try again once it has caught up")

// logReload holds the checkpointer's lock, so that no snapshot is taken under one version and stored under the other.
type logReload struct {
	*logRecovery
	next   *plan.Stage
	nextOn string                // the backend
	prune  func(context.Context) // is left until after the pause
}

func (r *logRecovery) PrepareReload(ctx context.Context, next *plan.Plan, backend string) (transport.Reload, error) {
	for began := time.Now(); r.entries.delivered.Load() < lastEntryOf(r.commits.lastCut()) && !r.commits.latest().Clean(); {
		if time.Since(began) > replayWait || jsapi.Sleep(ctx, drainPoll) != nil {
			return nil, errReplaying
		}
	}
	if r.checkpoints.advancing.Acquire(ctx, 1) != nil {
		return nil, fmt.Errorf("it is still storing a snapshot: %w", context.Cause(ctx))
	}
	return &logReload{logRecovery: r, next: next.Stage(r.code.Name), nextOn: backend, prune: func(context.Context) {}}, nil
}

func (r *logReload) Pausing() { r.setPacing(false) }

func (r *logReload) setPacing(on bool) {
	if r.sink.pacer != nil {
		r.sink.pacer.suspended.Store(!on)
	}
}

func (r *logReload) Flush(ctx context.Context) error { return r.commits.flush(ctx) }

// Store saves a snapshot that migrates even if the last is as new. A recovery then migrates it once, just as the running partition does.
func (r *logReload) Store(ctx context.Context, checkpoint func(context.Context) (snapshot.Checkpoint, error), migrates bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.life, func() { cancel(errEnded) })()
	if c := r.commits.latest(); !migrates && c.Clean() && r.entries.delivered.Load() <= c.Base {
		return nil
	}
	state, err := checkpoint(ctx)
	if err != nil {
		return err
	}
	base := max(state.Seq, r.commits.latest().Base)
	if (transport.Position{Seq: base}).Before(r.commits.lastCut()) {
		return errReplaying
	}
	prune, err := r.checkpoints.commitBase(ctx, state, base, false, migrates)
	if err == nil {
		r.prune = prune
	}
	return err
}

func (r *logReload) Commit() {
	r.code, r.checkpoints.graph, r.backend = r.next, r.next.Graph, r.nextOn
	r.sink.maxMessages = maxStepMessages(r.next, r.commits)
	r.commits.edit(func(next *Commit) { next.Backend, next.Behaviour = r.backend, r.next.Behaviour })
}

func (r *logReload) Close() {
	r.setPacing(true)
	r.prune(r.life)
	r.checkpoints.advancing.Release(1)
}

// edit changes the next commit, and does not wait for it. No result that is cut later is stored without the change.
func (c *committer) edit(change func(next *Commit)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.next)
	c.edits++
	lifecycle.Signal(c.wake)
}
