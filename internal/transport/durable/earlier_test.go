package durable_test

import (
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/ringkernel"
)

// Each testdata/rules-1/NAME.zip is the JetStream folder that a worker of commit 4291e30 left, when it was killed
// or stopped. That worker also had the kernels meter, account and wide, registered as here.
// Those in testdata/rules-2 are from commit ca70472. To add a case:
//
//	go test ./internal/transport/durable -run MakeAnEarlier/NAME -earlier-worker PROGRAM
var earlierWorker = flag.String("earlier-worker", "", "make the missing files of testdata/rules-* with this `PROGRAM`")

//go:embed earlier_kernels_test.go
var earlierSource []byte

func init() {
	must(0, ringkernel.Register("account", "earlier.go", earlierSource, ringkernel.Stateful((*Account).OnBooking)))
	must(0, ringkernel.Register("wide", "earlier.go", earlierSource, ringkernel.Stateful((*Wide).OnBooking)))
}

// earlierCase is a pipeline of one kernel. Its inputs are written KEY=VALUE, or KEY= for a delete.
// VALUE may go on with more members, and end in ! to be sent with gzip.
type earlierCase struct {
	stored        string // the name of the file, if that is another case's
	revision2     bool
	kernel        string
	topic         string   // more settings of the input
	bucket        bool     // the input is a KV bucket
	before, after string   // the inputs that the snapshot reflects, and those that must be replayed; with none, the stop was clean
	edit          []string // what is replaced in the pipeline for this release

	refusal string // empty if no flag is needed
	next    string // is in the result of a=4, after the replay
}

const (
	ewmaKernel     = "use: ewma, publishes: [out], params: {alpha: 0.5}"
	gaussianKernel = "use: gaussian, publishes: [out]"
	accountKernel  = "use: account, publishes: {balances: out}"
)

var discardAudit = []string{"balances: out", "balances: out, audit: []"}

var earlierCases = map[string]earlierCase{
	"ewma":   {kernel: ewmaKernel, before: "a=8", after: "a=16 b=1 a=oops", next: `"mean":8`},
	"bucket": {kernel: ewmaKernel, bucket: true, before: "a=8 b=1 b=", after: "a=16", next: `"mean":8`},
	"delete": {kernel: ewmaKernel, bucket: true, before: "a=8", after: "a=16 a=", refusal: "topic in had a delete", next: `"mean":8`},

	"gaussian":            {kernel: gaussianKernel, before: "a=3", after: "a=5", refusal: "parameter warmup of 30", next: `"score":0}`},
	"gaussian-no-warm-up": {stored: "gaussian", kernel: gaussianKernel, edit: []string{"[out]", "[out], params: {warmup: 0}"}, next: `"score":0.5}`},
	"gaussian-stopped":    {kernel: gaussianKernel, before: "a=3 a=5", edit: []string{"[out]", "[out], params: {warmup: 2}"}, next: `"score":0.5}`},

	"failed":         {kernel: accountKernel, before: "a=10", after: "a=-3 a=1", edit: discardAudit, refusal: "a call of kernel k failed", next: `"value":15`},
	"failed-before":  {kernel: accountKernel, before: "a=10 a=-3", after: "a=1", edit: discardAudit, next: `"value":12`},
	"failed-stopped": {kernel: accountKernel, before: "a=10 a=-3", edit: discardAudit, next: `"value":11`},
	"failed-new-key": {kernel: "use: meter, publishes: {uses: out}, rename: {litres: value}, tick: 876000h", before: "a=10", after: "b=-1",
		edit: []string{"uses: out", "uses: out, periods: []"}, refusal: "a call of kernel k failed", next: `"total":14`},

	"stream-ttl": {kernel: ewmaKernel + ", ttl: 876000h", bucket: true, before: "a=8", after: "a=16", next: `"mean":8`},
	"stream-tick": {kernel: "use: meter, publishes: {uses: out}, rename: {litres: value}, tick: 876000h", bucket: true, before: "a=10", after: "a=1",
		edit: []string{"uses: out", "uses: out, periods: []"}, refusal: "in the order of their times", next: `"total":15`},

	"full": {kernel: "use: wide, publishes: [out]", before: "a=1", after: manyKeys(1024), refusal: "the table of kernel k may have filled up"},

	"same-reading": {revision2: true, kernel: ewmaKernel, before: "a=8 a=NaN", after: `a=16 a=oops a="NaN" b=1,"V":"ON","at":20240131`, next: `"mean":8`},
	"nan":          {revision2: true, kernel: ewmaKernel, before: "a=8", after: `a=16,"rh":NaN`, refusal: "on topic in, has a name of one letter, a time, a bool, a NaN", next: `"mean":8`},
	"gzip":         {revision2: true, kernel: ewmaKernel, before: "a=8", after: "a=16!", refusal: "has the header Content-Encoding", next: `"mean":8`},
	"long-key":     {revision2: true, kernel: ewmaKernel, bucket: true, before: "a=8", after: strings.Repeat("k", 72) + "=1", refusal: "has a long key", next: `"mean":6`},
	"one-letter":   {revision2: true, kernel: ewmaKernel, topic: ", fields: {value: Q}", before: `a=0,"Q":8`, after: `a=0,"q":16`, refusal: "now read otherwise"},
	"nan-stopped":  {revision2: true, kernel: ewmaKernel, before: `a=8 a=16,"rh":NaN`, next: `"mean":6`},
}

