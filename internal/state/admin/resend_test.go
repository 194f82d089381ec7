package admin

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

// fixture is a pipeline's stream and a user's, with no worker.
type fixture struct {
	*testing.T
	conn *bus.Conn
	js   jetstream.JetStream
	plan *plan.Plan
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	p, err := plan.Parse("p.yaml", []byte(`name: p
durable: true
stages: {main: {partitions: 2}}
topics:
  plain: {subject: "in.{key}"}
  routed: {subject: "routed.{partition}.{key}"}
  orders: {subject: "orders.{key}", stream: ORDERS}
  prices: {subject: "$KV.prices.{key}", stream: KV_prices, start: last_per_subject}
  out: {subject: "out.{key}"}
kernels:
  a: {use: ewma, subscribes: [plain, routed, orders, prices], publishes: [out]}
`), plan.Options{})
	must(t, err)
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir(), Mappings: map[string]string{p.Mappings()[0].From: p.Mappings()[0].To}})
	must(t, err)
	t.Cleanup(server.Close)
	f := &fixture{T: t, plan: p}
	f.conn, err = server.Connect(bus.Options{})
	must(t, err)
	t.Cleanup(f.conn.Close)
	f.js, err = f.conn.JetStream()
	must(t, err)
	for name, subjects := range map[string][]string{"RING_p": {"ring.p.dead", "in.*", "routed.*.*"}, "ORDERS": {"orders.*"}} {
		_, err = f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects})
		must(t, err)
	}
	return f
}

const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func (f *fixture) deadLetter(subject, reason, payload string) {
	f.Helper()
	_, err := publish(f.Context(), f.conn, &nats.Msg{Subject: "ring.p.dead", Data: []byte(payload),
		Header: nats.Header{"Ring-Error": {reason}, "Ring-Subject": {subject}, "traceparent": {traceParent}, "tracestate": {"t=" + payload}, "Nats-Batch-Note": {"not forwarded"}}})
	must(f, err)
}

func (f *fixture) letters() (all []DeadLetter) {
	f.Helper()
	must(f, ListDeadLetters(f.Context(), f.conn, "p", Selection{}, func(l DeadLetter) { all = append(all, l) }))
	return all
}

func (f *fixture) resend(pick Selection, again bool, sent, before int) []Skip {
	f.Helper()
	got, err := Resend(f.Context(), f.conn, f.plan, pick, ResendOptions{Again: again})
	if err != nil || got.Sent != sent || got.SentBefore != before {
		f.Fatalf("got %+v, %v; want %d sent and %d sent before", got, err, sent, before)
	}
	return got.Skipped
}

