package stream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig reads one input from a server of its own.
type rig struct {
	Options
	t      *testing.T
	conn   *bus.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	bucket jetstream.KeyValue
	reader *Reader
	log    bytes.Buffer
}

func newRig(t *testing.T, data, stream, filter string, start plan.Start) *rig {
	s := must(bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: data}))
	t.Cleanup(s.Close)
	r := &rig{t: t, conn: must(s.Connect(bus.Options{}))}
	t.Cleanup(r.conn.Close)
	r.js = must(r.conn.JetStream())
	r.Options = Options{Input: &plan.Input{Topic: "in", Stream: stream, Start: start}, Filter: filter, Log: slog.New(slog.NewTextHandler(&r.log, nil))}
	return r
}

// onStream has the stream S, which holds s.*.
func onStream(t *testing.T, config jetstream.StreamConfig, filter string, start plan.Start) *rig {
	r := newRig(t, t.TempDir(), "S", filter, start)
	config.Name, config.Subjects = "S", []string{"s.*"}
	r.stream = must(r.js.CreateStream(t.Context(), config))
	return r
}

func onBucket(t *testing.T, config jetstream.KeyValueConfig, start plan.Start) *rig {
	r := newRig(t, t.TempDir(), "KV_b", "$KV.b.*", start)
	config.Bucket = "b"
	r.bucket = must(r.js.CreateKeyValue(t.Context(), config))
	r.stream = must(r.js.Stream(t.Context(), "KV_b"))
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// store takes words such as a1, which is stored under a subject that ends in a.
func (r *rig) store(words string) {
	prefix := r.Filter[:strings.LastIndex(r.Filter, ".")+1]
	for word := range strings.FieldsSeq(words) {
		must(r.js.Publish(r.t.Context(), prefix+word[:1], []byte(word)))
	}
}

func (r *rig) open() {
	r.t.Helper()
	var err error
	r.reader, err = Open(r.t.Context(), r.conn, r.Options)
	r.check(err)
	r.t.Cleanup(r.reader.Close)
}

// stop keeps the position as a durable pipeline does.
func (r *rig) stop() {
	r.reader.Close()
	r.From = Position{}
	r.check(json.Unmarshal(must(json.Marshal(r.reader.Position())), &r.From))
}

// readUntil returns the words that come until a condition holds or the reader fails. A delete reads as a minus.
func (r *rig) readUntil(done func() bool) (string, error) {
	r.t.Helper()
	var words []string
	for limit, err := time.After(eventually.Timeout), error(nil); ; {
		if err != nil || done() {
			return strings.Join(words, " "), err
		}
		select {
		case <-r.reader.Ready():
		case <-limit:
			r.t.Fatalf("stuck at %+v after %q", r.reader.Position(), words)
		}
		err = r.reader.Err()
		for _, m := range r.reader.Take() {
			switch r.reader.Advance(m); {
			case m.Msg == nil:
			case IsDeleteMarker(m.Msg):
				words = append(words, m.Msg.Subject[len(m.Msg.Subject)-1:]+"-")
			default:
				words = append(words, string(m.Msg.Data))
			}
		}
	}
}

func (r *rig) state() jetstream.StreamState { return must(r.stream.Info(r.t.Context())).State }

// expect reads to the stream's end.
func (r *rig) expect(want string) {
	r.t.Helper()
	end := r.state().LastSeq
	if got, err := r.readUntil(func() bool { return r.reader.Position().Seq >= end }); got != want || err != nil {
		r.t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func (r *rig) expectHalt(want string, parts ...string) error {
	r.t.Helper()
	got, err := r.readUntil(func() bool { return false })
	if got != want {
		r.t.Errorf("got %q before the halt, want %q", got, want)
	}
	wantText(r.t, err, parts...)
	return err
}

func (r *rig) awaitEmpty() {
	r.t.Helper()
	if testing.Short() {
		r.t.Skip("waits for messages to expire")
	}
	eventually.True(r.t, "every message has expired", func() bool { return r.state().Msgs == 0 })
}

func wantText(t *testing.T, got error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("got %q, want %q in it", got, part)
		}
	}
}

func TestEachStartReadsItsPartAndResumes(t *testing.T) {
	t.Parallel()
	for start, want := range map[plan.Start]string{plan.StartAll: "b1 a2 a3 c1", plan.StartNew: "", plan.StartLastPerSubject: "b1 a3 c1"} {
		r := onStream(t, jetstream.StreamConfig{}, "s.*", start)
		r.store("a1 b1 d1 a2 a3 c1 e1")
		for _, seq := range []uint64{1, 3, 7} { // gaps from before reading began are no loss
			r.check(r.stream.DeleteMsg(t.Context(), seq))
		}
		before := must(r.stream.Info(t.Context())).Config
		r.open()
		if loading := r.reader.Position().Loading; loading != (start == plan.StartLastPerSubject) {
			t.Errorf("%s: loading is %t", start, loading)
		}
		r.expect(want)
		r.stop()
		r.store("a4 a5")
		r.open()
		r.expect("a4 a5")
		r.stop()
		after := must(r.stream.Info(t.Context()))
		if r.From.Loading || after.State.Consumers > 0 || !bytes.Equal(must(json.Marshal(before)), must(json.Marshal(after.Config))) {
			t.Errorf("%s: stopped at %+v, and left %+v", start, r.From, after)
		}
	}
}

func TestLoadingResumesAndWaitsForAReplacedValue(t *testing.T) {
	t.Parallel()
	for _, history := range []uint8{1, 5} {
		r := onBucket(t, jetstream.KeyValueConfig{History: history}, plan.StartLastPerSubject)
		r.store("a1 b1 a2 c1 d1")
		r.open()
		<-r.reader.Ready()
		r.reader.Advance(r.reader.Take()[0]) // b1
		r.stop()
		r.store("e1 c2")
		r.open()
		if got, err := r.readUntil(func() bool { return !r.reader.Position().Loading }); got != "a2 d1 e1 c2" || err != nil {
			t.Errorf("with a history of %d, got %q and %v", history, got, err)
		}
	}
}

func TestEveryKindOfDeleteIsOne(t *testing.T) {
	if testing.Short() {
		t.Skip("waits out a TTL")
	}
	t.Parallel()
	r := onBucket(t, jetstream.KeyValueConfig{LimitMarkerTTL: time.Minute}, plan.StartLastPerSubject)
	r.open()
	if r.reader.Position().Loading {
		t.Error("an empty bucket is loading")
	}
	r.check(r.bucket.Delete(t.Context(), "a"))
	r.check(r.bucket.Purge(t.Context(), "b"))
	must(r.bucket.Create(t.Context(), "c", []byte("c1"), jetstream.KeyTTL(time.Second)))
	if got, err := r.readUntil(func() bool { return r.reader.Position().Seq == 4 }); got != "a- b- c1 c-" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestAStreamThatCannotBeReadIsRefused(t *testing.T) {
	t.Parallel()
	with := func(config jetstream.StreamConfig, filter string) func(*testing.T) *rig {
		return func(t *testing.T) *rig { return onStream(t, config, filter, plan.StartAll) }
	}
	for want, setup := range map[string]func(*testing.T) *rig{
		"S does not exist; create it first":          func(t *testing.T) *rig { return newRig(t, t.TempDir(), "S", "s.*", plan.StartAll) },
		"JetStream is not enabled":                   func(t *testing.T) *rig { return newRig(t, "", "S", "s.*", plan.StartAll) },
		"holds s.*, and nothing that matches s.a.b;": with(jetstream.StreamConfig{}, "s.a.b"),
		"is a work queue":                            with(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}, "s.*"),
		"has interest retention":                     with(jetstream.StreamConfig{Retention: jetstream.InterestPolicy}, "s.*"),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := setup(t)
			_, err := Open(t.Context(), r.conn, r.Options)
			wantText(t, err, "topic in: ", want)
		})
	}
}

