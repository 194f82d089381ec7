package executor

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	defaultRingBytes = 8 << 20
	minDefaultSlots  = 4
	maxDefaultSlots  = 16384

	defaultStateBytes = 256 << 20
	minDefaultKeys    = 1024
	maxDefaultKeys    = 1 << 20

	defaultBatch     = 1024
	defaultTeamBatch = 4096 // enough to keep every block of a large GPU busy

	// A tick is cut into slices, so that a ring need not hold every key's outputs at once.
	minTickSlice  = 1024
	maxTickSlices = 64

	maxTransferBytes = 1 << 20 // copying this much takes longer than the command's round trip

	// MaxBurst is the most messages that one input can cause in a ring or a kernel.
	MaxBurst = 1 << 24
)

// KeyBound returns the most keys that k holds state for.
func (k *Kernel) KeyBound() int { return max(k.ReservedKeys(), k.GrowTo) }

// ReservedKeys returns how many keys the layout has room for. A table that grows beyond them allocates the rest.
// Before tables grew, this was the bound. Stored digests and the slices of ticks follow from it, so it must not change.
func (k *Kernel) ReservedKeys() int {
	if k.Def.State == nil {
		return 0
	}
	return cmp.Or(k.MaxKeys, min(max(defaultStateBytes/k.EntryStride(), minDefaultKeys), maxDefaultKeys))
}

// EntryStride returns the bytes that one key takes in k's state table.
func (k *Kernel) EntryStride() int {
	if k.Def.State == nil {
		return 0
	}
	return int(unsafe.Sizeof(shm.Entry{})) + shm.Align(k.Def.State.Size, 8)
}

// SweepGap returns the least time between two searches of a full table for expired keys.
// Without it, each new key at a full table would cost a pass over all the others.
func (k *Kernel) SweepGap() time.Duration { return min(k.TTL/16+1, 100*time.Millisecond) }

func (k *Kernel) tickSlice() int {
	keys := k.ReservedKeys()
	return min(keys, max(minTickSlice, (keys+maxTickSlices-1)/maxTickSlices))
}

// bursts returns the most messages that one origin can put in each ring and hand to each kernel.
func (g *Graph) bursts() (rings, kernels []int, err error) {
	rings, kernels = make([]int, len(g.Rings)), make([]int, len(g.Kernels))
	for i := range rings {
		rings[i] = 1
	}
	for i := range g.Kernels {
		k := &g.Kernels[i]
		for _, in := range k.Subscriptions() {
			kernels[i] += rings[in.Ring]
		}
		if k.Tick > 0 {
			kernels[i] += k.tickSlice()
		}
		most := kernels[i]
		for port, r := range k.Outputs {
			rings[r] = kernels[i] * min(k.Def.Outputs[port].MaxEmits, MaxBurst+1)
			most = max(most, rings[r])
		}
		if most > MaxBurst {
			return nil, nil, fmt.Errorf("one input could cause more than %d messages at kernel %s; emit fewer for each message, there or before it", MaxBurst, k.Name)
		}
	}
	return rings, kernels, nil
}

// slots returns a ring's capacity. It always holds one origin's burst: a reader
// waits for a whole origin, so anything smaller could stall for ever.
func (r *Ring) slots(burst int) int {
	fitting := min(max(defaultRingBytes/shm.Stride(r.Record.Size), minDefaultSlots), maxDefaultSlots)
	return CeilPowerOfTwo(max(cmp.Or(r.Capacity, fitting/2+1), burst))
}

// CeilPowerOfTwo returns the least power of two that is not below n.
func CeilPowerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
