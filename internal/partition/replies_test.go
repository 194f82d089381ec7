package partition

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// countdowns returns a pipeline of a Countdown in each of the stages a, b and c. Each drops a zero, refuses
// what is negative and passes on the rest, less one. So a request's value says in which stage it ends.
func countdowns(in, params, more string) string {
	return fmt.Sprintf(`
topics:
  in: {%s}
  ab: {}
  bc: {}
  out: {reply: true}
kernels:
  a: {use: countdown, stage: a, subscribes: [in], publishes: {again: ab, done: []}, params: {%s}}
  b: {use: countdown, stage: b, subscribes: [ab], publishes: {again: bc, done: []}}
  c: {use: countdown, stage: c, subscribes: [bc], publishes: {again: out, done: []}}
`, in, params) + more + longMaxWait
}

// answerText is an answer's payload, or its error's status and code.
func answerText(m *nats.Msg) string {
	if reason := m.Header.Get("Nats-Service-Error"); reason != "" {
		code, _, _ := strings.Cut(reason, ":")
		return m.Header.Get("Nats-Service-Error-Code") + " " + code + string(m.Data)
	}
	return string(m.Data)
}

// answers returns the answers so far, by their subjects.
func (f *deployment) answers() map[string][]string {
	f.t.Helper()
	got := map[string][]string{}
	for _, m := range f.quiesced() {
		if strings.HasPrefix(m.Subject, "answer") {
			got[m.Subject] = append(got[m.Subject], answerText(m))
		}
	}
	return got
}

// wantAnswers sends each request in turn, and checks that it gets the answer that follows it and no other.
func (f *deployment) wantAnswers(pairs ...string) {
	f.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		f.ask(pair[0])
		if got := f.answers()["answer"]; !slices.Equal(got, pair[1:]) {
			f.t.Errorf("%.100s got the answers %.100q, want %.100q", pair[0], got, pair[1])
		}
	}
}

func inOneWorker(f *deployment) memberOptions {
	conn := must(bus.Connect(f.server.ClientURL(), bus.Options{}))
	f.t.Cleanup(conn.Close)
	return memberOptions{conn: conn}
}

func TestTheStageWhereARequestEndsAnswersIt(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, countdowns(keyedIn, "", ""), nil)
	f.startAll(memberOptions{})
	f.wantAnswers(
		`{"value":0}`, ``,
		`{"value":1}`, ``,
		`{"value":2}`, ``,
		`{"value":7}`, `{"value":4}`,
		`{"value":`, `400 malformed`,
		`{"value":-1}`, `400 failed`,
	)
	// A request of one record needs no record beside its result.
	f.finish(stats.Counters{In: 6, Sent: 5, Received: 5, Out: 1, Dead: 2})
	f.wantAnswers(
		`[]`, ``,
		`[{"value":3}]`, `[{"value":0}]`,
		`[{"value":5},{"value":1},{"value":4},{"value":0}]`, `[{"value":2},{"value":1}]`,
		`[{"value":0},{"value":2},{"value":1}]`, ``,
		`[{"value":5},{"value":-1},{"value":6}]`, `400 failed`,
		`[{"value":5},{}]`, `400 missing_field`,
	)
	if got := f.totals().Dropped; got != 3 {
		t.Errorf("%d results were dropped, want the 3 of the requests that failed", got)
	}
	f.send("in.a", `{"value":7}`)
	if got := f.quiesced(); len(got) > 0 {
		t.Errorf("a message that is no request gave %s on %s", got[0].Data, got[0].Subject)
	}
}

func TestALaterStageAnswersWithItsFailureAndKeptFields(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, `
topics: {in: {`+keyedIn+`}, mid: {}, out: {reply: true, keep: [id]}, audit: {}, audited: {subject: audited}}
kernels:
  first:  {use: probe, stage: a, subscribes: [in], publishes: [mid, audit], max_keys: 1024}
  second: {use: countdown, stage: b, subscribes: [mid], publishes: {again: out, done: []}}
  side:   {use: countdown, stage: c, subscribes: [audit], publishes: {again: audited, done: []}}`+longMaxWait, &server.Options{MaxPayload: 2000})
	f.startAll(memberOptions{})
	f.wantAnswers(
		`{"value":3,"id":"x","copies":3}`, `{"value":2,"id":"x"}`,
		`{"value":-1,"copies":2}`, `400 failed`,
		`[{"value":3},{"value":-1},{"value":4}]`, `400 failed`,
		`{"value":1,"fail":true}`, `400 failed`,
		strings.Repeat(`{"value":2,"copies":3}`, 80), `500 too_large`,
		`[{"value":3,"id":1},{"value":4,"id":2}]`, `[{"value":2,"id":1},{"value":3,"id":2}]`,
	)
}