func TestAMirrorIsReadUnderItsOriginsSubjects(t *testing.T) {
	t.Parallel()
	r := onStream(t, jetstream.StreamConfig{}, "s.*", plan.StartAll)
	r.store("a1 b1 a2")
	must(r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "M", Mirror: &jetstream.StreamSource{Name: "S", FilterSubject: "s.a"}}))
	r.Input.Stream = "M"
	r.open()
	r.expect("a1 a2")
}

func TestALossHaltsUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	purge := func(r *rig) { r.store("a2 a3"); r.check(r.stream.Purge(r.t.Context())); r.store("a4") }
	for name, c := range map[string]struct {
		config              jetstream.StreamConfig
		filter              string
		meanwhile           func(*rig)
		before, says, after string
	}{
		"purge":            {jetstream.StreamConfig{}, "s.*", purge, "", "messages 2 to 3 of the stream S were removed before they were read, probably by a purge; run with --accept-loss removed-", "a4"},
		"purge, in part":   {jetstream.StreamConfig{}, "s.a", purge, "", "nothing shows that the pipeline had no need of them", "a4"},
		"count":            {jetstream.StreamConfig{MaxMsgs: 2}, "s.a", func(r *rig) { r.store("a2 a3 b1 a4") }, "", "2 to 3 of the stream S were removed before they were read, probably by its max_msgs of 2", "a4"},
		"count by subject": {jetstream.StreamConfig{MaxMsgsPerSubject: 1}, "s.*", func(r *rig) { r.store("b1 c1 c2") }, "b1", "start: last_per_subject", "c2"},
		"age":              {jetstream.StreamConfig{MaxAge: 2 * time.Second}, "s.a", func(r *rig) { r.store("a2"); r.awaitEmpty() }, "", "max_age of 2s", ""},
		"deletion": {jetstream.StreamConfig{}, "s.*", func(r *rig) {
			r.store("a2 a3 a4")
			r.check(r.stream.DeleteMsg(r.t.Context(), 3))
		}, "a2", "messages 3 to 3", "a4"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := onStream(t, c.config, c.filter, plan.StartAll)
			r.open()
			r.store("a1")
			r.expect("a1")
			r.stop()
			c.meanwhile(r)
			r.open()
			loss, ok := errors.AsType[*LossError](r.expectHalt(c.before, c.says))
			if !ok || loss.Certain != (c.filter == "s.*") {
				t.Errorf("got %+v", loss)
			}
			r.stop()
			r.AcceptLoss = halttest.NamedIn(loss.Error())
			r.open()
			r.expect(c.after)
			r.stop()
			wantText(t, errors.New(r.log.String()), "accepting a loss", fmt.Sprint("first=", loss.First))
		})
	}
}

