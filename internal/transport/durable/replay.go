package durable

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// replayChecker refuses a replay that might not reach the state behind the stored results, unless it is accepted.
type replayChecker struct {
	Options
	reader    *logReader
	snapshots *snapshot.Store
	routing   *routing
}

// check returns nil if a stage may go on from a commit. With no backend, it checks only the code.
func (r *replayChecker) check(ctx context.Context, c *storedCommit, st *plan.Stage, backend string) error {
	if c.Clean() {
		return nil
	}
	madeBy, instead := "", "the earlier version"
	switch sameCode := c.Behaviour == st.Behaviour || c.Behaviour == st.Earlier.Revision2; {
	case sameCode && c.Watermark != 0 && !st.Timing.Sends && !st.Timing.Event: // it would pass over the requests, each of which was a tick
		madeBy = "a version in which a later stage waited for this one's time"
	case c.Behaviour == st.Behaviour:
	case sameCode || c.Behaviour == st.Earlier.Behaviour:
		change, err := r.changeSinceRelease(ctx, c, st)
		if err != nil {
			return err
		}
		if change != "" {
			madeBy, instead = "an earlier release of Ringbus, and this one may compute others: "+change, "the earlier release once"
		}
	default:
		if madeBy = "other code or parameters"; c.Pipeline != "" && c.Pipeline != r.Plan.Version().Digest() {
			instead = fmt.Sprintf("version %s of the pipeline, which ran last (these files are version %s),", c.Pipeline, r.Plan.Version().Digest())
		}
	}
	if madeBy != "" {
		var code []string // of every stage, so that one ID serves the whole upgrade
		for _, st := range r.Plan.Stages {
			code = append(code, st.Behaviour)
		}
		return r.refuse(ctx, c, madeBy, instead, haltCode, code...)
	}
	hasSource := slices.ContainsFunc(st.Graph.Kernels, func(k executor.Kernel) bool { return k.Def.Program == nil }) // models never differ
	if backend != "" && backend != c.Backend && hasSource && slices.ContainsFunc(st.Graph.Kernels, tiedToBackend) {
		return r.refuse(ctx, c, "the "+c.Backend+" backend", "it with --backend "+c.Backend, haltBackend, c.Backend, backend)
	}
	return nil
}

// tiedToBackend reports whether a kernel's replay needs the backend that made its results. Backends differ in rounding,
// and with no state such a difference reaches no later result. Hand-written CUDA may differ in any way.
func tiedToBackend(k executor.Kernel) bool { return k.Def.State != nil || k.CUDASource != "" }

// refuse returns the error for a replay, or nil if that is accepted. The ID's bound is the furthest entry that
// any partition has to replay, so it covers them all, and no crash after the pipeline has gone on.
func (r *replayChecker) refuse(ctx context.Context, c *storedCommit, madeBy, instead, kind string, facts ...string) error {
	info, err := r.reader.describe(ctx)
	if err != nil {
		return err
	}
	id, reach := logHalt(kind, info, facts...), lastEntryOf(c.Position)
	if r.AcceptReplay.Covers(id.UpTo(reach)) {
		r.Log.Warn("accepting a replay of results that were made by "+madeBy, "stage", c.Stage, "partition", c.Index)
		return nil
	}
	for _, st := range r.Plan.Stages {
		commits, err := r.reader.stageCommits(ctx, st.Name, false)
		if err != nil {
			return err
		}
		for _, other := range commits {
			if !other.Clean() {
				reach = max(reach, lastEntryOf(other.Position))
			}
		}
	}
	return fmt.Errorf("%s was not stopped cleanly, so the log from %d to %d must be replayed, but its results were made by %s. "+
		"Run %s and stop it with SIGTERM, or add %s: the state may then differ from the one behind the stored results",
		c.Partition, c.Base+1, lastEntryOf(c.Position), madeBy, instead, id.UpTo(reach).ReplayFlag())
}
