package durable_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// twoStreams makes candles of two streams together. Each is read in a stage that the caller names.
func twoStreams(stageOfA, stageOfB, more string) string {
	return fmt.Sprintf(`
name: test
durable: true
lease: 1s
max_held: 2MiB
topics:
  a: {subject: "a.{key}", stream: A, start: all%[3]s}
  b: {subject: "b.{key}", stream: B, start: all%[3]s}
  merged: {}
  all: {subject: "all.{key}"}
kernels:
  a:   {use: rekey, stage: %[1]s, subscribes: [a], publishes: [merged]}
  b:   {use: rekey, stage: %[2]s, subscribes: [b], publishes: [merged]}
  all: {use: candle, stage: last, subscribes: [merged], publishes: [all], rename: {price: value}, tick: 1m, max_keys: 64}
`, stageOfA, stageOfB, more)
}

func (r *rig) wantNoneEarly(workers ...*testWorker) {
	r.t.Helper()
	for _, w := range workers {
		if strings.Contains(w.log.String(), "before their watermark") {
			r.t.Error("a partition was above max_held")
		}
	}
}

// Stream B begins where A is nearly over, and each alone is several times max_held.
func TestStreamsFarApartInTimeKeepWithinMaxHeld(t *testing.T) {
	slow(t)
	t.Parallel()
	const n = 12000
	a, b := trades(4, history, time.Second/4, n), trades(5, history.Add(45*time.Minute+time.Millisecond), time.Second/4, n)
	for name, stages := range map[string][2]string{"one stage": {"last", "last"}, "one sender": {"first", "last"}, "two senders": {"first", "second"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.createStream("A", "a.*")
			r.createStream("B", "b.*")
			r.sendTrades("a.", append(slices.Clip(a), lastTrade)...)
			r.sendTrades("b.", append(slices.Clip(b), lastTrade)...)
			pipeline := twoStreams(stages[0], stages[1], eventTime)
			crashed := r.start(pipeline, shortDrain)
			eventually.True(t, "some candles are stored", func() bool { return r.count("all.*") > 0 })
			crashed.crash()
			w := r.start(pipeline)
			r.wantCandles("all.", candlesOf(slices.Concat(a, b), time.Minute, oneKey))
			r.wantNoneEarly(crashed, w)
		})
	}
}

func TestAStreamWithNothingUnreadHoldsNoImporter(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, more := range map[string]string{"stored times": "", "event time": `, event_time: {field: at, lateness: 500ms, idle: never}`} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.createStream("A", "a.*")
			r.createStream("B", "b.*")
			r.sendTrades("a.", trades(6, history, time.Millisecond, 8000)...)
			w := r.start(edited(twoStreams("last", "last", more), "merged: {}", `merged: {subject: "merged.{key}"}`))
			eventually.True(t, "all are handled", func() bool { return r.count("merged.*")+r.count("ring.test.dead") == 8000 })
			if r.wantNoneEarly(w); r.count("ring.test.dead") > 0 {
				t.Error("some were late")
			}
		})
	}
}

func TestASenderWaitsForOneThatIsAbsent(t *testing.T) {
	slow(t)
	r, all := newRig(t), trades(7, history, time.Second/4, 30000)
	pipeline := edited(candleStages(captured+eventTime, 2, "1m"), "second: {partitions: 2}", "second: {max_held: 2MiB}")
	r.start(pipeline).drain()
	r.sendTrades("in.", append(slices.Clip(all), lastTrade)...)
	second := r.start(pipeline, worker.Options{Stages: []string{"second"}})
	half := worker.Options{Stages: []string{"first"}, MaxPartitions: 1, Watchdog: 2 * time.Second}

	paused := r.start(pipeline, half)
	r.awaitLog(paused, `waiting_for="stage first, partition 1"`)
	if paused.drain(); strings.Contains(paused.log.String(), "hung") || !r.commit("first").Stopped {
		t.Fatal("the paused partition did not stop cleanly")
	}
	r.start(pipeline, half)
	r.start(pipeline, half)
	r.wantCandles("all.", candlesOf(all, time.Minute, oneKey))
	r.wantNoneEarly(second)
}