func TestAReaderThatIsOvertakenHalts(t *testing.T) {
	t.Parallel()
	r := onStream(t, jetstream.StreamConfig{MaxMsgs: 3}, "s.a", plan.StartNew)
	r.open()
	for range 30 { // more than a reader holds while its caller has paused
		must(r.js.Publish(t.Context(), "s.a", make([]byte, 500_000)))
	}
	_, err := r.readUntil(func() bool { return r.reader.Position().Seq == 30 })
	wantText(t, err, "max_msgs of 3")
}

func TestWhatOtherSubjectsLoseIsNoLoss(t *testing.T) {
	t.Parallel()
	r := onStream(t, jetstream.StreamConfig{MaxMsgs: 5}, "s.a", plan.StartAll)
	r.open()
	r.store("a1")
	r.expect("a1")
	r.store(strings.Repeat("b1 ", 50) + "a2")
	r.expect("a2")
	r.store(strings.Repeat("b1 ", 50))
	r.check(r.stream.Purge(t.Context()))
	r.expect("")
	r.stop()
	r.store("b1 a3 b1")
	r.open()
	r.expect("a3")
}

func TestReplacedValuesAreNoLossButAPurgedBucketIs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ttl        time.Duration
		meanwhile  func(*rig)
		want, halt string
	}{
		"replaced":           {0, func(r *rig) { r.store("a2 b2 a3 b3") }, "a3 b3", ""},
		"replaced, with TTL": {time.Hour, func(r *rig) { r.store("a2 b2 a3 b3") }, "a3 b3", ""},
		"purged when read":   {0, func(r *rig) { r.check(r.stream.Purge(r.t.Context())); r.store("a2") }, "a2", ""},
		"emptied":            {time.Hour, func(r *rig) { r.store("a2"); r.check(r.stream.Purge(r.t.Context())) }, "", "purge"},
		"purged":             {0, func(r *rig) { r.store("b2"); r.check(r.stream.Purge(r.t.Context())); r.store("a2") }, "", "purge"},
		"expired":            {3 * time.Second, func(r *rig) { r.store("c1"); r.awaitEmpty(); r.store("a2") }, "", "max_age of 3s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := onBucket(t, jetstream.KeyValueConfig{TTL: c.ttl}, plan.StartLastPerSubject)
			r.store("a1 b1")
			r.open()
			r.expect("a1 b1")
			r.stop()
			c.meanwhile(r)
			if r.open(); c.halt == "" {
				r.expect(c.want)
			} else {
				_ = r.expectHalt(c.want, c.halt)
			}
		})
	}
}

func TestABucketThatIsReadFromAnotherStartMayReplaceValuesToo(t *testing.T) {
	t.Parallel()
	r := onBucket(t, jetstream.KeyValueConfig{}, plan.StartAll)
	r.store("a1")
	r.open()
	r.expect("a1")
	r.stop()
	r.store("a2 a3")
	r.open()
	r.expect("a3")
}

func TestAnIdlePositionInABucketWithATTLStaysFresh(t *testing.T) {
	if testing.Short() {
		t.Skip("waits out a TTL")
	}
	t.Parallel()
	r := onBucket(t, jetstream.KeyValueConfig{TTL: 2 * time.Second}, plan.StartLastPerSubject)
	r.open()
	r.store("a1")
	r.expect("a1")
	old := r.reader.Position()
	must(r.readUntil(func() bool { return r.reader.Position().At.Sub(old.At) > 2*time.Second }))
	if old.Subjects = r.reader.Position().Subjects; !r.reader.WorthSaving(old) {
		t.Error("a position older than the TTL is not worth replacing")
	}
}

func TestARecreatedStreamHaltsUntilItIsAccepted(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for each refusal to be confirmed")
	}
	t.Parallel()
	r := onStream(t, jetstream.StreamConfig{}, "s.*", plan.StartNew)
	r.open()
	r.store("a1")
	r.expect("a1")
	r.check(r.js.DeleteStream(t.Context(), "S"))
	must(r.js.CreateStream(t.Context(), r.stream.CachedInfo().Config))
	r.store("b1 b2")
	halted := r.expectHalt("", "deleted and created again", "sequence 1 in the old one is lost; run with --accept-loss recreated-")
	r.stop()
	_, err := Open(t.Context(), r.conn, r.Options)
	wantText(t, err, "deleted and created again")
	r.AcceptLoss = halttest.NamedIn(halted.Error())
	r.open()
	r.expect("b1 b2")
}
