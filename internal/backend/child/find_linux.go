package child

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// FindKey has the kernel look the key up in its index, and then copies that entry alone.
func (c *conn) FindKey(ctx context.Context, kernel int, key *ring.Text) ([]byte, error) {
	c.commands.Lock()
	defer c.commands.Unlock()
	if err := c.awaitCommand(ctx); err != nil { // one that was given up on may still use the transfer buffer
		return nil, err
	}
	copy(c.transfer, shm.FieldOf(key)[:])
	answer, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandFind, From: c.Layout.Transfer})
	if err != nil || answer.Words == 0 {
		return nil, err
	}
	entry := make([]byte, c.Layout.Plans[kernel].EntryStride)
	offset, extents := int(answer.Words-1)*len(entry), c.tables[kernel].extents
	for ; offset >= extents[0].bytes; extents = extents[1:] {
		offset -= extents[0].bytes
	}
	return entry, c.copyOut(ctx, kernel, extents[0].at+shm.Address(offset), entry)
}