func manyKeys(n int) (inputs string) {
	for i := range n {
		inputs += fmt.Sprintf("k%d=1 ", i)
	}
	return inputs
}

func (c earlierCase) pipeline() string {
	in := `subject: "in.{key}"`
	if c.bucket {
		in = `subject: "$KV.in.{key}", stream: KV_in, start: all`
	}
	in += c.topic
	return fmt.Sprintf(`
name: test
durable: true
storage: {max_age: 876000h}
topics:
  in: {%s}
  out: {subject: "out.{key}"}
kernels:
  k: {subscribes: [in], %s}
`, in, c.kernel)
}

func (c earlierCase) send(r *rig, inputs string) {
	for input := range strings.FieldsSeq(inputs) {
		key, value, _ := strings.Cut(input, "=")
		value, packed := strings.CutSuffix(value, "!")
		m := &nats.Msg{Subject: "in." + key, Data: []byte(`{"value":` + value + "}")}
		if packed {
			var data bytes.Buffer
			w := gzip.NewWriter(&data)
			must(w.Write(m.Data))
			r.check(w.Close())
			m.Data, m.Header = data.Bytes(), nats.Header{"Content-Encoding": {"gzip"}}
		}
		if c.bucket {
			m.Subject = "$KV." + m.Subject
		}
		if value == "" {
			m.Data, m.Header = nil, nats.Header{"KV-Operation": {"DEL"}}
		}
		must(r.js.PublishMsg(r.t.Context(), m))
	}
}

func earlierArchive(name string) string {
	if earlierCases[name].revision2 || name == "uneven-stopped" {
		return filepath.Join("testdata", "rules-2", name+".zip")
	}
	return filepath.Join("testdata", "rules-1", name+".zip")
}

func TestWhatTheEarlierRulesComputedIsReplayedOnlyWhereItIsTheSame(t *testing.T) {
	t.Parallel()
	for name, c := range earlierCases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, unpacked(earlierArchive(cmp.Or(c.stored, name))))
			if commit := r.commit("main"); commit.Snapshot == nil || commit.Clean() != strings.HasSuffix(name, "-stopped") {
				t.Fatalf("the stored commit is %+v", commit)
			}
			pipeline, opts, results := edited(c.pipeline(), c.edit...), worker.Options{}, len(r.stored("out.a"))
			if c.refusal != "" {
				before, refused := r.stream().CachedInfo().State.LastSeq, r.refusal(pipeline)
				r.wantText(refused, c.refusal, "Run the earlier release once and stop it with SIGTERM", "--accept-replay code-")
				if opts = accepting(refused); r.stream().CachedInfo().State.LastSeq != before {
					t.Error("the refused start wrote to the log")
				}
			}
			if c.next == "" {
				return
			}
			w := r.start(pipeline, opts)
			c.send(r, "a=4")
			w.quiesce()
			w.drain()
			stored := r.stored("out.a")
			if len(stored) != results+1 {
				t.Fatalf("one more input turned %d results into %d", results, len(stored))
			}
			r.wantText(string(stored[results].Data), c.next)
		})
	}
}

func TestMakeAnEarlierPipeline(t *testing.T) {
	if *earlierWorker == "" {
		t.Skip("run it with -earlier-worker PROGRAM")
	}
	for name, c := range earlierCases {
		if _, err := os.Stat(earlierArchive(name)); err == nil || c.stored != "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if c.bucket {
				must(r.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "in", History: 10}))
			}
			r.runEarlier(c, c.before, syscall.SIGTERM)
			if c.after != "" {
				r.runEarlier(c, c.after, os.Kill)
			}
			r.archive(earlierArchive(name))
		})
	}
}

// startEarlier returns once the earlier worker runs a pipeline's stage main.
func (r *rig) startEarlier(pipeline string, flags ...string) (stop func(os.Signal)) {
	file := filepath.Join(r.t.TempDir(), "test.yaml")
	r.check(os.WriteFile(file, []byte(pipeline), 0o644))
	process := exec.Command(*earlierWorker, append([]string{"run", file, "--server", r.server.ClientURL(), "--backend", "go", "--http", "off"}, flags...)...)
	process.Stderr = r.t.Output()
	r.check(process.Start())
	stop = func(end os.Signal) { _ = process.Process.Signal(end); _ = process.Wait() }
	r.t.Cleanup(func() { stop(os.Kill) })
	eventually.True(r.t, "the worker runs", func() bool {
		_, err := r.js.Stream(r.t.Context(), "RING_test")
		return err == nil && r.commit("main").Backend != "" && !r.commit("main").Stopped
	})
	return stop
}

