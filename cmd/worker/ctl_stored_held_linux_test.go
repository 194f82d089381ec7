package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// windowing holds each record until one that is 90 minutes later has come. Its times are years behind the clock.
const windowing = `name: shop
durable: true
stages: {main: {partitions: 2}}
topics:
  in: {subject: "in.{key}", stream: IN, start: all, event_time: {field: at, lateness: 90m, idle: never}}
  out: {subject: "out.{key}"}
kernels:
  total: {use: window, stage: main, tick: 1h, ttl: 100h, subscribes: [in], publishes: [out]}
`

const heldKeys = 12

// heldFixture sends each key one value an hour, and knows the sum that each window must have.
type heldFixture struct {
	*durableFixture
	results, letters *nats.Subscription
	hour             int
	prefix           string // of each key, before its number
}

func newHeldFixture(t *testing.T, oldnew ...string) *heldFixture {
	skipIfShort(t)
	s := &heldFixture{prefix: "k", durableFixture: newDurableFixture(t, strings.NewReplacer(oldnew...).Replace(windowing))}
	_, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}})
	must(t, err)
	s.results, s.letters = subscribe(t, s.client, "out.*"), subscribe(t, s.client, "ring.shop.dead")
	return s
}

// sendHour gives the last key a later time than the others. So a window closes only once the worker has read every value.
func (s *heldFixture) sendHour() {
	s.hour++
	for key := range heldKeys {
		at := time.Date(2020, 1, 1, s.hour, 10+30*(key/(heldKeys-1)), 0, 0, time.UTC).Format(time.RFC3339)
		_, err := s.js.Publish(s.t.Context(), fmt.Sprint("in.", s.prefix, key), fmt.Appendf(nil, `{"at":%q,"value":%d}`, at, 100*s.hour+key))
		must(s.t, err)
	}
}

// runHour runs a worker for one more hour's values, which stay held. That releases all but the last of the
// hour before into an open window, and closes the window of the hour before that.
func (s *heldFixture) runHour() {
	s.t.Helper()
	worker := start(s.t, s.worker())
	for s.sendHour(); s.hour < 3; {
		s.sendHour()
	}
	s.stopAfterWindow(worker, s.hour-2)
}

// stopAfterWindow checks that a worker closes one hour's windows, and publishes nothing else.
func (s *heldFixture) stopAfterWindow(worker *process, hour int) {
	s.t.Helper()
	got, want := map[string]float64{}, map[string]float64{}
	for key := range heldKeys {
		m, err := s.results.NextMsg(timeout)
		must(s.t, err)
		var window struct{ Sum float64 }
		must(s.t, json.Unmarshal(m.Data, &window))
		got[m.Subject], want[fmt.Sprint("out.", s.prefix, key)] = window.Sum, float64(100*hour+key)
	}
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
	must(s.t, s.client.Flush())
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Fatalf("hour %d: %s", hour, diff)
	}
	for _, sub := range []*nats.Subscription{s.results, s.letters} {
		if m, err := sub.NextMsg(0); err == nil {
			s.t.Fatalf("%s also got %s %v", m.Subject, m.Data, m.Header)
		}
	}
}

func inBothModes(t *testing.T, test func(t *testing.T, durable string)) {
	for _, durable := range []string{"durable: true", "durable: false"} {
		t.Run(durable, func(t *testing.T) { test(t, durable) })
	}
}

func TestHeldRecordsAndOpenWindowsOutlastARewrite(t *testing.T) {
	inBothModes(t, func(t *testing.T, durable string) {
		s := newHeldFixture(t, "durable: true", durable)
		s.runHour()
		s.wantRun(s.command("state", "total", "k2"), 0, `"expires":"2020-01-05T06:10:00Z","time":"2020-01-01T02:10:00Z"`, "records for sorting")

		s.edit("partitions: 2", "partitions: 3")
		s.wantRun(s.worker(), 1, "worker ctl partitions")
		s.wantRun(s.command("partitions"), 0, "total: 11 keys kept", "held for sorting: 13 records kept")
		s.runHour()

		s.wantRun(s.command("export", "state.jsonl"), 0, "Exported 11 keys", "Not exported: 13 records held")
		s.edit("total:", "sums:", "partitions: 3", "partitions: 1")
		saveText(t, s.stateFile(), strings.ReplaceAll(readText(t, s.stateFile()), `"total"`, `"sums"`))
		s.wantRun(s.command("import", "state.jsonl", "--drop", "total"), 0, "sums: 11 keys imported", "13 records kept")
		s.runHour()
	})
}

