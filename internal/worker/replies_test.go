package worker_test

import (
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
	slowed.Store(traffic, true)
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