// runEarlier gives the earlier worker some inputs, and a signal once each has a result or a dead letter.
func (r *rig) runEarlier(c earlierCase, inputs string, end os.Signal) {
	defer r.startEarlier(c.pipeline())(end)
	outcomes := func() int { return len(r.stored("out.*")) + len(r.stored("ring.test.dead")) }
	want := outcomes() + len(strings.Fields(inputs))
	if c.kernel == accountKernel { // a failed call had both
		want += strings.Count(inputs, "-")
	}
	c.send(r, inputs)
	eventually.True(r.t, "the inputs are handled", func() bool { return outcomes() >= want })
}

// archive stops the server, and saves its folder as a new file.
func (r *rig) archive(path string) {
	r.check(must(r.js.Stream(r.t.Context(), "KV_RING_test_leases")).Purge(r.t.Context())) // leases name this machine
	r.stopServer()
	r.check(os.MkdirAll(filepath.Dir(path), 0o755))
	file := must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))
	archive := zip.NewWriter(file)
	r.check(archive.AddFS(os.DirFS(r.options.StoreDir)))
	r.check(archive.Close())
	r.check(file.Close())
}

// The earlier release ran only the first stage on three inputs, and was stopped cleanly.
const waitingFrames = `
name: test
durable: true
storage: {max_age: 876000h}
topics:
  in: {subject: "in.{key}"}
  means: {subject: "out.{key}"}
  windows: {subject: "windows.{key}"}
kernels:
  mean:   {use: ewma, stage: main, subscribes: [in], publishes: [means], params: {alpha: 0.5}}
  window: {use: window, stage: second, subscribes: [means], publishes: [windows], rename: {value: mean}, tick: 1s}
stages:
  main: {partitions: 2}
`

func TestFramesThatTheEarlierReleaseLeftKeepTheirTimes(t *testing.T) {
	r := newRig(t, unpacked(earlierArchive("frames-stopped")))
	want := map[time.Time]int{}
	for _, m := range r.stored("in.*") {
		want[m.Time.Truncate(time.Second).UTC()]++
	}
	if len(want) != 3 || r.count("windows.*") > 0 {
		t.Fatalf("the inputs lie in the periods %v, and %d windows are stored", want, r.count("windows.*"))
	}
	r.start(waitingFrames)
	eventually.True(t, "the windows are stored", func() bool { return r.count("windows.*") == 3 })
	for _, m := range r.stored("windows.*") {
		var got candle
		if r.check(json.Unmarshal(m.Data, &got)); got.Count != want[got.Start] {
			t.Errorf("a window is %s, and the inputs lie in %v", m.Data, want)
		}
	}
}

func TestMakeAnEarlierPipelineWithWaitingFrames(t *testing.T) {
	if _, err := os.Stat(earlierArchive("frames-stopped")); err == nil || *earlierWorker == "" {
		t.Skip("run it with -earlier-worker PROGRAM, if its file is missing")
	}
	r := newRig(t)
	stop := r.startEarlier(waitingFrames, "--stage", "main")
	for _, key := range []string{"a", "b", "c"} {
		r.add(key, 1)
		r.awaitAge("in."+key, time.Second)
	}
	stop(syscall.SIGTERM)
	r.archive(earlierArchive("frames-stopped"))
}

// The earlier release stopped partition 1 before a record of its key b with a time that has no zone, and partition 0 after it.
const unevenStop = `
name: test
durable: true
storage: {max_age: 876000h}
topics:
  in: {subject: in, key: id, event_time: {field: at, lateness: 0s}}
  out: {subject: "out.{key}"}
kernels:
  k: {use: ewma, subscribes: [in], publishes: [out]}
stages:
  main: {partitions: 2}
`

func TestAMessageThatOnlySomePartitionsHaveHandledMayNotBeReadOtherwise(t *testing.T) {
	r := newRig(t, unpacked(earlierArchive("uneven-stopped")))
	refused := r.refusal(unevenStop)
	r.wantText(refused, "now read otherwise, and only some partitions of stage main have handled it", "--accept-loss")
	r.start(unevenStop, accepting(refused)).drain()
	r.start(unevenStop)
}

func TestMakeAnEarlierPipelineWithAnUnevenStop(t *testing.T) {
	if _, err := os.Stat(earlierArchive("uneven-stopped")); err == nil || *earlierWorker == "" {
		t.Skip("run it with -earlier-worker PROGRAM, if its file is missing")
	}
	r := newRig(t)
	stop := r.startEarlier(unevenStop, "--max-partitions", "1")
	r.send("in", `{"id":"b","value":1,"at":"2024-07-01T09:30:00"}`)
	r.send("in", `{"id":"a","value":1,"at":"2024-07-01T09:30:01Z"}`)
	eventually.True(t, "partition 0 has a result", func() bool { return r.count("out.a") == 1 })
	stop(syscall.SIGTERM)
	r.archive(earlierArchive("uneven-stopped"))
}
