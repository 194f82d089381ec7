package durable_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

var (
	childServer   = flag.String("child-server", "", "be a worker process on the server at this `URL`")
	childPipeline = flag.String("child-pipeline", "", "the `TEXT` of its pipeline")
)

// TestChildWorker is the process that startProcess starts.
func TestChildWorker(t *testing.T) {
	if *childServer == "" {
		t.Skip("it is a part of other tests")
	}
	w := must(worker.Start(t.Context(), planOf(*childPipeline), worker.Options{Server: *childServer, Backend: worker.Go}))
	t.Fatal(w.Wait(t.Context()))
}

// startProcess runs a worker in a process of its own.
func (r *rig) startProcess(pipeline string) (kill func()) {
	process := exec.Command(os.Args[0], "-test.run", "^TestChildWorker$", "-test.timeout", "10m", "-child-server", r.server.ClientURL(), "-child-pipeline", pipeline)
	process.Stdout, process.Stderr = r.t.Output(), r.t.Output()
	r.check(process.Start())
	kill = func() { _ = process.Process.Kill(); _ = process.Wait() }
	r.t.Cleanup(kill)
	return kill
}

// trade is an input of the tests of time.
type trade struct {
	Key   string    `json:"-"`
	At    time.Time `json:"at"`
	Value float64   `json:"value"`
}

var history = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// trades returns n trades that lie a step apart, each fewer than 20 places out of order.
func trades(seed uint64, from time.Time, step time.Duration, n int) (all []trade) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range n {
		all = append(all, trade{fmt.Sprint("k", random.IntN(12)), from.Add(time.Duration(i) * step), float64(1 + random.IntN(100))})
	}
	for block := range slices.Chunk(all, 20) {
		random.Shuffle(len(block), func(i, j int) { block[i], block[j] = block[j], block[i] })
	}
	return all
}

func (r *rig) sendTrades(prefix string, all ...trade) {
	for chunk := range slices.Chunk(all, 500) {
		var acks []jetstream.PubAckFuture
		for _, t := range chunk {
			acks = append(acks, must(r.js.PublishAsync(prefix+t.Key, must(json.Marshal(t)))))
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				r.t.Fatal(err)
			}
		}
	}
}

func (r *rig) createStream(name string, subjects ...string) {
	must(r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects}))
}

func (r *rig) route(pipeline string) {
	for _, m := range planOf(pipeline).Mappings() {
		r.check(r.server.GlobalAccount().AddMapping(m.From, m.To))
	}
}

// candle is a result of the stock kernel of that name, whose open and close depend on the order of its records.
type candle struct {
	Start       time.Time
	Open, Close float64
	Count       int
}

// candlesOf is the batch computation: it sorts, and groups by key and period.
func candlesOf(all []trade, period time.Duration, keyOf func(trade) string) map[string][]candle {
	candles := map[string][]candle{}
	for _, t := range slices.SortedStableFunc(slices.Values(all), func(a, b trade) int { return a.At.Compare(b.At) }) {
		own, start := candles[keyOf(t)], t.At.Truncate(period).UTC()
		if len(own) == 0 || !own[len(own)-1].Start.Equal(start) {
			own = append(own, candle{Start: start, Open: t.Value})
		}
		own[len(own)-1].Close = t.Value
		own[len(own)-1].Count++
		candles[keyOf(t)] = own
	}
	return candles
}

func ownKey(t trade) string { return t.Key }
func oneKey(trade) string   { return "all" }

// wantCandles waits for as many results as are wanted, and fails on any that differs, and on any dead letter.
func (r *rig) wantCandles(prefix string, want map[string][]candle) {
	r.t.Helper()
	got := map[string][]candle{}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		eventually.True(r.t, "the candles of "+prefix+key+" are stored", func() bool {
			return r.count(prefix+key) >= uint64(len(want[key])) || r.count("ring.test.dead") > 0
		})
		for _, m := range r.stored(prefix + key) {
			var c candle
			r.check(json.Unmarshal(m.Data, &c))
			got[key] = append(got[key], c)
		}
	}
	if letters := r.count("ring.test.dead"); letters > 0 {
		r.t.Fatalf("there are %d dead letters, such as %v", letters, must(r.stream().GetLastMsgForSubject(r.t.Context(), "ring.test.dead")).Header)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Fatal(diff)
	}
}