func TestTheFirstStageWithAResultAnswers(t *testing.T) {
	t.Parallel()
	for ports, want := range map[string][]string{
		"{again: mid, done: out}":       {`{"value":0}`, `{"value":0}`, `{"value":5}`, `{"value":3}`, `{"value":5}{"value":0}`, `400 bad_request`},
		"{again: [mid, out], done: []}": {`{"value":5}`, `{"value":4}`, `{"value":0}`, ``},
	} {
		f := newDeployment(t, `
topics: {in: {`+keyedIn+`}, mid: {}, out: {reply: true}}
kernels:
  first:  {use: countdown, stage: a, subscribes: [in], publishes: `+ports+`}
  second: {use: countdown, stage: b, subscribes: [mid], publishes: {again: out, done: []}}`+longMaxWait, nil)
		f.startAll(memberOptions{})
		f.wantAnswers(want...)
	}
}

func TestAnArrayIsRefusedWholeIfItsKeysBelongToSeveralPartitions(t *testing.T) {
	t.Parallel()
	const in = `subject: in.a, key: id`
	for _, c := range []struct{ pipeline, dividing, answer string }{
		{countdowns(in, "", "stages: {a: {partitions: 2}}"), "a", `[{"value":2},{"value":3}]`},
		{countdowns(in, "", "stages: {c: {partitions: 2}}"), "c", `[{"value":2},{"value":3}]`},
		{`
topics: {in: {` + in + `}, out: {reply: true}}
stages: {main: {partitions: 3}}
kernels: {a: {use: countdown, subscribes: [in], publishes: {again: out, done: []}}}`, "main", `[{"value":4},{"value":5}]`},
	} {
		f := newDeployment(t, c.pipeline, nil)
		f.startAll(memberOptions{})
		stage := f.plan.Stage(c.dividing)
		pair := func(first, second int) string {
			return fmt.Sprintf(`[{"id":%q,"value":5},{"id":%q,"value":6}]`, keyIn(stage, first, "x"), keyIn(stage, second, "y"))
		}
		f.wantAnswers(pair(0, 1), `400 bad_request`, pair(1, 0), `400 bad_request`)
		f.finish(stats.Counters{In: 4, Dead: 4})
		f.wantAnswers(pair(0, 0), c.answer, pair(1, 1), c.answer)

		f.send("in.a", pair(0, 1))
		if f.quiesced(); f.totals().Dead != 4 {
			t.Error("a message that is no request was refused")
		}
	}
}

// randomRequest returns the records of a request to countdowns that emit twice, and its answer.
func randomRequest(random *rand.Rand, mayFail bool) (records []string, answer string) {
	var results []string
	for range []int{2, 3, 40, 2500}[random.IntN(100)/33] {
		value := random.IntN(6)
		if random.IntN(200) == 0 && mayFail {
			value, answer = -1, "400 failed"
		}
		if records = append(records, fmt.Sprintf(`{"value":%d}`, value)); value >= 3 {
			results = append(results, slices.Repeat([]string{fmt.Sprintf(`{"value":%d}`, value-3)}, 2)...)
		}
	}
	if answer == "" && results != nil {
		answer = "[" + strings.Join(results, ",") + "]"
	}
	return records, answer
}

// Requests of many records span frames, which interleave where partitions meet. Two partitions' callers may even share an address.
func TestRandomRequestsAreEachAnsweredOnce(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]func(*deployment) memberOptions{
		"apart":         func(*deployment) memberOptions { return memberOptions{} },
		"in one worker": inOneWorker,
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeployment(t, countdowns(keyedIn, "twice: true", "stages: {a: {partitions: 3}, b: {partitions: 2}}"), nil)
			f.startAll(options(f))
			random, want := rand.New(rand.NewPCG(1, 2)), map[string][]string{}
			for i := range 200 {
				records, answer := randomRequest(random, i%2 == 0)
				address := fmt.Sprint("answer.", i/4)
				want[address] = append(want[address], answer)
				f.check(f.client.PublishRequest(fmt.Sprint("in.", random.IntN(12)), address, []byte(strings.Join(records, "\n"))))
			}
			got := f.answers()
			for address := range want {
				if slices.Sort(got[address]); !slices.Equal(got[address], slices.Sorted(slices.Values(want[address]))) {
					t.Errorf("%s got %.80q, want %.80q", address, got[address], want[address])
				}
			}
		})
	}
}

