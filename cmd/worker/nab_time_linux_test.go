package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// nabByTime scores each series, which depends on its order, and sums it by the day and then, in a second stage, by the week.
const nabByTime = `
name: nab
durable: %v
lease: 1s
topics:
  readings: {%s, event_time: {field: timestamp, lateness: 3h, idle: never}, time_format: {zone: UTC}}
  scores:   {subject: "out.score.{key}", batch: 1000, stamp: false}
  days:     {}
  weeks:    {subject: "out.week.{key}", batch: 1000, stamp: false}
kernels:
  score:  {use: gaussian, stage: first, subscribes: [readings], publishes: [scores], params: {warmup: 0}}
  daily:  {use: window, stage: first, subscribes: [readings], publishes: [days], tick: 24h}
  weekly: {use: window, stage: second, subscribes: [days], publishes: [weeks], tick: 168h, rename: {value: sum}}
stages:
  first:  {partitions: %[3]d}
  second: {partitions: %[3]d}
`

type nabResult struct {
	Score      float64
	Start      time.Time
	Count, Sum float64
}

type nabMessage struct {
	series, payload string
	sent            time.Time
}

// delayedNAB returns the series as messages of up to 50 rows, where each row is up to 3 hours late, and a last one that closes every week.
func delayedNAB(series map[string][]nabRow) (messages []nabMessage) {
	var rows []nabMessage
	for name := range series {
		for _, row := range series[name] {
			delay := time.Duration(crc32.ChecksumIEEE([]byte(row.timestamp))%181) * time.Minute // rows of one time stay in order
			rows = append(rows, nabMessage{name, fmt.Sprintf(`{"timestamp":%q,"value":%s}`+"\n", row.timestamp, row.value), row.at.Add(delay)})
		}
	}
	slices.SortStableFunc(rows, func(x, y nabMessage) int { return cmp.Or(x.sent.Compare(y.sent), strings.Compare(x.series, y.series)) })
	for i, row := range rows {
		if i%50 == 0 || rows[i-1].series != row.series {
			messages = append(messages, nabMessage{series: row.series})
		}
		messages[len(messages)-1].payload += row.payload
	}
	return append(messages, nabMessage{series: "end", payload: `{"timestamp":"2016-01-01 00:00:00","value":0}`})
}

// nabBatchJob returns the results by subject.
func nabBatchJob(t *testing.T, series map[string][]nabRow) (want map[string][]nabResult, count int) {
	sumBy := func(period int64, parts []nabResult) (sums []nabResult) {
		for _, part := range parts {
			if start := time.Unix(part.Start.Unix()/period*period, 0).UTC(); len(sums) == 0 || sums[len(sums)-1].Start != start {
				sums = append(sums, nabResult{Start: start})
			}
			sums[len(sums)-1].Count++
			sums[len(sums)-1].Sum += part.Sum
		}
		return sums
	}
	want = map[string][]nabResult{}
	for name, rows := range series {
		var values []nabResult
		for _, row := range rows {
			value, err := strconv.ParseFloat(row.value, 64)
			must(t, err)
			values, want["out.score."+name] = append(values, nabResult{Start: row.at, Sum: value}), append(want["out.score."+name], nabResult{Score: row.score})
		}
		want["out.week."+name] = sumBy(7*86400, sumBy(86400, values))
		count += len(rows) + len(want["out.week."+name])
	}
	return want, count
}

const nabLive, nabRouted, nabBackfill = `subject: "nab.{key}"`, `subject: "nab.{partition}.{key}"`, `subject: "nab.{key}", stream: NAB`

// nabRun is one way to run nabByTime. A durable one is killed three times.
type nabRun struct {
	input      string
	partitions int
	durable    bool
	backend    string
}

// start publishes the messages, and returns the last worker and a function that gives the next result.
func (r nabRun) start(t *testing.T, messages []nabMessage) (_ *process, nextResult func() (subject string, data []byte)) {
	var opts bus.ServerOptions
	if r.input == nabRouted {
		opts.Mappings = map[string]string{"nab.*": "nab.{{partition(8,1)}}.{{wildcard(1)}}"}
	}
	c := newCluster(t, opts)
	js, err := jetstream.New(c.client, jetstream.WithDefaultTimeout(timeout))
	must(t, err)
	publish := func(count int) {
		for _, m := range messages[:count] {
			must(t, c.client.Publish("nab."+m.series, []byte(m.payload)))
		}
		must(t, c.client.Flush())
		messages = messages[count:]
	}
	if r.input == nabBackfill {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "NAB", Subjects: []string{"nab.*"}})
		must(t, err)
		if publish(len(messages) / 2); !r.durable { // or else the rest is stored between the kills
			publish(len(messages))
		}
	}
	start := func() *process {
		worker := c.start(fmt.Sprintf(nabByTime, r.durable, r.input, r.partitions), "--backend", r.backend)
		worker.awaitOwning(2 * r.partitions)
		return worker
	}
	results, worker := subscribe(t, c.client, "out.>"), start()
	if !r.durable {
		publish(len(messages))
		return worker, func() (string, []byte) { m := next(t, results); return m.Subject, m.Data }
	}
	for range 3 {
		publish(len(messages) / 3)
		eventually.True(t, "the worker is under way", func() bool { return worker.metric("records_out_total") > 0 })
		worker.signal(syscall.SIGKILL)
		worker = start()
	}
	publish(len(messages))
	return worker, c.results("nab", "out.>", true)
}

func TestNABByItsOwnTimesEqualsABatchJob(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	series := readNAB(t)
	messages := delayedNAB(series)
	want, count := nabBatchJob(t, series)
	for name, run := range map[string]nabRun{
		"live":                          {nabLive, 1, false, "native"},
		"live in 8 partitions":          {nabLive, 8, false, "go"},
		"live and routed":               {nabRouted, 8, false, "go"},
		"a backfill":                    {nabBackfill, 1, false, "go"},
		"a backfill in 8 partitions":    {nabBackfill, 8, false, "go"},
		"durable through kills":         {nabLive, 1, true, "native"},
		"durable, routed, with kills":   {nabRouted, 8, true, "go"},
		"a durable backfill with kills": {nabBackfill, 8, true, "go"},
	} {
		t.Run(name, func(t *testing.T) {
			worker, nextResult := run.start(t, messages)
			seen := map[string]int{}
			for left := count; left > 0; {
				var batch []nabResult
				subject, data := nextResult()
				must(t, json.Unmarshal(data, &batch))
				for _, got := range batch {
					if seen[subject]++; seen[subject] > len(want[subject]) {
						t.Fatalf("%s has the extra result %+v", subject, got)
					}
					wanted := want[subject][seen[subject]-1]
					if math.Abs(got.Score-wanted.Score) <= 1e-9 {
						got.Score = wanted.Score
					}
					if left--; got != wanted {
						t.Fatalf("result %d of %s is %+v, want %+v", seen[subject], subject, got, wanted)
					}
				}
			}
			if dead := worker.metric("records_dead_total"); dead > 0 {
				t.Errorf("%d records were dead letters", dead)
			}
		})
	}
}
