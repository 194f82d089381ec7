package worker_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// withEventTime gives a pipeline's input a lateness so long that no test outlasts it.
func withEventTime(pipeline string) string {
	return strings.Replace(pipeline, `"values.{key}"`, `"values.{key}", event_time: {field: at, lateness: 1h}`, 1)
}

// noon is the time from which the tests count their records' hours.
var noon = time.Date(2020, 1, 31, 12, 0, 0, 0, time.UTC)

func (o *operator) sendAt(subject string, hours ...int) {
	for _, hour := range hours {
		must(o.t, o.client.Publish(subject, fmt.Appendf(nil, `{"value":1,"at":%d}`, noon.Unix()+3600*int64(hour))))
	}
	must(o.t, o.client.Flush())
}

// sampleOf returns the value of one series, or -1 if there is none.
func sampleOf(t *testing.T, w *worker.Worker, series string) float64 {
	t.Helper()
	metrics, err := fetch(w.HTTPURL() + "/metrics")
	must(t, err)
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.*)`).FindSubmatch(metrics)
	if match == nil {
		return -1
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	must(t, err)
	return value
}

const (
	inMain   = `{partition="0",pipeline="two",stage="main"}`
	ofValues = `{kind="input",partition="0",pipeline="two",source="values",stage="main"}`
)

// holdTwoWithOneLate leaves the time at noon, the watermark an hour later, and two records beyond that.
func holdTwoWithOneLate(t *testing.T) (*operator, *worker.Worker) {
	o := newOperator(t, true)
	w := o.worker(withEventTime(oneStage), worker.Options{})
	wantSame(t, "the watermark before any record", sampleOf(t, w, "ringbus_watermark_seconds"+ofValues), -1)
	o.sendAt("values.k", 0, 2, 2)
	o.wantMean(1)
	o.sendAt("values.k", -1)
	awaitSample(t, w, "ringbus_records_late_total"+ofValues+" 1")
	awaitSample(t, w, "ringbus_held_records"+inMain+" 2")
	return o, w
}

func TestMetricsShowAWatermarkAndKeepTheCountOfLateRecords(t *testing.T) {
	t.Parallel()
	o, w := holdTwoWithOneLate(t)
	watermark := noon.Add(time.Hour)
	least := time.Since(watermark).Seconds()
	if lag := sampleOf(t, w, "ringbus_watermark_lag_seconds"+ofValues); lag < least || lag > time.Since(watermark).Seconds() {
		t.Errorf("the lag is %f, want about %f", lag, least)
	}
	if bytes := sampleOf(t, w, "ringbus_held_bytes"+inMain); bytes < 16 {
		t.Errorf("two records take %v bytes", bytes)
	}
	for series, want := range map[string]float64{
		"ringbus_watermark_seconds" + ofValues: float64(watermark.Unix()), "ringbus_time_source_slowest" + ofValues: 1, "ringbus_time_source_paused" + ofValues: 0,
		"ringbus_max_held_bytes" + inMain: 256 << 20, "ringbus_records_early_total" + inMain: 0,
	} {
		wantSame(t, series, sampleOf(t, w, series), want)
	}

	members := o.members(1)
	o.command(members, control.Drain, control.Request{})
	wantSame(t, "the late records of a stopped partition", sampleOf(t, w, "ringbus_records_late_total"+ofValues), 1)
	wantSame(t, "the held records of a stopped partition", sampleOf(t, w, "ringbus_held_records"+inMain), -1)
	o.command(members, control.Launch, control.Request{})
	awaitSample(t, w, "ringbus_held_records"+inMain+" 2")
	o.sendAt("values.k", -1)
	awaitSample(t, w, "ringbus_records_late_total"+ofValues+" 2")
}

func TestThePageShowsWhatTimeWaitsFor(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	_, w := holdTwoWithOneLate(t)
	got := texts(browse(t, w.HTTPURL()), "time")
	want := regexp.MustCompile(`^Time in main\|.*\|last handled\|2020-01-31 12:00:00.000 UTC\|held records\|2\|held memory\|[1-9][\d.]* (Ki)?B\|went early\|0\|` +
		`.*\|input values\|2020-01-31 13:00:00.000 UTC\|\d+ d\|1\|holds time back$`)
	if len(got) != 1 || !want.MatchString(got[0]) {
		t.Errorf("the page shows %q", got)
	}
}

func TestMetricsCountRecordsThatGoEarly(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	w := o.worker(withEventTime(oneStage)+"max_held: 4KiB", worker.Options{})
	const records = 500
	o.sendAt("values.k", make([]int, records)...)
	eventually.True(t, "each record is held or went early", func() bool {
		early := sampleOf(t, w, "ringbus_records_early_total"+inMain)
		return early > 0 && early+sampleOf(t, w, "ringbus_held_records"+inMain) == records
	})
}

func TestMetricsShowAStreamThatIsAheadAsPaused(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	js, err := jetstream.New(o.client)
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "AHEAD", Subjects: []string{"ahead.*"}})
	must(t, err)
	pipeline := strings.NewReplacer("topics:", "topics:\n"+`  ahead: {subject: "ahead.{key}", stream: AHEAD, event_time: {field: at, lateness: 0s}}`, "[values]", "[values, ahead]")
	w := o.worker(pipeline.Replace(withEventTime(oneStage))+"max_held: 64KiB", worker.Options{})
	o.sendAt("ahead.k", make([]int, 1000)...)
	awaitSample(t, w, "ringbus_time_source_paused"+strings.Replace(ofValues, "values", "ahead", 1)+" 1")
	awaitSample(t, w, "ringbus_time_source_slowest"+ofValues+" 1")
}

func TestAStagesPartitionsAreOneTimeSourceAndTheAbsentAreNamed(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	pipeline := strings.NewReplacer(
		"topics:", "topics:\n"+`  own: {subject: "own.{key}", event_time: {field: at, lateness: 0s}}`, "[middle], publishes", "[middle, own], publishes",
		"b: {partitions: 2}", "a: {partitions: 3}\nmax_wait: 50ms",
	).Replace(withEventTime(twoStages))
	a, b := o.worker(pipeline, worker.Options{Stages: []string{"a"}}), o.worker(pipeline, worker.Options{Stages: []string{"b"}})
	const ofA = `{kind="stage",partition="0",pipeline="two",source="a",stage="b"}`
	o.sendAt("values.k", 0, 2)
	o.sendAt("own.k", 5)
	awaitSample(t, b, fmt.Sprint("ringbus_watermark_seconds", ofA, " ", float64(noon.Add(time.Hour).Unix())))
	awaitSample(t, b, "ringbus_time_source_slowest"+ofA+" 1")
	metrics, err := fetch(b.HTTPURL() + "/metrics")
	must(t, err)
	wantSame(t, "the series of watermarks", strings.Count(string(metrics), "\nringbus_watermark_seconds{"), 2)

	must(t, a.Close())
	o.sendAt("own.k", 6)
	awaitSample(t, b, "ringbus_time_source_absent"+ofA+" 3")
	wantSame(t, "the absent partitions", o.members(1).Holders("b", 0)[0].Time.Sources[1].Absent, []int{0, 1, 2})
}
