package durable_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

const (
	logName, objectsName, leasesName = "RING_test", "OBJ_RING_test", "KV_RING_test_leases"

	mebibyte = 1 << 20
)

// inAccount puts every client in an account with some limits on JetStream.
func inAccount(t *testing.T, limits string) func(*server.Options) {
	return func(o *server.Options) {
		file := filepath.Join(t.TempDir(), "server.conf")
		must(0, os.WriteFile(file, fmt.Appendf(nil, "accounts {A {jetstream {%s}, users: [{user: a, password: a}]}}\nno_auth_user: a", limits), 0o600))
		must(0, o.ProcessConfigFile(file))
	}
}

func (r *rig) infoOf(stream string) *jetstream.StreamInfo {
	return must(r.js.Stream(r.t.Context(), stream)).CachedInfo()
}

// edit changes a stream's settings, as an operator would.
func (r *rig) edit(stream string, change func(*jetstream.StreamConfig)) {
	config := r.infoOf(stream).Config
	change(&config)
	must(r.js.UpdateStream(r.t.Context(), config))
}

func (r *rig) takesInputs() bool { return slices.Contains(r.infoOf(logName).Config.Subjects, "in.*") }

// fillAccount has another stream take all the room that there is.
func (r *rig) fillAccount() {
	must(r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"theirs"}}))
	for size := 256 << 10; size > 0; size /= 8 {
		for err := error(nil); err == nil; {
			_, err = r.js.Publish(r.t.Context(), "theirs", make([]byte, size))
		}
	}
}

var paddedOne = `{"value":1}` + strings.Repeat(" ", 20_000)

func TestTheDefaultLimitFitsAndLeavesRoomForOthers(t *testing.T) {
	const room = 64 * mebibyte
	for name, change := range map[string]func(*server.Options){
		"the account's limit": inAccount(t, "max_file: 64MB"),
		"max_bytes_required":  inAccount(t, "max_file: 64MB, max_bytes_required: true"),
		"a limit per stream":  inAccount(t, "max_bytes_required: true, disk_max_stream_bytes: 16MB"),
		"the server's limit":  func(o *server.Options) { o.JetStreamMaxStore = room },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, change)
			r.start(tallyPipeline("", ""))
			r.add("a", 1)
			r.wantSums("a", 1, 1)
			if limit := r.infoOf(logName).Config.MaxBytes; limit < room/16 || limit > room/3 {
				t.Errorf("the limit is %d of %d bytes", limit, room)
			}
			for i := range 5 {
				r.start(strings.NewReplacer("name: test", fmt.Sprint("name: p", i), `"in.`, fmt.Sprintf(`"in%d.`, i), `"out.`, fmt.Sprintf(`"out%d.`, i)).Replace(tallyPipeline("", "")))
			}
		})
	}
}

func TestARestartKeepsWhatAnOperatorSet(t *testing.T) {
	r := newRig(t)
	r.start(tallyPipeline("", "")).drain()
	set := func(c *jetstream.StreamConfig) {
		c.MaxBytes, c.MaxMsgs, c.MaxMsgSize, c.AllowDirect = 77*mebibyte, 1e6, 600_000, true
	}
	for _, name := range []string{logName, objectsName, leasesName} {
		r.edit(name, set)
	}
	w := r.start(tallyPipeline("", ""))
	r.add("a", 1)
	w.drain()
	for _, name := range []string{logName, objectsName, leasesName} {
		if c := r.infoOf(name).Config; c.MaxBytes != 77*mebibyte || c.MaxMsgs != 1e6 || c.MaxMsgSize != 600_000 || !c.AllowDirect {
			t.Errorf("%s has become %+v", name, c)
		}
	}
	r.start(tallyPipeline("", "storage: {max_bytes: 5MiB}")).drain()
	r.start(tallyPipeline("", "")).drain()
	if limit := r.infoOf(logName).Config.MaxBytes; limit != 5*mebibyte {
		t.Errorf("the limit that a file once stated has become %d", limit)
	}
}

func TestAResultAboveAnOperatorsMaxMsgSizeIsADeadLetter(t *testing.T) {
	r := newRig(t)
	pipeline := strings.Replace(tallyPipeline("", ""), `"out.{key}"`, `"out.{key}", keep: [id]`, 1)
	r.start(pipeline).drain()
	r.edit(logName, func(c *jetstream.StreamConfig) { c.MaxMsgSize = 4096 })
	w := r.start(pipeline)
	r.send("in.a", fmt.Sprintf(`{"value":1,"id":%q}`, strings.Repeat("x", 4050)))
	w.drain()
	if dead := r.stored("ring.test.dead"); len(dead) != 1 {
		t.Errorf("there are %d dead letters", len(dead))
	}
}