// candleStages makes candles of each key in its first stage, and of all keys together in its second.
func candleStages(input string, partitions int, tick string) string {
	return fmt.Sprintf(`
name: test
durable: true
lease: 1s
topics:
  in: {%s}
  merged: {}
  each: {subject: "each.{key}"}
  all: {subject: "all.{key}"}
kernels:
  each:  {use: candle, stage: first, subscribes: [in], publishes: [each], rename: {price: value}, tick: %[3]s, max_keys: 64}
  merge: {use: rekey, stage: first, subscribes: [in], publishes: [merged]}
  all:   {use: candle, stage: second, subscribes: [merged], publishes: [all], rename: {price: value}, tick: %[3]s, max_keys: 64}
stages:
  first: {partitions: %[2]d}
  second: {partitions: 2}
`, input, partitions, tick)
}

const (
	captured  = `subject: "in.{key}"`
	routed    = `subject: "in.{partition}.{key}"`
	imported  = `subject: "in.{key}", stream: IN, start: all`
	eventTime = `, event_time: {field: at, lateness: 1m, idle: never}`
)

// lastTrade takes the watermark past all the trades of a test, and is in no closed window itself.
var lastTrade = trade{"k0", history.Add(3 * time.Hour), 1}

func TestEventTimeWindowsEqualABatchThroughKills(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, pipeline := range map[string]string{
		"1 live":     candleStages(captured+eventTime, 1, "1m"),
		"8 live":     candleStages(captured+eventTime, 8, "1m"),
		"8 routed":   candleStages(routed+eventTime, 8, "1m"),
		"1 backfill": candleStages(imported+eventTime, 1, "1m"),
		"8 backfill": candleStages(imported+eventTime, 8, "1m"),
	} {
		t.Run(name, func(t *testing.T) {
			r, all := newRig(t), trades(1, history, 300*time.Millisecond, 6000)
			r.route(pipeline)
			backfill := strings.Contains(name, "backfill")
			if backfill {
				r.createStream("IN", "in.*")
			}
			if r.start(pipeline).drain(); backfill {
				r.sendTrades("in.", append(slices.Clip(all), lastTrade)...)
			}
			for part := range slices.Chunk(all, 2000) {
				before, kill := r.count("ring.test.log.frame.>"), r.startProcess(pipeline)
				if !backfill {
					r.sendTrades("in.", part...)
				}
				eventually.True(t, "the worker has stored something", func() bool { return r.count("ring.test.log.frame.>") > before || r.count("all.*") == 30 })
				kill()
			}
			if r.startProcess(pipeline); !backfill {
				r.sendTrades("in.", lastTrade)
			}
			r.wantCandles("each.", candlesOf(all, time.Minute, ownKey))
			r.wantCandles("all.", candlesOf(all, time.Minute, oneKey))
		})
	}
}

// One stage's last window closes by idle time, which the other sender of its receiver must follow though it has no tick.
func TestIdleTimeReachesAStageWithNoTick(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.start(idlePipeline)
	r.sendTrades("a.", trade{"k", history, 7})
	eventually.True(t, "the window has come out", func() bool { return r.count("out.all") == 1 })
}

const idlePipeline = `
name: test
durable: true
topics:
  a: {subject: "a.{key}", event_time: {field: at, lateness: 10ms, idle: 50ms}}
  b: {subject: "b.{key}", event_time: {field: at, lateness: 10ms, idle: 50ms}}
  sums: {}
  merged: {}
  out: {subject: "out.{key}"}
kernels:
  sum:   {use: window, stage: ticking, subscribes: [a], publishes: [sums], tick: 500ms}
  name:  {use: rekey, stage: ticking, subscribes: [sums], publishes: [merged], rename: {value: sum}}
  other: {use: rekey, stage: plain, subscribes: [b], publishes: [merged]}
  last:  {use: rekey, stage: last, subscribes: [merged], publishes: [out]}
`

