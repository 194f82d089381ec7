package worker_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// twoWindows sums each key's values in stage a, and sums those sums over a longer period in stage b.
func twoWindows(input string, partitions int, fine, coarse time.Duration, more string) string {
	return fmt.Sprintf(`
name: sums
topics:
  values: {%s}
  middle: {}
  sums:   {subject: "sums.{key}"}
stages: {a: {partitions: %d}, b: {partitions: %[2]d}}
kernels:
  fine:   {use: window, stage: a, subscribes: [values], publishes: [middle], tick: %v, max_keys: 64}
  coarse: {use: window, stage: b, subscribes: [middle], publishes: [sums], tick: %v, rename: {value: sum}, max_keys: 64}
%s`, input, partitions, fine, coarse, more)
}

const storedValues = `subject: "values.{key}", stream: VALUES`

// windowID names one key's window.
type windowID struct {
	Key   string
	Start time.Duration // since 1970
}

// windowCheck publishes values, and compares the windows that come with those of a batch computation.
type windowCheck struct {
	t      *testing.T
	client *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	period time.Duration
	random *rand.Rand
	want   map[windowID]float64

	mu  sync.Mutex
	got map[windowID]float64
}

func newWindowCheck(t *testing.T, url string, period time.Duration) *windowCheck {
	c := &windowCheck{t: t, client: connect(t, url), period: period, random: rand.New(rand.NewPCG(1, 2)), want: map[windowID]float64{}, got: map[windowID]float64{}}
	_, err := c.client.Subscribe("sums.*", func(m *nats.Msg) {
		var window struct {
			Start time.Time
			Sum   float64
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		err := json.Unmarshal(m.Data, &window)
		id := windowID{m.Subject[len("sums."):], time.Duration(window.Start.UnixNano())}
		if _, repeated := c.got[id]; repeated || err != nil {
			t.Errorf("%s %s came twice, or cannot be read: %v", m.Subject, m.Data, err)
		}
		c.got[id] = window.Sum
	})
	must(t, err)
	must(t, c.client.Flush())
	return c
}

func (c *windowCheck) withStream() *windowCheck {
	var err error
	c.js, err = jetstream.New(c.client)
	must(c.t, err)
	c.stream, err = c.js.CreateStream(c.t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.*"}, Storage: jetstream.MemoryStorage})
	must(c.t, err)
	return c
}

func (c *windowCheck) expect(key string, at time.Time, value int) {
	c.want[windowID{key, time.Duration(at.UnixNano()).Truncate(c.period)}] += float64(value)
}

// store adds values with no time of their own to the stream, until they span some more windows.
func (c *windowCheck) store(windows int) {
	pace := time.NewTicker(c.period / 10)
	defer pace.Stop()
	for range 10 * windows {
		key, value := fmt.Sprint("k", c.random.IntN(5)), 1+c.random.IntN(100)
		ack, err := c.js.Publish(c.t.Context(), "values."+key, fmt.Appendf(nil, `{"value":%d}`, value))
		must(c.t, err)
		stored, err := c.stream.GetMsg(c.t.Context(), ack.Sequence)
		must(c.t, err)
		c.expect(key, stored.Time, value)
		<-pace.C
	}
}

// eventsStart is when the first value of publish happened. Each next one follows after about a second, up to five out of order.
var eventsStart = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

const eventTime = ", event_time: {field: at, lateness: 5s, idle: never}"

// publish has fewer keys than the tests have partitions, so some of those get no record.
func (c *windowCheck) publish(from, to int) {
	for i := from; i < to; i++ {
		key, value := fmt.Sprint("k", c.random.IntN(5)), 1+c.random.IntN(100)
		at := eventsStart.Add(time.Duration(i)*time.Second + time.Duration(c.random.Int64N(int64(5*time.Second))))
		c.send(key, at, value)
		c.expect(key, at, value)
	}
	must(c.t, c.client.Flush())
}

func (c *windowCheck) send(key string, at time.Time, value int) {
	must(c.t, c.client.Publish("values."+key, fmt.Appendf(nil, `{"value":%d,"at":%q}`, value, at.Format(time.RFC3339Nano))))
}

// closeWindows sends one key a record that is far later than all others, and that stays held itself.
func (c *windowCheck) closeWindows() {
	c.send("k0", eventsStart.Add(3*time.Hour), 0)
	must(c.t, c.client.Flush())
}

func (c *windowCheck) verify(workers ...*worker.Worker) {
	c.t.Helper()
	var last windowID
	for id := range c.want {
		if id.Start > last.Start {
			last = id
		}
	}
	eventually.True(c.t, "the last window has come", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for id := range c.got {
			if id.Start >= last.Start {
				return true
			}
		}
		return false
	})
	running := workers[len(workers)-1]
	must(c.t, running.Quiesce(c.t.Context()))
	eventually.True(c.t, "every window has come", func() bool { c.mu.Lock(); defer c.mu.Unlock(); return len(c.got) >= len(c.want) })
	c.mu.Lock()
	defer c.mu.Unlock()
	if diff := cmp.Diff(c.want, c.got); diff != "" {
		c.t.Error(diff)
	}
	for _, w := range workers {
		if counts := w.Counts(); counts.Dead+counts.Dropped > 0 {
			c.t.Errorf("a worker counted %+v", counts)
		}
	}
}

func onOneAndEightPartitions(t *testing.T, test func(t *testing.T, partitions int)) {
	t.Parallel()
	for _, partitions := range []int{1, 8} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			if partitions > 1 {
				skipIfShort(t)
			}
			t.Parallel()
			test(t, partitions)
		})
	}
}

