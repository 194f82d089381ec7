package cuda

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// session keeps a worker-cuda on a device. A fault or a hang there ends every instance, and the next Start replaces it.
type session struct {
	Backend
	stages  []executor.Stage
	current chan *deviceProcess // also a lock: take the process out to use or replace it, then put one back
	closed  bool                // guarded by current
}

// Start runs g in a worker-cuda of its own.
func (b Backend) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	process, err := b.load(ctx, []executor.Stage{{Graph: g, MaxInstances: 1}})
	if err != nil {
		return nil, err
	}
	return process.startAt(ctx, process.stages[0], 0, func() error {
		process.RequestExit()
		process.killIfHung(process.stages[0], 0, process.Exited())
		return process.close()
	})
}

// Open compiles the stages, or finds them in the cache, uploads their tables and sets aside all their
// memory. It refuses them unless the device holds every instance at once. No kernel runs until a Start.
func (b Backend) Open(ctx context.Context, stages []executor.Stage) (executor.Session, error) {
	process, err := b.load(ctx, stages)
	if err != nil {
		return nil, err
	}
	s := &session{Backend: b, stages: slices.Clone(stages), current: make(chan *deviceProcess, 1)}
	s.current <- process
	return s, nil
}

func (s *session) Close() error {
	process := <-s.current
	defer func() { s.current <- process }()
	s.closed = true
	return process.close()
}

// Start runs g in one of its stage's slots, with empty state.
func (s *session) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	stage := slices.IndexFunc(s.stages, func(stage executor.Stage) bool { return stage.Graph == g })
	if stage < 0 {
		return nil, executor.ErrUnknownGraph
	}
	for retried := false; ; retried = true {
		process, err := s.liveProcess(ctx)
		if err != nil {
			return nil, err
		}
		instance, err := process.start(ctx, process.stages[stage])
		process.unref()
		// Try once more if the process was already dying of another instance's fault.
		if err == nil || retried || process.exitErr() == nil {
			return instance, err
		}
	}
}

// Renew kills the worker-cuda, with any instance that still runs in it. The next Start begins another.
func (s *session) Renew() {
	process := <-s.current
	defer func() { s.current <- process }()
	process.Kill()
	<-process.Exited()
}

// liveProcess returns the current process, after replacing it if it has ended. The caller must unref it.
func (s *session) liveProcess(ctx context.Context) (*deviceProcess, error) {
	var process *deviceProcess
	select {
	case process = <-s.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { s.current <- process }()
	if s.closed {
		return nil, errors.New("the backend was closed")
	}
	if process.exitErr() != nil {
		next, err := s.load(ctx, s.stages)
		if err != nil {
			return nil, fmt.Errorf("replacing the cuda executor: %w", err)
		}
		_ = process.close() // its instances report why it ended
		process = next
	}
	process.refs.Add(1)
	return process, nil
}
