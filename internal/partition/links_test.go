package partition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// sendRounds sends each of some keys the values from one number up to another.
func (f *deployment) sendRounds(keys, from, to int) {
	for value := from; value < to; value++ {
		for key := range keys {
			f.send(fmt.Sprint("in.k", key), fmt.Sprintf(`{"value":%d}`, value))
		}
	}
	f.check(f.client.Flush())
}

// expectRounds checks that each key's values come out once, and in order.
func (f *deployment) expectRounds(keys, from, to int) {
	f.t.Helper()
	seen := map[string]int{}
	for range keys * (to - from) {
		m := f.next()
		if got, want := decode[Echo](f.harness, m).Value, from+seen[m.Subject]; got != int64(want) || !strings.HasPrefix(m.Subject, "out.k") {
			f.t.Fatalf("got %s %v %s, want the value %d", m.Subject, m.Header, m.Data, want)
		}
		seen[m.Subject]++
	}
}

func TestRecordsCrossStagesWithTheirTimeAndStamp(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
		early, late := newTestClock(), newTestClock()
		late.Add(-int64(time.Second))
		f.start("a", memberOptions{Now: early.Load, backend: backend})
		f.start("b", memberOptions{Now: late.Load})
		for _, step := range []time.Duration{0, time.Second, time.Second} {
			late.Add(int64(2 * step))
			now := early.Add(int64(step))
			f.send("in.a", `{"value":1,"to":"z"}`)
			if echo := f.expectEcho("out.z", 1); echo.Now != now || echo.Stamp <= uint64(now)&^0xffff {
				t.Errorf("the second stage saw %+v of an input that came at %d", echo, now)
			}
		}
		f.finish(stats.Counters{In: 3, Sent: 3, Received: 3, Out: 3})
	})
}

func TestStagesStartInAnyOrder(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, "max_wait: 40ms"), nil)
	a := f.start("a", memberOptions{})
	f.sendRounds(5, 0, 100)
	eventually.True(f.t, "the receiver is missed", func() bool { return a.events(causal.SilentReceiver, "b") > 0 })
	f.start("b", memberOptions{})
	f.expectRounds(5, 0, 100)

	f = newDeployment(t, chain(keyedOut, "max_wait: 40ms"), nil)
	b := f.start("b", memberOptions{})
	eventually.True(f.t, "the sender is missed", func() bool { return b.events(causal.SilentSender, "a") > 0 })
	f.start("a", memberOptions{})
	f.sendRounds(5, 0, 100)
	f.expectRounds(5, 0, 100)
	wantText(t, f.log.String(), "event=silent_sender", "stage a, partition 0 has been silent", "event=resumed")
}

func TestHandoversBetweenStagesLoseNothing(t *testing.T) {
	t.Parallel()
	const keys, rounds, handovers = 16, 300, 6
	f := newDeployment(t, chain(keyedOut, "stages: {a: {partitions: 2}, b: {partitions: 2}}"+longMaxWait), nil)
	f.startAll(memberOptions{})
	running := append([]*member{}, f.members...)
	for i := range handovers {
		f.sendRounds(keys, i*rounds, (i+1)*rounds)
		place := len(running) - 1 - i%len(running)
		f.drain(running[place])
		running[place] = f.start(running[place].opts.Stage.Name, memberOptions{Options: Options{Index: place % 2}})
	}
	f.expectRounds(keys, 0, handovers*rounds)
	const all = keys * rounds * handovers
	f.finish(stats.Counters{In: all, Sent: all, Received: all, Out: all})
}

func TestAKilledReceiverIsReplaced(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	a, b := f.start("a", memberOptions{}), f.start("b", memberOptions{})
	b.stalling.stall()
	f.sendRounds(1, 0, 10)
	eventually.True(f.t, "the records have crossed", func() bool { return b.Counters().Received == 10 })
	b.bus.Close()
	<-b.life.Done()

	f.start("b", memberOptions{})
	f.quiesced()
	f.sendRounds(1, 10, 20)
	f.expectRounds(1, 10, 20)
	f.finish(stats.Counters{In: 20, Sent: 20, Received: 20, Out: 10, Dropped: 10})
	f.drain(a)
}

