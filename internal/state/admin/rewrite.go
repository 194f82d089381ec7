package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Edit says what is to change in a pipeline's state, beside its numbers of partitions.
type Edit struct {
	File        *File    // replaces the state of each kernel that it names; may be nil
	Drop        []string // the kernels whose stored state is discarded
	AllowStale  bool     // File may have been exported elsewhere in the log
	DropHeld    bool     // discard a stage's held records if the plan cannot handle them
	AllowUneven bool     // keys and held records may go on in another tick period than they stopped in
	DryRun      bool     // change nothing
}

// Rewritten says how one stage's state has changed.
type Rewritten struct {
	Stage   string        `json:"stage"`
	Was     int           `json:"partitions_before"` // 0 if it has never run
	Now     int           `json:"partitions"`
	Kernels []KernelCount `json:"kernels"`

	// The records that are held for sorting. A message that every partition takes counts once for each.
	HeldWas int `json:"held_before,omitempty"`
	Held    int `json:"held,omitempty"`
}

// KernelCount counts one kernel's live keys.
type KernelCount struct {
	Name     string `json:"name"`
	Was      int    `json:"keys_before"`
	Now      int    `json:"keys"`
	Imported bool   `json:"imported"`
	Expired  int    `json:"expired,omitempty"` // lines of the file that were left out because their keys had expired
}

// errDryRun ends a rewrite before it has stored anything.
var errDryRun = errors.New("dry run")

// Rewrite fits the state of a stopped pipeline to a plan, and edits it. It stores
// nothing unless every stage is stopped and fits. Then the stages that differ are replaced, all or none.
func (s *State) Rewrite(ctx context.Context, p *plan.Plan, edit Edit) ([]Rewritten, error) {
	if edit.File == nil {
		edit.File = &File{}
	}
	r := &rewriter{Edit: edit, replaced: slices.Concat(edit.Drop, slices.Collect(maps.Keys(edit.File.kernels))), now: ring.Time(time.Now().UnixNano())}
	var changing []*plan.Stage
	changes := []Rewritten{}
	for _, st := range s.stages(p) {
		err := s.store.Rewrite(ctx, []*plan.Stage{st}, func(st *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
			next, err := r.change(st, old)
			if err != nil {
				return nil, err
			}
			if change, differs := r.compare(st, old, next); differs {
				changing, changes = append(changing, st), append(changes, change)
			}
			return nil, errDryRun
		})
		if !errors.Is(err, errDryRun) {
			return nil, err
		}
	}
	if err := s.checkEdit(r); err != nil || edit.DryRun || len(changing) == 0 {
		return changes, err
	}
	return changes, s.store.Rewrite(ctx, changing, r.change)
}

// stages returns the plan's stages, and then those that are only stored, with no kernels.
func (s *State) stages(p *plan.Plan) []*plan.Stage {
	stages := slices.Clone(p.Stages)
	for _, stored := range s.partitions {
		if stored.Partition == 0 && p.Stage(stored.Stage) == nil {
			stages = append(stages, &plan.Stage{Name: stored.Stage, Partitions: stored.partitions, Graph: &executor.Graph{}})
		}
	}
	return stages
}

func (s *State) checkEdit(r *rewriter) error {
	if err := r.seen.check(r.Drop...); err != nil {
		return fmt.Errorf("nothing was changed, since --drop has a wrong name, or one that was dropped before: %w", err)
	}
	hasRun := slices.ContainsFunc(s.partitions, func(p SnapshotInfo) bool { return p.durable || p.AsOf > 0 })
	if r.AllowStale || !hasRun {
		return nil
	}
	var positions []uint64
	for _, p := range s.partitions {
		positions = append(positions, p.AsOf)
	}
	return r.File.checkFresh(positions)
}

// rewriter applies an Edit to one stage after another.
type rewriter struct {
	Edit
	replaced []string  // the kernels whose stored keys go
	now      ring.Time // the clock
	seen     kernelNames
}

// change returns a stage's new snapshots.
func (r *rewriter) change(st *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
	next, err := repartition(st, r.withoutReplaced(old))
	if refused, ok := errors.AsType[*snapshot.RefusedError](err); ok {
		return nil, fmt.Errorf("stage %s: %s. Nothing was changed. Give worker ctl import a file with the edited lines of each such kernel, or discard its state with --drop KERNEL",
			st.Name, strings.Join(refused.Reasons, "; "))
	}
	if err == nil {
		err = cmp.Or(r.moveHeld(st, old, next), copyRows(st, old, next))
	}
	if err != nil {
		return nil, err
	}
	ttlFrom := r.importTime(st, next)
	for _, k := range r.File.kernels {
		if err == nil && k.stage == st {
			err = cmp.Or(r.checkPeriods(k, next), distributeKeys(st, k.Kernel, math.MinInt64, ttlFrom, next))
		}
	}
	return next, err
}

