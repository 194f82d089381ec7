package worker_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// wantOneAnswerEach checks that requests 0 to count-1 of one key were each answered once, in order, by a [Tally].
func wantOneAnswerEach(t *testing.T, caller *nats.Conn, answers *nats.Subscription, count int) {
	t.Helper()
	must(t, caller.Flush())
	if got, _, _ := answers.Pending(); got != count {
		t.Fatalf("%d requests got %d answers", count, got)
	}
	for i := range int64(count) {
		m, err := answers.NextMsg(eventually.Timeout)
		must(t, err)
		var got Numbered
		if json.Unmarshal(m.Data, &got) != nil || m.Subject != fmt.Sprint("answers.", i) || got.ID != i || got.Count != i+1 {
			t.Fatalf("answer %d is %v %s on %s", i, m.Header, m.Data, m.Subject)
		}
	}
}

func awaitAnswers(t *testing.T, answers *nats.Subscription, count int) {
	t.Helper()
	eventually.True(t, "the answers come", func() bool { got, _, _ := answers.Pending(); return got >= count })
}

func TestRequestsInABacklogBetweenStagesAreAnsweredByTheSuccessor(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url, pipeline := jetStreamServers(t, 1)[0], strings.Replace(slowSecondStage, `subject: "counts.{key}"`, "reply: true", 1)
	owner, successor := run(t, pipeline, worker.Options{Server: url}), run(t, pipeline, worker.Options{Server: url})
	caller, traffic := connect(t, url), traffics.Add(1)
	answers, err := caller.SubscribeSync("answers.*")
	must(t, err)
	const count = 30_000 // more than a drain could handle
	slowed.Store(traffic, time.Millisecond)
	for i := range count {
		must(t, caller.PublishRequest("values.a", fmt.Sprint("answers.", i), fmt.Appendf(nil, `{"id":%d,"traffic":%d}`, i, traffic)))
	}
	must(t, errors.Join(caller.Flush(), owner.Close()))
	slowed.Delete(traffic)
	if out := owner.Counts().Out; out == count {
		t.Fatal("the owner left no request for its successor")
	}
	awaitAnswers(t, answers, count)
	must(t, successor.Close())
	wantOneAnswerEach(t, caller, answers, count)
}

func TestRequestsThatALaterStageHoldsAreAnsweredAfterARestart(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const pipeline = `
name: two
topics:
  values: {subject: "values.{key}", event_time: {field: at, lateness: 0s}}
  slow:   {subject: "slow.{key}", event_time: {field: at, lateness: 1h}}
  middle: {}
  counts: {reply: true}
kernels:
  first:  {use: forward, stage: a, subscribes: [values], publishes: [middle]}
  second: {use: tally, stage: b, subscribes: [middle], publishes: [counts]}
  other:  {use: forward, stage: b, subscribes: [slow], publishes: {out: []}}
`
	url := jetStreamServers(t, 1)[0]
	first, caller := run(t, pipeline, worker.Options{Server: url}), connect(t, url)
	answers, err := caller.SubscribeSync("answers.*")
	must(t, err)
	at := func(id int, after time.Duration) []byte {
		return fmt.Appendf(nil, `{"id":%d,"at":%q}`, id, time.Date(2020, 1, 1, 0, 0, id, 0, time.UTC).Add(after).Format(time.RFC3339))
	}
	const count = 10
	for i := range count {
		must(t, caller.PublishRequest("values.a", fmt.Sprint("answers.", i), at(i, 0)))
	}
	must(t, caller.Publish("values.b", at(0, time.Minute)))
	eventually.True(t, "the requests are read", func() bool { return first.Counts().In > count })
	must(t, first.Close())
	wantOneAnswerEach(t, caller, answers, 0)

	second := run(t, pipeline, worker.Options{Server: url})
	must(t, errors.Join(caller.Publish("values.b", at(0, 3*time.Hour)), caller.Publish("slow.a", at(0, 3*time.Hour))))
	awaitAnswers(t, answers, count)
	must(t, second.Close())
	wantOneAnswerEach(t, caller, answers, count)
}

// The later stages change their worker while the first is still at work on the request.
func TestAnArrayIsAnsweredWholeThoughALaterStageChangesItsOwner(t *testing.T) {
	t.Parallel()
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable=", durable), func(t *testing.T) {
			t.Parallel()
			const records = 10_000
			url := jetStreamServers(t, 1)[0]
			pipeline := fmt.Sprintf(`
name: two
durable: %t
topics: {values: {subject: "values.{key}"}, middle: {}, counted: {}, counts: {reply: true}}
kernels:
  first:  {use: tally, stage: a, subscribes: [values], publishes: [middle]}
  second: {use: forward, stage: b, subscribes: [middle], publishes: [counted]}
  third:  {use: forward, stage: c, subscribes: [counted], publishes: [counts]}
`, durable)
			later := worker.Options{Server: url, Stages: []string{"b", "c"}}
			run(t, pipeline, worker.Options{Server: url, Stages: []string{"a"}})
			owner, tr := run(t, pipeline, later), newTraffic(t, url)
			restore := tr.slow()
			answers, err := tr.client.SubscribeSync("answer")
			must(t, err)
			must(t, tr.client.PublishRequest("values.a", "answer", bytes.Repeat(fmt.Appendf(nil, `{"id":1,"traffic":%d}`, tr.number), records)))
			eventually.True(t, "the last stage has some records", func() bool { return owner.Stages()[1].Received > 0 })
			must(t, owner.Close())
			if pending, _, _ := answers.Pending(); pending > 0 {
				t.Fatal("the request was answered before the change")
			}
			restore()
			run(t, pipeline, later)

			answer, err := answers.NextMsg(eventually.Timeout)
			must(t, err)
			var results []Numbered
			if err := json.Unmarshal(answer.Data, &results); err != nil || len(results) != records {
				t.Fatalf("the answer has %d results and the header %v, want %d results", len(results), answer.Header, records)
			}
			for i, result := range results {
				wantSame(t, "a result's count", result.Count, int64(i+1))
			}
		})
	}
}
