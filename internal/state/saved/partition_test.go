package saved

import (
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

func (r *rig) deleteBucket() { must(r.t, r.js.DeleteObjectStore(r.t.Context(), "RING_means")) }

func (r *rig) save(p *Partition, keys ...string) error {
	return p.Save(r.t.Context(), checkpoint(p.stage, keys...), nil, nil)
}

func (r *rig) wantSuperseded(p *Partition) {
	r.t.Helper()
	if err := r.save(p, "stale"); !errors.Is(err, ErrSuperseded) {
		r.t.Errorf("an earlier owner's Save returned %v", err)
	}
}

func TestOwnersSaveAfterTheStoreIsRemoved(t *testing.T) {
	for name, remove := range map[string]func(*rig){
		"deleted":                   (*rig).deleteBucket,
		"purged":                    func(r *rig) { r.purge("$O.>") },
		"created by another worker": func(r *rig) { r.deleteBucket(); r.open() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "", "")
			r.run(r.open(), 0, 1, "a")
			first, second := r.claim(r.open(), 0), r.claim(r.open(), 1)
			remove(r)
			var saving errgroup.Group
			saving.Go(func() error { return r.save(first, "a", "bb") })
			saving.Go(func() error { return second.Save(t.Context(), checkpoint(second.stage), r.at(2), nil) })
			must(t, saving.Wait())
			r.want(r.claim(r.open(), 0), "[a bb] map[values:1]")
			r.want(r.claim(r.open(), 1), "[] map[values:2]")
		})
	}
}

func TestAClaimCreatesARemovedStoreAgain(t *testing.T) {
	r := newRig(t, "", "")
	s := r.open()
	r.deleteBucket()
	r.run(s, 0, 1, "a")
	r.want(r.claim(r.open(), 0), "[a] map[values:1]")
}

func TestTheLaterOwnerWinsInAStoreThatWasCreatedAgain(t *testing.T) {
	r := newRig(t, "", "")
	s := r.open()
	first, second, third := r.claim(s, 0), r.claim(s, 0), r.claim(s, 0)
	r.deleteBucket()
	must(t, r.save(second, "bb"))
	r.wantSuperseded(first)
	must(t, r.save(third, "ccc"))
	r.wantSuperseded(second)
	r.want(r.claim(s, 0), "[ccc] map[]")
}

func TestAnOwnerNeverUndoesADiscardOrAnImport(t *testing.T) {
	r := newRig(t, "", "")
	frozen := r.claim(r.open(), 0)
	must(t, r.admin().Discard(t.Context()))
	r.open()
	r.wantSuperseded(frozen)

	r.deleteBucket()
	must(t, r.admin().Rewrite(t.Context(), []*plan.Stage{frozen.stage}, func(st *plan.Stage, _ []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		return []*snapshot.Snapshot{snapshot.Capture(st.Graph, checkpoint(st, "a")), snapshot.Empty(st.Graph)}, nil
	}))
	r.wantSuperseded(frozen)
	r.want(r.claim(r.open(), 0), "[a] map[]")
}