// copyRows keeps the rows of a stage's lookups, whatever becomes of its keys. Every partition has them all.
func copyRows(st *plan.Stage, old, next []*snapshot.Snapshot) error {
	for i := 0; i < len(next) && len(old) > 0; i++ {
		from := old[i%len(old)]
		if other := slices.IndexFunc(old, (*snapshot.Snapshot).HasRows); len(old) != len(next) && other >= 0 {
			from = old[other]
		}
		if err := next[i].TakeRows(from); err != nil {
			return fmt.Errorf("stage %s: %w", st.Name, err)
		}
	}
	return nil
}

// withoutReplaced returns copies of some snapshots, which lack the kernels whose stored keys go, and the rows of lookups.
func (r *rewriter) withoutReplaced(partitions []*snapshot.Snapshot) (kept []*snapshot.Snapshot) {
	for _, s := range partitions {
		s = new(*s)
		s.Kernels = slices.DeleteFunc(slices.Clone(s.Kernels), func(k snapshot.Kernel) bool { return slices.Contains(r.replaced, k.Name) })
		for i := range s.Kernels {
			s.Kernels[i].State.Lookups = nil
		}
		kept = append(kept, s)
	}
	return kept
}

// compare reports whether a stage must be stored anew. What a worker would migrate by itself is left to it.
func (r *rewriter) compare(st *plan.Stage, old, next []*snapshot.Snapshot) (change Rewritten, differs bool) {
	change = Rewritten{Stage: st.Name, Was: len(old), Now: len(next), Kernels: []KernelCount{}, HeldWas: heldRecords(old), Held: heldRecords(next)}
	var names kernelNames
	for _, snap := range slices.Concat(old, next) {
		names.add(snap)
	}
	for _, snap := range old {
		r.seen.add(snap)
	}
	for _, name := range names {
		count := KernelCount{Name: name, Was: liveKeys(old, name), Now: liveKeys(next, name)}
		if k := r.File.kernels[name]; k != nil && k.stage == st {
			count.Imported, count.Expired = true, k.Len()-count.Now
		}
		change.Kernels = append(change.Kernels, count)
		differs = differs || count.Imported || count.Was > 0 && slices.Contains(r.replaced, name)
	}
	return change, differs || change.Held != change.HeldWas || len(old) > 0 && len(old) != len(next)
}

func liveKeys(partitions []*snapshot.Snapshot, kernel string) (count int) {
	for _, snap := range partitions {
		if k := snap.Kernel(kernel); k != nil {
			for range k.Live(snap.Now) {
				count++
			}
		}
	}
	return count
}

// repartition fits a stage's stored partitions to its code, and gives each key to the partition that now owns it.
func repartition(st *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
	next := make([]*snapshot.Snapshot, st.Partitions)
	for i := range next {
		next[i] = snapshot.Empty(st.Graph)
		if len(old) == len(next) {
			inheritClocks(next[i], old[i])
			continue
		}
		for _, s := range old {
			inheritClocks(next[i], s)
		}
	}
	// max_keys bounds the new partitions, and says nothing of the old.
	unbounded := &executor.Graph{Kernels: slices.Clone(st.Graph.Kernels)}
	for i := range unbounded.Kernels {
		unbounded.Kernels[i].MaxKeys = math.MaxInt32
	}
	for _, s := range old {
		migrated, err := s.Migrate(unbounded)
		if err != nil {
			return nil, err
		}
		for _, k := range migrated.Kernels {
			if err := distributeKeys(st, &k, s.Now, 0, next); err != nil {
				return nil, err
			}
		}
	}
	return next, nil
}

// inheritClocks keeps time and stamps from going back for any key that comes from another partition.
func inheritClocks(to, from *snapshot.Snapshot) {
	to.Now, to.Clock, to.TickStamp = max(to.Now, from.Now), max(to.Clock, from.Clock), max(to.TickStamp, from.TickStamp)
	for _, k := range from.Kernels {
		if same := to.Kernel(k.Name); same != nil {
			same.State.Stamp = max(same.State.Stamp, k.State.Stamp)
		}
	}
}

// distributeKeys adds the keys that are live at now, of a kernel that has st's layout, to the partitions that own them.
// A key expires at most one ttl after its new partition's time or after ttlFrom, whichever is later, if there is such a time.
// Without a ttl none expires.
func distributeKeys(st *plan.Stage, from *snapshot.Kernel, now, ttlFrom ring.Time, partitions []*snapshot.Snapshot) error {
	for e := range from.Live(now) {
		index := st.PartitionOf(from.Key(e))
		s := partitions[index]
		to := s.Kernel(from.Name)
		expires := snapshot.Never
		if from := max(s.Now, ttlFrom); from > 0 {
			expires = to.Expiry(from)
		}
		if to.TTL > 0 {
			expires = min(expires, e.Expires())
		}
		if expires <= s.Now {
			continue
		}
		if to.Len() == to.MaxKeys {
			return fmt.Errorf("kernel %s would have more keys in partition %d than its max_keys, %d; raise that, or keep more partitions", to.Name, index, to.MaxKeys)
		}
		copy(to.Add(from.Key(e), expires).State(), e.State())
	}
	return nil
}
