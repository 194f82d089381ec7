package child

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// tableMemory is the memory that one kernel's state table has been granted. The commands' lock guards it.
type tableMemory struct {
	capacity int         // entries
	indexed  int         // keys for which the index and the free list have room
	extents  []extent    // the entries, in order
	free     shm.Address // the free list
}

// extent is entries that lie side by side.
type extent struct {
	at    shm.Address
	bytes int
}

func newTableMemory(plan *shm.KernelPlan) tableMemory {
	return tableMemory{
		capacity: int(plan.Capacity), indexed: int(plan.ReservedKeys), free: plan.Free,
		extents: []extent{{plan.Entries, int(plan.ReservedKeys) * int(plan.EntryStride)}},
	}
}

// copyExtents calls move for each part of a table's saved entries, with the place of that part.
func copyExtents(extents []extent, entries []byte, move func(shm.Address, []byte) error) error {
	for _, e := range extents {
		n := min(len(entries), e.bytes)
		if err := move(e.at, entries[:n]); err != nil {
			return err
		}
		entries = entries[n:]
	}
	return nil
}

// grantMemory answers each kernel that has stopped at a new key for want of memory. An outlet calls it while it waits.
func (c *conn) grantMemory() error {
	for kernel := range c.Layout.Plans {
		asked := atomic.LoadUint64(&c.Shared.Report(c.Layout.Plans[kernel].Report).MemoryRequests)
		if asked != c.answered[kernel] {
			c.answered[kernel] = asked
			if err := c.answer(context.Background(), kernel); err != nil { // a command also ends when the kernels stop
				return err
			}
		}
	}
	return nil
}

func (c *conn) answer(ctx context.Context, kernel int) error {
	c.commands.Lock()
	defer c.commands.Unlock()
	for i := range c.lookups[kernel] {
		if request := c.lookups[kernel][i].takeRequest(c.Shared); request != (shm.LookupGrant{}) {
			return c.answerLookup(ctx, kernel, i, request)
		}
	}
	g := c.Layout.Graph
	err := g.CheckMemory(&g.Kernels[kernel], c.tables[kernel].capacity)
	if err == nil {
		err = c.grow(ctx, kernel)
	}
	switch {
	case !errors.Is(err, executor.ErrNoMemory):
		return err
	case g.Replayable:
		return g.Kernels[kernel].GrowthError(err)
	}
	_, err = c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandGrow})
	return err
}

// grow gives a table its next capacity. The caller holds the commands' lock.
func (c *conn) grow(ctx context.Context, kernel int) error {
	k, t := &c.Layout.Graph.Kernels[kernel], &c.tables[kernel]
	capacity := k.NextCapacity(t.capacity)
	growth := shm.Growth{Capacity: uint32(capacity)}
	if capacity > k.ReservedKeys() {
		entryBytes, indexed := (capacity-t.capacity)*k.EntryStride(), 0
		if capacity > t.indexed {
			indexed = executor.CeilPowerOfTwo(capacity)
		}
		indexAt := shm.Align(entryBytes, shm.LineBytes)
		freeAt := indexAt + 2*indexed*4
		at, err := c.allocate(ctx, kernel, freeAt+indexed*4)
		if err != nil {
			return err
		}
		growth.Entries, t.extents = at, append(t.extents, extent{at, entryBytes})
		if indexed > 0 {
			growth.Indexed, growth.Index, growth.Free = uint32(indexed), at+shm.Address(indexAt), at+shm.Address(freeAt)
			t.indexed, t.free = indexed, growth.Free
		}
	}
	t.capacity = capacity
	_, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandGrow, Growth: growth})
	return err
}

func (c *conn) allocate(ctx context.Context, kernel, bytes int) (shm.Address, error) {
	if c.Allocate != nil {
		return c.Allocate(ctx, bytes)
	}
	answer, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandAllocate, Words: uint64(bytes / 8)})
	if err == nil && answer.To.Offset() == 0 {
		err = fmt.Errorf("%w: the operating system refused the executor %d MiB", executor.ErrNoMemory, bytes>>20)
	}
	return answer.To, err
}
