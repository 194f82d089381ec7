// Package executor is the boundary between a worker and the place where its kernels run.
//
// A [Graph] says what to run. A [Backend] starts it and returns an [Instance],
// whose [Inlet] takes records in and whose [Outlet] gives results back, in one
// order that is the same on every backend.
package executor

import (
	"time"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
)

// Graph is a stage's kernels and the rings between them.
type Graph struct {
	Kernels []Kernel // a publisher stands before its subscribers
	Rings   []Ring   // one that no kernel writes is written by the inlet
	Code    Code     // needed by every backend but go

	// Replayable says that a replay must repeat every result, so none may depend on the machine.
	// A table that is refused memory then ends the executor, where otherwise it refuses the key.
	Replayable bool
	// Backfills says that time may move much faster than the clock, so a tick has slices only for the entries in use.
	// Otherwise it has them for all the reserved entries too, as the positions in stored logs assume. It changes only origins.
	Backfills bool
	// AvailableMemory returns the bytes that state tables may still take. If it is nil, the operating system is asked.
	AvailableMemory func() int64
}

// Ring is a queue with one writer.
type Ring struct {
	Record   *schema.Type
	Egress   bool // the outlet reads it
	Capacity int  // the least number of slots; 0 picks one from the record's size

	// Trimmed says that an array's elements beyond its count need not be copied. Either the inlet
	// writes the ring and leaves them zero, or only the outlet reads it and takes no notice of them.
	Trimmed bool
}

// Kernel is one use of a kernel in a pipeline.
type Kernel struct {
	Name    string
	Def     *lang.Kernel
	Params  []byte         // the kernel's struct, Def.Size long, with only its parameters set
	Tables  []*table.Table // one for each of Def.Tables
	Inputs  []Input        // messages of equal origin and stamp are taken in this order
	Outputs []int          // the ring of each of Def.Outputs

	// Updates feed the Lookups that have no file. A record, projected to the lookup's Update type, puts or deletes the row of its key.
	// An origin's updates all take effect before its records reach the handlers.
	Lookups []Lookup // one for each of Def.Lookups
	Updates []Input

	MaxKeys  int           // the keys for which memory is reserved; 0 picks a number from the state's size
	GrowTo   int           // if it is more than that, the most keys
	MaxBatch int           // the most messages in a round; 0 picks one from their size
	TTL      time.Duration // 0 keeps keys for ever
	Tick     time.Duration // set exactly when Def has a Tick method

	// Options are the directive's and the pipeline's together. The plan has applied their MaxBatch and queues.
	Options    lang.Options
	CUDASource string // the text of Options.CUDA
}

// Input subscribes one of a kernel's ports to a ring.
type Input struct {
	Ring       int
	Port       int // an index into Def.Inputs or, for an update, Def.Lookups
	Projection schema.Projection
}

// Code is a graph's kernels in C++, as runtime/context.h in package devicert specifies.
type Code struct {
	Source       string
	ScratchBytes []int // what one team of each kernel needs

	// The same for a GPU, if that differs: with hand-written handlers, or with models.
	DeviceSource       string
	DeviceScratchBytes []int
	DeviceArenaBytes   []int // the part of that for a model's arenas, which has room for a larger program
}

// ForDevice returns the code that a GPU runs.
func (c Code) ForDevice() Code {
	if c.DeviceSource == "" {
		return c
	}
	return Code{Source: c.DeviceSource, ScratchBytes: c.DeviceScratchBytes}
}
