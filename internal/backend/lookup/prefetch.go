package lookup

import "github.com/ringbus/ringbus/ringkernel/ring"

// PrefetchKeys is the most keys that [Table.Prefetch] takes.
const PrefetchKeys = 32

// Prefetch brings the rows of some keys into the processor's cache. A search misses the cache twice, one after the other,
// and here the misses of all the keys overlap. Go has no prefetch instruction, so it loads in short loops, and returns
// a sum only so that the loads are not optimised away.
//
//go:noinline
func (t *Table) Prefetch(keys []*ring.Text) (sum uint32) {
	var hashes [PrefetchKeys]uint64
	var entries [PrefetchKeys]int
	for i, key := range keys {
		hashes[i] = t.hash(wordsOf(key))
	}
	sum = t.prefetchCells(hashes[:len(keys)])
	found := entries[:0]
	for _, hash := range hashes[:len(keys)] {
		for cell := t.home(hash); t.index[cell] != 0; cell = t.after(cell) {
			if t.mayHold(t.index[cell], hash) {
				found = append(found, t.offsetIn(t.index[cell]))
				break
			}
		}
	}
	data, inKey := t.data, int(t.header.RowBytes)+8
	for _, at := range found {
		sum += uint32(data[at] + data[at+inKey])
	}
	return sum
}

//go:noinline
func (t *Table) prefetchCells(hashes []uint64) (sum uint32) {
	for _, hash := range hashes {
		sum += t.index[t.home(hash)]
	}
	return sum
}
