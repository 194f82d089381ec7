package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

const byOwnTime = `event_time: {field: at, lateness: 1h, idle: never}`

// timedValue is an Order whose time is its value, in hours after 2000.
func timedValue(value int) string {
	return fmt.Sprintf(`{"value":%d,"at":%q}`, value, time.Date(2000, 1, 1, value, 0, 0, 0, time.UTC).Format(time.RFC3339))
}

func (m *member) timeStats() *stats.Time { return m.Observe().Time }

// echoedValues returns the values of all results so far.
func (f *deployment) echoedValues() (values []int) {
	f.t.Helper()
	for _, m := range f.quiesced() {
		if m.Subject == deadSubject {
			f.t.Fatalf("got the dead letter %v %s", m.Header, m.Data)
		} else if strings.HasPrefix(m.Subject, "out.") {
			values = append(values, int(decode[Echo](f.harness, m).Value))
		}
	}
	return values
}

func (f *deployment) wantValues(want ...int) {
	f.t.Helper()
	if got := f.echoedValues(); !slices.Equal(got, want) {
		f.t.Fatalf("got %d values, %v…; want %d, %v…", len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}

func TestASourceThatIsFarAheadIsPausedAndNothingIsLate(t *testing.T) {
	const records = 6000
	inputs := `
max_held: 256KiB
max_wait: 1m
topics:
  ahead:  {subject: "ahead.{key}", stream: AHEAD, ` + byOwnTime + `}
  behind: {subject: "behind.{key}", stream: BEHIND, ` + byOwnTime + `}
  out: {subject: "out.{key}"}`
	t.Parallel()
	for name, pipeline := range map[string]string{
		"a stream": inputs + `
kernels:
  merge: {use: probe, subscribes: [ahead, behind], publishes: [out], max_keys: 16}`,
		"a sender": inputs + `
  mid: {}
kernels:
  first:  {use: probe, stage: a, subscribes: [ahead], publishes: [mid], max_keys: 16}
  second: {use: probe, stage: b, subscribes: [behind], publishes: [mid], max_keys: 16}
  merge:  {use: probe, subscribes: [mid], publishes: [out], max_keys: 16}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newDeployment(t, pipeline, &server.Options{JetStream: true, StoreDir: t.TempDir()})
			js := must(jetstream.New(f.client))
			store := func(stream string, first int) {
				for i := range records {
					must(js.PublishAsync(stream+".k", []byte(timedValue(first+2*i)), jetstream.WithStallWait(eventually.Timeout)))
				}
				<-js.PublishAsyncComplete()
			}
			for _, stream := range []string{"ahead", "behind"} {
				must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: strings.ToUpper(stream), Subjects: []string{stream + ".*"}, Storage: jetstream.MemoryStorage}))
			}
			store("ahead", 1)
			f.startAll(memberOptions{limits: limits{windowBytes: 16 << 10}})
			merge := f.members[slices.IndexFunc(f.members, func(m *member) bool { return m.opts.Stage.Name == "main" })]

			f.wantValues() // so a pause does not hold Quiesce up
			if now := merge.timeStats(); !slices.ContainsFunc(now.Sources, func(s stats.Source) bool { return s.Paused }) || now.HeldRecords >= records/2 {
				t.Fatalf("want a source paused, and most of its records unread; got %+v", now)
			}
			store("behind", 0)
			var want []int
			for value := range 2*records - 3 { // the watermark is the lower input's last time, less one
				want = append(want, value)
			}
			f.wantValues(want...)
			if now := merge.timeStats(); now.Early > 0 {
				t.Errorf("%d records went on early", now.Early)
			}
		})
	}
}

func TestADrainEndsThoughItsChannelIsPaused(t *testing.T) {
	t.Parallel()
	const pipeline = `
max_held: 64KiB
max_wait: 1m
topics:
  ahead:  {subject: "ahead.{key}", ` + byOwnTime + `}
  behind: {subject: "behind.{key}", ` + byOwnTime + `}
  mid: {}
  out: {subject: "out.{key}"}
kernels:
  first:  {use: probe, stage: a, subscribes: [ahead], publishes: [mid], max_keys: 16}
  second: {use: probe, stage: b, subscribes: [behind], publishes: [mid], max_keys: 16}
  merge:  {use: probe, subscribes: [mid], publishes: [out], max_keys: 16}`
	const records = 3000
	f := newDeployment(t, pipeline, nil)
	narrow := memberOptions{limits: limits{windowBytes: 8 << 10}}
	a, merge := f.start("a", narrow), f.start("main", narrow)
	f.start("b", narrow)
	for value := range records {
		f.send("ahead.k", timedValue(value))
	}
	f.wantValues()
	if got := merge.Counters().Received; got >= records/2 {
		t.Fatalf("%d records were received, so the channel is not paused", got)
	}
	f.drain(a)
	f.drain(merge)
	if got := merge.Counters(); got.Out != records || got.Dead+got.Dropped > 0 {
		t.Errorf("counted %+v, want all %d records handled", got, records)
	}
}

func TestTicksWaitForAnAbsentSenderOnlyForMaxWait(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
max_wait: 2s
topics: {in: {`+keyedIn+`}, mid: {}, out: {`+keyedOut+`}}
kernels:
  first:  {use: ewma, stage: a, subscribes: [in], publishes: [mid], max_keys: 16}
  second: {use: window, stage: b, subscribes: [mid], publishes: [out], tick: 1m, rename: {value: mean}, max_keys: 16}`, nil)
	var now atomic.Int64
	now.Store(int64(time.Hour))
	clock := memberOptions{Now: now.Load}
	a, b := f.start("a", clock), f.start("b", clock)
	f.send("in.a", `{"value":1}`)
	f.wantValues()
	f.drain(a)

	now.Add(int64(time.Minute))
	if got := f.quiesced(); len(got) > 0 && !b.timeStats().Sources[0].Absent {
		t.Fatalf("got %s before the sender was passed over", got[0].Data)
	} else if len(got) == 0 {
		f.expect("out.a")
	}
	eventually.True(t, "the sender is passed over", func() bool { return b.timeStats().Sources[0].Absent })
	f.start("a", clock)
	eventually.True(t, "its successor is waited for", func() bool { return !b.timeStats().Sources[0].Absent })
}

func TestAPartitionThatStartsLateHearsHowFarARoutedInputHasGot(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics: {in: {subject: "in.{partition}.{key}", `+byOwnTime+`}, out: {`+keyedOut+`}}
stages: {main: {partitions: 2}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 16}}`, nil)
	first := f.start("main", memberOptions{})
	key := "a"
	if f.plan.Stages[0].PartitionOf([]byte(key)) != 0 {
		key = "b"
	}
	f.send("in.0."+key, timedValue(5))
	f.wantValues()
	want := first.timeStats().Sources[0].Watermark
	second := f.start("main", memberOptions{Options: Options{Index: 1}})
	eventually.True(t, "it has the watermark", func() bool { return want > 0 && second.timeStats().Sources[0].Watermark == want })
}

func TestHeldRecordsOutlastTheirExecutor(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics: {in: {`+keyedIn+`, `+byOwnTime+`}, out: {`+keyedOut+`}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 16}}`, nil)
	failing := &stuck{dead: make(chan struct{})}
	m := f.start("main", memberOptions{Options: f.restartingOn(func() executor.Backend { return nil }), backend: failing})
	f.send("in.a", timedValue(10))
	f.wantValues()
	failing.Stop()
	eventually.True(t, "the executor is replaced", func() bool { return m.Observe().Restarts == 1 })
	for i, keepState := range []bool{true, false} {
		f.send("in.a", timedValue(11+i))
		f.wantValues(10 + i)
		must(m.Replace(t.Context(), keepState))
	}
	f.send("in.a", timedValue(13))
	f.wantValues(12)
}

func TestAnOutageIsNotSilence(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	f := newDeployment(t, `
topics: {in: {`+keyedIn+`, `+byOwnTime+`}, out: {`+keyedOut+`}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 16}}`, nil)
	var now atomic.Int64
	now.Store(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	m := f.start("main", memberOptions{Now: now.Load})
	f.send("in.a", timedValue(10))
	f.wantValues()

	f.server.Shutdown()
	eventually.True(t, "the connection is down", func() bool { return !m.bus.Connected() })
	now.Add(int64(2 * time.Hour))
	f.startServer()
	eventually.True(t, "the source tells the time again", func() bool {
		var told bool
		f.check(m.mailbox.Do(t.Context(), func(context.Context) error { told = m.source.Now() != 0; return nil }))
		return told
	})
	f.send("in.a", timedValue(9))
	f.wantValues(9)
	now.Add(int64(2 * time.Hour))
	f.wantValues(10)
}