func TestRecordsThatALaterStageHoldsFollowTheirKeys(t *testing.T) {
	inBothModes(t, func(t *testing.T, durable string) {
		s := newHeldFixture(t, "durable: true", durable, "stages: {", "stages: {first: {partitions: 2}, ", "[in]", "[mid]",
			"kernels:", "  mid: {}\nkernels:\n  copy: {use: ewma, stage: first, params: {alpha: 1}, subscribes: [in], publishes: [mid]}")
		s.prefix = strings.Repeat("k", 62) // so that the last two keys are long ones
		s.runHour()
		s.edit("partitions: 2", "partitions: 3")
		s.wantRun(s.command("partitions"), 0, "13 records kept", "11 records kept")
		s.runHour()
		s.edit("mid", "renamed")
		s.wantRun(s.worker(), 1, "stage main was stopped with 11 records held", "other stages have changed")
		s.edit("renamed", "mid", "partitions: 3", "partitions: 1")
		s.wantRun(s.command("partitions"), 0)
		s.runHour()
	})
}

func TestLongKeysOutlastStopsAndRewrites(t *testing.T) {
	inBothModes(t, func(t *testing.T, durable string) {
		s := newHeldFixture(t, "durable: true", durable)
		s.prefix = strings.Repeat("k", 253)
		s.runHour()
		s.wantRun(s.command("state", "total", s.prefix+"2"), 0, `"key":"`+s.prefix+`2"`)
		s.edit("partitions: 2", "partitions: 3")
		s.wantRun(s.command("partitions"), 0, "total: 11 keys kept", "13 records kept")
		s.runHour()
		s.wantRun(s.command("export", "state.jsonl"), 0)
		s.wantRun(s.command("import", "state.jsonl"), 0, "total: 11 keys imported")
		s.runHour()
	})
}

func TestOpenWindowsFollowARenamedStageOnceSilenceHasReleasedItsRecords(t *testing.T) {
	inBothModes(t, func(t *testing.T, durable string) {
		s := newHeldFixture(t, "durable: true", durable)
		s.runHour()
		s.edit("90m", "10ms")
		s.stopAfterWindow(start(t, s.worker()), s.hour-1)

		s.wantRun(s.command("export", "state.jsonl"), 0, "Exported 12 keys")
		s.edit("main", "other")
		s.wantRun(s.command("import", "state.jsonl"), 0, "total: 12 keys imported")
		s.sendHour()
		s.stopAfterWindow(start(t, s.worker()), s.hour-1)
	})
}

func TestHeldRecordsOutlastAChangeOfDurable(t *testing.T) {
	s := newHeldFixture(t)
	s.runHour()
	s.edit("durable: true", "durable: false")
	s.runHour()
	s.edit("durable: false", "durable: true")
	s.runHour()
	s.edit("durable: true", "durable: false")
	s.runHour()
	s.wantRun(s.command("discard"), 0, "That included 13 records held")
}

func TestHeldRecordsThatAVersionCannotHandleAreNeverLostInSilence(t *testing.T) {
	inBothModes(t, func(t *testing.T, durable string) {
		s := newHeldFixture(t, "durable: true", durable)
		s.runHour()
		original := readText(t, s.file)
		s.edit(", event_time: {field: at, lateness: 90m, idle: never}", "")
		s.wantRun(s.worker(), 1, "stopped with 13 records held for sorting", "no longer has event time", "--accept-loss")

		saveText(t, s.file, strings.ReplaceAll(original, "main", "other"))
		s.wantRun(s.command("import", "--drop", "total"), 1, "13 records held", "no longer has that stage", "--drop-held")
		s.wantRun(s.command("import", "--drop", "total", "--drop-held", "--check"), 0, "13 records discarded", "Nothing was changed")

		saveText(t, s.file, strings.NewReplacer("  in:", "  renamed:", "[in]", "[renamed]").Replace(original))
		refused := launch(t, s.worker())
		refused.wantExit(1)
		accepting := s.worker()
		accepting.Args = append(accepting.Args, strings.Fields(regexp.MustCompile(`--accept-loss [\w-]+`).FindString(refused.printed.String()))...)
		start(t, accepting)
		for range heldKeys + 1 {
			_, err := s.letters.NextMsg(timeout)
			must(t, err)
		}
	})
}
