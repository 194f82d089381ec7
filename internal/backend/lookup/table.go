// Package lookup stores the rows behind a ring.Lookup. The C++ runtime's lookup_table.h reads and updates the same bytes by the same rules.
//
// A table is one block of memory: a header, a description of each page, an index, and the pages. On a GPU the last three lie
// in segments, as [shm.LookupSegments] says. An entry is a row and then the bytes of its key. All the keys of a page have one
// length, so a key takes only its own bytes. The pages of each length are full but for the last: a delete moves the last entry
// into the gap, and an empty page can be used for any length.
//
// The index is open addressing with linear probing, at most 4/5 full. A cell is 0, or an entry's place with bits of its hash
// above it, so a search seldom reads an entry other than its own. It grows in place, to 7 bytes for each row.
package lookup

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	minPageBytes = 4096
	minCells     = 64
	keyLengths   = ring.MaxText + 1
)

// Shape is the size and first header of a table.
type Shape struct {
	Header shm.LookupHeader
	Bytes  int
}

// NewShape returns the shape of a table that has room for maxRows, whatever their keys.
func NewShape(rowBytes, maxRows int, seed uint64) (Shape, error) {
	h := newHeader(rowBytes, maxRows, seed)
	return shapeOf(h, maxRows, maxRows/perPage(&h, ring.MaxText)+min(maxRows, keyLengths))
}

func newHeader(rowBytes, maxRows int, seed uint64) shm.LookupHeader {
	h := shm.LookupHeader{Seed: seed, RowBytes: uint32(rowBytes), Cells: minCells, MaxRows: uint32(maxRows)}
	h.UnitShift = uint32(bits.TrailingZeros(uint(Alignment(rowBytes))))
	h.PageShift = uint32(bits.Len(uint(max(4*stride(&h, ring.MaxText), minPageBytes) - 1)))
	return h
}

// Alignment returns what the addresses of a table's rows are multiples of. Padding would be too large a part of a small entry.
func Alignment(rowBytes int) int {
	switch {
	case rowBytes < 8:
		return 1
	case rowBytes < 128:
		return 4
	}
	return 16
}

func shapeOf(h shm.LookupHeader, rows, pages int) (Shape, error) {
	places := uint64(pages) << (h.PageShift - h.UnitShift)
	if rows >= 1<<30 || places >= 1<<32 {
		return Shape{}, fmt.Errorf("a lookup cannot hold %d rows of %d bytes", rows, h.RowBytes)
	}
	h.PlaceMask = uint32(1<<bits.Len64(places) - 1)
	h.IndexAt = uint64(shm.Align(shm.LookupPagesAt+pages*int(unsafe.Sizeof(shm.LookupPage{})), shm.LineBytes))
	h.DataAt = h.IndexAt + uint64(shm.Align(4*int(cellsFor(uint32(rows))), shm.LineBytes))
	return Shape{h, int(h.DataAt) + pages<<h.PageShift + shm.LineBytes}, nil // keys are read by whole words
}

func cellsFor(rows uint32) uint32 { return max(uint32(uint64(rows)*7/4), minCells) }

func stride(h *shm.LookupHeader, keyBytes int) int {
	return shm.Align(int(h.RowBytes)+keyBytes, 1<<h.UnitShift)
}

func perPage(h *shm.LookupHeader, keyBytes int) int { return 1 << h.PageShift / stride(h, keyBytes) }

// Table is a lookup's rows. One goroutine may change it, or many may read it.
type Table struct {
	memory shm.Memory
	header *shm.LookupHeader
	last   *[keyLengths]uint32
	pages  []shm.LookupPage
	index  []uint32 // the cells in use
	data   []byte
	mapped bool
}

// New returns an empty table, which takes memory only as rows come. The caller must free it.
func New(s Shape) (*Table, error) {
	memory, err := reserve(s.Bytes)
	if err != nil {
		return nil, fmt.Errorf("reserving %d MiB for a lookup: %w", s.Bytes>>20, err)
	}
	t := open(memory, s.Header)
	t.mapped = true
	return t, nil
}

// Free gives back the memory of a table from [New].
func (t *Table) Free() {
	if t.mapped {
		release(t.memory)
	}
	*t = Table{}
}

