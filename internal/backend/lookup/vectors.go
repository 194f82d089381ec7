package lookup

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A table of vectors takes the size of its rows from its first one, and again once it has been emptied. A row is the vector's
// float32 elements and then its Euclidean norm. An update holds room for the longest vector, and then its length as an int64.
// The C++ runtime's vectors.h follows this file.

const (
	// DefaultVectorBytes is the room for vectors unless both their number and their length are known.
	DefaultVectorBytes = 1 << 30

	// A search takes a page's rows at a time, so a page has many. Each length of key may leave one almost empty.
	minVectorPageBytes, maxVectorPageBytes = 512 << 10, 4 << 20
	vectorPagesWanted                      = 512
	vectorUnitShift                        = 4 // a GPU loads four elements at once

	// maxNorm keeps the dot product of a row and a unit vector within float32.
	maxNorm = 0x1p127
)

// NewVectorShape returns the shape of a table of vectors whose length is from least to most. It has room for maxRows or, if
// bounded, for as many of those as fit in [DefaultVectorBytes].
func NewVectorShape(least, most, maxRows int, bounded bool, seed uint64) (Shape, error) {
	h := shm.LookupHeader{Seed: seed, Cells: minCells, UnitShift: vectorUnitShift, RowBytes: uint32(4*most + 4)}
	h.LeastLength, h.MostLength = uint32(least), uint32(most)
	longest, maxRows := stride(&h, ring.MaxText), min(maxRows, math.MaxInt32)
	room := maxRows * longest
	if bounded {
		room = min(room, DefaultVectorBytes)
	}
	h.PageShift = uint32(bits.Len(uint(min(max(room/vectorPagesWanted, minVectorPageBytes), maxVectorPageBytes) - 1)))
	pages := (maxRows + perPage(&h, ring.MaxText) - 1) / perPage(&h, ring.MaxText)
	if bounded {
		pages = min(pages, DefaultVectorBytes>>h.PageShift)
	}
	h.FullPages, h.RowLimit = uint32(pages), uint32(maxRows)
	setVectorLength(&h, least)
	h.RowLimit = h.MaxRows
	s, err := shapeOf(h, int(h.RowLimit), pages+min(maxRows, keyLengths))
	s.Bytes += shm.SearchOverrun * longest
	return s, err
}

func setVectorLength(h *shm.LookupHeader, length int) {
	h.RowBytes = uint32(4*length + 4)
	h.MaxRows = uint32(min(int(h.RowLimit), int(h.FullPages)*perPage(h, ring.MaxText)))
}

// VectorRows returns how many saved rows of some size a table of vectors holds. That is 0 if they are no vectors that it takes.
func (s Shape) VectorRows(rowBytes int) int {
	h, length := s.Header, rowBytes/4-1
	if rowBytes%4 != 0 || length < int(h.LeastLength) || length > int(h.MostLength) {
		return 0
	}
	setVectorLength(&h, length)
	return int(h.MaxRows)
}

// HoldsVectors reports whether t is of a shape from [NewVectorShape].
func (t *Table) HoldsVectors() bool { return t.header.MostLength != 0 }

// vectorLength returns the length that vectors must have now, or 0 if the next row chooses it.
func (t *Table) vectorLength() int {
	if h := t.header; h.Rows != 0 || h.LeastLength == h.MostLength {
		return int(h.RowBytes)/4 - 1
	}
	return 0
}

// TakesLength reports whether a vector of some length can be put in the table, or be compared with its rows.
func (t *Table) TakesLength(length int64) bool {
	if want := t.vectorLength(); want != 0 {
		return length == int64(want)
	}
	return 0 < length && length <= int64(t.header.MostLength)
}

// PutVector adds or replaces a key's vector, and returns why not or the zero fault. It writes to the update.
func (t *Table) PutVector(key *ring.Text, update []byte) shm.Fault {
	h := t.header
	length := int64(binary.LittleEndian.Uint64(update[shm.Align(4*int(h.MostLength), 8):]))
	if !t.TakesLength(length) {
		return shm.Fault{Code: shm.FaultVectorLength, Detail: uint32(t.vectorLength())}
	}
	squares := 0.0
	for i := range length {
		x := float64(math.Float32frombits(binary.LittleEndian.Uint32(update[4*i:])))
		squares += x * x // the product is exact, so fusing the two changes nothing
	}
	norm := math.Sqrt(squares)
	if !(norm < maxNorm) {
		return shm.Fault{Code: shm.FaultVectorRange}
	}
	binary.LittleEndian.PutUint32(update[4*length:], math.Float32bits(float32(norm)))
	if setVectorLength(h, int(length)); !t.Put(key, update) {
		return shm.Fault{Code: shm.FaultRows, Detail: h.MaxRows}
	}
	return shm.Fault{}
}
