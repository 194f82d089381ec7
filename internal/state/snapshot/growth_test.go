package snapshot

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Dead entries, the free list and the limit decide the order of later ticks.
func TestATableThatMayNowGrowKeepsEveryBit(t *testing.T) {
	g := graphOf(t, "struct{ A int8 }")
	s := aged(g)
	g.Kernels[0].GrowTo = 100_000_000
	k := fit(t, s, g)
	if diff := cmp.Diff(s.Kernels[0].State, k.State); diff != "" || k.MaxKeys != 100_000_000 {
		t.Errorf("its bound is %d: %s", k.MaxKeys, diff)
	}
}
