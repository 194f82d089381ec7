package snapshot

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
)

// SameKernels reports that any state of some kernels fits others, since each that has state or lookups is there unchanged, or with more room.
func SameKernels(from, to []Kernel) bool {
	return !slices.ContainsFunc(from, func(k Kernel) bool {
		return (k.Layout != nil || k.Lookups != nil) && !slices.ContainsFunc(to, func(other Kernel) bool {
			return other.Name == k.Name && other.MaxKeys >= k.MaxKeys && reflect.DeepEqual(other.Layout, k.Layout) && reflect.DeepEqual(other.Lookups, k.Lookups)
		})
	})
}

// Fits returns the refusal of [Snapshot.Migrate] for kernels that another process has described, as [Empty] does.
func (s *Snapshot) Fits(kernels []Kernel) error {
	to := &Snapshot{Kernels: slices.Clone(kernels)}
	for _, k := range kernels {
		var err error
		if k.Layout != nil {
			err = k.Layout.check()
		}
		for _, l := range k.Lookups {
			err = cmp.Or(err, l.Layout.check())
		}
		if err != nil {
			return fmt.Errorf("kernel %s: %w", k.Name, err)
		}
	}
	return s.migrateInto(to, func(_, _ *Kernel) bool { return false })
}
