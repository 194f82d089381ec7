package executor

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// KernelState is all that one kernel carries from one origin to the next. It means the same on every backend.
type KernelState struct {
	Stamp uint64 // the kernel's clock

	// Entries is the used part of the state table, dead entries included, since ticks go by their order.
	// Each takes Kernel.EntryStride bytes: a shm.Entry, then the state.
	Entries []byte
	Free    []uint32 // the entries that new keys get next, ascending
	Limit   uint32   // how many may be used before the next sweep; at least those used, at most Kernel.KeyBound

	// LongKeys has the keys for which [KernelState.LongKeyFields] hold digests. Engines neither see nor fill it.
	LongKeys shm.LongKeys `json:"-"`

	NextSweep ring.Time
	Forgot    bool // since the last sweep

	// Lookups is nil, or has the rows of each of Kernel.Lookups. Those are nil for a lookup that has a file, or whose rows were not kept.
	Lookups []*lookup.Rows `json:",omitempty"` // so that the digest of a saved layout stays as it was
}

// Save returns a copy of each kernel's state. The kernels stay where they are.
//
// The inlet's goroutine calls it, once every origin that it pushed has been released; that may be after
// [Inlet.End]. It fails if the executor has died or was stopped. [Inlet.NextTick] says how ticks carry on.
func (inst *Instance) Save(ctx context.Context) ([]KernelState, error) {
	if inFlight := inst.Inlet.inFlight(); inFlight != 0 {
		return nil, fmt.Errorf("state cannot be saved while %d inputs are in flight", inFlight)
	}
	states := make([]KernelState, len(inst.layout.Plans))
	for i := range states {
		var err error
		if states[i], err = inst.inspector.Save(ctx, i); err != nil {
			return nil, fmt.Errorf("saving the state of kernel %s: %w", inst.layout.Graph.Kernels[i].Name, err)
		}
		states[i].LongKeys = inst.Inlet.longKeys.usedBy(&states[i], int(inst.layout.Plans[i].EntryStride))
	}
	return states, nil
}

// Restore makes a new instance carry on as the one that was saved would, whatever their backends.
// A zero state is empty, and a zero Limit picks one that fits. The states are copied.
//
// The inlet's goroutine calls it once, before the first push. States that it refuses leave the instance as it was.
func (inst *Instance) Restore(ctx context.Context, states []KernelState) error {
	kernels := inst.layout.Graph.Kernels
	if inst.restored || inst.Inlet.origin != shm.Start {
		return errors.New("only a new partition can be restored")
	}
	if len(states) != len(kernels) {
		return fmt.Errorf("there is state for %d kernels, and the stage has %d", len(states), len(kernels))
	}
	for i := range states {
		if err := kernels[i].check(&states[i]); err != nil {
			return fmt.Errorf("the state of kernel %s cannot be restored: %w", kernels[i].Name, err)
		}
	}
	inst.restored = true
	inst.Inlet.longKeys.restore(states)
	for i, s := range states {
		if k := &kernels[i]; s.Limit == 0 && k.Def.State != nil {
			s.Limit = uint32(min(max(CeilPowerOfTwo(len(s.Entries)/k.EntryStride()), shm.FirstKeyLimit), k.KeyBound()))
		}
		if err := inst.inspector.Restore(ctx, i, s); err != nil {
			return fmt.Errorf("restoring the state of kernel %s: %w", kernels[i].Name, err)
		}
	}
	return nil
}

// check refuses what would make a table overrun its memory, or answer differently on two backends.
func (k *Kernel) check(s *KernelState) error {
	if err := k.checkLookups(s.Lookups); err != nil {
		return err
	}
	stride := k.EntryStride()
	if stride == 0 {
		if len(s.Entries) > 0 || len(s.Free) > 0 || s.Limit > 0 {
			return errors.New("it has keys, and the kernel keeps no state")
		}
		return nil
	}
	switch used, limit := len(s.Entries)/stride, int(s.Limit); {
	case len(s.Entries)%stride != 0:
		return fmt.Errorf("its %d bytes are not whole entries of %d", len(s.Entries), stride)
	case used > k.KeyBound():
		return fmt.Errorf("it has %d keys, and max_keys is %d; raise max_keys", used, k.KeyBound())
	case limit != 0 && (limit < used || limit > k.KeyBound()):
		return fmt.Errorf("its limit of %d is not between its %d entries and max_keys, %d", limit, used, k.KeyBound())
	}
	for field := range s.LongKeyFields(stride) {
		if s.LongKeys.Key(field) == nil {
			return errors.New("it lacks the long key of an entry")
		}
	}
	return s.checkEntries(stride)
}

func (s *KernelState) checkEntries(stride int) error {
	const keyBytes = unsafe.Sizeof(ring.Text{})
	used, free, seed := len(s.Entries)/stride, s.Free, maphash.MakeSeed()
	seen := make([]uint64, CeilPowerOfTwo(2*used)) // part of a hash, and one more than an entry: a map would be several times slower
	for i := range used {
		var e shm.Entry
		head := shm.BytesOf(unsafe.Slice(&e, 1))
		copy(head, s.Entries[i*stride:])
		if len(free) > 0 && int(free[0]) == i {
			if free = free[1:]; e.Expires == math.MaxInt64 {
				return fmt.Errorf("entry %d is both free and live", i)
			}
			continue
		}
		var zeros [keyBytes]byte
		key, end := head[:keyBytes], 1+int(head[0])
		if head[0] == shm.LongKeyMark {
			end = 1 + len(shm.KeyDigest{})
		}
		if end > len(key) || string(key[end:]) != string(zeros[end:]) {
			return fmt.Errorf("the key of entry %d is malformed", i)
		}
		hash := maphash.Bytes(seed, key[:end])
		for at := hash; ; at++ {
			cell := &seen[at&uint64(len(seen)-1)]
			if *cell == 0 {
				*cell = hash>>32<<32 | uint64(i+1)
				break
			}
			if *cell>>32 == hash>>32 && string(s.Entries[int(uint32(*cell)-1)*stride:][:keyBytes]) == string(key) {
				return fmt.Errorf("the key of entry %d is in it twice", i)
			}
		}
	}
	if len(free) > 0 {
		return fmt.Errorf("its free entry %d is out of order or beyond its %d entries", free[0], used)
	}
	return nil
}
