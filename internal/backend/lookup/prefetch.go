package lookup

import (
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A search misses the cache twice, one after the other: for its cell, and then for its row.
// So the cell is fetched cellsAhead keys before the search, and the row rowsAhead keys before.
const cellsAhead, rowsAhead = 16, 8

// Prefetcher brings the rows of a queue's next keys into the processor's cache, while earlier keys are handled.
type Prefetcher struct {
	cells, rows uint32 // the first positions in the queue for which each is not yet fetched
	hashes      [cellsAhead]uint64
}

// Advance is called before the key at the position next is handled. The queue ends before tail.
func (p *Prefetcher) Advance(t *Table, next, tail uint32, keyAt func(position uint32) *ring.Text) {
	if p.rows-next > rowsAhead { // it has not been called for the keys before
		p.cells, p.rows = next, next
	}
	for ; p.cells-next < min(tail-next, cellsAhead); p.cells++ {
		hash := t.hash(wordsOf(keyAt(p.cells)))
		p.hashes[p.cells%cellsAhead] = hash
		t.prefetchCell(hash)
	}
	for ; p.rows-next < min(tail-next, rowsAhead); p.rows++ {
		t.prefetchRow(p.hashes[p.rows%cellsAhead])
	}
}

func (t *Table) prefetchCell(hash uint64) {
	cell := unsafe.Pointer(&t.index[t.home(hash)])
	prefetch(cell, cell)
}

func (t *Table) prefetchRow(hash uint64) {
	for cell := t.home(hash); t.index[cell] != 0; cell = t.after(cell) {
		if t.mayHold(t.index[cell], hash) {
			at := t.offsetIn(t.index[cell])
			prefetch(unsafe.Pointer(&t.data[at]), unsafe.Pointer(&t.data[at+int(t.header.RowBytes)+8]))
			return
		}
	}
}
