package durable_test

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/ringkernel"
)

// Each testdata/NAME.zip is the JetStream folder of a pipeline that an earlier release left in a crash, and NAME.txt
// is what that release stored when it went on. A release that changes a stored format adds a pair, and removes none:
//
//	go test ./internal/transport/durable -run MakeAStoredPipeline -release format-2
//
// It is a folder since that is what users keep: later servers must open it too, and it holds the log's timestamps.
var newRelease = flag.String("release", "", "make testdata/`NAME`.zip and NAME.txt")

// Its max_age keeps the results from being trimmed as the fixture grows old.
const metersPipeline = `
name: test
durable: true
storage: {max_age: 876000h}
topics:
  readings: {subject: "readings.{key}"}
  uses:     {subject: "out.use.{key}"}
  periods:  {subject: "out.period.{key}"}
  bills:    {subject: "out.bill.{key}", batch: 2}
kernels:
  meter:  {use: meter, stage: first, subscribes: [readings], publishes: {uses: uses, periods: periods}, tick: 500ms, max_keys: 1024}
  biller: {use: biller, stage: second, subscribes: [uses], publishes: [bills], max_keys: 1024}
stages:
  first:  {partitions: 2}
  second: {partitions: 2}
`

// Each round gives every meter two good readings, of the round's number and ten times that.
const meterRounds = 4

var meters = []string{"a", "b", "c", "d"}

//go:embed release_kernels_test.go
var metersSource []byte

func init() {
	must(0, ringkernel.Register("meter", "meters.go", metersSource, ringkernel.Stateful((*Meter).OnReading), ringkernel.Tick((*Meter).Tick)))
	must(0, ringkernel.Register("biller", "meters.go", metersSource, ringkernel.Stateful((*Biller).OnUse)))
}

func TestPipelinesStoredByEarlierReleasesResume(t *testing.T) {
	t.Parallel()
	archives := must(filepath.Glob("testdata/*.zip"))
	if len(archives) == 0 {
		t.Fatal("no stored pipeline")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			want := strings.ReplaceAll(string(must(os.ReadFile(strings.TrimSuffix(archive, "zip")+"txt"))), "\r\n", "\n")
			if diff := cmp.Diff(want, newRig(t, unpacked(archive)).resumeMeters()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func unpacked(archive string) func(*server.Options) {
	return func(o *server.Options) {
		files := must(zip.OpenReader(archive))
		defer files.Close()
		must(0, os.CopyFS(o.StoreDir, files))
	}
}

// resumeMeters returns every result and dead letter, from before the crash and after.
func (r *rig) resumeMeters() string {
	partitions := must(r.attach().Partitions(r.t.Context()))
	if len(partitions) != 4 {
		r.t.Fatalf("the partitions are %v, want four", partitions)
	}
	for _, p := range partitions {
		if p.Commit.Snapshot == nil || p.Commit.Clean() || p.Lag == 0 {
			r.t.Fatalf("%s must have a snapshot, entries to replay and some unread; it has %d unread, and the commit %+v", p, p.Lag, p.Commit)
		}
	}

	w := r.start(metersPipeline)
	eventually.True(r.t, "a tick has closed the last periods", func() bool {
		var readings int64
		for _, m := range r.stored("out.period.*") {
			var period MeterPeriod
			r.check(json.Unmarshal(m.Data, &period))
			readings += period.Readings
		}
		return readings >= int64(2*meterRounds*len(meters))
	})
	w.quiesce()
	w.drain()

	var lines []string
	for _, key := range meters {
		for _, kind := range []string{"use", "period", "bill"} {
			for _, m := range r.stored("out." + kind + "." + key) {
				records := []json.RawMessage{m.Data}
				if bytes.HasPrefix(m.Data, []byte("[")) {
					records = nil
					r.check(json.Unmarshal(m.Data, &records))
				}
				for _, record := range records {
					lines = append(lines, fmt.Sprintf("%s %s\n", m.Subject, record))
				}
			}
		}
	}
	results := len(lines)
	for _, m := range r.stored("ring.test.dead") {
		code, _, _ := strings.Cut(m.Header.Get("Ring-Error"), ":") // the words after it may change
		lines = append(lines, fmt.Sprintf("dead %s %s %s\n", m.Header.Get("Ring-Subject"), code, m.Data))
	}
	slices.Sort(lines[results:])
	text := strings.Join(lines, "")
	for _, key := range meters { // worked out from the rounds, so they do not rest on the release that made the file
		r.wantText(text, "out.use."+key+` {"count":8,"total":110,`, "out.bill."+key+` {"count":8,"mean":42.5,"first":"`+key+`","recent":[70,110,66]}`)
	}
	return text
}

func TestMakeAStoredPipeline(t *testing.T) {
	if *newRelease == "" {
		t.Skip("run it with -release NAME")
	}
	name, r := filepath.Join("testdata", *newRelease), newRig(t)
	round := func(n int, workers ...*testWorker) {
		for _, key := range meters {
			r.send("readings."+key, fmt.Sprintf(`[{"litres":%d},{"litres":-%[1]d},{"litres":%[1]d0}]`, n))
		}
		for _, w := range workers {
			w.quiesce()
		}
	}
	only := func(stage string) worker.Options {
		return worker.Options{Stages: []string{stage}, DrainLimit: shortDrain.DrainLimit}
	}
	whole := r.start(metersPipeline)
	round(1, whole) // is in the snapshots
	whole.drain()
	first, second := r.start(metersPipeline, only("first")), r.start(metersPipeline, only("second"))
	round(2, first, second) // must be replayed by both stages
	second.crash()
	round(3, first) // lies in unread frames
	first.crash()
	round(4) // is unread

	r.archive(name + ".zip")
	r.startServer()
	eventually.True(r.t, "the client is back", func() bool { return r.client.Flush() == nil })
	r.check(os.WriteFile(name+".txt", []byte(r.resumeMeters()), 0o644))
}
