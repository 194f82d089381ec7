package snapshot

import (
	"encoding/binary"
	"iter"
	"math"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Checkpoint is a running partition's state between two inputs: all that an executor needs to carry on from there.
// Only the graph that it was taken from can read it. [Capture] makes it a Snapshot, which any graph can.
type Checkpoint struct {
	Seq              uint64 // of the last log entry that it reflects; a commit stores this, and a Snapshot does not
	Now              ring.Time
	Clock, TickStamp uint64
	Kernels          []executor.KernelState // nil if they have seen nothing
}

// Snapshot is a Checkpoint that describes its own layout, so it can be stored, and read without the kernels' code.
type Snapshot struct {
	Now              ring.Time // the partition's time, which says which keys are live
	Clock, TickStamp uint64    // the ingress's last hybrid logical clock reading, and the stamp of its last tick
	Kernels          []Kernel
}

// Kernel is one kernel's state, with what it takes to read it without the kernel's code.
type Kernel struct {
	Name    string
	Layout  *Layout // nil if the kernel is stateless
	MaxKeys int
	TTL     time.Duration
	State   executor.KernelState
}

// Empty returns the snapshot of a graph whose kernels have seen nothing.
func Empty(g *executor.Graph) *Snapshot { return Capture(g, Checkpoint{}) }

// Capture returns the snapshot of a checkpoint that was taken from g. The two share their memory.
func Capture(g *executor.Graph, c Checkpoint) *Snapshot {
	s := &Snapshot{Now: c.Now, Clock: c.Clock, TickStamp: c.TickStamp, Kernels: make([]Kernel, len(g.Kernels))}
	for i := range g.Kernels {
		k := &g.Kernels[i]
		s.Kernels[i] = Kernel{Name: k.Name, Layout: layoutOf(k.Def.State), MaxKeys: k.KeyBound(), TTL: k.TTL}
		if c.Kernels != nil {
			s.Kernels[i].State = c.Kernels[i]
		} else {
			s.Kernels[i].setLimit()
		}
	}
	return s
}

// Kernel returns the kernel that has a name, or nil.
func (s *Snapshot) Kernel(name string) *Kernel {
	for i := range s.Kernels {
		if k := &s.Kernels[i]; k.Name == name {
			return k
		}
	}
	return nil
}

// Never is the expiry of a key whose kernel has no ttl.
const Never ring.Time = math.MaxInt64

// Entry is one key's state. It points into its table.
type Entry []byte

const (
	keyBytes  = ring.MaxText + 1
	headBytes = keyBytes + 8
)

// Key returns the entry's key.
func (e Entry) Key() []byte { return e[1 : 1+e[0]] }

// Expires returns the time from which the key is dead.
func (e Entry) Expires() ring.Time { return ring.Time(binary.LittleEndian.Uint64(e[keyBytes:])) }

// State returns the bytes that the kernel's layout describes, and their padding.
func (e Entry) State() []byte { return e[headBytes:] }

func (k *Kernel) stride() int {
	if k.Layout == nil {
		return headBytes
	}
	return headBytes + shm.Align(k.Layout.Size, 8)
}

// Len returns the number of entries, dead ones included.
func (k *Kernel) Len() int { return len(k.State.Entries) / k.stride() }

// Live yields the keys that have neither expired nor been forgotten, in the order that ticks visit them.
func (k *Kernel) Live(now ring.Time) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for rest, stride := k.State.Entries, k.stride(); len(rest) > 0; rest = rest[stride:] {
			if e := Entry(rest[:stride]); e.Expires() > now && !yield(e) {
				return
			}
		}
	}
}

// Add gives a key of at most [ring.MaxText] bytes the next entry, and returns it with a zero state, for
// the caller to fill before the next call. The caller keeps keys distinct, and their number within MaxKeys.
func (k *Kernel) Add(key []byte, expires ring.Time) Entry {
	at := len(k.State.Entries)
	k.State.Entries = append(k.State.Entries, make([]byte, k.stride())...)
	e := Entry(k.State.Entries[at:])
	e[0] = byte(copy(e[1:keyBytes], key))
	binary.LittleEndian.PutUint64(e[keyBytes:], uint64(expires))
	k.setLimit()
	return e
}

// setLimit gives the table the limit that it would have reached by growing.
func (k *Kernel) setLimit() {
	k.State.Limit = uint32(min(max(executor.CeilPowerOfTwo(k.Len()), shm.FirstKeyLimit), k.MaxKeys))
}

// Expiry returns when a key dies if its last input came at a given time.
func (k *Kernel) Expiry(refreshed ring.Time) ring.Time {
	if ttl := ring.Time(k.TTL); ttl > 0 && refreshed < Never-ttl {
		return refreshed + ttl
	}
	return Never
}
