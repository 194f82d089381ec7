package durable_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

const one = `{"value":1}`

// answering is tallyPipeline with replies.
func answering(more string) string {
	return strings.Replace(tallyPipeline("", more), `"out.{key}"`, `"out.{key}", reply: true`, 1)
}

// answersLater answers from its second stage.
const answersLater = `
name: test
durable: true
lease: 1s
topics:
  in: {subject: "in.{key}"}
  middle: {}
  out: {reply: true}
kernels:
  first: {use: tally, stage: a, subscribes: [in], publishes: [middle], max_keys: 64}
  second: {use: tally, stage: b, subscribes: [middle], publishes: [out], max_keys: 64}
stages: {a: {partitions: 2}, b: {partitions: 2}}
`

func request(subject, id, payload string) *nats.Msg {
	m := &nats.Msg{Subject: subject, Data: []byte(payload), Header: nats.Header{}}
	if id != "" {
		m.Header.Set(jetstream.MsgIDHeader, id)
	}
	return m
}

// ask makes one request, with an id unless that is empty.
func (r *rig) ask(subject, id, payload string) *nats.Msg {
	r.t.Helper()
	answer, err := r.client.RequestMsg(request(subject, id, payload), timeout)
	r.check(err)
	return answer
}

// askLater sends a request for the key a, and returns where its answers arrive.
func (r *rig) askLater(id, payload string) *nats.Subscription {
	m := request("in.a", id, payload)
	m.Reply = nats.NewInbox()
	sub := must(r.client.SubscribeSync(m.Reply))
	r.check(r.client.PublishMsg(m))
	return sub
}

// askUntilAnswered retries as a client should.
func (r *rig) askUntilAnswered(id string) (answer *nats.Msg) {
	eventually.True(r.t, "request "+id+" is answered", func() bool {
		var err error
		answer, err = r.client.RequestMsg(request("in.a", id, one), 500*time.Millisecond)
		return err == nil && answer.Header.Get(micro.ErrorCodeHeader) != "503"
	})
	return answer
}

// sumIn returns the sum in an answer, or -1 if it has none.
func sumIn(answer *nats.Msg) int64 {
	total := Total{Value: -1}
	_ = json.Unmarshal(answer.Data, &total)
	return total.Value
}

func (r *rig) wantSum(answer *nats.Msg, sum int64) {
	r.t.Helper()
	if sumIn(answer) != sum {
		r.t.Fatalf("the answer is %s with %v; want the sum %d", answer.Data, answer.Header, sum)
	}
}

func (r *rig) wantError(answer *nats.Msg, code string, parts ...string) {
	r.t.Helper()
	if got := answer.Header.Get(micro.ErrorCodeHeader); got != code {
		r.t.Fatalf("the answer is %s with %v; want the error %s", answer.Data, answer.Header, code)
	}
	r.wantText(answer.Header.Get(micro.ErrorHeader), parts...)
}

func (r *rig) wantSame(first, again *nats.Msg) {
	r.t.Helper()
	if string(first.Data) != string(again.Data) || len(first.Header)+len(again.Header) > 0 && !reflect.DeepEqual(first.Header, again.Header) {
		r.t.Fatalf("the answer was %s with %v, and is now %s with %v", first.Data, first.Header, again.Data, again.Header)
	}
}

// wantNoMore fails if a subscription has a message, once the server has all that some workers have sent.
func (r *rig) wantNoMore(sub *nats.Subscription, workers ...*testWorker) {
	r.t.Helper()
	for _, w := range workers {
		w.drain()
	}
	r.check(r.client.Flush())
	if m, err := sub.NextMsg(0); err == nil {
		r.t.Fatalf("a further message on %s: %s with %v", m.Subject, m.Data, m.Header)
	}
}

func (r *rig) awaitRequests(count int) {
	r.t.Helper()
	eventually.True(r.t, "the requests are stored", func() bool { return len(r.stored("ring.test.log.request.>")) == count })
}

func TestARequestIsAnsweredOnceItsResultIsStored(t *testing.T) {
	r := newRig(t)
	w := r.start(answering(""))
	for i := 1; i <= 3; i++ {
		r.wantSum(r.ask("in.a", "", one), int64(i))
		if stored := len(r.stored("out.a")); stored != i {
			t.Fatalf("%d results are stored at answer %d", stored, i)
		}
	}
	w.drain()
	before := r.stream().CachedInfo().State.LastSeq
	if _, err := r.client.Request("in.a", []byte(one), timeout); !errors.Is(err, nats.ErrNoResponders) || r.stream().CachedInfo().State.LastSeq != before {
		t.Fatalf("with no worker, a request gives %v or is stored", err)
	}
}

