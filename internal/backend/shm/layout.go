// Package shm defines the memory that a worker shares with its kernels, and the worker's end of a ring.
//
// This file is the one definition of that memory. The C++ runtime's layout.h is generated from it.
package shm

import "github.com/ringbus/ringbus/ringkernel/ring"

//go:generate go test -run TestHeaderIsCurrent -update

// LineBytes keeps words that different threads write off each other's cache lines.
const LineBytes = 128

// Region is a kind of memory that an instance has.
type Region uint64

// The regions.
const (
	Shared Region = iota // the worker and the kernels both see it; it begins with a Control
	Image                // kernels only, filled in by the worker; it begins with a KernelPlan for each
	Heap                 // kernels only, zero at the start
	Tables               // kernels only read it, so partitions and stages share one
	Grown                // kernels only: what tables have grown into; an offset in it is the executor's own pointer
)

// regionShift is where an Address keeps its region.
const regionShift = 61

// Address is a region and an offset in it, so it means the same in every process and on a device.
type Address uint64

// At returns the address of an offset in r.
func (r Region) At(offset int) Address { return Address(r<<regionShift) | Address(offset) }

// Region returns the region that a is in.
func (a Address) Region() Region { return Region(a >> regionShift) }

// Offset returns a's distance from the start of its region.
func (a Address) Offset() int { return int(a & (1<<regionShift - 1)) }

// Start is the first origin and every ring's first index. Counters are 32 bits
// and wrap; starting just short of that makes every run cross the wrap at once.
const Start uint32 = 1<<32 - 100

// Slot is the head of a message in a ring. Its record follows.
type Slot struct {
	Origin uint32 // the number of the input that the message derives from
	_      uint32
	Stamp  uint64
	Now    ring.Time
	Key    ring.Text
}

// LongKeyMark is the length byte of a key that is held as its digest. Its low six bits make the runtime take all of the key's words.
const LongKeyMark = 0xff

// FaultCode says how a message failed.
type FaultCode uint32

// The ways to fail.
const (
	FaultFailed FaultCode = iota + 1 // Detail is the reason's index
	FaultIndex
	FaultDivide
	FaultShift
	FaultEmits  // Detail is the port
	FaultKeys   // the table is at its bound
	FaultMemory // the table was refused memory

	// A projection refused the record, for each schema.Problem in turn. Line is the input's index, and Detail the conversion's number.
	FaultNotWhole
	FaultOutOfRange
	FaultWrongCount

	FaultRows // a lookup is at its bound. Line is the input's index, as for a refusal; a kernel's updates count on from its inputs.

	// A lookup of vectors refused a row. Line is as for FaultRows, whose Detail is then the bound.
	FaultVectorLength // Detail is the length that rows have, or 0
	FaultVectorRange

	FaultRowMemory // a lookup needs memory. The kernel asks for it, and never reports this.

	FaultLongKey    // a handler asked for a key that does not fit in a ring.Text
	FaultLongRowKey // such a key came with an update of a lookup. Line is as for FaultRows.
)

// Fault says why a message failed.
type Fault struct {
	Code   FaultCode
	Line   uint32 // in the kernel's source; 0 if unknown
	Detail uint32
}

// Bounds is an index that is out of range, and the length that it had to be below.
type Bounds struct {
	Index    uint64
	Length   uint32
	Negative uint32 // 1 if Index is an int64 below zero
}

// FaultRecord is the record of a kernel's fault ring.
type FaultRecord struct {
	Fault  Fault
	_      uint32
	Bounds Bounds // set only for FaultIndex
}

// Tick is the record of a kernel's tick ring: a slice of its state table.
type Tick struct{ First, Count uint32 }

// What a sleeping executor waits for.
const (
	WantsInput uint32 = 1 << iota
	WantsRoom
)

// Control holds an instance's flags. No wake-up is lost: a side that will sleep sets its flag and then looks for work once
// more, and a writer publishes and then looks at the flag. Both fence in between, so one sees the other.
type Control struct {
	Doorbell       uint64 // two flags and the latest command; one word, because each poll of it may cross PCIe
	_              [LineBytes - 8]byte
	ExecutorAsleep uint32 // a futex: 0, or what the executor waits for
	_              [LineBytes - 4]byte
	OutletAsleep   uint32
	_              [LineBytes - 4]byte
	Command        Command
}

