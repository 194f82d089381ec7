package executor

import (
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/record/table"
)

// TableSet is the tables region of some graphs. Each table is in it once, however many kernels,
// stages and instances read it. The zero value is empty, and [TableSet.Layout] adds to it.
type TableSet struct {
	Bytes int
	refs  map[*table.Table]shm.TableRef
}

func (s *TableSet) place(t *table.Table) shm.TableRef {
	ref, placed := s.refs[t]
	if placed {
		return ref
	}
	reserve := func(data []byte) uint64 {
		at := s.Bytes
		s.Bytes += shm.Align(len(data), shm.LineBytes)
		return uint64(at)
	}
	ref = shm.TableRef{Cells: reserve(t.Cells), Norms: reserve(shm.BytesOf(t.Norms)), Rows: uint64(t.Rows), Cols: uint64(t.Cols)}
	if s.refs == nil {
		s.refs = map[*table.Table]shm.TableRef{}
	}
	s.refs[t] = ref
	return ref
}

// Fill writes the tables into memory of at least the set's size.
func (s *TableSet) Fill(memory []byte) {
	for t, ref := range s.refs {
		copy(memory[ref.Cells:], t.Cells)
		copy(memory[ref.Norms:], shm.BytesOf(t.Norms))
	}
}