func TestStagesOutlastTheServer(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, "max_wait: 100ms"), nil)
	a, b := f.start("a", memberOptions{}), f.start("b", memberOptions{})
	connected := func(want bool) func() bool {
		return func() bool { return a.bus.Connected() == want && b.bus.Connected() == want }
	}
	for i := range 2 {
		f.send("in.a", `{"value":1}`)
		if echo := f.expectEcho("out.a", 1); echo.Count != int64(i+1) {
			t.Errorf("the count is %d after %d restarts", echo.Count, i)
		}
		f.quiesced()
		f.server.Shutdown()
		if eventually.True(f.t, "both are disconnected", connected(false)); i == 0 {
			f.startServer()
			eventually.True(f.t, "both have subscribed", connected(true))
		}
	}
	f.check(errors.Join(a.Drain(t.Context()), b.Drain(t.Context())))
}

func TestASlowStagePushesBack(t *testing.T) {
	t.Parallel()
	const count = 40_000
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	f.startAll(memberOptions{limits: limits{queuedMessages: 100, queuedBytes: 1 << 20, flightBytes: 4096, windowBytes: 16 << 10}})
	a, b := f.members[0], f.members[1]
	resume := b.stalling.stall()
	for sent := 0; sent < count; sent += 50 { // paced, so that only pressure from the second stage can cause a drop
		f.sendRounds(1, sent, sent+50)
		f.check(a.bus.Flush(t.Context()))
	}
	eventually.True(f.t, "the first stage drops", func() bool { return a.Counters().Dropped > count-3000 })
	resume()

	results, last := f.quiesced(), int64(-1)
	for _, m := range results {
		value := decode[Echo](f.harness, m).Value
		if value <= last {
			t.Fatalf("%d came after %d", value, last)
		}
		last = value
	}
	kept := uint64(len(results))
	f.finish(stats.Counters{In: kept, Sent: kept, Received: kept, Out: kept, Dropped: count - kept})
	if kept < 100 || b.Counters().Dropped > 0 || len(a.ChannelEvents())+len(b.ChannelEvents()) > 0 {
		t.Errorf("%d records came out; the second stage counted %+v and %v", kept, b.Counters(), b.ChannelEvents())
	}
}

func TestQuiesceRefusesAPausedPartitionThatWaitsForCredit(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	f.startAll(memberOptions{limits: limits{windowBytes: 1024}})
	a, b := f.members[0], f.members[1]
	f.quiesced()
	b.Pause()
	f.check(b.mailbox.Do(t.Context(), func(context.Context) error { return nil })) // so the ingress has seen the pause
	for sent := uint64(1); a.source.Stats().Frames == a.Counters().Sent; sent++ {  // until a frame is held back
		f.send("in.a", `{"value":1}`)
		eventually.True(t, "the record is forwarded", func() bool { return a.Counters().Sent == sent })
	}
	a.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
	defer cancel()
	if err := Quiesce(ctx, a.Runner); !errors.Is(err, ErrPaused) {
		t.Errorf("got %v", err)
	}
}

func TestADrainWithNoReceiverMakesDeadLetters(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, "max_wait: 10ms\nlease: 1s"), nil)
	narrow := limits{windowBytes: 1} // so the second run of records waits for room
	a := f.start("a", memberOptions{limits: narrow})
	f.sendRounds(1, 0, 7)
	eventually.True(f.t, "some records wait", func() bool { return a.Counters().Sent > 0 })
	f.sendRounds(1, 7, 14)
	f.drain(a)
	letters := f.unread()
	for _, m := range letters {
		wantText(t, m.Header.Get(deadletter.HeaderError), deadletter.Undelivered)
	}
	if got, want := a.Counters(), (stats.Counters{In: 14, Sent: 14, Dead: 14}); got != want || len(letters) != 14 {
		t.Errorf("got %d dead letters and %+v, want %+v", len(letters), got, want)
	}
}

