package executor

import (
	"bytes"
	"context"
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// At least minSweepKeys long keys are added between two sweeps, and one for each sweepBytesPerKey that the first had to copy.
const (
	minSweepKeys     = 16 << 10
	sweepBytesPerKey = 1 << 10
)

// longKeys holds the long keys of an instance's slots and entries, where kernels have only their digests.
// Kernels do not say when they drop a key, so [Inlet.SweepKeys] finds those that are still in use.
type longKeys struct {
	mu      sync.Mutex   // the inlet is the only writer, so it reads without this
	keys    shm.LongKeys // during a sweep, only those pushed since it began
	earlier shm.LongKeys // during a sweep, those from before it; nothing writes to this map

	// Only the inlet uses these.
	swept       chan shm.LongKeys // gives the earlier keys that are in use; nil unless a sweep runs
	spare       int               // how many keys may be out of use, whatever the number of entries
	sweepAbove  int               // no sweep is due with fewer keys
	recent      []byte            // records come in runs of one key, and a run is hashed once
	recentField shm.KeyField
}

func newLongKeys() *longKeys {
	return &longKeys{keys: shm.LongKeys{}, spare: minSweepKeys, sweepAbove: minSweepKeys}
}

// add returns the field that stands for a key, which is valid until the next call.
func (l *longKeys) add(key []byte) *shm.KeyField {
	field := &l.recentField
	if bytes.Equal(key, l.recent) {
		return field
	}
	field.Set(key)
	if l.recent = l.keys.Key(field); l.recent == nil {
		l.recent = bytes.Clone(key)
		l.mu.Lock()
		l.keys[field.Digest()] = l.recent
		l.mu.Unlock()
	}
	return field
}

// find is key for any goroutine.
func (l *longKeys) find(field *shm.KeyField) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.key(field)
}

func (l *longKeys) key(field *shm.KeyField) []byte {
	if key := l.keys.Key(field); key != nil {
		return key
	}
	return l.earlier.Key(field)
}

func (l *longKeys) set(keys, earlier shm.LongKeys) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys, l.earlier, l.recent = keys, earlier, nil
}

// usedBy returns the keys that a table's entries need, or nil if there are none.
func (l *longKeys) usedBy(s *KernelState, stride int) (used shm.LongKeys) {
	if len(l.keys)+len(l.earlier) == 0 {
		return nil
	}
	for field := range s.LongKeyFields(stride) {
		if used == nil {
			used = shm.LongKeys{}
		}
		used[field.Digest()] = l.key(field)
	}
	return used
}

// restore gives a new instance the keys of its states.
func (l *longKeys) restore(states []KernelState) {
	keys := shm.LongKeys{}
	for _, s := range states {
		maps.Copy(keys, s.LongKeys)
	}
	l.set(keys, nil)
	l.sweepAbove += len(keys)
}

// LongKeyFields yields the long keys that s.LongKeys must have, in the order of their entries.
// Only a record can revive a forgotten entry, and it brings its key. An expired one may still get a tick of an earlier time.
func (s *KernelState) LongKeyFields(stride int) iter.Seq[*shm.KeyField] {
	return func(yield func(*shm.KeyField) bool) {
		for rest := s.Entries; len(rest) > 0; rest = rest[stride:] {
			field := (*shm.KeyField)(rest)
			if field.IsLong() && int64(binary.LittleEndian.Uint64(rest[len(field):])) != math.MinInt64 && !yield(field) {
				return
			}
		}
	}
}

// KeySweepDue reports whether [Inlet.SweepKeys] should be called. That is once there are half as many long keys again as
// entries, so a state that only grows is never swept. It also ends a sweep that has its result.
func (in *Inlet) KeySweepDue() bool {
	l := in.longKeys
	return (l.swept != nil || len(l.keys) > l.sweepAbove) && in.reviewSweep() // inlined, since it comes before each message
}

func (in *Inlet) reviewSweep() (due bool) {
	l := in.longKeys
	if l.swept != nil {
		select {
		case used := <-l.swept:
			maps.Copy(used, l.keys)
			l.set(used, nil)
			l.swept = nil
		default:
		}
		return false
	}
	entries := 0
	for i := range in.instance.layout.Plans {
		entries += int(atomic.LoadUint64(&in.instance.shared.Report(in.instance.layout.Plans[i].Report).Entries))
	}
	l.sweepAbove = l.spare + entries + entries/2
	return len(l.keys) > l.sweepAbove
}

// SweepKeys begins to free the long keys that no kernel has state for. No origin may be in flight. It changes no result.
// It returns once it has copied the kernels' state, and another goroutine then searches the copy.
func (in *Inlet) SweepKeys(ctx context.Context) {
	l, plans := in.longKeys, in.instance.layout.Plans
	states, copied := make([]KernelState, len(plans)), 0
	for i := range plans {
		if plans[i].EntryStride == 0 {
			continue
		}
		s, err := in.instance.inspector.Save(ctx, i)
		if err != nil { // the outlet reports an executor that has died
			return
		}
		states[i].Entries, copied = s.Entries, copied+len(s.Entries)
		for _, rows := range s.Lookups {
			if rows != nil {
				copied += len(rows.Data)
			}
		}
	}
	earlier, swept := l.keys, make(chan shm.LongKeys, 1)
	l.set(shm.LongKeys{}, earlier)
	l.swept, l.spare = swept, max(minSweepKeys, copied/sweepBytesPerKey)
	go func() {
		used := shm.LongKeys{}
		for i := range states {
			for field := range states[i].LongKeyFields(int(plans[i].EntryStride)) {
				used[field.Digest()] = earlier.Key(field)
			}
		}
		swept <- used
	}()
}