func TestARetryGetsTheSameAnswerAndChangesNothing(t *testing.T) {
	for name, pipeline := range map[string]string{"one stage": answering(""), "two stages": answersLater} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start(pipeline)
			payloads, answers := []string{one, `{"value":-1}`, `not JSON`, `[]`, `[{"value":0},{"value":0}]`}, []*nats.Msg{}
			for i, payload := range payloads {
				answers = append(answers, r.ask("in.a", strconv.Itoa(i), payload))
			}
			r.wantSum(answers[0], 1)
			r.wantError(answers[1], "400", "negative")
			r.wantError(answers[2], "400")
			for range 2 {
				for i, payload := range payloads {
					r.wantSame(answers[i], r.ask("in.a", strconv.Itoa(i), payload))
				}
				w.drain()
				w = r.start(pipeline)
			}
			r.wantSum(r.ask("in.b", "0", `{"value":7}`), 7)
			if requests, letters := len(r.stored("ring.test.log.request.>")), len(r.stored("ring.test.dead")); requests != len(payloads)+1 || letters != 2 {
				t.Fatalf("%d requests and %d dead letters are stored", requests, letters)
			}
		})
	}
}

func TestARetryWaitsForAFirstAttemptThatIsInFlight(t *testing.T) {
	r := newRig(t)
	front := r.start(answersLater, worker.Options{Stages: []string{"a"}})
	first, retry := r.askLater("x", one), r.askLater("x", one)
	r.awaitRequests(1)
	back := r.start(answersLater, worker.Options{Stages: []string{"b"}})
	answer := must(first.NextMsg(timeout))
	r.wantSum(answer, 1)
	r.wantSame(answer, must(retry.NextMsg(timeout)))
	r.wantNoMore(first, front, back)
	r.wantNoMore(retry)
}

func TestARetryGetsTheAnswerOfAWorkerThatDiedBeforeItAnswered(t *testing.T) {
	r := newRig(t)
	w := r.start(answering(""), shortDrain)
	r.start(answering(""))
	w.link.breakAfter("Nats-Batch-Commit", true)
	first := r.askLater("x", one)
	r.wantSums("a", 1, 1)
	w.crash()
	r.wantSum(r.askUntilAnswered("x"), 1)
	r.wantSum(r.askUntilAnswered("y"), 2) // so the standby has replayed the first
	r.wantNoMore(first)
}

func TestARequestIsStoredOnceIfItsAcknowledgementIsLost(t *testing.T) {
	for _, id := range []string{"", "x"} {
		t.Run("id "+id, func(t *testing.T) {
			slow(t)
			r := newRig(t)
			w := r.start(answering(""))
			w.link.breakAfter("Ring-Reply-To", false)
			first := r.askLater(id, one)
			r.wantSum(must(first.NextMsg(timeout)), 1)
			w.quiesce() // it waits until the request has been sent again
			r.wantNoMore(first, w)
			r.awaitRequests(1)
		})
	}
}

func TestEveryRequestGetsOneAnswerWhileWorkersComeAndGo(t *testing.T) {
	r := newRig(t)
	w := r.start(answering(""))
	handOver := func() {
		next := r.start(answering(""))
		w.drain()
		w = next
	}
	replace := func() {
		next := r.start(strings.Replace(answering(""), "max_keys: 1024", "max_keys: 2048", 1), worker.Options{Replace: true})
		r.check(w.halt())
		w = next
	}
	answers := r.wantOneAnswerEach(handOver, handOver, replace)
	r.wantNoMore(answers, w)
}

func TestEveryRequestGetsOneAnswerThroughAChangeOfLeader(t *testing.T) {
	slow(t)
	r, _ := newCluster(t, 3)
	w := r.start(answering(""))
	stepDown := func() {
		leader := r.stream().CachedInfo().Cluster.Leader
		must(r.client.Request("$JS.API.STREAM.LEADER.STEPDOWN.RING_test", nil, timeout))
		eventually.True(t, "the log has another leader", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond) // nobody answers during the election
			defer cancel()
			log, err := r.js.Stream(ctx, logName)
			return err == nil && log.CachedInfo().Cluster.Leader != "" && log.CachedInfo().Cluster.Leader != leader
		})
	}
	answers := r.wantOneAnswerEach(stepDown)
	r.wantNoMore(answers, w)
}