func TestAPartitionThatLostItsLeasePublishesNothing(t *testing.T) {
	t.Parallel()
	errTaken := errors.New("another worker has the partition")
	for _, stage := range []string{"a", "b"} {
		f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
		var lost atomic.Bool
		fenced := f.start(stage, memberOptions{awaitLease: func(context.Context) error {
			if lost.Load() {
				return errTaken
			}
			return nil
		}})
		f.start(map[string]string{"a": "b", "b": "a"}[stage], memberOptions{})
		f.send("in.a", `{"value":1}`)
		f.expectEcho("out.a", 1)
		f.quiesced()
		lost.Store(true)
		f.send("in.a", `{"value":2}`)
		if !errors.Is(fenced.life.Wait(), errTaken) {
			t.Errorf("Run returned %v", fenced.life.Wait())
		}
		if c := fenced.Counters(); c.Out+c.Sent != 1 || c.Dropped != 1 {
			t.Errorf("stage %s counted %+v, want one record passed on and one dropped", stage, c)
		}
		if rest := f.quiesced(); len(rest) > 0 {
			t.Errorf("stage %s let %s through", stage, rest[0].Data)
		}
	}
}

func TestFailuresInALaterStageAreReadable(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics:
  in: {subject: "in.{key}"}
  mid: {}
  out: {subject: "out.{key}", keep: [id]}
kernels:
  first: {use: countdown, stage: a, subscribes: [in], publishes: {again: mid, done: []}}
  second: {use: probe, stage: b, subscribes: [mid], publishes: [out], max_keys: 1}
`+longMaxWait, nil)
	f.startAll(memberOptions{})
	f.send("in.a", `{"value":5}`)
	f.expectEcho("out.a", 4)
	f.send("in.b", `{"value":8,"id":"x1","other":0}`)
	wantText(t, f.expectDead("too_many_keys", "ring.test.link.b.0", `{"value":7,"id":"x1"}`), `for key "b" from topic mid`)
	f.finish(stats.Counters{In: 2, Sent: 2, Received: 2, Out: 1, Dead: 1})
}

func TestADeadExecutorLeavesDeadLettersOfFrames(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	backend := &stuck{dead: make(chan struct{})}
	a, b := f.start("a", memberOptions{}), f.start("b", memberOptions{backend: backend})
	count := b.opts.Executor.Inlet.Window() + 1000 // in flight, in the ingress's hand, and queued
	f.send("in.a", valueLines(count))
	f.drain(a)
	backend.Stop()
	for i := range count {
		if m := f.expect(deadSubject); decode[Echo](f.harness, m).Value != int64(i) || !strings.HasPrefix(m.Header.Get(deadletter.HeaderError), "executor_failed") {
			t.Fatalf("dead letter %d is %v %s", i, m.Header, m.Data)
		}
	}
	<-b.life.Done()
	f.finish(stats.Counters{In: uint64(count), Sent: uint64(count), Received: uint64(count), Dead: uint64(count)})
}

func TestQuiesceFiresTheTicksOfEveryStage(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics:
  in: {subject: "in.{key}"}
  mid: {}
  out: {subject: "out.{key}"}
kernels:
  first: {use: ewma, stage: a, subscribes: [in], publishes: [mid]}
  window: {use: window, stage: b, subscribes: [mid], publishes: [out], tick: 1h, max_keys: 16}
stages: {a: {partitions: 3}}
`+longMaxWait, nil)
	clock := newTestClock()
	f.startAll(memberOptions{Now: clock.Load})
	for hour := range 3 {
		f.sendRounds(1, hour, hour+2)
		if early := f.quiesced(); len(early) > 0 {
			t.Fatalf("got %s before the hour was over", early[0].Data)
		}
		clock.Add(int64(time.Hour))
		if got := f.quiesced(); len(got) != 1 || decode[summary](f.harness, got[0]) != (summary{2, float64(2*hour + 1)}) {
			t.Fatalf("hour %d gave %v", hour, got)
		}
	}
	if log := f.log.String(); log != "" {
		t.Errorf("a moved clock was logged as %s", log)
	}
}
