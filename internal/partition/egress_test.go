package partition

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/partition/stats"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

func stampOf(m *nats.Msg) uint64 { return uint64(must(hlc.Parse(m.Header.Get("Ring-Hlc")))) }

func TestStampsGoOut(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend, physical: newTestClock().Load})
		const count = 500
		r.send("in.a", strings.Repeat(`{"value":1,"copies":2}`+"\n", count))
		var last uint64
		for range 2 * count {
			m := r.expect("out.a")
			if stamp, cause := stampOf(m), decode[Echo](r, m).Stamp; stamp <= max(last, cause) {
				t.Fatalf("stamp %x follows %x and has the cause %x", stamp, last, cause)
			}
			last = stampOf(m)
		}
	})

	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", stamp: false")})
	r.send("in.a", `{"value":1}`)
	if m := r.expect("out.a"); m.Header != nil {
		t.Errorf("got the headers %v, want none", m.Header)
	}
}

func TestABadKeyIsOneDeadLetter(t *testing.T) {
	for _, settings := range []string{"", ", batch: 5"} {
		r := start(t, setup{pipeline: probing(keyedIn, keyedOut+settings)})
		keys := []string{"a b", `a\r\nPUB x 0`, "*", "a.>", "a..b"}
		for _, key := range keys {
			record := fmt.Sprintf(`{"value":1,"copies":3,"to":"%s"}`, key)
			r.send("in.a", record)
			wantText(t, r.expectDead("bad_key", "in.a", record), "topic out", key, "(and 2 more)")
		}
		r.send("in.a", `{"value":2,"to":"b"}`)
		r.expect("out.b")
		r.finish(stats.Counters{In: 6, Out: 1, Dead: 5})
	}
}

func TestKeptFieldsFollowTheirRecord(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", keep: [id]"), backend: backend})
		r.send("in.a", `[{"id":1.50,"value":1},{"id":"lost"},{"id":{"n":[2]},"value":2},{"value":3}]`)
		wantText(t, string(r.expect("out.a").Data), `"id":1.50`, `"value":1`)
		r.expect(deadSubject)
		wantText(t, string(r.expect("out.a").Data), `"id":{"n":[2]}`, `"value":2`)
		if m := r.expect("out.a"); strings.Contains(string(m.Data), "id") {
			t.Errorf("a record with no id gave %s", m.Data)
		}
	})
}

func TestBatchesKeepEachSubjectsOrder(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", batch: 10"), backend: backend})
		r.send("in.a", `{"value":0}`)
		if alone := decode[[]Echo](r, r.expect("out.a")); len(alone) != 1 {
			t.Fatalf("one record gave %+v", alone)
		}

		const count, keys = 3000, 7
		var lines strings.Builder
		for i := range count {
			fmt.Fprintf(&lines, "{\"value\":%d,\"to\":\"%d\"}\n", i, i%keys)
		}
		r.send("in.a", lines.String())
		messages, sizes, last := r.drained(), map[string]int64{}, uint64(0)
		for _, m := range messages {
			batch := decode[[]Echo](r, m)
			if len(batch) > 10 || stampOf(m) <= max(last, batch[len(batch)-1].Stamp) {
				t.Fatalf("got %v %s after the stamp %x", m.Header, m.Data, last)
			}
			last = stampOf(m)
			for _, echo := range batch {
				if m.Subject != fmt.Sprint("out.", echo.Value%keys) || echo.Value/keys != sizes[m.Subject] {
					t.Fatalf("%+v is record %d on %s", echo, sizes[m.Subject], m.Subject)
				}
				sizes[m.Subject]++
			}
		}
		if len(messages) > count/5 {
			t.Errorf("%d waiting records took %d messages", count, len(messages))
		}
		r.wantCounters(stats.Counters{In: count + 1, Out: count + 1})
	})
}

