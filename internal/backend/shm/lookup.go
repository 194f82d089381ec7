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

	// These are set only in a table of vectors, where RowBytes and MaxRows follow from the first row.
	LeastLength, MostLength uint32
	RowLimit, FullPages     uint32 // MaxRows is the lesser of RowLimit, and the rows with the longest keys in so many pages
	_                       uint32
}

// LookupPage describes one page of a table's entries.
type LookupPage struct {
	KeyBytes uint32 // the length of each of its keys
	Entries  uint32 // 0 if the page is free
	Previous uint32 // 0, or one more than the page before it: of its key length, or in the free list
}

// Offsets from a LookupHeader.
const (
	LookupLastAt  = LineBytes           // a uint32 for each key length: 0, or one more than its last page
	LookupPagesAt = LookupLastAt + 64*4 // the LookupPages
)

// LookupPlan places a lookup that takes updates.
type LookupPlan struct {
	Table  Address
	Field  Address      // in the kernel's parameters; the kernel stores the table's offset from the tables region there
	Update Address      // room for one update, after its projection
	Rows   Address      // a copy of the number of rows that the worker can see
	Empty  LookupHeader // the table's first header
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
