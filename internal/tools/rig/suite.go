package rig

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

// Suite is a file of cases that has passed every check, with its pipeline.
type Suite struct {
	Plan  *plan.Plan
	Cases []Case

	options Options
}

// Case is a list of steps for a pipeline that has just started.
type Case struct {
	Name string
	Pos  config.Pos

	steps []step
}

type step struct {
	pos config.Pos
	do  func(*Rig) error
}

// Failure is the step at which a case failed.
type Failure struct {
	config.Pos
	Message string `json:"message"` // may have several lines
}

func (f *Failure) String() string { return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message) }

// Run runs a case, and returns nil and nil if it passes. An error says that the pipeline could not be run at all.
func (s *Suite) Run(ctx context.Context, c Case, backend worker.Backend, log *slog.Logger) (*Failure, error) {
	opts := s.options
	opts.Backend, opts.Log = backend, log
	r, err := Start(ctx, s.Plan, opts)
	if err != nil {
		return nil, err
	}
	return c.run(r), nil
}

// run takes the steps, and closes the rig.
func (c Case) run(r *Rig) *Failure {
	for _, step := range c.steps {
		if err := step.do(r); err != nil {
			_ = r.Close() // if the pipeline has failed, err says so
			return &Failure{step.pos, err.Error()}
		}
	}
	unclaimed := r.expectNone("the case ends, but this came too:", func(Message) bool { return true })
	if err := cmp.Or(unclaimed, r.Close()); err != nil {
		return &Failure{c.steps[len(c.steps)-1].pos, err.Error()}
	}
	return nil
}