// sendOverPeriods sends trades during several periods, and gives each the time at which a stream stored it.
func (r *rig) sendOverPeriods(stream string, period time.Duration) []trade {
	all, stored := trades(2, history, 0, 60), must(r.js.Stream(r.t.Context(), stream))
	for i := range all {
		ack := must(r.js.Publish(r.t.Context(), "in."+all[i].Key, must(json.Marshal(all[i]))))
		all[i].At = must(stored.GetMsg(r.t.Context(), ack.Sequence)).Time
		if i%10 == 9 {
			eventually.True(r.t, "a period has passed", func() bool { return must(stored.Info(r.t.Context())).TimeStamp.Sub(all[i].At) > period })
		}
	}
	return all
}

func TestWindowsWithoutEventTimeAreRightAfterDowntime(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, input := range map[string]string{"captured": captured, "routed": routed, "imported": imported} {
		t.Run(name, func(t *testing.T) {
			r, pipeline, stream := newRig(t), candleStages(input, 4, "100ms"), "RING_test"
			if r.route(pipeline); input == imported {
				stream = "IN"
				r.createStream(stream, "in.*", "other")
			}
			r.start(pipeline).drain()
			all := r.sendOverPeriods(stream, 100*time.Millisecond)
			if input == imported {
				r.send("other", "the importer passes over this")
			}
			r.start(pipeline, worker.Options{Stages: []string{"second"}})
			r.start(pipeline, worker.Options{Stages: []string{"first"}})
			r.wantCandles("each.", candlesOf(all, 100*time.Millisecond, ownKey))
			r.wantCandles("all.", candlesOf(all, 100*time.Millisecond, oneKey))
		})
	}
}

// chain has no tick, and its last stage calls c.Now. So its records wait for watermarks that only a request brings.
func chain(input string) string {
	return fmt.Sprintf(`
name: test
durable: true
lease: 1s
topics:
  in: {%s}
  side: {subject: "side.{key}", stream: SIDE}
  first: {}
  second: {}
  out: {subject: "out.{key}"}
kernels:
  one:   {use: tally, stage: one, subscribes: [in], publishes: [first], max_keys: 64}
  two:   {use: tally, stage: two, subscribes: [first, side], publishes: [second], max_keys: 64}
  three: {use: tally, stage: three, subscribes: [second], publishes: [out], max_keys: 64}
stages:
  one: {partitions: 3}
  two: {partitions: 2}
`, input)
}

func TestAHeldRecordAsksForWatermarksAndThenAllIsQuiet(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, input := range map[string]string{"captured": captured, "imported": imported} {
		t.Run(name, func(t *testing.T) {
			r, stream := newRig(t), "RING_test"
			if r.createStream("SIDE", "side.*", "other"); input == imported {
				stream = "IN"
				r.createStream(stream, "in.*")
			}
			r.start(chain(input))
			for i := range 5 {
				r.send("other", "the importer passes over this")
				forged := &nats.Msg{Subject: "in.a", Data: []byte(`{"value":1}`), Header: nats.Header{"Ring-Stored": {"1"}}}
				seq := must(r.js.PublishMsg(t.Context(), forged)).Sequence
				eventually.True(t, "the result is stored", func() bool { return r.count("out.a") > uint64(i) })
				if stored, got := must(must(r.js.Stream(t.Context(), stream)).GetMsg(t.Context(), seq)).Time, r.totals("out.a")[i].Now; got != stored.UnixNano() {
					t.Fatalf("the last stage saw the time %d, of an input that was stored at %d", got, stored.UnixNano())
				}
			}
			eventually.True(t, "nothing has been written for several snapshot periods", func() bool {
				info := r.stream().CachedInfo()
				return info.TimeStamp.Sub(info.State.LastTime) > 2*time.Second
			})
		})
	}
}

func TestAnIdlePipelineWritesOnlyForItsTicks(t *testing.T) {
	slow(t)
	const period = 500 * time.Millisecond
	r := newRig(t)
	r.start(candleStages(captured, 2, period.String()))
	r.sendTrades("in.", trade{Key: "k", Value: 1})
	eventually.True(t, "the window has closed", func() bool { return r.count("all.*") == 1 })
	before := r.stream().CachedInfo()
	r.awaitAge("all.*", 6*period)
	after := r.stream().CachedInfo()
	// In a period, each of the four partitions may store a tick or two, a watermark, and commits for those and for a snapshot.
	periods := uint64(after.TimeStamp.Sub(before.TimeStamp)/period) + 1
	if written := after.State.LastSeq - before.State.LastSeq; written > periods*4*5 {
		t.Errorf("%d messages were written in %d periods", written, periods)
	}
}