// The flags of Control.Doorbell.
const (
	DoorbellStop     uint64 = 1 << iota // every kernel returns
	DoorbellNoLinger                    // no kernel waits for a fuller round
)

// DoorbellFor returns the other bits of Control.Doorbell, which hand a command to a kernel. Commands count from 1.
func DoorbellFor(number uint32, kernel int) uint64 { return uint64(number)<<32 | uint64(kernel)<<2 }

// CommandKind says what a kernel is asked to do.
type CommandKind uint64

// The commands.
const (
	CommandDescribe CommandKind = iota // fill in the state header and the clock
	CommandCopy                        // copy whole words
	CommandRestore                     // apply the state header, and index the entries that were copied in
	CommandAllocate                    // on a CPU: map Words of memory, and set To, whose offset is 0 if that fails
	CommandGrow                        // apply the growth
	CommandResume                      // take input again: a lookup's request for memory has been answered
	CommandFind                        // look up the key at From, and set Words to one more than its entry, or to 0
)

// Command is what one kernel does for the worker between two rounds. The worker owns it until it stores Control.Doorbell,
// and the kernel from then until it stores Done.
type Command struct {
	Done        uint64 // the number of the last command that was carried out
	Kind        CommandKind
	From, To    Address
	Words       uint64
	Clock       int64 // the executor's, in nanoseconds
	StateHeader StateHeader
	Growth      Growth
}

// Growth grants a state table the memory for more keys. The zero value refuses it.
type Growth struct {
	Capacity    uint32  // the entries that it may use from now on
	Indexed     uint32  // 0, or the keys for which Index and Free have room; they replace the table's
	Entries     Address // for the added entries, if they lie beyond the reserved ones
	Index, Free Address
}

// StateHeader is a kernel's state, apart from its table's entries and its list of free entries.
type StateHeader struct {
	Stamp           uint64
	NextSweep       ring.Time
	Used, Limit     uint32
	FreeAt, FreeEnd uint32 // the part of the list that is left
	Forgot          uint64
}

// Report holds the counters that a kernel writes after each round. They guard no other data, so they need no ordering.
type Report struct {
	Rounds, Messages, Keys uint64
	Busy, Queue, Handler   uint64 // nanoseconds
	Launches, Fences       uint64
	Heartbeat              uint64 // it changes as a long round goes on
	Resident               uint64 // 1 from a launch until its lead block returns
	Entries                uint64 // used, free ones included. With ticks, it is written before the round's frontier, since the inlet relies on it.
	Ticked                 int64  // the time of the last tick that found a live key; it too is written before the frontier
	MemoryRequests         uint64 // after each, the kernel takes no input until a CommandGrow or a CommandResume
}

// RingPlan places a ring. It has one writer, which stores the head with release
// order after the slots: the tail in the low half and the frontier in the high.
// Every message of an origin before the frontier lies before the tail.
type RingPlan struct {
	Slots, Head  Address
	Mask, Stride uint32
}

// Span is some words of a slot. If CountBytes is not zero they lie in an array, and only those up to its count are in use.
type Span struct {
	First, Words        uint32
	ArrayAt, ElemBytes  uint32 // these offsets are in bytes
	CountAt, CountBytes uint32
}

// CopyPlan says what is copied of a slot: its leading words, and what is in use of each further span.
type CopyPlan struct {
	LeadingWords, SpanCount uint32
	Spans                   Address
}

// InputPlan is a kernel's end of a ring that it reads.
type InputPlan struct {
	Ring   RingPlan
	Cursor Address  // the next slot to read; the writer may reuse those before it
	Mirror Address  // for a shared ring, a copy in device memory
	Gauge  Address  // a copy of the cursor that the worker can see
	Copy   CopyPlan // to the mirror
	Lookup uint32   // the one that it feeds, if it is a ring of updates
	Direct uint32   // 1 if the mirror gets only the heads of slots, and handlers read their records from the ring
}

