package worker

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
)

// version is what a worker runs. It does not change once its backends are open, and a reload puts another in its place.
type version struct {
	plan   *plan.Plan
	digest func() string
	stages []*stageCode // by number; nil for those that this worker may not run
}

// stageCode is one stage of a version, as it runs here. A version shares it with the one before if the stage has not changed.
type stageCode struct {
	pipeline *plan.Plan
	plan     *plan.Stage // one of pipeline's
	topics   []topicRings

	backend Backend
	session executor.Session
	graph   *executor.Graph // the plan's, with C++ if the backend needs it; only this one is sure to have the tables and weights
}

// newVersion returns a version of some stages, which have no backends yet.
func (w *Worker) newVersion(p *plan.Plan) *version {
	v := &version{plan: p, digest: sync.OnceValue(func() string { return p.Version().Digest() }), stages: make([]*stageCode, len(p.Stages))}
	for _, s := range w.stages {
		st := p.Stages[s.plan.Number]
		v.stages[st.Number] = &stageCode{pipeline: p, plan: st, topics: topicRingsOf(p, st), graph: new(*st.Graph)}
	}
	if w.opts.OwnsPlans { // transports and stores keep the plan that they began with, through any number of reloads
		p.DropData()
	}
	return v
}

func (v *version) of(s *localStage) *stageCode { return v.stages[s.plan.Number] }

// code returns what a partition of the stage runs if it starts now.
func (s *localStage) code() *stageCode { return s.current.Load().of(s) }

// code returns what the partition runs.
func (p *partitionRun) code() *stageCode { return p.version.Load().of(p.stage) }

// codeOf returns a stage's code as the partition's runner takes it.
func (p *partitionRun) codeOf(c *stageCode) partition.Code {
	return partition.Code{Plan: c.pipeline, Stage: c.plan, Restart: func(ctx context.Context) (*executor.Instance, error) {
		if hook := p.beforeRestart.Swap(nil); hook != nil {
			(*hook)()
		}
		return c.startExecutor(ctx)
	}}
}

// Version returns the digest of the version of the pipeline that the worker runs.
func (w *Worker) Version() string { return w.current.Load().digest() }

func (c *stageCode) startExecutor(ctx context.Context) (*executor.Instance, error) {
	instance, err := c.session.Start(ctx, c.graph)
	if err != nil {
		return nil, fmt.Errorf("cannot start the %s backend: %w", c.backend, err)
	}
	return instance, nil
}

// closeVersion frees what a version holds of its backends, except what some kept stages use. Its executors must have been closed.
func (w *Worker) closeVersion(v *version, kept []*stageCode) {
	var closed []executor.Session
	for _, c := range v.stages {
		switch {
		case c == nil || c.session == nil || slices.Contains(kept, c) || slices.Contains(closed, c.session):
		case slices.ContainsFunc(kept, func(other *stageCode) bool { return other != nil && other.session == c.session }):
			c.session.Retire(c.graph)
		default:
			closeExecutor(c.session, w.log)
			closed = append(closed, c.session)
		}
	}
}
