package partition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/egress"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

const alone = `
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}"%s}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 1024%s}}`

func newSingle(t *testing.T) *deployment {
	t.Parallel()
	return newDeployment(t, fmt.Sprintf(alone, "", ""), nil)
}

func (f *deployment) restartingOn(backend func() executor.Backend) Options {
	return Options{Restart: func(context.Context) (*executor.Instance, error) {
		return startKernels(f.t, f.plan.Stages[0], backend()), nil
	}}
}

func onGo() executor.Backend { return nil }

func TestAReplacedExecutorCostsOnlyWhatItHeld(t *testing.T) {
	f := newSingle(t)
	first := &stuck{dead: make(chan struct{})}
	opts := f.restartingOn(onGo)
	opts.ShowPayloads = true
	m := f.start("main", memberOptions{Options: opts, backend: first})
	window := m.opts.Executor.Inlet.Window()
	f.send("in.a", valueLines(window+5)) // in flight, and in the ingress's hand
	f.send("in.a", `{"value":-1}`)       // queued
	f.check(f.client.Flush())
	eventually.True(f.t, "the window is full", func() bool { return m.Counters().In == uint64(window) })
	first.Stop()

	for range egress.MaxLetters + 1 {
		wantText(t, f.expect(deadSubject).Header.Get(deadletter.HeaderError), "executor_failed", "the kernel trapped")
	}
	f.expectEcho("out.a", -1)
	f.finish(stats.Counters{In: uint64(window) + 6, Out: 1, Dead: uint64(window) + 5})
	wantText(t, f.log.String(), "its kernels start with empty state", "trapped")
	if o := m.Observe(); o.Restarts != 1 || len(o.Letters) != stats.RecentLetters || o.Letters[stats.RecentLetters-1].Bytes <= stats.LetterBytes {
		t.Errorf("observed %d restarts and %d dead letters", o.Restarts, len(o.Letters))
	}
}

func TestABatchThatWaitedForAFailedExecutorCountsByItsRecords(t *testing.T) {
	f := newSingle(t)
	first := &stuck{dead: make(chan struct{})}
	m := f.start("main", memberOptions{Options: f.restartingOn(onGo), backend: first})
	const held, waiting = 40, 7 // the first reaches the limit on origins in flight
	f.send("in.a", valueLines(held))
	f.send("in.a", valueLines(waiting))
	f.send("in.a", `{"value":-1}`)
	f.check(f.client.Flush())
	eventually.True(f.t, "only the last message is queued", func() bool { return m.Counters().In == held && m.source.Stats().Queued == 1 })
	first.Stop()

	for range held + waiting {
		f.expect(deadSubject)
	}
	f.expectEcho("out.a", -1)
	f.finish(stats.Counters{In: held + waiting + 1, Out: 1, Dead: held + waiting})
}

func TestMessagesQueueWhileAnExecutorStarts(t *testing.T) {
	f := newSingle(t)
	starting, queued := make(chan struct{}), make(chan struct{})
	m := f.start("main", memberOptions{Options: f.restartingOn(func() executor.Backend {
		close(starting)
		<-queued
		return nil
	})})
	m.current.Load().stop(errTrap)
	<-starting
	f.send("in.a", `{"value":1}`)
	func() {
		defer close(queued)
		eventually.True(f.t, "the message is in the queue", func() bool { return m.Observe().Queued == 1 })
	}()
	f.expectEcho("out.a", 1)
}

func TestReplaceKeepsStateOnlyIfAsked(t *testing.T) {
	f := newSingle(t)
	m := f.start("main", memberOptions{Options: f.restartingOn(onGo)})
	for _, step := range []struct {
		keep  bool
		count int64
	}{{true, 1}, {true, 2}, {false, 1}} {
		lost := must(m.Replace(t.Context(), step.keep))
		f.send("in.a", `{"value":7}`)
		if echo := f.expectEcho("out.a", 7); echo.Count != step.count || lost != (transport.Loss{State: !step.keep}) {
			t.Errorf("after %+v, %+v was lost, and the count is %d", step, lost, echo.Count)
		}
		f.quiesced()
	}
	f.finish(stats.Counters{In: 3, Out: 3})
}

func TestAnExecutorThatNeverWorksIsGivenUpOn(t *testing.T) {
	f := newSingle(t)
	failing := func() executor.Backend {
		s := &stuck{dead: make(chan struct{})}
		s.Stop()
		return s
	}
	first := &stuck{dead: make(chan struct{})}
	m := f.start("main", memberOptions{Options: f.restartingOn(failing), backend: first})
	first.Stop()
	if !errors.Is(m.life.Wait(), errTrap) || !strings.Contains(m.life.Wait().Error(), "keeps failing") {
		t.Errorf("Run returned %v", m.life.Wait())
	}
}

func TestAPauseHoldsInputBackUntilResumeOrDrain(t *testing.T) {
	f := newSingle(t)
	m := f.start("main", memberOptions{prepare: func(m *member) { m.Pause() }})
	for value, end := range []func(){m.Resume, func() { f.drain(m) }} {
		f.send("in.a", fmt.Sprintf(`{"value":%d}`, value))
		eventually.True(f.t, "the message is queued", func() bool { return m.Observe().Queued == 1 })
		if err := m.Barrier(t.Context()); !errors.Is(err, ErrPaused) || m.Counters().In != uint64(value) {
			t.Fatalf("a barrier gives %v, after %+v", err, m.Counters())
		}
		end()
		f.expectEcho("out.a", value)
		m.Pause()
		_ = m.mailbox.Do(t.Context(), func(context.Context) error { return nil }) // so the ingress has seen the pause
	}
}

// endless is a source that always has another message.
type endless struct {
	transport.Source
	last    transport.Delivery
	stopped atomic.Bool
}

func (e *endless) Next(d *transport.Delivery, demand *transport.Demand) bool {
	if e.Source.Next(d, demand) {
		e.last = *d
	}
	if e.last.Msg == nil || e.stopped.Load() {
		return d.Msg != nil
	}
	*d = e.last
	d.At = max(d.At, e.Now())
	return true
}

func (e *endless) Stop(ctx context.Context) {
	e.stopped.Store(true)
	e.Source.Stop(ctx)
}

func TestABarrierPassesThoughInputNeverPauses(t *testing.T) {
	f := newSingle(t)
	f.check(f.seen.Unsubscribe())
	m := f.start("main", memberOptions{prepare: func(m *member) {
		m.source = &endless{Source: m.source}
	}})
	f.send("in.a", `{"value":1}`)
	eventually.True(f.t, "input is flowing", func() bool { return m.Counters().In > 0 })
	before := m.Counters().In
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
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
		f := newDeployment(t, fmt.Sprintf(alone, ", keep: [id]"+batch, fmt.Sprint(", max_output_bytes: ", most)), nil)
		f.startAll(memberOptions{})
		large := fmt.Sprintf(`{"value":1,"id":%q}`, strings.Repeat("x", most))
		f.send("in.a", large+strings.Repeat(`{"value":1,"id":1}`, 5))
		wantText(t, f.expectDead("too_large", "in.a", large), "max_output_bytes of 200")
		for _, m := range f.quiesced() {
			if len(m.Data) > most {
				t.Errorf("a message has %d bytes", len(m.Data))
			}
		}
		f.finish(stats.Counters{In: 6, Out: 5, Dead: 1})
	}
}