func (f *fixture) wantInputs(stream string, want ...string) {
	f.Helper()
	info, err := findStream(f.Context(), f.conn, stream)
	must(f, err)
	var got []string
	must(f, scan(f.Context(), f.conn, info, ">", 1, func(m streamreader.Message) error {
		if m.Msg.Subject == "ring.p.dead" {
			return nil
		}
		got = append(got, m.Msg.Subject+" "+string(m.Msg.Data))
		if h := m.Msg.Header; len(h) != 3 || h.Get("traceparent") != traceParent || h.Get("tracestate") != "t="+string(m.Msg.Data) {
			f.Errorf("%s has the headers %v", m.Msg.Data, h)
		}
		return nil
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		f.Error(diff)
	}
}

func TestEachLetterGoesInOnceOrIsExplained(t *testing.T) {
	f := newFixture(t)
	f.deadLetter("in.a", "failed: kernel a: no", "1")
	f.deadLetter("routed.7.a", "wrong_partition: no", "2")
	f.deadLetter("orders.a", "failed: kernel a: no", "3")
	f.deadLetter("in.a", "malformed: no (cut to fit max_payload; the record had 99 bytes)", "\xff")
	f.deadLetter("", "failed: in a tick", "")
	f.deadLetter("ring.p.link.main.0", "failed: kernel a: no", "6")
	f.deadLetter("$KV.prices.a", "failed: kernel a: no", "7")
	f.deadLetter("out.a", "failed: kernel a: no", "8")

	if skipped := f.resend(Selection{Codes: []string{"wrong_partition"}, Sequences: []uint64{2, 99}}, false, 1, 0); len(skipped) != 1 || skipped[0].Sequences[0] != 99 {
		t.Errorf("skipped %v", skipped)
	}
	f.resend(Selection{}, false, 2, 1)
	skipped := f.resend(Selection{}, false, 0, 3)
	for i, want := range []string{"cut to fit", "in a tick", "another stage", "reference data", "no input"} {
		if !strings.Contains(skipped[i].Reason, want) || !slices.Equal(skipped[i].Sequences, []uint64{uint64(4 + i)}) {
			t.Errorf("got %v, want letter %d skipped as %q", skipped[i], 4+i, want)
		}
	}
	f.resend(Selection{Sequences: []uint64{1}}, true, 1, 0)
	f.wantInputs("RING_p", "routed.0.a 2", "in.a 1", "in.a 1")
	f.wantInputs("ORDERS", "orders.a 3")
	for i, l := range f.letters() {
		if l.Resent != (i < 3) || (l.Binary != nil) != (i == 3) {
			t.Errorf("listed %+v", l)
		}
	}
}

// interrupt does for a letter what a command does that is killed just before its message is stored, or just after.
func (f *fixture) interrupt(l DeadLetter, stored bool) {
	log, err := readResendLog(f.Context(), f.conn, "p")
	must(f, err)
	r, e := &resender{resendLog: log, plan: f.plan, lastSeqs: map[string]uint64{}}, resendEntry{}
	in, _ := inputOf(f.plan, l)
	must(f, r.begin(f.Context(), l, in, &e))
	if stored {
		_, err = publish(f.Context(), f.conn, messageOf(f.plan, l, in), jetstream.WithMsgID(e.ID))
		must(f, err)
	}
	if r.begin(f.Context(), l, in, &resendEntry{}) == nil {
		f.Error("two commands both took a letter")
	}
}

func TestAKilledResendIsFinishedByTheNext(t *testing.T) {
	f := newFixture(t)
	f.resend(Selection{}, false, 0, 0)
	for _, payload := range []string{"1", "2"} {
		f.deadLetter("in.a", "failed: kernel a: no", payload)
	}
	f.deadLetter("orders.a", "failed: kernel a: no", "3")
	for i, l := range f.letters() {
		f.interrupt(l, i != 1)
	}
	orders, err := f.js.Stream(t.Context(), "ORDERS")
	must(t, err)
	must(t, orders.Purge(t.Context()))
	if skipped := f.resend(Selection{}, false, 1, 1); len(skipped) != 1 || !strings.Contains(skipped[0].Reason, "--again") {
		t.Errorf("skipped %v, want the letter whose stream was purged", skipped)
	}
	f.wantInputs("RING_p", "in.a 1", "in.a 2")
}

func TestTheResendLogForgetsOnlyLettersThatAreGone(t *testing.T) {
	f := newFixture(t)
	f.deadLetter("in.a", "failed: kernel a: no", "1")
	f.deadLetter("in.a", "failed: kernel a: no", "2")
	f.resend(Selection{}, false, 2, 0)
	stream, err := f.js.Stream(t.Context(), "RING_p")
	must(t, err)
	must(t, stream.Purge(t.Context(), jetstream.WithPurgeSequence(2)))
	f.resend(Selection{}, false, 0, 1)
	if log, err := readResendLog(t.Context(), f.conn, "p"); err != nil || len(log.entries) != 1 {
		t.Errorf("the resend log holds %v, %v", log, err)
	}
	must(t, f.js.DeleteStream(t.Context(), "RING_p"))
	if err := ListDeadLetters(t.Context(), f.conn, "p", Selection{}, nil); !errors.Is(err, ErrNotStored) {
		t.Errorf("with no stream, got %v", err)
	}
}
