package core

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errPausedByReceiver = errors.New("a later stage has paused this one")

// CatchUp follows the input from the server to the ingress, and the results back.
// It leaves what a pause holds up, since only another source's progress can end that, and counts this in Stats.Unread.
func (s *source) CatchUp(ctx context.Context) error {
	if err := s.Bus.Flush(ctx); err != nil {
		return err
	}
	switch whole, err := s.unlessPausedByReceiver(ctx, s.takeInput); {
	case err != nil:
		return err
	case !whole:
		s.unread.Add(1)
	}
	if err := s.announcer.flush(ctx); err != nil {
		return err
	}
	return s.Bus.Flush(ctx)
}

// takeInput returns once the sink has the results of the input that is not paused. It reports whether that was all.
func (s *source) takeInput(ctx context.Context) (whole bool, _ error) {
	ends, err := s.streams.ends(ctx)
	if err != nil {
		return false, err
	}
	steps := []func(context.Context) error{s.partition.Barrier}
	if s.links != nil {
		steps = slices.Insert(steps, 0, s.frames.catchUp, s.links.catchUp)
	}
	for {
		if err := poll(ctx, func() bool { return s.streams.reached(ends, true) }); err != nil {
			return false, err
		}
		whole = s.streams.reached(ends, false)
		for i, end := range ends {
			s.streams.inputs[i].offer(end)
		}
		for _, step := range steps {
			if err := step(ctx); err != nil {
				return false, err
			}
		}
		// What the ingress has taken meanwhile may have ended a stream's pause.
		if whole || s.streams.reached(ends, true) && !s.streams.reached(ends, false) {
			return whole && (s.links == nil || !s.links.HasPaused()), nil
		}
	}
}

// unlessPausedByReceiver calls wait, and gives up once the egress is stopped by a later stage's pause.
func (s *source) unlessPausedByReceiver(ctx context.Context, wait func(context.Context) (whole bool, _ error)) (whole bool, _ error) {
	if !s.Stage.Timing.Sends {
		return wait(ctx)
	}
	limited, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		if poll(limited, s.pausedByReceiver) == nil {
			cancel(errPausedByReceiver)
		}
	})
	whole, err := wait(limited)
	if errors.Is(context.Cause(limited), errPausedByReceiver) {
		return false, nil
	}
	return whole, err
}
