package partition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"

	"github.com/nats-io/nats.go"
)

// looping returns a pipeline in which a number goes round until it is zero.
func looping(again, kernel string) string {
	return `
topics:
  in: {subject: "in.{key}"}
  again: {feedback: true, ` + again + `}
  out: {subject: "out.{key}", keep: [id]}
kernels:
  count: {use: countdown, publishes: {again: again, done: out}, ` + kernel + `}
` + longMaxWait
}

func TestFeedbackEndsAtItsHopLimit(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, looping("max_hops: 5", "subscribes: [in, again]")+"stages: {main: {partitions: 2}}", nil)
	f.startAll(memberOptions{})
	f.send("in.a", `{"value":5,"id":1}`)
	if got := f.quiesced(); len(got) != 1 || string(got[0].Data) != `{"value":0,"id":1}` {
		t.Fatalf("five hops gave %v", got)
	}
	f.send("in.a", `{"value":6,"id":2}`)
	inbox := fmt.Sprint("ring.test.link.main.", f.plan.Stages[0].PartitionOf([]byte("a")))
	wantText(t, f.expectDead("hop_limit", inbox, `{"value":1,"id":2}`), "topic again", "which is 5")
	f.finish(stats.Counters{In: 2, Sent: 10, Received: 10, Out: 1, Dead: 1})
}

func TestFeedbackThroughASubjectCountsItsHops(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, looping(`subject: "in.{key}", max_hops: 2`, "subscribes: [in]"), nil)
	f.startAll(memberOptions{})
	f.send("in.a", `{"value":3}`)
	for _, want := range []string{"1", "2"} {
		if got := f.expect("in.a").Header.Get(header.Hops); got != want {
			t.Errorf("the hops are %q, want %s", got, want)
		}
	}
	f.expectDead("hop_limit", "in.a", `{"value":1}`)
	f.check(f.client.PublishMsg(&nats.Msg{Subject: "in.a", Header: nats.Header{"ring-hops": {"many"}}, Data: []byte("3")}))
	f.expectDead("bad_hops", "in.a", "3")
	f.finish(stats.Counters{In: 4, Out: 2, Dead: 2})
}

func TestRunawayFeedbackNeverBlocks(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, looping("max_hops: 16", "subscribes: [in, again], params: {twice: true}"), nil)
	f.startAll(memberOptions{limits: limits{windowBytes: 2048}})
	f.send("in.a", `{"value":12}`)
	results, full := f.quiesced(), uint64(0)
	for _, m := range results {
		if strings.HasPrefix(m.Header.Get(deadletter.HeaderError), "feedback_full: ") {
			full++
		}
	}
	if c := f.totals(); full == 0 || c.Dead != full || c.Sent != c.Received || c.Dropped > 0 {
		t.Errorf("%d of %d results say that the queue was full; counted %+v", full, len(results), c)
	}
}

func TestADrainLetsFeedbackRunOut(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, looping("max_hops: 16", "subscribes: [in, again]")+"lease: 30s", nil)
	m := f.start("main", memberOptions{})
	resume := m.stalling.stall()
	f.send("in.a", "0\n"+strings.Repeat("16\n", 100))
	resume()
	f.drain(m)
	if got := len(f.unread()); got != 101 {
		t.Errorf("got %d of 101 results", got)
	}
	f.finish(stats.Counters{In: 101, Sent: 1600, Received: 1600, Out: 101})
}

func TestFeedbackToAStoppedStageIsDeadLetters(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics:
  in: {subject: "in.{key}"}
  mid: {}
  again: {feedback: true}
  out: {subject: "out.{key}"}
kernels:
  first: {use: probe, stage: a, subscribes: [in, again], publishes: [mid]}
  count: {use: countdown, stage: b, subscribes: [mid], publishes: {again: again, done: out}}
`+longMaxWait, nil)
	a, b := f.start("a", memberOptions{}), f.start("b", memberOptions{})
	f.send("in.a", `{"value":9}`)
	if got := f.quiesced(); len(got) != 1 {
		t.Fatalf("nine rounds through two stages gave %v", got)
	}
	resume := b.stalling.stall()
	f.send("in.a", `{"value":0}`)
	eventually.True(f.t, "the second stage is held up", b.stalling.stalled.Load)
	f.send("in.a", `{"value":4}`)
	f.drain(a)
	resume()
	f.drain(b)
	f.expectEcho("out.a", 0)
	f.expectDead("undelivered", "ring.test.link.b.0", `{"value":3}`)
}
