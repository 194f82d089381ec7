package partition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/partition/egress"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// received waits until the stage's connection has all that the client sent.
func (r *harness) received() {
	r.t.Helper()
	r.check(r.client.Flush())
	r.check(r.bus.Flush(r.t.Context()))
}

func TestDrainLosesNothingOfABurst(t *testing.T) {
	skipIfShort(t)
	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", batch: 1000")})
	const count = 300_000
	resume := r.stalling.stall()
	r.sendValues(count)
	resume()
	records := 0
	for _, m := range r.drained() {
		records += strings.Count(string(m.Data), "{")
	}
	if records != count {
		t.Errorf("got %d of %d records", records, count)
	}
	r.wantCounters(stats.Counters{In: count, Out: count})
}

func TestOverloadDropsAreCountedExactly(t *testing.T) {
	const count, size = 30_000, len(`in.a{"value":10000}`)
	for name, bound := range map[string]limits{
		"messages": {queuedMessages: 100, queuedBytes: 1 << 30, flightBytes: 100 * size},
		"bytes":    {queuedMessages: 1 << 30, queuedBytes: 100 * size, flightBytes: 100 * size},
	} {
		t.Run(name, func(t *testing.T) {
			onEachBackend(t, func(t *testing.T, backend executor.Backend) {
				overload(t, setup{backend: backend, limits: bound}, count)
			})
		})
	}
}

func overload(t *testing.T, s setup, count uint64) {
	r := start(t, s)
	resume := r.stalling.stall()
	for i := range count {
		r.send("in.a", fmt.Sprintf(`{"%s":%d}`, []string{"value", "wrong"}[i%2], 10000+i))
	}
	r.received()
	eventually.True(r.t, "all but what fits is dropped", func() bool { return r.Counters().Dropped >= count-202 })
	resume()

	var seen stats.Counters
	for _, m := range r.drained() {
		if m.Subject == deadSubject {
			seen.Dead++
		} else {
			seen.Out++
		}
	}
	if seen.In = seen.Out + seen.Dead; seen.In < 100 {
		t.Errorf("only %d records were handled", seen.In)
	}
	seen.Dropped = count - seen.In
	r.wantCounters(seen)
}

func TestDropsInTheClientAreCountedToo(t *testing.T) {
	skipIfShort(t)
	r := assemble(t, setup{limits: limits{queuedMessages: 1, queuedBytes: 100}})
	r.check(r.source.Open(t.Context(), transport.Controls{Ready: func() {}, Abort: func(error) {}}))
	const arrivalSlots = 1 << 18 // what the core transport lets the client hand over
	for range arrivalSlots + 10 {
		r.send("in.a", "")
	}
	r.received()
	if !r.source.Next(new(transport.Delivery), new(transport.Demand)) {
		t.Error("no message waits")
	}
	r.wantCounters(stats.Counters{Dropped: arrivalSlots + 9})
}

func TestStateOutlastsTheServer(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend})
		r.send("in.a", `{"value":1}`)
		r.expectEcho("out.a", 1)
		r.restart(func() {})
		r.send("in.a", `{"value":2}`)
		if echo := r.expectEcho("out.a", 2); echo.Count != 2 {
			t.Errorf("the count is %d after the restart, want 2", echo.Count)
		}
		r.finish(stats.Counters{In: 2, Out: 2})
	})
}

func (r *harness) stopServer() {
	r.server.Shutdown()
	eventually.True(r.t, "the stage is disconnected", func() bool { return !r.bus.Connected() })
}

func (r *harness) restart(meanwhile func()) {
	r.stopServer()
	meanwhile()
	r.startServer()
	eventually.True(r.t, "the stage has subscribed", r.bus.Connected)
}

func TestResultsWaitThroughAnOutage(t *testing.T) {
	r := start(t, setup{})
	resume := r.stalling.stall()
	r.send("in.a", valueLines(100))
	r.received()
	r.restart(func() {
		resume()
		eventually.True(r.t, "the records are in", func() bool { return r.Counters().In == 100 })
		r.wantCounters(stats.Counters{In: 100})
	})
	r.drained() // some may have left before the new client subscribed
	r.wantCounters(stats.Counters{In: 100, Out: 100})
	if varz := must(r.server.Varz(nil)); varz.InMsgs != 100 {
		t.Errorf("the new server got %d of 100 results", varz.InMsgs)
	}
}

func TestABatchThatNoLongerFitsIsDeadLetters(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", batch: 20")})
	resume := r.stalling.stall()
	r.send("in.a", valueLines(20))
	eventually.True(r.t, "the batch is on its way", r.stalling.stalled.Load)
	r.restart(func() { r.options.MaxPayload = 500 })
	resume()
	for i := range 20 {
		r.expectDead("too_large", "in.a", fmt.Sprintf(`{"value":%d}`, i))
	}
	r.finish(stats.Counters{In: 20, Dead: 20})
}

func TestLaterBatchesFitALowerMaxPayload(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", batch: 1000"), server: server.Options{MaxPayload: 2000}})
	resume := r.stalling.stall()
	r.send("in.a", valueLines(100))
	eventually.True(t, "the first batch is on its way", r.stalling.stalled.Load)
	r.restart(func() { r.options.MaxPayload = 500 })
	resume()
	r.drained()
	if c := r.Counters(); c.Out+c.Dead != 100 || c.Dead > 2000/uint64(len(`{"value":0,"count":1,"stamp":0,"now":0}`)) {
		t.Errorf("counted %+v, want dead letters of the first batch alone", c)
	}
}