func TestAnOperatorsLimitGetsAReserveAndIsGivenBack(t *testing.T) {
	slow(t)
	for name, set := range map[string]func(*jetstream.StreamConfig){
		"max_bytes": func(c *jetstream.StreamConfig) { c.MaxBytes = mebibyte },
		"max_msgs":  func(c *jetstream.StreamConfig) { c.MaxMsgs = 40 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(tallyPipeline("", "")).drain()
			r.edit(logName, set)
			want := r.infoOf(logName).Config
			taken := r.fill(paddedOne) + r.fill(`{"value":1}`)
			w := r.start(tallyPipeline("", ""))
			r.wantSums("a", 1, taken)
			if w.drain(); r.takesInputs() {
				t.Error("the full stream takes inputs")
			}
			r.start(tallyPipeline("", "storage: {max_age: 1s}"))
			eventually.True(t, "the stream takes inputs again", r.takesInputs)
			if got := r.infoOf(logName).Config; got.MaxBytes != want.MaxBytes || got.MaxMsgs != want.MaxMsgs {
				t.Errorf("the limits have become %d bytes and %d messages", got.MaxBytes, got.MaxMsgs)
			}
		})
	}
}

func TestSettingsThatLoseMessagesAreRefused(t *testing.T) {
	r := newRig(t)
	r.start(tallyPipeline("", "")).drain()
	for _, name := range []string{logName, objectsName} {
		before := r.infoOf(name).Config
		for says, set := range map[string]func(*jetstream.StreamConfig){
			"--max-age=0":               func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
			"--discard=new":             func(c *jetstream.StreamConfig) { c.Discard, c.MaxBytes = jetstream.DiscardOld, mebibyte },
			"--max-msgs-per-subject=-1": func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 1000 },
		} {
			r.edit(name, set)
			r.wantText(r.refusal(tallyPipeline("", "")), "nats stream edit "+name+" "+says)
			must(r.js.UpdateStream(t.Context(), before))
		}
	}
	r.start(tallyPipeline("", ""))
}

func TestAStreamInMemoryIsRefused(t *testing.T) {
	for _, name := range []string{logName, objectsName} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			subjects := map[string][]string{logName: {"in.*"}, objectsName: {"$O.RING_test.>"}}[name]
			must(r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects, Storage: jetstream.MemoryStorage, AllowRollup: true}))
			r.wantText(r.refusal(tallyPipeline("", "")), "is kept in memory", "nats stream rm "+name)
		})
	}
}

func TestALogWithNoLimitLeavesItsAccountRoom(t *testing.T) {
	slow(t)
	r := newRig(t, inAccount(t, "max_file: 4MB"))
	r.start(tallyPipeline("", "")).drain()
	r.edit(logName, func(c *jetstream.StreamConfig) { c.MaxBytes = -1 })
	const inputs = 170 // which take 85% of the account
	for range inputs {
		r.send("in.a", paddedOne)
	}
	w := r.start(tallyPipeline("", ""))
	r.wantSums("a", 1, inputs)
	if w.drain(); r.takesInputs() {
		t.Error("the stream may fill its account")
	}
	r.awaitLog(w, "running out of JetStream storage")
	r.start(tallyPipeline("", "storage: {max_age: 1s}"))
	eventually.True(t, "the stream takes inputs again", r.takesInputs)
	if limit := r.infoOf(logName).Config.MaxBytes; limit != -1 {
		t.Errorf("the stream was given a limit of %d", limit)
	}
}

func TestALogIsTrimmedInAFullAccount(t *testing.T) {
	slow(t)
	r := newRig(t, inAccount(t, "max_file: 16MB"))
	w := r.start(tallyPipeline("", ""))
	const inputs = 40
	for range inputs {
		r.send("in.a", paddedOne)
	}
	w.drain()
	r.add("a", 1)
	// As an earlier release leaves it, the bucket has nothing that a worker could purge.
	r.check(must(r.js.Stream(t.Context(), leasesName)).Purge(t.Context()))
	r.fillAccount()
	results := must(r.client.SubscribeSync("out.a"))
	r.start(tallyPipeline("", "storage: {max_age: 1s}"))
	r.wantText(string(must(results.NextMsg(timeout)).Data), fmt.Sprintf(`"value":%d,`, inputs+1))
	eventually.True(t, "the stream takes inputs again", r.takesInputs)
}