// The paused sender's backlog fills the log, which leaves the importer that it waits for no room.
func TestAPausedSenderDoesNotKeepTheLogFull(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.createStream("B", "b.*")
	pipeline := edited(twoStreams("first", "last", eventTime), `"a.{key}", stream: A, start: all`, `"a.{key}"`, "2MiB", "256KiB\nstorage: {max_bytes: 2MiB, max_age: 1s}")
	r.start(pipeline).drain()
	r.sendTrades("b.", trades(8, history, time.Millisecond, 100)...)
	padding := strings.Repeat(" ", 800) // so that the inputs' frames fit in the room that is left
	for at := history.Add(time.Hour).Unix(); r.stream().CachedInfo().State.Bytes < 1600<<10; at++ {
		r.send("a.k", fmt.Sprintf(`{"at":%d,%s"value":1}`, at, padding))
	}
	r.start(pipeline)
	eventually.True(t, "the stream is copied", func() bool {
		m, err := r.stream().GetLastMsgForSubject(t.Context(), "ring.test.log.import.b")
		return err == nil && strings.Contains(string(m.Data), `"seq":100,`)
	})
}

// Stream B is still being filled with history, so its importer has nothing unread, and yet B is not silent.
func TestAnImporterWaitsForAStreamThatIsBeingFilled(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.createStream("A", "a.*")
	r.createStream("B", "b.*")
	a := trades(10, history, time.Second/10, 8000)
	r.sendTrades("a.", append(slices.Clip(a), lastTrade)...)
	eventually.True(t, "stream A is older than lateness", func() bool {
		info := must(r.js.Stream(t.Context(), "A")).CachedInfo()
		return info.TimeStamp.Sub(info.State.LastTime) > 3*time.Second
	})
	var b []trade
	var sentAt time.Time
	sendToB := func() {
		if time.Since(sentAt) > 100*time.Millisecond { // all of these are held, so they must be few
			b, sentAt = append(b, trade{"k", history.Add(time.Duration(len(b)+1) * time.Microsecond), 1}), time.Now()
			r.sendTrades("b.", b[len(b)-1])
		}
	}
	sendToB()
	w := r.start(twoStreams("last", "last", `, event_time: {field: at, lateness: 3s, idle: never}`))
	eventually.True(t, "the importer of A has paused or ended", func() bool {
		sendToB()
		return strings.Contains(w.log.String(), `waiting_for="input b"`) || r.count("ring.test.log.input.a.>") > uint64(len(a))
	})
	r.sendTrades("b.", lastTrade)
	r.wantCandles("all.", candlesOf(slices.Concat(a, b), time.Minute, oneKey))
	r.wantNoneEarly(w)
}

// A message that an ingress refuses whole moves no watermark, whatever time it has.
func TestARefusedMessageDoesNotStopTwoImporters(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.createStream("A", "a.*")
	r.createStream("B", "b.*")
	a, b := trades(11, history, time.Second/4, 4000), trades(12, history.Add(time.Millisecond), time.Second/4, 4000)
	r.sendTrades("a.", trade{strings.Repeat("k", 500), lastTrade.At.Add(time.Hour), 1})
	r.sendTrades("a.", append(slices.Clip(a), lastTrade)...)
	r.sendTrades("b.", append(slices.Clip(b), lastTrade)...)
	w := r.start(twoStreams("first", "last", eventTime))
	eventually.True(t, "the candles are stored", func() bool {
		return r.count("all.*") == uint64(len(candlesOf(b, time.Minute, oneKey)["all"]))
	})
	r.wantNoneEarly(w)
}

// Input b has no stream, and brings its history long after stream A could have been copied whole.
func TestAStreamWaitsForHistoryThatComesOnASubject(t *testing.T) {
	slow(t)
	t.Parallel()
	a, b := trades(10, history, time.Second/10, 12000), trades(11, history.Add(time.Millisecond), time.Second, 1200)
	for name, stage := range map[string]string{"an importer": "last", "a sender": "first"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.createStream("A", "a.*")
			pipeline := edited(twoStreams(stage, "last", eventTime), `"b.{key}", stream: B, start: all`, `"b.{key}"`)
			r.start(pipeline).drain()
			r.sendTrades("a.", append(slices.Clip(a), lastTrade)...)
			r.sendTrades("b.", b[:20]...)
			w := r.start(pipeline)
			r.awaitLog(w, `waiting_for="stage last, partition 0"`)
			r.sendTrades("b.", append(slices.Clip(b[20:]), lastTrade)...)
			r.wantCandles("all.", candlesOf(slices.Concat(a, b), time.Minute, oneKey))
			r.wantNoneEarly(w)
		})
	}
}
