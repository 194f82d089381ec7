package executor

import (
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// largestPage is not this machine's, since a footprint must be the same everywhere.
const largestPage = 64 << 10

// TableSet is the tables region of some graphs, which also holds their models' programs. Each is in it once, however many
// kernels, stages and instances read it. The zero value is empty, and [TableSet.Layout] adds to it.
type TableSet struct {
	Bytes int
	Parts []TablePart

	OnDevice bool // the layouts are for a GPU, where lookups grow by segments and take little of the heap
	// RingsInImage puts the rings between kernels in the image, for a backend whose worker maps that. A [Tap] then reads them in place.
	RingsInImage bool
}

// TablePart is some data with its offset in the tables region. One that is large enough to be mapped starts a page.
type TablePart struct {
	At   int
	Data []byte
}

// Place returns the offset of some data, which is not empty. It adds the data unless that very memory is in the set.
func (s *TableSet) Place(data []byte) uint64 {
	for _, p := range s.Parts {
		if &p.Data[0] == &data[0] && len(p.Data) == len(data) {
			return uint64(p.At)
		}
	}
	if len(data) >= program.LeastMappedBytes {
		s.Bytes = shm.Align(s.Bytes, largestPage)
	}
	s.Parts = append(s.Parts, TablePart{s.Bytes, data})
	s.Bytes += shm.Align(len(data), shm.LineBytes)
	return uint64(s.Parts[len(s.Parts)-1].At)
}