func TestBatchesFitMaxPayload(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, `subject: out, batch: 100`), server: server.Options{MaxPayload: 1000}})
	r.send("in.a", valueLines(60))
	records := 0
	for _, m := range r.drained() {
		records += len(decode[[]Echo](r, m))
	}
	if records != 60 {
		t.Errorf("got %d of 60 records", records)
	}
	r.wantCounters(stats.Counters{In: 60, Out: 60})
}

// bulky returns a record that fits a max_payload of 1,000, while an output that keeps its id does not.
func bulky() string { return `{"value":1,"id":"` + strings.Repeat("x", 970) + `"}` }

func TestAnOutputAboveMaxPayloadIsADeadLetter(t *testing.T) {
	for _, settings := range []string{"", ", batch: 5"} {
		r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", keep: [id]"+settings), server: server.Options{MaxPayload: 1000}})
		r.send("in.a", bulky())
		m := r.expect(deadSubject)
		wantText(t, m.Header.Get("Ring-Error"), "too_large: topic out", "max_payload of 1000", "cut to fit", "had 989 bytes")
		if len(m.Data) < 500 || !strings.HasPrefix(bulky(), string(m.Data)) {
			t.Errorf("the dead letter holds %s", m.Data)
		}
		r.send("in.a", `{"value":2}`)
		r.expect("out.a")
		r.finish(stats.Counters{In: 2, Out: 1, Dead: 1})
	}
}

func (r *harness) ask(payload string) {
	r.t.Helper()
	r.check(r.client.PublishRequest("in.a", "answer", []byte(payload)))
}

func (r *harness) expectErrorReply(status, code string) {
	r.t.Helper()
	m := r.expect("answer")
	if m.Header.Get("Nats-Service-Error-Code") != status || !strings.HasPrefix(m.Header.Get("Nats-Service-Error"), code+": ") || len(m.Data) > 0 {
		r.t.Fatalf("got the answer %v %s, want %s and %s", m.Header, m.Data, status, code)
	}
}

func TestARequestIsAnsweredOnce(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{pipeline: probing(keyedIn, "reply: true, keep: [id]"), backend: backend, server: server.Options{MaxPayload: 1000}})
		r.ask(`{"value":1,"copies":3}`)
		r.expectEcho("answer", 1)
		r.ask(`[{"value":2,"copies":0},{"value":3},{"value":4}]`)
		r.expectAnswers(3, 4)
		r.send("in.a", `{"value":5}`)

		for _, silent := range []string{`{"value":6,"copies":0}`, `[]`} {
			r.ask(silent)
			if m := r.expect("answer"); len(m.Data) > 0 || m.Header.Get("Nats-Service-Error") != "" {
				t.Errorf("%s got the answer %v %s, want an empty one", silent, m.Header, m.Data)
			}
		}

		for _, bad := range []struct{ request, status, code string }{
			{`{"value":`, "400", "malformed"},
			{`{"value":7,"fail":true}`, "400", "failed"},
			{`[{"value":8},{},{"value":9}]`, "400", "missing_field"},
			{`{"value":10,"copies":4}`, "500", "too_many_emits"},
			{bulky(), "500", "too_large"},
		} {
			r.ask(bad.request)
			r.expect(deadSubject)
			r.expectErrorReply(bad.status, bad.code)
		}
		r.ask(`{"value":11}`)
		r.expectEcho("answer", 11)
		r.finish(stats.Counters{In: 14, Out: 4, Dead: 5, Dropped: 4}) // two copies of 1, and the results of 8 and 9
	})
}

// expectAnswers expects an answer that is an array with these values.
func (r *harness) expectAnswers(want ...int64) {
	r.t.Helper()
	var got []int64
	for _, echo := range decode[[]Echo](r, r.expect("answer")) {
		got = append(got, echo.Value)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("got the answers %v, want %v", got, want)
	}
}