func TestAWorkerSaysThatUnhandledInputsFillItsAccount(t *testing.T) {
	slow(t)
	r := newRig(t, inAccount(t, "max_file: 2MB"))
	r.start(tallyPipeline("", "")).drain()
	// As an earlier release leaves them, the log has no limit and the bucket no padding.
	r.edit(logName, func(c *jetstream.StreamConfig) { c.MaxBytes = -1 })
	r.check(must(r.js.Stream(t.Context(), leasesName)).Purge(t.Context()))
	taken := r.fill(paddedOne) + r.fill(`{"value":1}`)
	var log logtest.Buffer
	started := make(chan error, 1)
	go func() {
		_, err := r.try(tallyPipeline("", ""), worker.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
		started <- err
	}()
	eventually.True(t, "the worker says why it waits", func() bool { return strings.Contains(log.String(), "the pipeline waits") })
	r.wantText(log.String(), "raise the limit on JetStream storage", "only once the stored inputs have been handled", `cause="nats: API error`)
	limits := server.JetStreamAccountLimits{MaxStore: 8 * mebibyte, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1}
	r.check(must(r.server.LookupAccount("A")).UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
	r.check(<-started)
	r.wantSums("a", 1, taken)
}

func TestAWorkerWaitsOutAFullAccount(t *testing.T) {
	slow(t)
	r := newRig(t, inAccount(t, "max_file: 16MB"))
	w := r.start(tallyPipeline("", ""))
	r.add("a", 1)
	r.fillAccount()
	eventually.True(t, "the stream takes no inputs", func() bool { return !r.takesInputs() })
	r.check(r.js.DeleteStream(t.Context(), "THEIRS"))
	eventually.True(t, "the stream takes inputs again", r.takesInputs)
	r.add("a", 1)
	w.drain()
	r.wantSums("a", 1, 2)
}

func TestTrimmingKeepsWhatAConsumerHasNotAcknowledged(t *testing.T) {
	slow(t)
	r := newRig(t)
	w := r.start(tallyPipeline("", "storage: {max_age: 1s}"))
	consumer := func(c jetstream.ConsumerConfig) jetstream.Consumer {
		return must(r.stream().CreateConsumer(t.Context(), c))
	}
	billing := consumer(jetstream.ConsumerConfig{Durable: "billing", FilterSubjects: []string{"out.b", "out.c"}, AckWait: time.Hour})
	consumer(jetstream.ConsumerConfig{Durable: "idle", FilterSubject: "out.none"})
	consumer(jetstream.ConsumerConfig{Name: "watcher", AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: time.Hour})
	r.add("a", 1)
	r.wantSums("a", 1, 1)
	r.add("b", 2)
	r.wantSums("b", 1, 2)
	results := r.stored("out.b")
	heldAt := func(seq, unread uint64) {
		t.Helper()
		eventually.True(t, fmt.Sprint("the log is trimmed up to ", seq), func() bool { return r.infoOf(logName).State.FirstSeq >= seq })
		r.awaitAge("out.b", 2*time.Second)
		holds := must(r.attach().Holds(t.Context()))
		if first := r.infoOf(logName).State.FirstSeq; first != seq || len(holds) != 1 || holds[0].Consumer != "billing" || holds[0].From != seq || holds[0].Unread != unread {
			t.Fatalf("the log starts at %d and is held by %+v; want %d", first, holds, seq)
		}
	}
	heldAt(results[0].Sequence, 2)
	r.awaitLog(w, "consumer=billing")

	first, second := must(billing.Next()), must(billing.Next())
	r.check(first.DoubleAck(t.Context()))
	heldAt(results[1].Sequence, 1)
	r.check(second.DoubleAck(t.Context()))
	eventually.True(t, "the results are trimmed", func() bool { return len(r.stored("out.b")) == 0 })
}

func TestACorePipelineGoesOnInAFullAccount(t *testing.T) {
	slow(t)
	r := newRig(t, inAccount(t, "max_file: 16MB"))
	r.start(strings.Replace(tallyPipeline("", ""), "durable: true", "", 1))
	results := must(r.client.SubscribeSync("out.a"))
	r.fillAccount()
	filled := r.infoOf("THEIRS").State.LastTime
	eventually.True(t, "a lease has had time to run out", func() bool { return r.infoOf("THEIRS").TimeStamp.Sub(filled) > 1500*time.Millisecond })
	r.check(r.client.Publish("in.a", []byte(`{"value":1}`)))
	r.wantText(string(must(results.NextMsg(timeout)).Data), `"value":1,`)
}

func TestALogThatRefusesInputsIsNoticed(t *testing.T) {
	slow(t)
	const full, low = "the stream is full", "refuses inputs that are larger than the room"
	for name, c := range map[string]struct {
		maxBytes     string
		size, inputs int
		says         string
	}{
		"a small log":                   {"2MB", 60_000, 32, full},
		"the largest inputs":            {"10MB", 1_020_000, 9, full},
		"a small log with large inputs": {"2MB", 700_000, 2, low},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start(tallyPipeline("", "storage: {max_bytes: "+c.maxBytes+"}"))
			if taken := r.fill(`{"value":1}` + strings.Repeat(" ", c.size)); taken < c.inputs*7/8 {
				t.Errorf("the log took only %d inputs", taken)
			}
			r.awaitLog(w, c.says)
			if r.takesInputs() != (c.says == low) {
				t.Errorf("the log has the subjects %v", r.infoOf(logName).Config.Subjects)
			}
		})
	}
}

func TestAFullLogNamesTheConsumerThatHoldsIt(t *testing.T) {
	slow(t)
	r := newRig(t)
	w := r.start(tallyPipeline("", "storage: {max_bytes: 1MiB}"))
	must(r.stream().CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "out.a"}))
	r.add("a", 1)
	r.wantSums("a", 1, 1)
	r.fill(paddedOne)
	r.awaitLog(w, "the stream is full")
	if r.awaitLog(w, "or read or remove consumer billing"); strings.Contains(w.log.String(), "storage.max_age") {
		t.Error("the worker advises a lower max_age")
	}
}
