package partition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const alone = `
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}"%s}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 1024%s}}`

func newLoner(t *testing.T) *fleet {
	t.Parallel()
	return newFleet(t, fmt.Sprintf(alone, "", ""), nil)
}

func (f *fleet) restartingOn(backend func() executor.Backend) Options {
	return Options{Restart: func(context.Context) (*executor.Instance, error) {
		return startKernels(f.t, f.plan.Stages[0], backend()), nil
	}}
}

func onGo() executor.Backend { return nil }

func TestAReplacedExecutorCostsOnlyWhatItHeld(t *testing.T) {
	f := newLoner(t)
	first := &stuck{dead: make(chan struct{})}
	m := f.start("main", placement{Options: f.restartingOn(onGo), backend: first})
	window := m.opts.Executor.Inlet.Window()
	f.send("in.a", valueLines(window+5)) // in flight, and in the ingress's hand
	f.send("in.a", `{"value":-1}`)       // queued
	f.check(f.client.Flush())
	f.eventually("the window is full", func() bool { return m.Counters().In == uint64(window) })
	first.Stop()

	for range maxLetters + 1 {
		wantText(t, f.expect(deadSubject).Header.Get(headerError), "executor_failed", "the kernel trapped")
	}
	f.expectEcho("out.a", -1)
	f.finish(Counters{In: uint64(window) + 6, Out: 1, Dead: uint64(window) + 5})
	wantText(t, f.log.String(), "its kernels start with empty state", "trapped")
	if o := m.Observe(); o.Restarts != 1 || len(o.Letters) != recentLetters || o.Letters[recentLetters-1].Bytes <= letterBytes {
		t.Errorf("observed %d restarts and %d dead letters", o.Restarts, len(o.Letters))
	}
}

func TestMessagesQueueWhileAnExecutorStarts(t *testing.T) {
	f := newLoner(t)
	starting, queued := make(chan struct{}), make(chan struct{})
	m := f.start("main", placement{Options: f.restartingOn(func() executor.Backend {
		close(starting)
		<-queued
		return nil
	})})
	m.shift.Load().retire(errTrap)
	<-starting
	f.send("in.a", `{"value":1}`)
	func() {
		defer close(queued)
		f.eventually("the message is in the queue", func() bool { return m.Observe().Queued == 1 })
	}()
	f.expectEcho("out.a", 1)
}

func TestReplaceKeepsStateOnlyIfAsked(t *testing.T) {
	f := newLoner(t)
	m := f.start("main", placement{Options: f.restartingOn(onGo)})
	for _, step := range []struct {
		keep  bool
		count int64
	}{{true, 1}, {true, 2}, {false, 1}} {
		lost := must(m.Replace(t.Context(), step.keep))
		f.send("in.a", `{"value":7}`)
		if echo := f.expectEcho("out.a", 7); echo.Count != step.count || lost != (Loss{State: !step.keep}) {
			t.Errorf("after %+v, %+v was lost, and the count is %d", step, lost, echo.Count)
		}
		f.settled()
	}
	f.finish(Counters{In: 3, Out: 3})
}

func TestAnExecutorThatNeverWorksIsGivenUpOn(t *testing.T) {
	f := newLoner(t)
	stillborn := func() executor.Backend {
		s := &stuck{dead: make(chan struct{})}
		s.Stop()
		return s
	}
	first := &stuck{dead: make(chan struct{})}
	m := f.start("main", placement{Options: f.restartingOn(stillborn), backend: first})
	first.Stop()
	if <-m.done; !errors.Is(m.err, errTrap) || !strings.Contains(m.err.Error(), "keeps failing") {
		t.Errorf("Run returned %v", m.err)
	}
}

func TestAPauseHoldsInputBackUntilResumeOrDrain(t *testing.T) {
	f := newLoner(t)
	m := f.start("main", placement{prepare: func(m *member) { m.Pause() }})
	for value, end := range []func(){m.Resume, func() { f.drain(m) }} {
		f.send("in.a", fmt.Sprintf(`{"value":%d}`, value))
		f.eventually("the message is queued", func() bool { return m.Observe().Queued == 1 })
		if err := m.Barrier(t.Context()); !errors.Is(err, ErrPaused) || m.Counters().In != uint64(value) {
			t.Fatalf("a barrier gives %v, after %+v", err, m.Counters())
		}
		end()
		f.expectEcho("out.a", value)
		m.Pause()
		_ = m.send(t.Context(), func(context.Context, *ingress) error { return nil }) // so the ingress has seen the pause
	}
}

// endless is a source that always has another message.
type endless struct {
	source
	again delivery
	clock func() int64
}

func (e *endless) next() (delivery, bool) {
	if d, ok := e.source.next(); ok {
		e.again = d
	}
	e.again.at = max(e.again.at, ring.Time(e.clock()))
	return e.again, e.again.msg != nil && !e.ended()
}

func TestABarrierPassesThoughInputNeverPauses(t *testing.T) {
	f := newLoner(t)
	f.check(f.seen.Unsubscribe())
	m := f.start("main", placement{prepare: func(m *member) {
		m.ingress.source = &endless{source: m.source, clock: m.opts.clock.Physical}
	}})
	f.send("in.a", `{"value":1}`)
	f.eventually("input is flowing", func() bool { return m.Counters().In > 0 })
	before := m.Counters().In
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	f.check(m.Barrier(ctx))
	if out := m.Counters().Out; out < before {
		t.Errorf("%d results had left, of %d records received before the barrier", out, before)
	}
	f.drain(m)
}

func TestMaxOutputBytesBoundsRecordsAndBatches(t *testing.T) {
	t.Parallel()
	const most = 200
	for _, batch := range []string{"", ", batch: 10"} {
		f := newFleet(t, fmt.Sprintf(alone, ", keep: [id]"+batch, fmt.Sprint(", max_output_bytes: ", most)), nil)
		f.startAll(Options{})
		large := fmt.Sprintf(`{"value":1,"id":%q}`, strings.Repeat("x", most))
		f.send("in.a", large+strings.Repeat(`{"value":1,"id":1}`, 5))
		wantText(t, f.expectDead("too_large", "in.a", large), "max_output_bytes of 200")
		for _, m := range f.settled() {
			if len(m.Data) > most {
				t.Errorf("a message has %d bytes", len(m.Data))
			}
		}
		f.finish(Counters{In: 6, Out: 5, Dead: 1})
	}
}
