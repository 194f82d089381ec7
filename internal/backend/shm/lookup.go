package shm

// LookupHeader starts the memory of a lookup's table, which package lookup explains. A LookupPage for each page follows
// at LookupPagesAt. The table holds only offsets, so it means the same wherever it is copied.
type LookupHeader struct {
	Seed            uint64 // of the key hash
	IndexAt, DataAt uint64 // from the start of the header
	RowBytes        uint32
	UnitShift       uint32 // entries lie at multiples of 1 << UnitShift
	PageShift       uint32 // a page has 1 << PageShift bytes
	PlaceMask       uint32 // the bits of a cell that hold its entry's place
	Cells           uint32 // in the index
	Rows, MaxRows   uint32
	Pages           uint32 // those that have ever been used
	FreePage        uint32 // 0, or one more than the first page of the free list
	Segmented       uint32 // 1 on a GPU for a table that takes updates: LookupSegments lies at LookupPagesAt, and places its parts

	// These are set only in a table of vectors, where RowBytes and MaxRows follow from the first row.
	LeastLength, MostLength uint32
	RowLimit, FullPages     uint32 // MaxRows is the lesser of RowLimit, and the rows with the longest keys in so many pages
}

// LookupPage describes one page of a table's entries.
type LookupPage struct {
	KeyBytes uint32 // the length of each of its keys
	Entries  uint32 // 0 if the page is free
	Previous uint32 // 0, or one more than the page before it: of its key length, or in the free list
	_        uint32 // so that none lies across two segments
}

// The parts of a table, which each grow at their end.
const (
	LookupPages = iota // the LookupPages
	LookupIndex
	LookupData
	LookupParts
)

// A GPU can neither reserve memory without taking it, nor free any while kernels are resident. So there each part grows by
// segments, whose sizes are powers of two. The first 2 << LookupStepShift have 1 << LookupSegmentShift bytes, or one page if
// that is more. Then the size doubles after every 1 << LookupStepShift, so the last is at most a sixteenth of those before it.
const (
	LookupSegmentShift = 14
	LookupStepShift    = 4
	LookupMaxSegments  = 304 // they hold 64 GiB, and no part is larger
)

// SegmentBytes returns the size of one of a part's segments. LookupTable::address_of follows it.
func (h *LookupHeader) SegmentBytes(part, segment int) int {
	shift := LookupSegmentShift
	if part == LookupData {
		shift = max(shift, int(h.PageShift))
	}
	return 1 << (shift + max(segment>>LookupStepShift-1, 0))
}

// LookupGrant is the memory that a segmented table has, or asks for.
type LookupGrant struct {
	Bytes [LookupParts]uint64
}

// LookupSegments places the parts of a segmented table. After the first launch, only the worker's commands change it.
type LookupSegments struct {
	FirstCells [1 << LookupSegmentShift / 4]uint32 // the index's first segment, since even an empty table is searched
	Granted    LookupGrant
	Pointers   [LookupParts * LookupMaxSegments]uint64 // by part, then by segment
}

// Offsets from a LookupHeader.
const (
	LookupLastAt  = LineBytes           // a uint32 for each key length: 0, or one more than its last page
	LookupPagesAt = LookupLastAt + 64*4 // the LookupPages
)

// LookupPlan places a lookup that takes updates.
type LookupPlan struct {
	Table   Address
	Field   Address      // in the kernel's parameters; the kernel stores the table's offset from the tables region there
	Update  Address      // room for one update, after its projection
	Rows    Address      // a copy of the number of rows that the worker can see
	Request Address      // if it is segmented, a shared LookupGrant: zero, or what the latest of Report.MemoryRequests is for
	Empty   LookupHeader // the table's first header
}

// LookupProbe says that the handler of an input is likely to look up a key that is in the message's slot.
type LookupProbe struct {
	Input   uint32
	FieldAt uint32 // of the lookup, in the kernel's parameters
	KeyAt   uint32 // from the start of the slot
}

// SearchOverrun is how many vectors a search may score at once, and so read beyond the last.
const SearchOverrun = 16

// LeastPrefetchedRows is the size from which a table is too large for the processor's nearer caches.
const LeastPrefetchedRows = 1 << 14