func TestABatchIsAnsweredWithAllItsResults(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, "reply: true")})
	r.ask(`[{"value":1,"copies":2},{"value":2,"copies":0},{"value":3}]`)
	r.expectAnswers(1, 1, 3)
	r.ask(`{"value":4}` + "\n" + `{"value":5}`)
	r.expectAnswers(4, 5)
	r.ask(`[{"value":6}]`)
	r.expectAnswers(6)
	r.ask(`{"value":7}` + "\n")
	r.expectEcho("answer", 7)
	r.send("in.a", `{"value":8,"copies":3}`)
	r.finish(stats.Counters{In: 8, Out: 7})
}

func TestWithBatchEveryAnswerIsAWholeArray(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, "reply: true, batch: 2")})
	r.ask(`{"value":1}`)
	r.expectAnswers(1)
	r.ask(`{"value":2,"copies":3}`)
	r.expectAnswers(2, 2, 2)
	r.ask(`[{"value":3},{"value":4},{"value":5}]`)
	r.expectAnswers(3, 4, 5)
	r.finish(stats.Counters{In: 5, Out: 7})
}

func TestAnAnswerThatIsTooLargeIsNotCut(t *testing.T) {
	for limit, s := range map[string]setup{
		"max_payload":      {pipeline: probing(keyedIn, "reply: true"), server: server.Options{MaxPayload: 1000}},
		"max_output_bytes": {pipeline: strings.Replace(probing(keyedIn, "reply: true"), "use:", "max_output_bytes: 1000, use:", 1)},
	} {
		r, request := start(t, s), strings.Repeat(`{"value":1}`, 20)
		r.ask(request)
		wantText(t, r.expectDead("too_large", "in.a", request), limit+" of 1000")
		r.expectErrorReply("500", "too_large")
		r.ask(`[{"value":2}]`)
		r.expectAnswers(2)
		r.finish(stats.Counters{In: 21, Out: 1, Dead: 1})
	}
}

func TestAReplyTopicMayHaveASubject(t *testing.T) {
	r := start(t, setup{pipeline: probing(keyedIn, keyedOut+", reply: true")})
	r.ask(`{"value":1,"copies":2}`)
	r.expectEcho("out.a", 1)
	r.expectEcho("out.a", 1)
	r.expectEcho("answer", 1)
	r.ask(`[{"value":2},{"value":3}]`)
	r.expectEcho("out.a", 2)
	r.expectEcho("out.a", 3)
	r.expectAnswers(2, 3)
	r.finish(stats.Counters{In: 3, Out: 4})
}

func TestNoReplyTopicMeansNoAnswer(t *testing.T) {
	r := start(t, setup{})
	r.ask(`{"value":1}`)
	r.ask(`{}`)
	r.expectEcho("out.a", 1)
	r.expect(deadSubject)
	r.finish(stats.Counters{In: 2, Out: 1, Dead: 1})
}

func TestResultsThatAnotherTopicCarriesAreNotDropped(t *testing.T) {
	r := start(t, setup{pipeline: `
name: test
topics: {in: {subject: "in.{key}"}, out: {reply: true}, audit: {subject: audit}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out, audit], max_keys: 1024}}`})
	r.ask(`{"value":1,"copies":2}`)
	r.expectEcho("audit", 1)
	r.expectEcho("audit", 1)
	r.expectEcho("answer", 1)
	r.finish(stats.Counters{In: 1, Out: 3})
}

func TestResultsThatAnAnswerLeavesOutAreDroppedAndLogged(t *testing.T) {
	f := newDeployment(t, strings.TrimPrefix(probing(keyedIn, "reply: true"), "\nname: test"), nil)
	f.startAll(memberOptions{})
	f.ask(`{"value":1,"copies":3}`)
	f.expectEcho("answer", 1)
	f.finish(stats.Counters{In: 1, Out: 1, Dropped: 2})
	wantText(t, f.log.String(), "topic=out", "first result only", "give the topic batch or a subject")
}