func open(memory shm.Memory, h shm.LookupHeader) *Table {
	base := unsafe.Pointer(&memory[0])
	t := &Table{memory: memory, header: (*shm.LookupHeader)(base), last: (*[keyLengths]uint32)(unsafe.Add(base, shm.LookupLastAt)), data: memory[h.DataAt:]}
	t.pages = unsafe.Slice((*shm.LookupPage)(unsafe.Add(base, shm.LookupPagesAt)), len(t.data)>>h.PageShift)
	t.index = unsafe.Slice((*uint32)(unsafe.Add(base, h.IndexAt)), (h.DataAt-h.IndexAt)/4)[:h.Cells]
	*t.header = h
	return t
}

// Len returns the number of rows.
func (t *Table) Len() int { return int(t.header.Rows) }

// Memory returns the whole table, as a kernel reads it.
func (t *Table) Memory() []byte { return t.memory }

// Extent is some bytes of a table's memory.
type Extent struct{ At, Bytes int }

// Used returns what is in use of each part of the table that follows its header: its pages' descriptions, its index and its pages.
func (t *Table) Used() [shm.LookupParts]Extent {
	h := t.header
	return [...]Extent{
		{shm.LookupPagesAt, int(h.Pages) * int(unsafe.Sizeof(shm.LookupPage{}))},
		{int(h.IndexAt), 4 * int(h.Cells)},
		{int(h.DataAt), int(h.Pages) << h.PageShift},
	}
}

// words is a key as a ring.Text holds it: its length, its bytes and then zeros.
type words [keyLengths / 8]uint64

func wordsOf(key *ring.Text) *words { return (*words)(unsafe.Pointer(key)) }

func (w *words) length() int   { return int(w[0] & ring.MaxText) }
func (w *words) bytes() []byte { return (*[keyLengths]byte)(unsafe.Pointer(w))[1:][:w.length()] }

func (t *Table) hash(key *words) uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := t.header.Seed
	for _, word := range key[:key.length()/8+1] {
		h = (h ^ word) * odd
		h = (h ^ h>>32) * odd
		h ^= h >> 29
	}
	return h
}

// loadKey reads the key of the entry at an offset in the pages.
func (t *Table) loadKey(key *words, at int) {
	length := int(t.pages[at>>t.header.PageShift].KeyBytes)
	text := t.data[at+int(t.header.RowBytes)-1:] // the row's last byte stands where a Text has its length
	for i := range length/8 + 1 {
		key[i] = binary.LittleEndian.Uint64(text[8*i:])
	}
	key[length/8] &= ^uint64(0) >> (56 - length%8*8)
	key[0] = key[0]&^0xff | uint64(length)
}

func (t *Table) home(hash uint64) int { return int(hash >> 32 * uint64(len(t.index)) >> 32) }

func (t *Table) after(cell int) int {
	if cell+1 == len(t.index) {
		return 0
	}
	return cell + 1
}

func (t *Table) offsetIn(value uint32) int {
	return int(value&t.header.PlaceMask-1) << t.header.UnitShift
}

func (t *Table) valueOf(hash uint64, at int) uint32 {
	return uint32(hash)&^t.header.PlaceMask | uint32(at>>t.header.UnitShift+1)
}

func (t *Table) mayHold(value uint32, hash uint64) bool {
	return (value^uint32(hash))&^t.header.PlaceMask == 0
}

// search returns the cell that holds a key, or else the empty one that would.
func (t *Table) search(key *words, hash uint64) int {
	h, text := t.header, key.bytes()
	for cell := t.home(hash); ; cell = t.after(cell) {
		value := t.index[cell]
		if value == 0 {
			return cell
		}
		if t.mayHold(value, hash) {
			at := t.offsetIn(value)
			if int(t.pages[at>>h.PageShift].KeyBytes) == len(text) && string(t.data[at+int(h.RowBytes):][:len(text)]) == string(text) {
				return cell
			}
		}
	}
}

// Find returns the address of a key's row, or nil. It is valid until the table next changes.
func (t *Table) Find(key ring.Text) unsafe.Pointer {
	w := wordsOf(&key)
	if value := t.index[t.search(w, t.hash(w))]; value != 0 {
		return unsafe.Pointer(&t.data[t.offsetIn(value)])
	}
	return nil
}
