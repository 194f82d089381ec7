package admin

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const windows = `name: p
stages: {main: {partitions: 3}}
topics:
  in: {subject: "in.{key}", event_time: {field: at, lateness: 1m, idle: never}}
  out: {subject: "out.{key}"}
kernels:
  w: {use: window, tick: 10s, ttl: 1h, subscribes: [in], publishes: [out]}
`

const second = ring.Time(time.Second)

// windowsWith returns the plan of windows, with some of its text replaced.
func windowsWith(t *testing.T, oldnew ...string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse("p.yaml", []byte(strings.NewReplacer(oldnew...).Replace(windows)), plan.Options{})
	must(t, err)
	return p
}

// stoppedAt returns partitions of windows that have stopped at some event times, in seconds.
func stoppedAt(t *testing.T, times ...ring.Time) (old []*snapshot.Snapshot) {
	g := windowsWith(t).Stages[0].Graph
	for _, at := range times {
		old = append(old, snapshot.Capture(g, snapshot.Checkpoint{Now: at * second, Sorter: snapshot.Sorter{Watermarks: fmt.Appendf(nil, `{"event":true,"of":%d}`, at)}}))
	}
	return old
}

func rewrite(p *plan.Plan, old []*snapshot.Snapshot, edit Edit) ([]*snapshot.Snapshot, error) {
	r := &rewriter{Edit: edit, now: ring.Time(time.Now().UnixNano())}
	if r.File == nil {
		r.File = &File{}
	}
	for name := range r.File.kernels {
		r.replaced = append(r.replaced, name)
	}
	return r.change(p.Stages[0], old)
}

