package partition

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/partition/inflight"

	"github.com/google/go-cmp/cmp"
)

// oddMessages has records of every fate, in messages of all sizes.
func oddMessages() (payloads []string) {
	random := rand.New(rand.NewPCG(1, 2))
	endings := []string{`}`, `}`, `}`, `}`, `,"copies":3}`, `,"copies":0}`, `,"copies":4}`, `,"fail":true}`, `,"copies":"many"}`, ` "broken"}`, `,"to":"a b"}`}
	for message := range 60 {
		var records []string
		for i := range random.IntN(1 << random.IntN(8)) {
			records = append(records, fmt.Sprintf(`{"id":"k%d","value":%d%s`, random.IntN(5), 1000*message+i, endings[random.IntN(len(endings))]))
		}
		payloads = append(payloads, "["+strings.Join(records, ",")+"]")
	}
	return payloads
}

var (
	times    = regexp.MustCompile(`"stamp":\d+,"now":\d+`)
	ofSecond = regexp.MustCompile(`"count"`)
)

// parallelRun returns what a pipeline publishes, in order and without its times, and how many bytes were decoded and encoded on spare cores.
func parallelRun(t *testing.T, pipeline string, s inflight.Parallelism) (published []string, decoded, encoded uint64) {
	f := newDeployment(t, pipeline, nil)
	for _, stage := range f.plan.Stages {
		f.start(stage.Name, memberOptions{Options: Options{parallelism: s}, prepare: func(m *member) { m.Pause() }})
	}
	for _, payload := range oddMessages() {
		f.send("in.a", payload)
	}
	f.check(f.client.Flush())
	for _, m := range f.members {
		f.check(m.bus.Flush(t.Context())) // all the messages now wait, so there is something to work ahead on
		m.Resume()
	}
	for _, m := range f.members {
		f.check(m.Drain(t.Context()))
		decoded, encoded = decoded+m.stats.DecodedAhead.Load(), encoded+m.stats.EncodedAhead.Load()
	}
	for _, m := range f.unread() {
		published = append(published, fmt.Sprintf("%s %s %s", m.Subject, m.Header.Get("Ring-Error"), times.ReplaceAll(m.Data, nil)))
	}
	return published, decoded, encoded
}

func TestSpareCoresChangeNoResultAndNoOrder(t *testing.T) {
	for name, pipeline := range map[string]string{
		"one stage":  strings.TrimPrefix(probing(`subject: "in.*", key: id`, keyedOut+", keep: [id]"), "\nname: test"),
		"two stages": chain(keyedOut+", keep: [id]", longMaxWait),
	} {
		t.Run(name, func(t *testing.T) {
			run := func(s inflight.Parallelism) (published []string, decoded, encoded uint64) {
				published, decoded, encoded = parallelRun(t, pipeline, s)
				if name == "two stages" { // the first's dead letters leave in no fixed order with the second's results
					slices.SortStableFunc(published, func(a, b string) int { return len(ofSecond.FindString(a)) - len(ofSecond.FindString(b)) })
				}
				return published, decoded, encoded
			}
			want, decoded, encoded := run(inflight.Parallelism{LeastBytes: 1})
			if len(want) < 500 || decoded+encoded > 0 {
				t.Fatalf("alone, %d messages came, and %d bytes from spare cores", len(want), decoded+encoded)
			}
			for _, s := range []inflight.Parallelism{{Goroutines: 3, MostBytes: 1 << 20}, {Goroutines: 1, LeastBytes: 100, MostBytes: 500}} {
				got, decoded, encoded := run(s)
				// Fields that were kept over a link are left to the egress.
				if diff := cmp.Diff(want, got); diff != "" || decoded == 0 || (encoded == 0) != (name == "two stages") {
					t.Errorf("with %+v, spare cores decoded %d bytes and encoded %d:\n%s", s, decoded, encoded, diff)
				}
			}
		})
	}
}
