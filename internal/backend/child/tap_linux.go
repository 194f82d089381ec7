package child

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// TapRing reads a ring in place if the worker maps it. From a GPU's memory, the ring's writer copies the slots between its rounds.
func (c *conn) TapRing(ctx context.Context, index int) (executor.TappedRing, error) {
	placed := &c.Layout.Rings[index]
	writer := slices.IndexFunc(c.Layout.Graph.Kernels, func(k executor.Kernel) bool { return slices.Contains(k.Outputs, index) })
	// A command that is given up may still run, so none is. Each ends with the kernels, and then no more records come.
	ctx = context.WithoutCancel(ctx)
	view := executor.TappedRing{Close: func() { _ = c.setTapCell(ctx, writer, placed, placed.Untapped) }}
	switch placed.Slots.Region() {
	case shm.Shared:
		view.Ring = c.Shared.Ring(placed.RingPlan)
	case shm.Image:
		view.Ring = c.Image.Ring(placed.RingPlan)
	default:
		copied := &ringCopy{conn: c, writer: writer, placed: placed}
		copied.ring, copied.slots = placed.Allocate()
		tail, err := copied.readTail(ctx)
		if err != nil {
			return view, err
		}
		copied.ring.Publish(tail, 0)
		view.Ring, view.Fetch = copied.ring, func() { _ = copied.fetch(ctx) }
	}
	return view, c.setTapCell(ctx, writer, placed, placed.OutletCursor)
}

func (c *conn) setTapCell(ctx context.Context, writer int, r *executor.PlacedRing, cursor shm.Address) error {
	if c.Image != nil {
		c.Image.Word(r.TapCell).Store(uint64(cursor))
		return nil
	}
	c.commands.Lock()
	defer c.commands.Unlock()
	return c.copyIn(ctx, writer, r.TapCell, shm.BytesOf([]shm.Address{cursor}))
}

// ringCopy is the worker's copy of a ring that it does not map.
type ringCopy struct {
	*conn
	writer int
	placed *executor.PlacedRing
	ring   shm.Ring
	slots  []byte
}

func (r *ringCopy) read(ctx context.Context, from shm.Address, to []byte) error {
	r.commands.Lock()
	defer r.commands.Unlock()
	return r.copyOut(ctx, r.writer, from, to)
}

// readTail reads the ring's head, since its gauge may be a round behind.
func (r *ringCopy) readTail(ctx context.Context) (uint32, error) {
	var head [1]uint64
	err := r.read(ctx, r.placed.Head, shm.BytesOf(head[:]))
	return uint32(head[0]), err
}

// fetch copies the slots that are new. The tap's cursor has passed none of them, so they stay as they are.
func (r *ringCopy) fetch(ctx context.Context) error {
	tail, err := r.readTail(ctx)
	for next, _ := r.ring.Head(); err == nil && next != tail; {
		first, stride := next&r.placed.Mask, int(r.placed.Stride)
		count := min(tail-next, r.ring.Capacity()-first)
		if err = r.read(ctx, r.placed.Slots+shm.Address(int(first)*stride), r.slots[int(first)*stride:][:int(count)*stride]); err == nil {
			next += count
			r.ring.Publish(next, 0)
		}
	}
	return err
}
