package partition

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/egress"
	"github.com/ringbus/ringbus/internal/partition/stats"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5"
)

const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func (r *harness) sendTraced(payload, reply string) {
	r.t.Helper()
	r.check(r.client.PublishMsg(&nats.Msg{Subject: "in.a", Reply: reply, Data: []byte(payload), Header: nats.Header{
		"TraceParent": {parent}, "TRACESTATE": {"a=1", "b=2"},
		"Nats-Msg-Id": {"1"}, "Nats-Expected-Stream": {"S"}, "Nats-Rollup": {"all"}, "Authorization": {"secret"}, "Ring-Error": {"old"},
	}}))
}

// wantHeaders checks that a message has a trace context, and beside that only the named headers.
func wantHeaders(t *testing.T, m *nats.Msg, names ...string) {
	t.Helper()
	want := nats.Header{"traceparent": {parent}, "tracestate": {"a=1,b=2"}}
	for _, name := range names {
		want[name] = []string{m.Header.Get(name)}
	}
	if fmt.Sprint(m.Header) != fmt.Sprint(want) {
		t.Errorf("%s has the headers %v, want %v", m.Subject, m.Header, want)
	}
}

func TestOnlyTheTraceContextIsForwarded(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", reply: true")})
	r.sendTraced(`{"value":1}`, "answer")
	wantHeaders(t, r.expect("out.a"), header.Stamp)
	wantHeaders(t, r.expect("answer"), header.Stamp)
	r.sendTraced(`[]`, "answer")
	wantHeaders(t, r.expect("answer"))
	r.sendTraced(`{}`, "answer")
	wantHeaders(t, r.expect(deadSubject), deadletter.HeaderError, deadletter.HeaderSubject)
	wantHeaders(t, r.expect("answer"), micro.ErrorHeader, micro.ErrorCodeHeader)
	r.send("in.a", `{"value":1}`)
	if m := r.expect("out.a"); len(m.Header) != 1 {
		t.Errorf("an input with no trace gave %v", m.Header)
	}
}

func TestTheTraceContextCrossesStages(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut+", stamp: false", longMaxWait), nil)
	f.startAll(memberOptions{})
	f.sendTraced(`{"value":1}`, "")
	wantHeaders(t, f.expect("out.a"))
	f.sendTraced(`{"value":1,"to":"no subject"}`, "")
	wantHeaders(t, f.expect(deadSubject), deadletter.HeaderError, deadletter.HeaderSubject)
	f.send("in.a", `{"value":1}`)
	if m := f.expect("out.a"); m.Header != nil {
		t.Errorf("an input with no trace gave %v", m.Header)
	}
}

func TestABatchHoldsOneTraceContext(t *testing.T) {
	var messages []*nats.Msg
	other := parent[:len(parent)-1] + "0"
	for _, id := range []string{parent, parent, other, ""} {
		messages = append(messages, &nats.Msg{Subject: "in.a", Header: nats.Header{"traceparent": {id}}, Data: []byte(`{"value":1}`)})
	}
	var got []string
	pass, _ := direct(t, probing(keyedIn, keyedOut+", batch: 10"), messages, func(m *nats.Msg) {
		got = append(got, fmt.Sprint(m.Header["traceparent"], bytes.Count(m.Data, []byte("{"))))
	})
	if pass(); fmt.Sprint(got) != fmt.Sprintf("[[%s] 2 [%s] 1 [] 1]", parent, other) {
		t.Errorf("the batches' traces and sizes are %v", got)
	}
}

func TestATraceContextNeverCostsAMessage(t *testing.T) {
	for _, settings := range []string{"", ", batch: 2"} {
		r := start(t, setup{pipeline: probing(keyedIn, keyedOut+settings), server: server.Options{MaxPayload: 400}})
		traced := nats.Header{"traceparent": {parent}, "tracestate": {strings.Repeat("x", 280)}}
		for payload, subject := range map[string]string{`{"value":1}`: "out.a", "{}": deadSubject} {
			r.check(r.client.PublishMsg(&nats.Msg{Subject: "in.a", Header: traced, Data: []byte(payload)}))
			r.expect(subject)
		}
	}
}

func TestKeptFieldsAreTheSameAcrossStages(t *testing.T) {
	t.Parallel()
	packed := must(msgpack.Marshal(map[string]any{"value": 1, "id": uint64(math.MaxUint64), "to": "a", "meta": map[string]any{"at": []any{1.5, nil}}}))
	raw := make([]byte, 80)
	binary.LittleEndian.PutUint32(raw[8:], 1)
	copy(raw[13:], "\x01a")
	for _, c := range []struct{ codec, keep, payload string }{
		{"json", "id, meta.at, absent, none", `{"value":1,"ID":18446744073709551616.50,"meta":{"at":[ "\u00e9", 1E3 ]},"none":null}`},
		{"msgpack", "id, meta", string(packed)},
		{"raw", "to, copies, fail", string(raw)},
	} {
		for _, codec := range []string{"json", "msgpack"} {
			var results []string
			for _, last := range []string{"a", "c"} {
				f := newDeployment(t, fmt.Sprintf(`
topics:
  in: {subject: "in.{key}", codec: %s}
  one: {}
  two: {}
  out: {subject: "out.{key}", codec: %s, keep: [%s]}
kernels:
  first: {use: probe, stage: a, subscribes: [in], publishes: [one]}
  second: {use: probe, stage: %s, subscribes: [one], publishes: [two]}
  third: {use: countdown, stage: %s, subscribes: [two], publishes: {again: out, done: out}}
`+longMaxWait, c.codec, codec, c.keep, strings.Replace(last, "c", "b", 1), last), nil)
				f.startAll(memberOptions{})
				f.send("in.a", c.payload)
				results = append(results, string(f.expect("out.a").Data))
			}
			if first, _, _ := strings.Cut(c.keep, ","); results[0] != results[1] || !strings.Contains(results[1], first) {
				t.Errorf("from %s to %s, one stage and three gave %q", c.codec, codec, results)
			}
		}
	}
}

func TestAMessagesDeadLettersAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		codec, bad, good string
		limit            int
	}{
		"json":    {"json", "{}\n", "{\"value\":1}\n", 1 << 16},
		"msgpack": {"msgpack", "\x80", "\x81\xa5value\x01", 1 << 14},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, setup{pipeline: probing(keyedIn+", codec: "+c.codec, keyedOut), server: server.Options{MaxPayload: int32(c.limit)}})
			count := (c.limit - len(c.good)) / len(c.bad)
			r.send("in.a", strings.Repeat(c.bad, count-1)+c.good+c.bad)
			r.send("in.a", c.bad)
			letters, folded := 0, ""
			for _, m := range r.drained() {
				if reason := m.Header.Get(deadletter.HeaderError); strings.HasPrefix(reason, "too_many_failures: ") {
					wantText(t, reason, fmt.Sprintf("holds %d more", len(m.Data)/len(c.bad)), "missing_field")
					folded += string(m.Data)
				} else if reason != "" {
					letters++
				}
			}
			if letters != egress.MaxLetters+1 || folded != strings.Repeat(c.bad, count-egress.MaxLetters) {
				t.Errorf("%d bad records and one more gave %d dead letters, and %d bytes folded", count, letters, len(folded))
			}
			r.wantCounters(stats.Counters{In: uint64(count + 2), Out: 1, Dead: uint64(count + 1)})
		})
	}
}