func TestRequestsBetweenTheStagesOfOneWorkerSkipTheServer(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, countdowns(keyedIn, "", "stages: {a: {partitions: 2}}"), nil)
	f.startAll(inOneWorker(f))
	f.wantAnswers(`{"value":3}`, `{"value":0}`)
	f.ask(`{"value":4}`)
	if m := must(f.seen.NextMsg(eventually.Timeout)); m.Subject != "answer" {
		t.Errorf("the server carried a message on %s before the answer", m.Subject)
	}
}

func TestRequestsAreAnsweredOnceThroughHandovers(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, countdowns(keyedIn, "", "stages: {b: {partitions: 2}}"), nil)
	at := inOneWorker(f)
	f.startAll(at)
	const each = 300
	later := slices.Clone(f.members[1:])
	for round, m := range later {
		for i := round * each; i < (round+1)*each; i++ {
			f.check(f.client.PublishRequest(fmt.Sprint("in.", i%7), fmt.Sprint("answer.", i), fmt.Appendf(nil, `{"value":%d}`, i+3)))
		}
		f.drain(m)
		f.start(m.opts.Stage.Name, memberOptions{Options: Options{Index: m.opts.Index}, conn: []*bus.Conn{nil, at.conn}[round%2]})
	}
	got := f.answers()
	for i := range each * len(later) {
		if answers := got["answer."+strconv.Itoa(i)]; !slices.Equal(answers, []string{fmt.Sprintf(`{"value":%d}`, i)}) {
			t.Fatalf("request %d got the answers %q", i, answers)
		}
	}
}

func TestARequestThatIsHeldForItsTimeIsAnsweredByALaterStage(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, countdowns(keyedIn+", "+byOwnTime, "twice: true", "stages: {a: {partitions: 2}, b: {partitions: 2}}"), nil)
	f.startAll(memberOptions{})
	for _, value := range []int{5, 4, 9, 1} {
		f.check(f.client.PublishRequest(fmt.Sprint("in.", value), fmt.Sprint("answer.", value), []byte(timedValue(value))))
	}
	want := "map[answer.1:[400 late] answer.4:[{\"value\":1}] answer.5:[{\"value\":2}]]"
	if got := fmt.Sprint(f.answers()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	f.send("in.a", timedValue(20))
	if got, want := fmt.Sprint(f.answers()), `map[answer.9:[{"value":6}]]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARequestThatIsCutOffBetweenStagesGetsOneError(t *testing.T) {
	t.Parallel()
	wantErrors := func(f *deployment, code string) {
		t.Helper()
		got := slices.DeleteFunc(f.unread(), func(m *nats.Msg) bool { return m.Subject != "answer" })
		if len(got) != 2 || cmp.Or(strings.Compare(answerText(got[0]), code), strings.Compare(answerText(got[1]), code)) != 0 {
			t.Errorf("got the answers %v, want two of %s", got, code)
		}
	}
	askTwice := func(f *deployment) {
		f.ask(`{"value":5}`)
		f.ask(`[{"value":5},{"value":6},{"value":0}]`)
	}

	f := newDeployment(t, strings.Replace(countdowns(keyedIn, "", "lease: 1s"), "20s", "10ms", 1), nil)
	a := f.start("a", memberOptions{})
	askTwice(f)
	f.drain(a)
	wantErrors(f, "500 undelivered")

	f = newDeployment(t, countdowns(keyedIn, "", ""), nil)
	backend := &stuck{dead: make(chan struct{})}
	a, b := f.start("a", memberOptions{}), f.start("b", memberOptions{backend: backend})
	askTwice(f)
	f.drain(a)
	backend.Stop()
	select {
	case <-b.life.Done():
	case <-time.After(eventually.Timeout):
		t.Fatal("the partition outlived its executor")
	}
	wantErrors(f, "500 executor_failed")
}
