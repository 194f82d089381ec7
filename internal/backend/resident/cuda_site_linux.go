package resident

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// cudaSite keeps a worker-cuda on a device. A fault or a hang there ends every partition, and the next Start replaces it.
type cudaSite struct {
	CUDA
	jobs    []Job
	current chan *cudaChild // whoever looks at it or replaces it takes it out
	closed  bool            // guarded by that
}

// Start runs g in a worker-cuda of its own.
func (c CUDA) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	child, err := c.load(ctx, []Job{{Graph: g, Copies: 1}})
	if err != nil {
		return nil, err
	}
	return child.startAt(ctx, child.jobs[0], 0, func() error {
		child.dismiss()
		child.watchLeaving(child.jobs[0], 0, child.exited)
		return child.close()
	})
}

// Open compiles the jobs, or finds them in the cache, uploads their tables and sets aside all their
// memory. It refuses them unless the device holds every copy at once. No kernel runs until a Start.
func (c CUDA) Open(ctx context.Context, jobs []Job) (Site, error) {
	child, err := c.load(ctx, jobs)
	if err != nil {
		return nil, err
	}
	s := &cudaSite{CUDA: c, jobs: slices.Clone(jobs), current: make(chan *cudaChild, 1)}
	s.current <- child
	return s, nil
}

func (s *cudaSite) Close() error {
	child := <-s.current
	defer func() { s.current <- child }()
	s.closed = true
	return child.close()
}

// Start runs g in one of its job's places, with empty state.
func (s *cudaSite) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	job := slices.IndexFunc(s.jobs, func(j Job) bool { return j.Graph == g })
	if job < 0 {
		return nil, errNoJob
	}
	for retried := false; ; retried = true {
		child, err := s.living(ctx)
		if err != nil {
			return nil, err
		}
		p, err := child.start(ctx, child.jobs[job])
		child.drop()
		// It may have been dying already, of what another partition did.
		if err == nil || retried || child.death() == nil {
			return p, err
		}
	}
}

// living returns a child that has not been seen to end. The caller must drop it.
func (s *cudaSite) living(ctx context.Context) (*cudaChild, error) {
	var child *cudaChild
	select {
	case child = <-s.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { s.current <- child }()
	if s.closed {
		return nil, errors.New("the backend was closed")
	}
	if child.death() != nil {
		next, err := s.load(ctx, s.jobs)
		if err != nil {
			return nil, fmt.Errorf("replacing the cuda executor: %w", err)
		}
		_ = child.close() // its partitions are told why it ended
		child = next
	}
	child.users.Add(1)
	return child, nil
}