// OutputPlan is a kernel's end of a ring that it writes.
type OutputPlan struct {
	Ring              RingPlan
	Cursors           Address  // the Address of each reader's cursor
	Staging           Address  // MaxEmits slots for each message of a round
	Gauge             Address  // unless the ring is shared, a copy of its tail that the worker can see
	Copy              CopyPlan // from the staging area
	Readers, MaxEmits uint32
}

// KernelPlan is a kernel's run-time configuration: where its memory is, and its options.
type KernelPlan struct {
	Params     Address
	Inputs     Address // an InputPlan for each subscription, then one for ticks, then one for each ring of updates
	Lookups    Address // a LookupPlan for each lookup, which is zero if it has a file
	Probes     Address // ProbeCount LookupProbes
	ProbeCount uint64
	Outputs    Address // an OutputPlan for each port, then one for faults
	Logs       Address // a LogWriter for each call of c.Log

	Entries, Index, Free Address // the state table, for its reserved keys
	Segments             Address // a pointer to each segment of entries beyond those
	Starved              Address // a word that is 1 while the table's last request for memory stands refused
	Activity             Address // with ticks: a word for each range of entries, modulo ActivityMask + 1
	ActivityMask         uint64

	// A round's working memory.
	Work, Groups, Emitted, Sources, TickSlots Address
	Offer, Finished                           Address

	Report  Address
	Parked  Address // in event mode: a word that is 1 while the kernel runs, then what it keeps while it does not
	Flushed Address // with timestamps: when each origin in flight was flushed, by the executor's clock

	Linger        int64  // how long it waits for a full round
	FullRound     uint32 // the messages that end that wait
	MaxIterations uint32
	OriginMask    uint32
	Sequential    uint32

	TTL, SweepGap, Period          int64
	Seed                           uint64 // of the key hash, so that no sender can aim keys at one bucket
	MaxKeys, EntryStride, MaxBatch uint32
	GroupMask                      uint32
	ReservedKeys, Capacity         uint32 // the capacity is the first
	SegmentShift                   uint64 // a segment has 1 << SegmentShift entries
}

// ParkedBytes is room for a kernel that has left its device: this much for itself, and for each ring that it uses.
const ParkedBytes = 1024

// Entry is the head of a key's place in a state table. Its state follows.
type Entry struct {
	Key     ring.Text
	Expires ring.Time // the key is live before this time
}

// FirstKeyLimit is how many entries a state table uses before it first looks for ones to free.
const FirstKeyLimit = 1024

// ActivityRange is how many entries share a word of KernelPlan.Activity.
const ActivityRange = 256

// MaxSegments is the most segments that a state table has beyond its reserved keys.
const MaxSegments = 4096

// MemoryRetryGap is the time, by its messages and in nanoseconds, for which a table that was refused memory does not ask again.
const MemoryRetryGap = 1_000_000_000

// EntriesPerHeartbeat is how often a pass over a whole state table changes Report.Heartbeat.
const EntriesPerHeartbeat = 1 << 16

// Work is one message's entry in a round's work list.
type Work struct {
	Slot     uint64 // a pointer
	Stamp    uint64
	Input    uint32
	Position uint32 // how far it lies past that input's cursor
	Entry    uint32
	Group    uint32 // the round's cell for its key
	First    uint32 // the round's first message of that key
	Next     uint32 // the round's next
	Marks    uint32 // those that its call left on the entry; before the call, kForgot if the key is new
	Sibling  uint32 // the message that joined its group before it
}

// Offer is how a lead block shares a round with its helpers. It writes the rest before it releases Claims.
type Offer struct {
	Claims                       uint64 // the round's units of work in the high half, and its next unclaimed one in the low
	Messages, Chains, TileChains uint32 // for a model
	_                            uint32
}

// Group is a cell of a round's hash table of keys. It is zero between rounds.
type Group struct {
	First  uint32 // one more than the first message of its key
	Newest uint32 // one more than the last to join
}

// TableRef is a ring.Table field of a kernel's struct, with offsets in the tables region for pointers.
type TableRef struct{ Cells, Norms, Rows, Cols uint64 }
