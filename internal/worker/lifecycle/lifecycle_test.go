package lifecycle_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

func untilAborted(ctx context.Context) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func TestADrainReturnsTheResultOfTheWork(t *testing.T) {
	l, result := lifecycle.New(), errors.New("result")
	l.Go(t.Context(), func(context.Context) error {
		l.MarkReady()
		l.MarkReady()
		<-l.Draining()
		return result
	})
	if <-l.Ready(); lifecycle.Reached(l.Draining()) || lifecycle.Reached(l.Done()) {
		t.Fatal("it ended unasked")
	}
	for range 2 {
		if err := l.Drain(t.Context()); !errors.Is(err, result) || !lifecycle.Reached(l.Done()) {
			t.Fatalf("Drain returned %v", err)
		}
	}
}

func TestADrainThatRunsOutOfTimeAbortsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lifecycle.New()
		l.Go(t.Context(), untilAborted)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := l.Drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Drain returned %v", err)
		}
	})
}

func TestTheFirstAbortCountsEvenBeforeRun(t *testing.T) {
	l, first := lifecycle.New(), errors.New("first")
	l.Abort(first)
	l.Abort(errors.New("second"))
	if err := l.Run(t.Context(), untilAborted); !errors.Is(err, first) || lifecycle.Reached(l.Ready()) {
		t.Fatalf("Run returned %v", err)
	}
}
