package lookup

import (
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Put adds or replaces a key's row. It returns false if the key is new and the table is full.
func (t *Table) Put(key *ring.Text, row []byte) bool {
	h, w := t.header, wordsOf(key)
	t.growIndex(min(h.Rows+1, h.MaxRows))
	hash := t.hash(w)
	cell := &t.index[t.search(w, hash)]
	if *cell == 0 {
		if h.Rows == h.MaxRows {
			return false
		}
		at := t.addEntry(w.length())
		copy(t.data[at+int(h.RowBytes):], w.bytes())
		*cell = t.valueOf(hash, at)
	}
	copy(t.data[t.offsetIn(*cell):], row[:h.RowBytes])
	return true
}

// addEntry returns the offset of a new entry for a key of some length.
func (t *Table) addEntry(keyBytes int) int {
	h, last := t.header, &t.last[keyBytes]
	size := stride(h, keyBytes)
	if *last == 0 || int(t.pages[*last-1].Entries+1)*size > 1<<h.PageShift {
		page := h.FreePage
		if page != 0 {
			h.FreePage = t.pages[page-1].Previous
		} else {
			t.useHugePagesIfDue()
			h.Pages++
			page = h.Pages
		}
		t.pages[page-1], *last = shm.LookupPage{KeyBytes: uint32(keyBytes), Previous: *last}, page
	}
	page := &t.pages[*last-1]
	page.Entries++
	h.Rows++
	return int(*last-1)<<h.PageShift + int(page.Entries-1)*size
}

// Delete removes a key's row, if it has one.
func (t *Table) Delete(key *ring.Text) {
	h, w := t.header, wordsOf(key)
	cell := t.search(w, t.hash(w))
	if t.index[cell] == 0 {
		return
	}
	gap := t.offsetIn(t.index[cell])
	t.unlink(cell)

	last, size := &t.last[w.length()], stride(h, w.length())
	page := &t.pages[*last-1]
	page.Entries--
	h.Rows--
	if from := int(*last-1)<<h.PageShift + int(page.Entries)*size; from != gap {
		var moved words
		t.loadKey(&moved, from)
		hash := t.hash(&moved)
		t.index[t.search(&moved, hash)] = t.valueOf(hash, gap)
		copy(t.data[gap:], t.data[from:][:size])
	}
	if page.Entries == 0 {
		*last, page.Previous, h.FreePage = page.Previous, h.FreePage, *last
	}
}

// unlink empties a cell, and moves back each later one that a search would no longer reach. So a delete leaves no mark.
func (t *Table) unlink(empty int) {
	var key words
	for cell := t.after(empty); t.index[cell] != 0; cell = t.after(cell) {
		t.loadKey(&key, t.offsetIn(t.index[cell]))
		home := t.home(t.hash(&key))
		if reachable := empty < home && home <= cell || cell < empty && (empty < home || home <= cell); !reachable {
			t.index[empty], empty = t.index[cell], cell
		}
	}
	t.index[empty] = 0
}

// growIndex makes room in the index for a number of rows, which is at most MaxRows.
func (t *Table) growIndex(rows uint32) {
	h := t.header
	if 5*uint64(rows) <= 4*uint64(h.Cells) {
		return
	}
	h.Cells = cellsFor(rows)
	t.index = t.index[:h.Cells]
	if t.mapped {
		expectHugePages(shm.BytesOf(t.index))
		defer useHugePages(shm.BytesOf(t.index))
	}
	clear(t.index)
	for i, page := range t.pages[:h.Pages] {
		size := stride(h, int(page.KeyBytes))
		for first := 0; first < int(page.Entries); first += linkedAtOnce {
			t.link(i<<h.PageShift+first*size, size, min(int(page.Entries)-first, linkedAtOnce))
		}
	}
}

const linkedAtOnce = 32

// link indexes up to linkedAtOnce entries that lie side by side. It fetches their cells first, so that the cache misses overlap.
func (t *Table) link(at, size, count int) {
	var key words
	var hashes [linkedAtOnce]uint64
	for i := range count {
		t.loadKey(&key, at+i*size)
		hashes[i] = t.hash(&key)
		t.prefetchCell(hashes[i])
	}
	for i, hash := range hashes[:count] {
		cell := t.home(hash)
		for t.index[cell] != 0 {
			cell = t.after(cell)
		}
		t.index[cell] = t.valueOf(hash, at+i*size)
	}
}

const hugePageBytes = 2 << 20

// useHugePagesIfDue is called before a page is first used. Memory that is in use already becomes huge pages, which wastes none
// but copies it. New memory starts as huge pages once the table can waste one, and still be at most twice its keys and rows.
func (t *Table) useHugePagesIfDue() {
	used := int(t.header.Pages) << t.header.PageShift
	if !t.mapped || used%hugePageBytes != 0 {
		return
	}
	useHugePages(t.data[max(used-2*hugePageBytes, 0):used])
	if used >= 16*t.Len()+2*hugePageBytes { // 16 bytes cover a row's cells and twice its padding
		expectHugePages(t.data[used:])
	}
}
