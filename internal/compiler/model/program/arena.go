package program

import (
	"math"
	"slices"
)

// layOutArena gives each computed buffer a position in the arena, where it stays from its first step to its last.
func layOutArena(nodes []node, failure Tensor) (positions map[*buffer]uint32, arenaBytes int) {
	lastRead := map[*buffer]int{}
	for i, n := range nodes {
		for _, w := range n.operands {
			lastRead[w.buffer] = i
		}
	}
	lastRead[failure.buffer] = len(nodes)
	positions = map[*buffer]uint32{}
	free, freedAfter := freeList{{0, math.MaxInt}}, make([][]span, len(nodes)+1)
	for i, n := range nodes {
		for _, w := range n.operands {
			if _, written := positions[w.buffer]; w.Valid() && !w.IsConstant() && !written {
				Failf("an input of %s is given no value", w.Tensor)
			}
		}
		if _, placed := positions[n.out.buffer]; n.out.Valid() && !placed {
			taken, last := free.take(roundUp(n.out.buffer.bytes, 8)), lastRead[n.out.buffer]
			if arenaBytes = max(arenaBytes, taken.end); arenaBytes > MaxArenaBytes {
				Failf("its tensors take more than the %d MiB that one record may use", MaxArenaBytes>>20)
			}
			positions[n.out.buffer], freedAfter[last] = uint32(taken.at/4), append(freedAfter[last], taken)
		}
		for _, s := range freedAfter[i] { // only now, since a step's result must not overlap its operands
			free.release(s)
		}
	}
	return positions, arenaBytes
}

// span is some bytes of the arena.
type span struct{ at, end int }

// freeList is the spans that are not in use, ascending. No two adjoin, and the last is endless.
type freeList []span

// take returns the lowest free span of a size.
func (f *freeList) take(bytes int) span {
	i := slices.IndexFunc(*f, func(s span) bool { return s.end-s.at >= bytes })
	gap := &(*f)[i]
	taken := span{gap.at, gap.at + bytes}
	if gap.at = taken.end; gap.at == gap.end {
		*f = slices.Delete(*f, i, i+1)
	}
	return taken
}

// release frees a span, and joins it to the free ones that it adjoins.
func (f *freeList) release(s span) {
	list := *f
	after, _ := slices.BinarySearchFunc(list, s.at, func(gap span, at int) int { return gap.at - at })
	first := after
	if first > 0 && list[first-1].end == s.at {
		first, s.at = first-1, list[first-1].at
	}
	if list[after].at == s.end {
		after, s.end = after+1, list[after].end
	}
	*f = slices.Replace(list, first, after, s)
}
