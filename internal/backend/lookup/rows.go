package lookup

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Rows is a list of keys and rows, as a lookup is saved or read from a file.
type Rows struct {
	RowBytes int
	Count    int
	Data     []byte // for each, a byte with the length of its key, the key and the row
}

// Add appends a key of at most [ring.MaxText] bytes, and returns its zero row for the caller to fill before the next call.
func (r *Rows) Add(key []byte) []byte {
	r.Data = append(append(append(r.Data, byte(len(key))), key...), make([]byte, r.RowBytes)...)
	r.Count++
	return r.Data[len(r.Data)-r.RowBytes:]
}

// All yields each key and its row. Rows that were read from outside must have passed [Rows.Check].
func (r *Rows) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, row []byte) bool) {
		for rest := r.Data; len(rest) > 0; {
			end := 1 + int(rest[0])
			if !yield(rest[1:end], rest[end:end+r.RowBytes]) {
				return
			}
			rest = rest[end+r.RowBytes:]
		}
	}
}

// Check returns an error unless Data holds exactly Count keys and rows.
func (r *Rows) Check() error {
	at, count := 0, 0
	for ; at < len(r.Data) && r.Data[at] <= ring.MaxText; count++ {
		at += 1 + int(r.Data[at]) + r.RowBytes
	}
	if at != len(r.Data) || count != r.Count {
		return errors.New("its rows are malformed")
	}
	return nil
}

// DuplicateError says that a list has two rows for one key.
type DuplicateError struct {
	Key   string
	Index int // of the second, from 0
}

func (e *DuplicateError) Error() string { return fmt.Sprintf("the key %q has two rows", e.Key) }

// Build returns a read-only table of just the size that the rows need. Equal lists give equal memory. It need not be freed.
// If a key repeats, the error is a [*DuplicateError].
func Build(rows *Rows) (*Table, error) {
	h := newHeader(rows.RowBytes, rows.Count, 0) // no sender can add a key, so the seed is no secret
	var counts [keyLengths]int
	for key := range rows.All() {
		counts[len(key)]++
	}
	pages := 0
	for length, count := range counts {
		pages += (count + perPage(&h, length) - 1) / perPage(&h, length)
	}
	s, err := shapeOf(h, rows.Count, pages)
	if err != nil {
		return nil, err
	}
	t := open(shm.Allocate(s.Bytes), s.Header)
	return t, t.Load(rows)
}

// Load fills an empty table that has room for the rows.
func (t *Table) Load(rows *Rows) error {
	if t.HoldsVectors() && rows.Count > 0 {
		setVectorLength(t.header, rows.RowBytes/4-1)
	}
	t.growIndex(uint32(rows.Count))
	for key, row := range rows.All() {
		before, text := t.Len(), ring.TextOf(string(key))
		if t.Put(&text, row); t.Len() == before {
			return &DuplicateError{string(key), before}
		}
	}
	return nil
}

// All yields each key and its row, in an order that follows from the updates alone: by the key's length, and then by its place.
// So it is the same on every backend, and [Table.Load] keeps it. It does not read the index.
func (t *Table) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, row []byte) bool) {
		var pages []int
		for length, last := range t.last {
			for pages = pages[:0]; last != 0; last = t.pages[last-1].Previous {
				pages = append(pages, int(last-1))
			}
			rowBytes, size := int(t.header.RowBytes), stride(t.header, length)
			for _, page := range slices.Backward(pages) {
				for i := range int(t.pages[page].Entries) {
					entry := t.data[page<<t.header.PageShift+i*size:]
					if !yield(entry[rowBytes:rowBytes+length], entry[:rowBytes]) {
						return
					}
				}
			}
		}
	}
}

// Rows returns a copy of all the rows, in the order of [Table.All].
func (t *Table) Rows() *Rows {
	rows, bytes := &Rows{RowBytes: int(t.header.RowBytes)}, 0
	if t.HoldsVectors() && t.Len() == 0 { // the length of its last row means nothing now
		rows.RowBytes = 4*int(t.header.LeastLength) + 4
	}
	for _, page := range t.pages[:t.header.Pages] {
		bytes += int(page.Entries) * (1 + int(page.KeyBytes) + rows.RowBytes)
	}
	rows.Data = make([]byte, 0, bytes)
	for key, row := range t.All() {
		copy(rows.Add(key), row)
	}
	return rows
}