// wantOneAnswerEach sends 1,000 requests a second, with no retry, during some changes. It returns where a further answer would arrive.
func (r *rig) wantOneAnswerEach(changes ...func()) *nats.Subscription {
	t, inbox := r.t, nats.NewInbox()+"."
	answers := must(r.client.SubscribeSync(inbox + "*"))
	var sent atomic.Int64
	var sending sync.WaitGroup
	running, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	sending.Go(func() {
		for ticks := time.Tick(time.Millisecond); ; {
			select {
			case <-ticks:
				_ = r.client.PublishRequest("in.a", inbox+strconv.FormatInt(sent.Add(1), 10), []byte(one)) // an answer would be missing
			case <-running.Done():
				return
			}
		}
	})
	for _, change := range append(changes, func() {}) {
		before := sent.Load()
		eventually.True(t, "more are sent", func() bool { return sent.Load() > before+50 })
		change()
	}
	stop()
	sending.Wait()
	asked, sums := map[string]bool{}, map[int64]bool{}
	for range sent.Load() {
		answer, err := answers.NextMsg(timeout)
		r.check(err)
		if sum := sumIn(answer); sum < 1 || sum > sent.Load() || sums[sum] || asked[answer.Subject] {
			t.Fatalf("on %s: %s with %v", answer.Subject, answer.Data, answer.Header)
		}
		asked[answer.Subject], sums[sumIn(answer)] = true, true
	}
	return answers
}

func TestTheLastWorkerAnswersAllThatItHasStored(t *testing.T) {
	r := newRig(t)
	w, inbox := r.start(answering("")), nats.NewInbox()
	answers := must(r.client.SubscribeSync(inbox))
	for i := range 600 {
		if r.check(r.client.PublishRequest("in.a", inbox, []byte(one))); i == 300 {
			r.check(r.client.Flush())
			w.stop()
		}
	}
	w.drain()
	stored := len(r.stored("ring.test.log.request.>"))
	for answered := 0; answered < max(stored, 301); {
		if answer, err := answers.NextMsg(timeout); err == nil && sumIn(answer) > 0 {
			answered++
		} else if !errors.Is(err, nats.ErrNoResponders) {
			t.Fatalf("after %d answers to %d stored requests: %v, %v", answered, stored, answer, err)
		}
	}
}

func TestAPublishersMessagesKeepTheirOrderWithSeveralWorkers(t *testing.T) {
	r := newRig(t)
	for range 3 {
		r.start(answering("stages: {main: {partitions: 3}}"), worker.Options{MaxPartitions: 1})
	}
	const count = 500
	for i := 1; i <= count; i++ {
		r.check(r.client.Publish("in.a", fmt.Appendf(nil, `{"value":%d}`, i)))
	}
	r.wantSum(r.ask("in.a", "", `{"value":0}`), count*(count+1)/2)
	for i, total := range r.totals("out.a")[:count] {
		if total.Value != int64((i+1)*(i+2)/2) {
			t.Fatalf("result %d is %d", i, total.Value)
		}
	}
}

// The messages repeat, so that a taker and its successor cannot tell them apart.
func TestAPublishersMessagesKeepTheirOrderWhileTheTakerChanges(t *testing.T) {
	r := newRig(t)
	w := r.start(answering(""))
	var sent atomic.Int64
	var sending sync.WaitGroup
	running, stop := context.WithCancel(t.Context())
	defer stop()
	sending.Go(func() {
		for ticks := time.Tick(time.Millisecond); running.Err() == nil; <-ticks {
			for range 3 {
				_ = r.client.Publish("in.a", fmt.Appendf(nil, `{"value":%d}`, sent.Add(1)%7)) // it would be missing
			}
		}
	})
	for range 3 {
		next := r.start(answering(""))
		w.drain()
		w = next
	}
	stop()
	sending.Wait()
	r.check(r.client.Flush())
	w.quiesce()
	stored := r.stored("ring.test.log.request.>")
	for i, m := range stored {
		if want := fmt.Sprintf(`{"value":%d}`, (i+1)%7); string(m.Data) != want {
			t.Fatalf("message %d of the log is %s, want %s", i+1, m.Data, want)
		}
	}
	if int64(len(stored)) != sent.Load() {
		t.Fatalf("%d messages are stored, of %d", len(stored), sent.Load())
	}
}

