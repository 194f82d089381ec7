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

// graveyard is a pipeline's stream and a user's, with no worker.
type graveyard struct {
	*testing.T
	conn *bus.Conn
	js   jetstream.JetStream
	plan *plan.Plan
}

func newGraveyard(t *testing.T) *graveyard {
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
	g := &graveyard{T: t, plan: p}
	g.conn, err = server.Connect(bus.Options{})
	must(t, err)
	t.Cleanup(g.conn.Close)
	g.js, err = g.conn.JetStream()
	must(t, err)
	for name, subjects := range map[string][]string{"RING_p": {"ring.p.dead", "in.*", "routed.*.*"}, "ORDERS": {"orders.*"}} {
		_, err = g.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects})
		must(t, err)
	}
	return g
}

func (g *graveyard) bury(subject, reason, payload string) {
	g.Helper()
	_, err := publish(g.Context(), g.conn, &nats.Msg{Subject: "ring.p.dead", Data: []byte(payload),
		Header: nats.Header{"Ring-Error": {reason}, "Ring-Subject": {subject}, "traceparent": {"t-" + payload}, "Nats-Batch-Note": {"not forwarded"}}})
	must(g, err)
}

func (g *graveyard) letters() (all []Letter) {
	g.Helper()
	must(g, ListDead(g.Context(), g.conn, "p", Selection{}, func(l Letter) { all = append(all, l) }))
	return all
}

func (g *graveyard) resend(pick Selection, again bool, sent, before int) []Skip {
	g.Helper()
	got, err := Resend(g.Context(), g.conn, g.plan, pick, again)
	if err != nil || got.Sent != sent || got.Before != before {
		g.Fatalf("got %+v, %v; want %d sent and %d sent before", got, err, sent, before)
	}
	return got.Skipped
}

func (g *graveyard) wantInputs(stream string, want ...string) {
	g.Helper()
	info, err := describe(g.Context(), g.conn, stream)
	must(g, err)
	var got []string
	must(g, walk(g.Context(), g.conn, info, ">", 1, func(m streamreader.Message) error {
		if m.Msg.Subject == "ring.p.dead" {
			return nil
		}
		got = append(got, m.Msg.Subject+" "+string(m.Msg.Data))
		if h := m.Msg.Header; len(h) != 2 || h.Get("traceparent") != "t-"+string(m.Msg.Data) {
			g.Errorf("%s has the headers %v", m.Msg.Data, h)
		}
		return nil
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		g.Error(diff)
	}
}

func TestEachLetterGoesInOnceOrIsExplained(t *testing.T) {
	g := newGraveyard(t)
	g.bury("in.a", "failed: no", "1")
	g.bury("routed.7.a", "wrong_partition: no", "2")
	g.bury("orders.a", "failed: no", "3")
	g.bury("in.a", "malformed: no (cut to fit max_payload; the record had 99 bytes)", "\xff")
	g.bury("", "failed: in a tick", "")
	g.bury("ring.p.link.main.0", "failed: no", "6")
	g.bury("$KV.prices.a", "failed: no", "7")
	g.bury("out.a", "failed: no", "8")

	if skipped := g.resend(Selection{Codes: []string{"wrong_partition"}, Sequences: []uint64{2, 99}}, false, 1, 0); len(skipped) != 1 || skipped[0].Sequences[0] != 99 {
		t.Errorf("skipped %v", skipped)
	}
	g.resend(Selection{}, false, 2, 1)
	skipped := g.resend(Selection{}, false, 0, 3)
	for i, want := range []string{"cut to fit", "in a tick", "another stage", "reference data", "no input"} {
		if !strings.Contains(skipped[i].Reason, want) || !slices.Equal(skipped[i].Sequences, []uint64{uint64(4 + i)}) {
			t.Errorf("got %v, want letter %d skipped as %q", skipped[i], 4+i, want)
		}
	}
	g.resend(Selection{Sequences: []uint64{1}}, true, 1, 0)
	g.wantInputs("RING_p", "routed.0.a 2", "in.a 1", "in.a 1")
	g.wantInputs("ORDERS", "orders.a 3")
	for i, l := range g.letters() {
		if l.Resent != (i < 3) || (l.Binary != nil) != (i == 3) {
			t.Errorf("listed %+v", l)
		}
	}
}

// interrupt does for a letter what a command does that is killed just before its message is stored, or just after.
func (g *graveyard) interrupt(l Letter, stored bool) {
	book, err := readLedger(g.Context(), g.conn, "p")
	must(g, err)
	r, e := &resender{ledger: book, plan: g.plan, ends: map[string]uint64{}}, entry{}
	in, _ := inputOf(g.plan, l)
	must(g, r.begin(g.Context(), l, in, &e))
	if stored {
		_, err = publish(g.Context(), g.conn, messageOf(l, in), jetstream.WithMsgID(e.ID))
		must(g, err)
	}
	if r.begin(g.Context(), l, in, &entry{}) == nil {
		g.Error("two commands both took a letter")
	}
}

func TestAKilledResendIsFinishedByTheNext(t *testing.T) {
	g := newGraveyard(t)
	g.resend(Selection{}, false, 0, 0)
	for _, payload := range []string{"1", "2"} {
		g.bury("in.a", "failed: no", payload)
	}
	g.bury("orders.a", "failed: no", "3")
	for i, l := range g.letters() {
		g.interrupt(l, i != 1)
	}
	orders, err := g.js.Stream(t.Context(), "ORDERS")
	must(t, err)
	must(t, orders.Purge(t.Context()))
	if skipped := g.resend(Selection{}, false, 1, 1); len(skipped) != 1 || !strings.Contains(skipped[0].Reason, "--again") {
		t.Errorf("skipped %v, want the letter whose stream was purged", skipped)
	}
	g.wantInputs("RING_p", "in.a 1", "in.a 2")
}

func TestTheLedgerForgetsOnlyLettersThatAreGone(t *testing.T) {
	g := newGraveyard(t)
	g.bury("in.a", "failed: no", "1")
	g.bury("in.a", "failed: no", "2")
	g.resend(Selection{}, false, 2, 0)
	stream, err := g.js.Stream(t.Context(), "RING_p")
	must(t, err)
	must(t, stream.Purge(t.Context(), jetstream.WithPurgeSequence(2)))
	g.resend(Selection{}, false, 0, 1)
	if book, err := readLedger(t.Context(), g.conn, "p"); err != nil || len(book.entries) != 1 {
		t.Errorf("the ledger holds %v, %v", book, err)
	}
	must(t, g.js.DeleteStream(t.Context(), "RING_p"))
	if err := ListDead(t.Context(), g.conn, "p", Selection{}, nil); !errors.Is(err, ErrNotStored) {
		t.Errorf("with no stream, got %v", err)
	}
}
