package executor

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// A state table's capacity is how many of its entries have been granted memory. It rises in steps as keys come, up to
// Kernel.KeyBound. It changes no result, and is not saved, unless a step is refused because the machine's memory is spent.
const (
	minStepBytes = 4 << 20
	maxStepBytes = 64 << 20

	// indexBytesPerKey covers the index and the free list of a table that has just outgrown them, with all their earlier copies.
	indexBytesPerKey = 48

	// spareBytes is what a table leaves for the rest of the worker, at least.
	spareBytes = 16 << 20
)

// MaxKeyBound is the most keys in any table. Its index, with two cells for each, is numbered in 32 bits.
const MaxKeyBound = 1 << 30

// ErrNoMemory says that a state table was refused the memory for more keys.
var ErrNoMemory = errors.New("there is no memory left for more keys")

// GrowBy lets k's table grow beyond its reserved keys, by as many as fit in some bytes.
func (k *Kernel) GrowBy(bytes int64) {
	reserved := int64(k.ReservedKeys())
	more := (bytes - reserved*indexBytesPerKey) / int64(k.EntryStride()+indexBytesPerKey)
	k.GrowTo = int(min(reserved+max(more, 0), MaxKeyBound))
}

// Grows reports whether k's table may hold more than its reserved keys.
func (k *Kernel) Grows() bool { return k.GrowTo > k.ReservedKeys() }

// SegmentKeys returns the entries in each segment of the table beyond its reserved keys. It is a power of two.
func (k *Kernel) SegmentKeys() int {
	return CeilPowerOfTwo((k.KeyBound() - k.ReservedKeys() + shm.MaxSegments - 1) / shm.MaxSegments)
}

// NextCapacity returns the capacity that follows one, or the first if that is zero.
// Its steps include the reserved keys, and beyond those they are whole segments.
func (k *Kernel) NextCapacity(capacity int) int {
	stride, reserved := max(k.EntryStride(), 1), k.ReservedKeys()
	step := max(min(capacity/8, maxStepBytes/stride), 1)
	if capacity < reserved {
		return min(capacity+max(step, minStepBytes/stride), reserved)
	}
	return min(capacity+shm.Align(step, k.SegmentKeys()), k.KeyBound())
}

// CheckMemory returns an error that matches [ErrNoMemory] unless the machine has room for the next capacity of k's table.
// An operating system that overcommits refuses no allocation, and kills the worker later, with the state of every key.
func (g *Graph) CheckMemory(k *Kernel, capacity int) error {
	next, stride := k.NextCapacity(capacity), int64(k.EntryStride())
	need := spareBytes + int64(next-capacity)*stride
	if next > k.ReservedKeys() {
		need += int64(next) * stride // saving a table copies it
	}
	available := g.AvailableMemory
	if available == nil {
		available = availableMemory
	}
	if available() >= need {
		return nil
	}
	releaseGarbage()
	if left := available(); left < need {
		return fmt.Errorf("%w: the machine or its container has %d MiB free, and the table needs %d MiB to grow and be saved", ErrNoMemory, left>>20, need>>20)
	}
	return nil
}

var lastRelease struct {
	sync.Mutex
	at time.Time
}

// releaseGarbage gives Go's garbage, such as an old snapshot, back to the operating system, at most once a second.
func releaseGarbage() {
	lastRelease.Lock()
	defer lastRelease.Unlock()
	if time.Since(lastRelease.at) >= time.Second {
		debug.FreeOSMemory()
		lastRelease.at = time.Now()
	}
}

// GrowthError adds the kernel and the way out to the cause for which its table could not grow.
func (k *Kernel) GrowthError(cause error) error {
	return fmt.Errorf("kernel %s: %w; %s", k.Name, cause, k.roomAdvice("add memory, run fewer partitions here,"))
}
