package goexec

import (
	"hash/maphash"
	"math"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// chunkBytes is how much a key table grows at a time.
const chunkBytes = 1 << 20

// keyTable holds a kernel's state. Ticks visit keys in the order of their entries,
// so the C++ runtime's keys.h hands out and frees entries by exactly these rules.
//
// Forgetting and expiry only mark an entry. It is freed when the table next runs out of room.
type keyTable struct {
	// The index is open addressing, at most half full. A map would be slower, and grows as keys come and go.
	index  []*shm.Entry
	seed   maphash.Seed
	chunks []shm.Memory
	free   []uint32   // ascending
	recent *shm.Entry // nil, or in the index; records come in runs of one key, and a run needs no lookup

	used, limit, maxKeys uint32 // used <= limit <= maxKeys
	stride, chunkEntries uint32

	ttl, sweepGap, nextSweep ring.Time
	forgot                   bool   // since the last sweep
	forgotten                uint32 // the entries that are marked so and not yet free

	kernel   *executor.Kernel
	report   *shm.Report
	capacity uint32    // the entries that it has been granted memory for; at least those used
	askAt    ring.Time // it asks for no more before a message of this time
	mayGrow  func() bool
}

func newKeyTable(k *executor.Kernel) *keyTable {
	keys, stride := uint32(k.KeyBound()), uint32(k.EntryStride())
	return &keyTable{
		index: make([]*shm.Entry, 2*shm.FirstKeyLimit), seed: maphash.MakeSeed(),
		limit: min(keys, shm.FirstKeyLimit), maxKeys: keys,
		stride: stride, chunkEntries: min(keys, max(chunkBytes/stride, 1)),
		ttl: ring.Time(k.TTL), sweepGap: ring.Time(k.SweepGap()),
		kernel: k, capacity: uint32(k.NextCapacity(0)), askAt: math.MinInt64,
	}
}

func (t *keyTable) entry(i uint32) *shm.Entry {
	return (*shm.Entry)(unsafe.Pointer(&t.chunks[i/t.chunkEntries][i%t.chunkEntries*t.stride]))
}

const entryBytes = unsafe.Sizeof(shm.Entry{})

func stateOf(e *shm.Entry) unsafe.Pointer {
	if e == nil {
		return nil
	}
	return unsafe.Add(unsafe.Pointer(e), entryBytes)
}

func (t *keyTable) hash(key *ring.Text) uint64 {
	return maphash.Bytes(t.seed, shm.FieldOf(key)[:1+key.Len()&ring.MaxText]) // all of a long key's
}

// cell returns the place in the index that holds a key's entry, or would.
func (t *keyTable) cell(key *ring.Text) **shm.Entry {
	for at := t.hash(key); ; at++ {
		if cell := &t.index[at&uint64(len(t.index)-1)]; *cell == nil || (*cell).Key == *key {
			return cell
		}
	}
}

// reindex adds an entry that the index lacks. It compares no keys, since each comparison misses the cache.
func (t *keyTable) reindex(e *shm.Entry) {
	at, mask := t.hash(&e.Key), uint64(len(t.index)-1)
	for t.index[at&mask] != nil {
		at++
	}
	t.index[at&mask] = e
}

// findOrAdd returns a key's entry, or nil if the table is full.
func (t *keyTable) findOrAdd(key *ring.Text, now ring.Time) (e *shm.Entry, isNew bool) {
	e = t.recent
	if e == nil || e.Key != *key {
		e = *t.cell(key)
	}
	if isNew = e == nil; isNew {
		if e = t.allocate(now); e == nil {
			return nil, false
		}
		e.Key, *t.cell(key) = *key, e
	}
	t.recent = e
	return e, isNew
}

// refresh resets the state of an expired or forgotten entry, and extends its life.
func (t *keyTable) refresh(e *shm.Entry, now ring.Time) {
	if e.Expires <= now && e.Expires != 0 { // zero is an entry that was never used
		clear(unsafe.Slice((*byte)(stateOf(e)), uintptr(t.stride)-entryBytes))
	}
	e.Expires = math.MaxInt64
	if t.ttl > 0 {
		e.Expires = now + min(t.ttl, math.MaxInt64-now)
	}
}

func (t *keyTable) forget(e *shm.Entry) { e.Expires, t.forgot = math.MinInt64, true }

func (t *keyTable) allocate(now ring.Time) *shm.Entry {
	for len(t.free) == 0 && t.used == min(t.limit, t.capacity) {
		switch {
		case t.used < t.limit && now >= t.askAt:
			t.askForMemory(now)
		case t.used == t.limit && t.limit < t.maxKeys || t.forgot || t.ttl > 0 && now >= t.nextSweep:
			t.sweep(now)
		default:
			return nil
		}
	}
	switch {
	case len(t.free) > 0:
		e := t.entry(t.free[0])
		t.free = t.free[1:]
		return e
	case t.used%t.chunkEntries == 0:
		t.grow()
	}
	t.used++
	return t.entry(t.used - 1)
}

// grow adds a chunk, and returns its entries. A spare word keeps the pointer to an empty state inside it.
func (t *keyTable) grow() []byte {
	bytes := int(t.chunkEntries * t.stride)
	t.chunks = append(t.chunks, shm.Allocate(bytes+8))
	return t.chunks[len(t.chunks)-1][:bytes]
}

// sweep frees dead entries, and doubles a limit that is used up unless that gained a quarter of it.
func (t *keyTable) sweep(now ring.Time) {
	t.forgot, t.forgotten, t.nextSweep, t.recent = false, 0, now+t.sweepGap, nil
	for i := range t.used {
		if t.beat(i); t.entry(i).Expires <= now {
			t.free = append(t.free, i)
		}
	}
	if t.used == t.limit && uint32(len(t.free)) < max(t.limit/4, 1) {
		t.limit = min(2*t.limit, t.maxKeys)
	}
	switch cells := executor.CeilPowerOfTwo(2 * int(t.limit)); {
	case cells > len(t.index):
		t.index = make([]*shm.Entry, cells)
	case len(t.free) > 0:
		clear(t.index)
	default:
		return
	}
	for i := range t.used {
		t.beat(i)
		if e := t.entry(i); e.Expires > now {
			t.reindex(e)
		}
	}
}

func (t *keyTable) restore(s *executor.KernelState) {
	for rest := s.Entries; len(rest) > 0; {
		rest = rest[copy(t.grow(), rest):]
	}
	t.used, t.limit, t.free = uint32(len(s.Entries)/int(t.stride)), s.Limit, slices.Clone(s.Free)
	for t.capacity < t.used {
		t.capacity = uint32(t.kernel.NextCapacity(int(t.capacity)))
	}
	t.nextSweep, t.forgot = s.NextSweep, s.Forgot
	t.index = make([]*shm.Entry, executor.CeilPowerOfTwo(2*int(t.limit)))
	free := t.free
	for i := range t.used { // a dead entry that is not yet free is still its key's
		if len(free) > 0 && free[0] == i {
			free = free[1:]
		} else if t.reindex(t.entry(i)); t.entry(i).Expires == math.MinInt64 {
			t.forgotten++
		}
	}
}
