package partition

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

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

// spreadRun returns what a pipeline publishes, in order and without its times, and how many helpers of each kind had work.
func spreadRun(t *testing.T, pipeline string, s spreading) (published []string, decoders, encoders int) {
	f := newFleet(t, pipeline, nil)
	for _, stage := range f.plan.Stages {
		f.start(stage.Name, placement{Options: Options{spread: s}, prepare: func(m *member) { m.Pause() }})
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
		if h := m.ingress.reader.helpers; h != nil {
			for i := range h.jobs {
				if len(h.jobs[i].decoders) > 0 && h.jobs[i].decoders[0] != nil {
					decoders++
				}
			}
		}
		for i := range m.egress.helpers.shares {
			encoders += min(cap(m.egress.helpers.shares[i].bytes), 1)
		}
	}
	for _, m := range f.unread() {
		published = append(published, fmt.Sprintf("%s %s %s", m.Subject, m.Header.Get("Ring-Error"), times.ReplaceAll(m.Data, nil)))
	}
	return published, decoders, encoders
}

func TestHelpersChangeNoResultAndNoOrder(t *testing.T) {
	for name, pipeline := range map[string]string{
		"one stage":  strings.TrimPrefix(probing(`subject: "in.*", key: id`, keyedOut+", keep: [id]"), "\nname: test"),
		"two stages": chain(keyedOut+", keep: [id]", patient),
	} {
		t.Run(name, func(t *testing.T) {
			run := func(s spreading) (published []string, decoders, encoders int) {
				published, decoders, encoders = spreadRun(t, pipeline, s)
				if name == "two stages" { // the first's dead letters leave in no fixed order with the second's results
					slices.SortStableFunc(published, func(a, b string) int { return len(ofSecond.FindString(a)) - len(ofSecond.FindString(b)) })
				}
				return published, decoders, encoders
			}
			want, decoders, encoders := run(spreading{leastBytes: 1})
			if len(want) < 500 || decoders+encoders > 0 {
				t.Fatalf("alone, %d messages came of %d helpers", len(want), decoders+encoders)
			}
			for _, s := range []spreading{{helpers: 3, mostBytes: 1 << 20}, {helpers: 1, leastBytes: 100, mostBytes: 500}} {
				got, decoders, encoders := run(s)
				// Fields that were kept over a link are left to the egress.
				if diff := cmp.Diff(want, got); diff != "" || decoders == 0 || (encoders == 0) != (name == "two stages") {
					t.Errorf("with %+v, %d helpers decoded and %d encoded:\n%s", s, decoders, encoders, diff)
				}
			}
		})
	}
}