func TestAStreamsHistoryFallsIntoTheWindowsOfItsStoredTimes(t *testing.T) {
	onOneAndEightPartitions(t, func(t *testing.T, partitions int) {
		url := jetStreamServers(t, 1)[0]
		c := newWindowCheck(t, url, 100*time.Millisecond).withStream()
		c.store(4)
		w := run(t, twoWindows(storedValues, partitions, c.period/2, c.period, ""), worker.Options{Server: url})
		c.store(3)
		c.verify(w)
	})
}

func TestALaterStageWaitsForASenderWhoseStreamKeepsItsInput(t *testing.T) {
	onOneAndEightPartitions(t, func(t *testing.T, partitions int) {
		url := jetStreamServers(t, 1)[0]
		c := newWindowCheck(t, url, 100*time.Millisecond).withStream()
		pipeline := twoWindows(storedValues, partitions, c.period/2, c.period, "max_wait: 200ms")
		later, first := run(t, pipeline, worker.Options{Server: url, Stages: []string{"b"}}), run(t, pipeline, worker.Options{Server: url, Stages: []string{"a"}})
		c.store(3)
		must(t, first.Close())
		c.store(10) // five times max_wait
		c.verify(first, run(t, pipeline, worker.Options{Server: url, Stages: []string{"a"}}), later)
	})
}

func TestEventTimeGivesTheSameWindowsHoweverTheInputIsRead(t *testing.T) {
	onOneAndEightPartitions(t, func(t *testing.T, partitions int) {
		for name, subject := range map[string]string{"to all": "values.{key}", "routed": "values.{partition}.{key}"} {
			t.Run(name, func(t *testing.T) {
				pipeline := twoWindows(fmt.Sprintf("subject: %q", subject)+eventTime, partitions, 10*time.Second, time.Minute, "max_wait: 1m")
				w := run(t, pipeline, worker.Options{Listen: freePort})
				c := newWindowCheck(t, w.EmbeddedURL(), time.Minute)
				c.publish(0, 2000)
				c.closeWindows()
				c.verify(w)
			})
		}
		t.Run("a backfill", func(t *testing.T) {
			url := jetStreamServers(t, 1)[0]
			c := newWindowCheck(t, url, time.Minute).withStream()
			c.publish(0, 10_000)
			c.closeWindows()
			c.verify(run(t, twoWindows(storedValues+eventTime, partitions, 10*time.Second, time.Minute, ""), worker.Options{Server: url}))
		})
	})
}