func TestAFrozenWorkerTakesNoRequestsFromItsSuccessor(t *testing.T) {
	slow(t)
	r := newRig(t)
	frozen := r.start(answering(""))
	successor := r.start(answering(""))
	thaw := frozen.link.freeze()
	defer thaw()
	r.wantSum(r.askUntilAnswered("x"), 1)
	for i := range int64(20) {
		r.wantSum(r.ask("in.a", "", one), 2+i)
	}
	thaw()
	r.awaitLog(frozen, "now takes the requests")
	frozen.drain()
	successor.quiesce()
	r.wantSums("a", 1, 21)
}

func TestABarrierWaitsForTheRequestsThatAnotherWorkerHasTaken(t *testing.T) {
	const records = 3000
	r := newRig(t)
	taker := r.start(answersLater, worker.Options{Stages: []string{"b"}})
	w := r.start(answersLater, worker.Options{Stages: []string{"a"}})
	time.AfterFunc(100*time.Millisecond, taker.link.freeze()) // far less than it takes to be passed over
	for range records {
		r.check(r.client.Publish("in.a", []byte(one)))
	}
	r.check(r.client.Flush())
	if w.quiesce(); w.Counts().In != records {
		t.Fatalf("the barrier was passed after %d of %d records", w.Counts().In, records)
	}
}

func TestRoutedRequestsReachTheirPartitions(t *testing.T) {
	r := newRig(t)
	r.check(r.server.GlobalAccount().AddMapping("in.*", "in.{{partition(3,1)}}.{{wildcard(1)}}"))
	pipeline := strings.Replace(answering("stages: {main: {partitions: 3}}"), "in.{key}", "in.{partition}.{key}", 1)
	w := r.start(pipeline)
	for key := range strings.FieldsSeq("a b c d e f") {
		r.wantSum(r.ask("in."+key, "x", one), 1)
		r.wantSum(r.ask("in."+key, "x", one), 1)
	}
	if _, err := r.client.Request("in.3.a", []byte(one), timeout); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("a request to a partition that does not exist gives %v", err)
	}

	// A dead letter is sent in again with no worker, and to the right partition.
	wrong := (planOf(pipeline).Stages[0].PartitionOf([]byte("a")) + 1) % 3
	r.wantError(r.ask(fmt.Sprintf("in.%d.a", wrong), "", one), "400", "wrong_partition")
	w.drain()
	for _, want := range []int{1, 0} {
		if resent := must(admin.Resend(t.Context(), r.connect(), planOf(pipeline), admin.Selection{}, admin.ResendOptions{})); resent.Sent != want {
			t.Fatalf("%+v, want %d sent", resent, want)
		}
	}
	r.start(pipeline)
	r.wantSums("a", 1, 2)
}

func TestARequesterCannotActOnTheLog(t *testing.T) {
	r := newRig(t)
	w := r.start(answering(""))
	m := request("in.a", "", one)
	m.Header = nats.Header{
		"Nats-Rollup": {"all"}, "Nats-TTL": {"1s"}, "Nats-Expected-Stream": {"other"}, "Nats-Expected-Last-Sequence": {"999"},
		"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"1"}, "Ring-Reply-To": {"elsewhere"},
	}
	r.wantSum(must(r.client.RequestMsg(m, timeout)), 1)

	reserved := []string{"ring.test.log.commit.main.0", "ring.other.dead", "out.z", "in.z", "$KV.RING_test_leases.z", "$O.RING_test.C.z", "*.z"}
	answers := make(chan *nats.Msg, 1024)
	for _, reply := range reserved {
		must(r.client.ChanSubscribe(reply, answers))
		r.check(r.client.PublishRequest("in.a", reply, []byte(one)))
	}
	r.wantSum(r.ask("in.a", "", one), int64(len(reserved)+2))
	w.drain()
	r.check(r.client.Flush())
	for range len(answers) {
		if m := <-answers; sumIn(m) > 0 {
			t.Errorf("an answer on %s", m.Subject)
		}
	}
	r.wantText(w.log.String(), "gets no answer")
}

func TestARequestThatCannotBeStoredGetsAnError(t *testing.T) {
	small := func(o *server.Options) { o.MaxPayload = 64 << 10 }
	t.Run("one server", func(t *testing.T) { testRefusals(newRig(t, small)) })
	t.Run("a cluster", func(t *testing.T) {
		slow(t)
		r, _ := newCluster(t, 3, small)
		testRefusals(r)
	})
}