func wantRefused(t *testing.T, p *plan.Plan, old []*snapshot.Snapshot, edit Edit, parts ...string) {
	t.Helper()
	_, err := rewrite(p, old, edit)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func TestHeldRecordsFollowTheirKeysInTimeOrder(t *testing.T) {
	p := windowsWith(t, "in.{key}", "in.{partition}.{key}")
	st, old, random := p.Stages[0], stoppedAt(t, 21, 25, 0, 23), rand.New(rand.NewPCG(1, 2))
	want := make([][]snapshot.Held, st.Partitions)
	for i := range ring.Time(200) {
		key := fmt.Append(nil, "k", random.IntN(20))
		from, to := (&plan.Stage{Partitions: len(old)}).PartitionOf(key), st.PartitionOf(key)
		h := snapshot.Held{Time: (25 + i/4) * second, Arrival: i, Key: key, Wiring: st.Wiring}
		moved := h
		if kind := random.IntN(3); kind > 0 {
			if h.Wiring, h.Topic, h.Subject, h.Whole = "", "in", fmt.Sprintf("in.%d.%s", from, key), kind == 2; h.Whole {
				h.Key = nil
			}
			moved = h
			moved.Subject = fmt.Sprintf("in.%d.%s", to, key)
		}
		old[from].Sorter.Held, want[to] = append(old[from].Sorter.Held, h), append(want[to], moved)
	}
	next, err := rewrite(p, old, Edit{})
	must(t, err)
	for i, s := range next {
		if diff := cmp.Diff(snapshot.Sorter{Watermarks: old[1].Sorter.Watermarks, Held: want[i]}, s.Sorter); diff != "" || s.Now != 25*second {
			t.Errorf("partition %d, at %d: %s", i, s.Now, diff)
		}
	}
}

func TestAMessageThatEveryPartitionTakesIsHandledOnceOrRefused(t *testing.T) {
	for _, p := range []*plan.Plan{windowsWith(t, `"in.{key}"`, "in, key: symbol"), windowsWith(t)} {
		old := stoppedAt(t, 0, 0)
		messages := []snapshot.Held{{Time: -1, Topic: "in", Data: []byte("1"), Whole: true}, {Time: -1, Topic: "in", Data: []byte("2"), Whole: true}}
		old[0].Sorter.Held, old[1].Sorter.Held = messages, messages
		next, err := rewrite(p, old, Edit{})
		must(t, err)
		for _, s := range next {
			if diff := cmp.Diff(messages, s.Sorter.Held); diff != "" {
				t.Error(diff)
			}
		}
		old[1].Sorter.Held = messages[1:]
		wantRefused(t, p, old, Edit{}, "only some of its partitions have handled", "nothing held")
	}
}

func TestPartitionsThatStoppedAtDifferentTimesAreNotMisread(t *testing.T) {
	p := windowsWith(t)
	withKey := func(times ...ring.Time) []*snapshot.Snapshot {
		old := stoppedAt(t, times...)
		old[0].Kernels[0].Add([]byte("a"), 100*second)
		return old
	}
	_, err := rewrite(p, withKey(20, 29), Edit{})
	must(t, err)
	_, err = rewrite(p, withKey(29, 30, 40), Edit{}) // each keeps its own time
	must(t, err)
	wantRefused(t, p, withKey(29, 30), Edit{}, "partition 0 of stage main stopped at the time 1970-01-01T00:00:29Z", "a tick of kernel w", "--uneven")

	old := stoppedAt(t, 20, 29)
	old[0].Sorter.Held = []snapshot.Held{{Time: 28 * second, Topic: "in", Bytes: 2000}}
	wantRefused(t, p, old, Edit{}, "a held record in between", "--uneven")
	next, err := rewrite(p, old, Edit{AllowUneven: true})
	if must(t, err); heldRecords(next) != 1 {
		t.Errorf("%d records are held", heldRecords(next))
	}
	wantRefused(t, windowsWith(t, "partitions: 3", "partitions: 3, max_held: 1KiB"), old, Edit{AllowUneven: true}, "would hold 2000 bytes", "max_held is 1024")
}

func TestARewriteRefusesHeldRecordsThatNoWorkerCouldHandle(t *testing.T) {
	for reason, test := range map[string]struct {
		plan *plan.Plan
		held snapshot.Held
	}{
		"no longer reads topic in":  {windowsWith(t, "  in:", "  other:", "[in]", "[other]"), snapshot.Held{Topic: "in"}},
		"no longer has event time":  {windowsWith(t, ", event_time: {field: at, lateness: 1m, idle: never}", ""), snapshot.Held{Topic: "in"}},
		"other stages have changed": {windowsWith(t), snapshot.Held{Wiring: "earlier"}},
	} {
		old := stoppedAt(t, 0, 0, 0)
		old[2].Sorter.Held = []snapshot.Held{test.held}
		wantRefused(t, test.plan, old, Edit{}, "stopped with 1 record held", reason, "--drop-held")
		next, err := rewrite(test.plan, old, Edit{DropHeld: true})
		if must(t, err); heldRecords(next) != 0 || heldRecords(old) != 1 {
			t.Errorf("%s: %d records are held, of %d", reason, heldRecords(next), heldRecords(old))
		}
	}
}

func TestImportedKeysLiveByEventTime(t *testing.T) {
	p := windowsWith(t, "partitions: 3", "partitions: 1")
	edit := func(members string) Edit {
		file, err := ReadFile(p, "f", strings.NewReader(`{"kernel":"w","key":"a","state":{}`+members+"}"))
		must(t, err)
		return Edit{File: file}
	}
	const exported, hour = `,"time":"1970-01-01T00:00:25Z"`, 3600 * second
	for _, test := range []struct {
		members      string
		old          []*snapshot.Snapshot
		now, expires ring.Time
	}{
		{"", stoppedAt(t, 21), 21 * second, 21*second + hour},
		{exported, nil, 25 * second, 25*second + hour},
		{exported + `,"expires":"1970-01-01T00:01:00Z"`, stoppedAt(t, 21), 21 * second, 60 * second},
		{`,"expires":"1970-01-01T02:00:00Z"`, nil, 0, 2 * hour},
	} {
		next, err := rewrite(p, test.old, edit(test.members))
		must(t, err)
		keys := slices.Collect(next[0].Kernels[0].Live(next[0].Now))
		if len(keys) != 1 || keys[0].Expires() != test.expires || next[0].Now != test.now {
			t.Errorf("%s: got %s at %d", test.members, linesOf(&next[0].Kernels[0]), next[0].Now)
		}
	}
	wantRefused(t, p, stoppedAt(t, 30), edit(exported), `the key "a" of kernel w was exported at the time 1970-01-01T00:00:25Z`, "--uneven")
}

func TestAFirstTTLDoesNotCountFromAnUnknownTime(t *testing.T) {
	before := snapshot.Empty(planOf(t, "N int8", "").Stages[0].Graph)
	before.Kernels[0].Add([]byte("a"), snapshot.Never)
	next, err := rewrite(planOf(t, "N int8", "ttl: 1h"), []*snapshot.Snapshot{before}, Edit{})
	must(t, err)
	if next[0].Now = ring.Time(time.Now().UnixNano()); liveKeys(next, "k") != 1 {
		t.Error("the key has expired with the partition's first record")
	}
}