func TestIdleTimeClosesTheLastWindowsOfAStream(t *testing.T) {
	onOneAndEightPartitions(t, func(t *testing.T, partitions int) {
		url := jetStreamServers(t, 1)[0]
		c := newWindowCheck(t, url, 100*time.Millisecond).withStream()
		for i := range 100 {
			key, at := fmt.Sprint("k", i%5), eventsStart.Add(time.Duration(i)*7*time.Millisecond)
			c.send(key, at, i+1)
			c.expect(key, at, i+1)
		}
		eventually.True(t, "the values are stored", func() bool { info, err := c.stream.Info(t.Context()); return err == nil && info.State.Msgs == 100 })
		input := storedValues + ", event_time: {field: at, lateness: 100ms, idle: 200ms}"
		c.verify(run(t, twoWindows(input, partitions, c.period/2, c.period, ""), worker.Options{Server: url}))
	})
}

func TestAStopOrAHandOverKeepsHeldRecordsAndOpenWindows(t *testing.T) {
	onOneAndEightPartitions(t, func(t *testing.T, partitions int) {
		for name, input := range map[string]string{"a subject": `subject: "values.{key}"`, "a stream": storedValues} {
			t.Run(name, func(t *testing.T) {
				url := jetStreamServers(t, 1)[0]
				c := newWindowCheck(t, url, time.Minute).withStream()
				pipeline := twoWindows(input+eventTime, partitions, 10*time.Second, time.Minute, "max_wait: 1m")
				first := run(t, pipeline, worker.Options{Server: url})
				c.publish(0, 95)
				must(t, first.Close())

				owner := run(t, pipeline, worker.Options{Server: url})
				successor := run(t, pipeline, worker.Options{Server: url})
				c.publish(95, 215)
				must(t, owner.Close())

				c.publish(215, 300)
				c.closeWindows()
				c.verify(first, owner, successor)
			})
		}
	})
}

func TestAStreamIsReadAgainAfterACrashAndItsWindowsArePublished(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	c := newWindowCheck(t, url, 100*time.Millisecond).withStream()
	pipeline := twoWindows(storedValues, 1, c.period/2, c.period, "lease: 1s")
	_, crash := runUntilCrash(t, url, pipeline, worker.Options{})
	crash()
	c.store(4)
	c.verify(run(t, pipeline, worker.Options{Server: url}))
}

// One sender is absent, so the other gets ahead and is paused. Its input is several times max_held, however often either end restarts.
func TestAPausedSenderStopsWithoutMakingRecordsLate(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	c := newWindowCheck(t, url, time.Hour).withStream()
	pipeline := `
name: sums
topics:
  values: {` + storedValues + eventTime + `}
  middle: {}
  sums:   {subject: "sums.{key}"}
stages: {a: {partitions: 2}, b: {max_held: 4MiB}}
kernels:
  means: {use: ewma, stage: a, subscribes: [values], publishes: [middle], max_keys: 64}
  sums:  {use: window, stage: b, subscribes: [middle], publishes: [sums], tick: 1h, max_keys: 64}`
	c.publishBatches(3000)
	receiver, half := worker.Options{Server: url, Stages: []string{"b"}}, worker.Options{Server: url, Stages: []string{"a"}, MaxPartitions: 1}
	later := run(t, pipeline, receiver)
	for restart := range 12 {
		paused := run(t, pipeline, half)
		must(t, paused.Quiesce(t.Context()))
		if restart%2 == 1 {
			must(t, later.Close())
			later = run(t, pipeline, receiver)
		}
		must(t, later.Quiesce(t.Context()))
		must(t, paused.Close())
		must(t, later.Quiesce(t.Context()))
		if counts := later.Counts(); counts.Out+counts.Dead > 0 {
			t.Fatalf("after %d restarts, time has moved on without the absent sender: %+v", restart, counts)
		}
	}
	c.send("k0", eventsStart.Add(1000*time.Hour), 0)
	c.verify(run(t, pipeline, half), run(t, pipeline, half), later)
}

// publishBatches sends messages of 100 values, which are in order and a second apart.
func (c *windowCheck) publishBatches(n int) {
	for i := range n {
		key, batch := fmt.Sprint("k", i%16), []byte(nil)
		for j := range 100 {
			at := eventsStart.Add(time.Duration(100*i+j) * time.Second)
			batch = fmt.Appendf(batch, `{"value":1,"at":%d}`, at.Unix())
			c.expect(key, at, 1)
		}
		must(c.t, c.client.Publish("values."+key, batch))
	}
	must(c.t, c.client.Flush())
}
