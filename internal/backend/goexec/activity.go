package goexec

import (
	"math"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	activityRangeBytes = 16 << 10
	activityCells      = 8192
)

// activity lets a tick pass over ranges of a table that hold no live key. Every live key gets a call in each tick, so a range
// has none if it has had no call since the last whole tick began. Ranges may share a cell, which only makes a tick look at more.
// They go by address, since a lookup does not give an entry's number.
type activity struct {
	lastCall    [activityCells]uint64 // the tick that was the latest then
	tick, since uint64                // ticks count from 1; since is the last whole one before this
	at          ring.Time
	partial     bool // a slice of this tick was skipped
}

func newActivity() *activity { return &activity{at: math.MinInt64} }

func (a *activity) noteSlice(at ring.Time, slice *shm.Tick) {
	if at != a.at {
		if !a.partial {
			a.since = a.tick
		}
		a.tick, a.at, a.partial = a.tick+1, at, false
	}
	a.partial = a.partial || slice.Count == 0
}

func (a *activity) cell(e *shm.Entry) *uint64 {
	return &a.lastCall[uintptr(unsafe.Pointer(e))/activityRangeBytes%activityCells]
}

func (a *activity) noteCall(e *shm.Entry)       { *a.cell(e) = a.tick }
func (a *activity) mayBeLive(e *shm.Entry) bool { return *a.cell(e) >= a.since }

// restOfRange returns how many entries follow the ith in its range and its chunk.
func (t *keyTable) restOfRange(i uint32) uint32 {
	bytes := activityRangeBytes - 1 - uint32(uintptr(unsafe.Pointer(t.entry(i)))%activityRangeBytes)
	return min(bytes/t.stride, t.chunkEntries-1-i%t.chunkEntries)
}
