package admin

import (
	"fmt"
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// repartition fits a stage's stored partitions to its code, and gives each key to the partition that now owns it.
// The kernels named in leaveOut start with no keys.
func repartition(st *plan.Stage, old []*snapshot.Snapshot, leaveOut []string) ([]*snapshot.Snapshot, error) {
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
		kept := *s
		kept.Kernels = slices.DeleteFunc(slices.Clone(s.Kernels), func(k snapshot.Kernel) bool { return slices.Contains(leaveOut, k.Name) })
		migrated, err := kept.Migrate(unbounded)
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
// A key expires at most one ttl after its new partition's time or after ttlFrom, whichever is later. Without a ttl none expires.
func distributeKeys(st *plan.Stage, from *snapshot.Kernel, now, ttlFrom ring.Time, partitions []*snapshot.Snapshot) error {
	for e := range from.Live(now) {
		index := st.PartitionOf(e.Key())
		s := partitions[index]
		to := s.Kernel(from.Name)
		expires := to.Expiry(max(s.Now, ttlFrom))
		if to.TTL > 0 {
			expires = min(expires, e.Expires())
		}
		if expires <= s.Now {
			continue
		}
		if to.Len() == to.MaxKeys {
			return fmt.Errorf("kernel %s would have more keys in partition %d than its max_keys, %d; raise that, or keep more partitions", to.Name, index, to.MaxKeys)
		}
		copy(to.Add(e.Key(), expires).State(), e.State())
	}
	return nil
}
