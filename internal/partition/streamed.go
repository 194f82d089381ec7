package partition

import (
	"context"
	"errors"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// What a stage does beyond the usual if its source is a streamSource.

// lastCall is how long a drain goes on reading what the streams held when it began.
const lastCall = 2 * time.Second

// announce closes ready once every input is being read, and ends the run if a stream fails.
func (s *Runner) announce(ctx context.Context, abort context.CancelCauseFunc) {
	streams, ok := s.source.(*streamSource)
	if !ok {
		close(s.ready)
		return
	}
	go func() {
		select {
		case <-streams.reading:
			close(s.ready)
		case <-streams.life.Done():
		}
		<-streams.life.Done()
		switch err := s.streamErr(); {
		case err == nil:
		case streams.loading():
			abort(err)
		default: // what came before the failure still gets its results
			ctx, cancel := context.WithTimeout(ctx, s.opts.Plan.Lease)
			defer cancel()
			_ = s.Drain(ctx) // it is Run's error
		}
	}()
}

// streamErr says why a stream could not be read on, if one could not.
func (s *Runner) streamErr() error {
	if streams, ok := s.source.(*streamSource); ok {
		if err := context.Cause(streams.life); !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return nil
}

// catchUp returns once the ingress has had all that the stage's streams hold now, or will have no more.
func (s *Runner) catchUp(ctx context.Context) error {
	streams, ok := s.source.(*streamSource)
	if !ok {
		return nil
	}
	for _, in := range streams.streams {
		if isClosed(streams.life.Done()) {
			break
		}
		info, err := streamreader.Describe(ctx, s.bus, in.Input.Stream, s.opts.Log)
		if err != nil {
			return err
		}
		if err := s.awaitFrames(ctx, func() bool {
			return in.handled.Load() >= info.State.LastSeq && !streams.loading() || streams.life.Err() != nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// finishStreams begins a drain. It lets reference data load, since what is queued must not be handled without it.
func (s *Runner) finishStreams(ctx context.Context) {
	streams, ok := s.source.(*streamSource)
	if !ok || s.awaitFrames(ctx, func() bool { return !streams.loading() }) != nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, lastCall)
	defer cancel()
	if s.catchUp(limited) != nil && ctx.Err() == nil {
		s.opts.Log.Warn("stopping before the end of a stream; a pipeline that is not durable does not go on from there", "unread", s.streamLag())
	}
}

// reloadStreams gives kernels that start empty their reference data, before any other input.
func (s *Runner) reloadStreams() {
	if streams, ok := s.source.(*streamSource); ok {
		streams.reload()
	}
}

// streamLag returns about how many messages wait in the stage's streams.
func (s *Runner) streamLag() (lag uint64) {
	if streams, ok := s.source.(*streamSource); ok {
		for _, in := range streams.streams {
			lag += in.pending.Load()
		}
	}
	return lag
}

// loading reports that frames have to wait for reference data.
func (g *ingress) loading() bool {
	streams, ok := g.source.(*streamSource)
	return ok && streams.loading()
}