func TestDrainInAnOutage(t *testing.T) {
	r := start(t, setup{})
	r.stopServer()
	r.check(r.Drain(t.Context()))

	for _, settings := range []string{"", ", batch: 7"} {
		r = start(t, setup{pipeline: probing(keyedIn, keyedOut+settings), limits: limits{queuedMessages: 100, queuedBytes: 1 << 20, flightBytes: 200}})
		resume := r.stalling.stall()
		r.sendValues(100)
		r.received()
		r.stopServer()
		resume()
		brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		wantText(t, fmt.Sprint(r.Drain(brief)), "the drain did not finish", "100 records were dropped")
		cancel()
		r.wantCounters(stats.Counters{In: 100, Dropped: 100})
	}
}

func TestRunEndsWithItsContextOrConnection(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend})
		r.abort()
		if !errors.Is(r.life.Wait(), context.Canceled) {
			t.Errorf("Run returned %v", r.life.Wait())
		}
		r = start(t, setup{backend: backend})
		r.bus.Close()
		if !errors.Is(r.life.Wait(), nats.ErrConnectionClosed) {
			t.Errorf("Run returned %v", r.life.Wait())
		}
	})
}

func TestARefusedSubscriptionEndsRun(t *testing.T) {
	denied := &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{"in.*"}}}
	r := assemble(t, setup{server: server.Options{NoAuthUser: "all", Users: []*server.User{{Username: "all", Permissions: denied}}}})
	wantText(t, fmt.Sprint(r.Run(t.Context())), `may not subscribe to "in.*"`)
	select {
	case <-r.Ready():
		t.Error("the stage is ready")
	default:
	}
	if err := r.Barrier(t.Context()); !errors.Is(err, ingress.ErrEnded) {
		t.Errorf("a barrier gives %v", err)
	}
}

var errTrap = errors.New("the kernel\ntrapped")

// stuck is a backend whose kernels handle nothing, and die when it is stopped.
type stuck struct {
	dead chan struct{}
	once sync.Once
}

func (s *stuck) Start(_ context.Context, g *executor.Graph) (*executor.Instance, error) {
	return instanceOn(s, g), nil
}

func instanceOn(engine executor.Engine, g *executor.Graph) *executor.Instance {
	l := must(executor.NewLayout(g))
	shared := shm.Allocate(l.Shared)
	l.Fill(shm.Shared, shared)
	return executor.NewInstance(l, shared, engine)
}

func (*stuck) Name() string                        { return "stuck" }
func (*stuck) NotifyInput()                        {}
func (*stuck) NotifyRoom()                         {}
func (*stuck) Close() error                        { return nil }
func (s *stuck) Stop()                             { s.once.Do(func() { close(s.dead) }) }
func (s *stuck) Await(executor.OutletStatus) error { <-s.dead; return errTrap }

func TestADeadExecutorLeavesDeadLetters(t *testing.T) {
	backend := &stuck{dead: make(chan struct{})}
	r := start(t, setup{pipeline: probing(keyedIn, "reply: true"), backend: backend})
	window := r.opts.Executor.Inlet.Window()
	r.send("in.a", `{}`)
	r.ask(valueLines(window + 5)) // in flight, and in the ingress's hand
	r.ask(`{"value":-1}`)         // queued
	r.check(r.client.Flush())
	eventually.True(r.t, "the window is full", func() bool { return r.Counters().In == uint64(window) })
	backend.Stop()

	r.expectDead("missing_field", "in.a", `{}`)
	for i := range egress.MaxLetters {
		r.expectDead("executor_failed", "in.a", fmt.Sprintf(`{"value":%d}`, i))
	}
	wantText(t, r.expectDead("too_many_failures", "in.a", strings.TrimPrefix(valueLines(window+5), valueLines(egress.MaxLetters))), "executor_failed")
	r.expectErrorReply("500", "executor_failed")
	wantText(t, r.expectDead("executor_failed", "in.a", `{"value":-1}`), "the kernel trapped")
	r.expectErrorReply("500", "executor_failed")
	if !errors.Is(r.life.Wait(), errTrap) {
		t.Errorf("Run returned %v", r.life.Wait())
	}
	r.wantCounters(stats.Counters{In: uint64(window) + 7, Dead: uint64(window) + 7})
}

func TestEveryRecordIsAccountedForWhenKernelsStopMidway(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend})
		count := r.opts.Executor.Inlet.Window() + 1000
		resume := r.stalling.stall()
		r.sendValues(count)
		eventually.True(r.t, "a result is on its way", r.stalling.stalled.Load)
		r.opts.Executor.Stop()
		resume()
		for i := range count {
			if got := decode[Echo](r, must(r.seen.NextMsg(eventually.Timeout))).Value; got != int64(i) {
				t.Fatalf("result or dead letter %d has the value %d", i, got)
			}
		}
		<-r.life.Done()
		if c := r.Counters(); !errors.Is(r.life.Wait(), executor.ErrStopped) || c.Dead == 0 || c.Out+c.Dead != uint64(count) {
			t.Errorf("Run returned %v and counted %+v", r.life.Wait(), c)
		}
	})
}

// An ingress that woke would read the clock, to see whether a tick is due.
func TestAnIdlePartitionDoesNotWake(t *testing.T) {
	var readings atomic.Int64
	clock := newTestClock()
	r := start(t, setup{pipeline: windowing("1h"), physical: func() int64 { readings.Add(1); return clock.Load() }})
	r.check(r.Barrier(t.Context()))
	before := readings.Load()
	for range 2000 { // round trips, in which an ingress that polls would wake many times
		r.check(r.client.Flush())
	}
	if n := readings.Load() - before; n > 3 {
		t.Errorf("the clock was read %d times", n)
	}
	r.finish(stats.Counters{})
}