func testRefusals(r *rig) {
	t := r.t
	w := r.start(answering("storage: {max_bytes: 1MiB}"))
	twins := []*nats.Subscription{r.askLater("first", one), r.askLater("first", one)}
	first := must(twins[0].NextMsg(timeout))
	r.wantSame(first, must(twins[1].NextMsg(timeout)))
	padded := func(size int) string { return one + strings.Repeat(" ", size-len(one)) }
	r.wantError(r.ask("in.a", "", padded(64<<10-20)), "400", "too_large")
	r.check(r.client.PublishMsg(request("in.b", "plain", one)))
	r.wantError(r.ask("in.b", "plain", one), "409", "no reply subject")

	stored := int64(1)
	eventually.True(t, "the log is full", func() bool {
		answer := r.ask("in.a", "", padded(32<<10))
		if sumIn(answer) > 0 {
			stored++
			r.wantSum(answer, stored)
		}
		return strings.Contains(answer.Header.Get(micro.ErrorHeader), "log is full")
	})
	r.wantError(r.ask("in.a", "new", one), "503", "log is full")
	r.wantSame(first, r.ask("in.a", "first", one))
	if w.drain(); w.Counts().Dropped < 3 {
		t.Errorf("%+v", w.Counts())
	}
	r.start(answering("storage: {max_bytes: 8MiB}"))
	r.wantSum(r.askUntilAnswered("new"), stored+1)
}

func TestARequestGetsAnErrorWhileJetStreamIsDown(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.start(answering(""), shortDrain)
	r.check(r.server.DisableJetStream())
	r.wantError(r.ask("in.a", "x", one), "503", "same Nats-Msg-Id")
}

func TestAnInputGainsAndLosesItsReplyWhileMessagesWait(t *testing.T) {
	slow(t)
	r := newRig(t)
	plain := strings.Replace(answersLater, "{reply: true}", `{subject: "out.{key}"}`, 1)
	r.start(plain).drain()
	r.add("a", 1)
	w := r.start(answersLater)
	r.wantSum(r.ask("in.a", "", one), 1+2)
	w.drain()

	w = r.start(answersLater, worker.Options{Stages: []string{"b"}})
	waiting := r.askLater("", one)
	r.awaitRequests(2)
	w.drain()
	w = r.start(plain)
	r.add("a", 1)
	w.quiesce()
	if totals := r.totals("out.a"); len(totals) != 2 || totals[1].Value != 1+2+3+4 {
		t.Fatalf("%+v", totals)
	}
	r.wantNoMore(waiting, w)
}

func TestNoMessageIsStoredTwiceWhenAReplacementRemovesTheReply(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.start(answering(""))
	replaced := make(chan error, 1)
	go func() {
		_, err := r.try(tallyPipeline("", ""), worker.Options{Replace: true})
		replaced <- err
	}()
	for i, ticks := 0, time.Tick(time.Millisecond); len(replaced) == 0; i++ {
		<-ticks
		r.check(r.client.Publish("in.a", fmt.Appendf(nil, `{"value":0,"number":%d}`, i)))
	}
	r.check(<-replaced)
	r.send("in.a", one)
	seen := map[string]bool{}
	for _, m := range append(r.stored("in.a"), r.stored("ring.test.log.request.>")...) {
		if seen[string(m.Data)] {
			t.Fatalf("%s is stored twice", m.Data)
		}
		seen[string(m.Data)] = true
	}
}

func TestTrimmingKeepsAnswersForTheWindow(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.start(answering("storage: {max_age: 1s}"))
	first := r.ask("in.a", "x", one)
	r.awaitAge("out.a", 3*time.Second)
	r.wantSame(first, r.ask("in.a", "x", one))
}

func TestARequestWithAnEventTimeIsAnsweredWithNoFurtherInput(t *testing.T) {
	r := newRig(t)
	r.start(strings.Replace(answering(""), `"in.{key}"`, `"in.{key}", event_time: {field: at, lateness: 0s}`, 1))
	for i := range int64(20) {
		r.wantSum(r.ask("in.a", fmt.Sprint(i), fmt.Sprintf(`{"value":1,"at":%q}`, time.Now().Format(time.RFC3339Nano))), i+1)
	}
	if ticks := len(r.stored("ring.test.log.tick.>")); ticks > 2 {
		t.Errorf("the answers needed %d ticks, each of which is a round trip", ticks)
	}
}

// freeze makes the worker read and write nothing until thaw is called, while its connection stays open.
func (l *link) freeze() (thaw func()) {
	l.mu.Lock()
	return sync.OnceFunc(l.mu.Unlock)
}
