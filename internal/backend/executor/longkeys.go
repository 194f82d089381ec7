package executor

import (
	"bytes"
	"context"
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	longKeyOverhead = 96      // about what a long key takes beside its bytes
	minSweepBytes   = 4 << 20 // of long keys that are added between two sweeps
)

// longKeys holds the long keys of an instance's slots and entries, where kernels have only their digests.
// Kernels do not say when they drop a key, so [Inlet.SweepKeys] finds those that are still in use.
type longKeys struct {
	mu   sync.Mutex // the inlet is the only writer, so it reads without this
	keys shm.LongKeys

	// Only the inlet uses these.
	added, sweepAt int    // bytes since the last sweep, and those that make the next one due
	recent         []byte // records come in runs of one key, and a run is hashed once
	recentField    shm.KeyField
}

func newLongKeys() *longKeys { return &longKeys{keys: shm.LongKeys{}, sweepAt: minSweepBytes} }

// add returns the field that stands for a key, which is valid until the next call.
func (l *longKeys) add(key []byte) *shm.KeyField {
	field := &l.recentField
	if bytes.Equal(key, l.recent) {
		return field
	}
	field.Set(key)
	if l.recent = l.keys.Key(field); l.recent == nil {
		l.recent, l.added = bytes.Clone(key), l.added+len(key)+longKeyOverhead
		l.mu.Lock()
		l.keys[field.Digest()] = l.recent
		l.mu.Unlock()
	}
	return field
}

func (l *longKeys) find(field *shm.KeyField) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keys.Key(field)
}

// usedBy returns the keys that a table's entries need, or nil if there are none.
func (l *longKeys) usedBy(s *KernelState, stride int) (used shm.LongKeys) {
	if len(l.keys) == 0 {
		return nil
	}
	for field := range s.LongKeyFields(stride) {
		if used == nil {
			used = shm.LongKeys{}
		}
		used[field.Digest()] = l.keys.Key(field)
	}
	return used
}

// reset keeps only the keys of some states. The next sweep is due once the keys have doubled,
// and later if the states are large, so that its cost for each added key is constant.
func (l *longKeys) reset(states []KernelState) {
	keys, keyBytes, stateBytes := shm.LongKeys{}, 0, 0
	for _, s := range states {
		maps.Copy(keys, s.LongKeys)
		stateBytes += len(s.Entries)
		for _, rows := range s.Lookups {
			if rows != nil {
				stateBytes += len(rows.Data)
			}
		}
	}
	for _, key := range keys {
		keyBytes += len(key) + longKeyOverhead
	}
	l.added, l.sweepAt, l.recent = 0, max(minSweepBytes, keyBytes, stateBytes/4), nil
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = keys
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

// KeySweepDue reports whether so many long keys have been pushed that [Inlet.SweepKeys] should be called.
func (in *Inlet) KeySweepDue() bool { return in.longKeys.added >= in.longKeys.sweepAt }

// SweepKeys frees the long keys that no kernel has state for. No origin may be in flight. It changes no result.
func (in *Inlet) SweepKeys(ctx context.Context) {
	if states, err := in.save(ctx); err == nil {
		in.longKeys.reset(states)
	} else { // the outlet reports an executor that has died
		in.longKeys.added = 0
	}
}
