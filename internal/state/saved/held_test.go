package saved

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// sorting makes means a pipeline that has event time and no stream.
var sorting = []string{"stream: VALUES, start: all", "event_time: {field: at, lateness: 1m}"}

func sortingWith(oldnew ...string) []string { return append(oldnew, sorting...) }

// runSorting saves partition 0 with no keys, and returns what it has saved.
func (r *rig) runSorting(held ...snapshot.Held) snapshot.Sorter {
	r.t.Helper()
	p := r.claim(r.open(sorting...), 0)
	c := checkpoint(p.stage)
	c.Sorter = snapshot.Sorter{Watermarks: []byte(`{"event":true}`), Held: held}
	must(r.t, p.Save(r.t.Context(), c, nil, nil))
	return c.Sorter
}

func TestAPartitionWithNoStateKeepsItsHeldRecordsAndItsTime(t *testing.T) {
	r := newRig(t, "", "")
	want := r.runSorting(snapshot.Held{Time: 9, Topic: "values", Data: []byte("1")})
	stateless := sortingWith("use: ewma, stage: main, max_keys: 8", "use: option, stage: main", ", params: {alpha: 0.5}", "")
	state, err := r.claim(r.open(stateless...), 0).Load(t.Context())
	must(t, err)
	if diff := cmp.Diff(want, state.Checkpoint.Sorter); diff != "" || state.Checkpoint.Now != 7 {
		t.Errorf("at %d: %s", state.Checkpoint.Now, diff)
	}
}

func TestAVersionThatCannotHandleHeldRecordsIsRefused(t *testing.T) {
	r := newRig(t, "", "")
	r.runSorting(snapshot.Held{Topic: "values"}, snapshot.Held{Topic: "values"})
	r.refuse(sortingWith("partitions: 2", "partitions: 3"), "worker ctl partitions")
	r.refuse(sortingWith("main", "other"), "2 records held for sorting", "no longer has that stage", "nothing held")
	r.refuse(nil, "no longer has event time")
	renamed := sortingWith("  values:", "  other:", "[values]", "[other]")
	_, err := Open(t.Context(), r.refuse(renamed, "no longer reads topic values"))
	must(t, err)
	r.open(renamed...)
}

func TestWatermarksAloneRefuseNoChange(t *testing.T) {
	r := newRig(t, "", "")
	for _, change := range [][]string{nil, sortingWith("main", "other"), sortingWith("partitions: 2", "partitions: 3")} {
		r.runSorting()
		r.open(change...)
	}
}