func TestWatermarksOfFormerPartitionsDoNotCount(t *testing.T) {
	slow(t)
	r, all := newRig(t), trades(3, history, time.Second, 1200)
	four, two := candleStages(captured+eventTime, 4, "1m"), candleStages(captured+eventTime, 2, "1m")
	r.start(four).drain()
	run := func(opts worker.Options) {
		w := r.start(four, opts)
		w.quiesce()
		w.drain()
	}
	// The lower partitions get far ahead, first in the second stage's snapshot and then in what it has yet to read.
	r.sendTrades("in.", all[:300]...)
	run(worker.Options{MaxPartitions: 2})
	r.sendTrades("in.", all[300:600]...)
	run(worker.Options{Stages: []string{"first"}, MaxPartitions: 2})
	run(worker.Options{Stages: []string{"first"}})
	r.check(rewrite(t.Context(), r.connect(), two, ""))
	r.start(two)
	r.sendTrades("in.", append(all[600:len(all):len(all)], lastTrade)...)
	r.wantCandles("all.", candlesOf(all, time.Minute, oneKey))
}

func TestAReplayNeedsTheRequestsForWatermarksThatItRead(t *testing.T) {
	slow(t)
	r, pipeline := newRig(t), edited(candleStages(captured, 1, "1h"), "lease: 1s", "lease: 5s",
		"use: candle, stage: second", "use: ewma, stage: second", "publishes: [all], rename: {price: value}, tick: 1h", "publishes: [all], ttl: 1h")
	second, first := r.start(pipeline, worker.Options{Stages: []string{"second"}}), r.start(pipeline, worker.Options{Stages: []string{"first"}, DrainLimit: shortDrain.DrainLimit})
	eventually.True(t, "the first stage has something to replay", func() bool {
		r.sendTrades("in.", trade{Key: "k", Value: 1})
		c := r.commit("first")
		return !c.Clean()
	})
	first.crash()
	second.drain()
	r.wantText(r.haltOf(edited(pipeline, ", ttl: 1h", "")), "a later stage waited for this one's time", "--accept-replay")
}

// A partition with no records has no time of its own, so after a restart only its watermarks say which tick comes next.
func TestIdleTimeClosesTheLastWindowAfterARestart(t *testing.T) {
	slow(t)
	r, pipeline := newRig(t), `
name: test
durable: true
topics:
  in: {subject: "in.{key}", event_time: {field: at, lateness: 10ms, idle: 2s}}
  merged: {}
  passed: {subject: "passed.{key}"}
  all: {subject: "all.{key}"}
kernels:
  merge: {use: rekey, stage: first, subscribes: [in], publishes: [merged]}
  pass:  {use: rekey, stage: second, subscribes: [merged], publishes: [passed]}
  all:   {use: window, stage: second, subscribes: [merged], publishes: [all], tick: 500ms}
stages:
  first: {partitions: 2}
`
	w := r.start(pipeline)
	r.sendTrades("in.", trade{"k", history, 7})
	eventually.True(t, "silence has released the record", func() bool { return r.count("passed.*") == 1 })
	w.drain()
	r.start(pipeline)
	eventually.True(t, "the window has come out", func() bool { return r.count("all.*") == 1 })
}

// The server's deliveries grow with its count of unread messages, which is higher in this replay than in the first run.
func TestAReplayReleasesTheSameRecordsEarly(t *testing.T) {
	slow(t)
	r := newRig(t)
	pipeline := edited(tallyPipeline("", "max_held: 1MiB"), "lease: 1s", "lease: 5s", `"in.{key}"}`, `"in.{key}", event_time: {field: at, lateness: 1h, idle: never}}`)
	var all []trade
	for i := range 15000 {
		all = append(all, trade{fmt.Sprint("k", min(i/2500, 1)), history.Add(time.Duration(i) * time.Millisecond), 1})
	}
	w := r.start(pipeline, shortDrain)
	r.sendTrades("in.", all[:2500]...)
	w.quiesce()
	w.crash()
	r.sendTrades("in.", all[2500:]...)
	r.start(pipeline).quiesce()
	if got := r.count("out.k0"); got != 2500 {
		t.Fatalf("2500 records have %d results", got)
	}
	r.wantSums("k0", 1, 2500)
}
