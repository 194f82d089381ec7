package cuda

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// stageGraph is a graph that a session can start.
type stageGraph struct {
	stage  int
	given  *executor.Graph
	loaded *executor.Graph // the same, with the scratch for which the stage was opened: a resident block cannot get more
}

// find returns the place of a graph in s.graphs, or -1. The caller has taken s.current.
func (s *session) find(g *executor.Graph) int {
	return slices.IndexFunc(s.graphs, func(own stageGraph) bool { return own.given == g })
}

// Revise uploads the new graphs' tables. It holds the session meanwhile, so an instance that must start waits for it.
func (s *session) Revise(ctx context.Context, revisions []executor.Revision) error {
	process, err := s.takeLiveProcess(ctx)
	if err != nil {
		return err
	}
	defer func() { s.current <- process }()
	var added []stageGraph
	for _, r := range revisions {
		from := s.find(r.From)
		if from < 0 {
			return executor.ErrUnknownGraph
		}
		next, err := s.graphs[from].revised(r.To)
		if err != nil {
			return executor.InStage(s.stages[next.stage].Name, err)
		}
		if s.find(r.To) < 0 {
			added = append(added, next)
		}
	}
	if err := process.upload(ctx, added); err != nil {
		return err
	}
	s.graphs = append(s.graphs, added...)
	return nil
}

func (g stageGraph) revised(to *executor.Graph) (stageGraph, error) {
	loaded := *to
	loaded.Code = g.loaded.Code
	next := stageGraph{g.stage, to, &loaded}
	if err := g.given.CheckSwap(to); err != nil {
		return next, err
	}
	for i := range to.Kernels {
		if k := &to.Kernels[i]; k.Def.Program != nil && loaded.DeviceTile(i) == 0 {
			return next, fmt.Errorf("%w: the model of kernel %s needs more working memory than its blocks on the GPU have", executor.ErrNoSwap, k.Name)
		}
	}
	return next, nil
}

func (s *session) Retire(g *executor.Graph) {
	process := <-s.current
	defer func() { s.current <- process }()
	at := s.find(g)
	if at < 0 {
		return
	}
	stage := s.graphs[at].stage
	s.graphs = slices.Delete(s.graphs, at, at+1)
	process.tables.retire(g)
	if oldest := slices.IndexFunc(s.graphs, func(own stageGraph) bool { return own.stage == stage }); oldest >= 0 {
		s.stages[stage].Graph = s.graphs[oldest].loaded
	}
}

// loadAll starts a worker-cuda that has every graph of the session. The caller has taken s.current.
func (s *session) loadAll(ctx context.Context) (*deviceProcess, error) {
	keys, later := make([]*executor.Graph, len(s.stages)), []stageGraph(nil)
	for _, g := range s.graphs {
		if s.stages[g.stage].Graph == g.loaded {
			keys[g.stage] = g.given
		} else {
			later = append(later, g)
		}
	}
	process, err := s.load(ctx, s.stages, keys)
	if err != nil {
		return nil, err
	}
	process.tables.retire(nil) // of the stages that have no graph left
	if err := process.upload(ctx, later); err != nil {
		_ = process.close() // err is the cause
		return nil, err
	}
	return process, nil
}
