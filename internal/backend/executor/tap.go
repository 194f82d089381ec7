package executor

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// TappedRing is the worker's view of a private ring. The outlet's goroutine calls its functions.
type TappedRing struct {
	shm.Ring
	Fetch func() // brings a copy up to date; nil if the view is the ring itself
	Close func() // ends the writer's regard for the cursor
}

// Tap reads some rings of any kind beside their own readers, and misses none of their records.
// The outlet's goroutine uses it, between a Take and its Release:
//
//	tap.Take()
//	for r := tap.Next(origin); r != nil; r = tap.Next(origin) { ... } // for each origin
//	tap.Release()
type Tap struct {
	merge   Outlet // only its readers are used, to give their records in the outlet's order
	private []TappedRing
}

// Tap starts to read some rings. The inlet's goroutine calls it, while no origin is in flight and no other Tap is open.
func (inst *Instance) Tap(ctx context.Context, rings []int) (*Tap, error) {
	t := &Tap{merge: Outlet{longKeys: inst.Outlet.longKeys}}
	for _, index := range rings {
		placed := &inst.layout.Rings[index]
		r := &reader{index: index, recordBytes: placed.RecordBytes}
		if placed.TapCell == 0 {
			r.Ring = inst.shared.Ring(placed.RingPlan)
		} else if view, err := inst.tapRing(ctx, index); err != nil {
			t.Close()
			return nil, err
		} else {
			r.Ring, r.cursor, t.private = view.Ring, inst.shared.Word(placed.OutletCursor), append(t.private, view)
		}
		r.next, _ = r.Head()
		t.merge.active = append(t.merge.active, r)
	}
	t.Release()
	return t, nil
}

func (inst *Instance) tapRing(ctx context.Context, ring int) (TappedRing, error) {
	if inst.inspector != nil {
		return inst.inspector.TapRing(ctx, ring)
	}
	return TappedRing{}, errors.New("this backend cannot show the records between its kernels")
}

// Take finds the records of the origins that the outlet has taken.
func (t *Tap) Take() {
	for _, view := range t.private {
		if view.Fetch != nil {
			view.Fetch()
		}
	}
	for _, r := range t.merge.active {
		r.tail, _ = r.Head()
	}
}

// Next is like [Outlet.Next], and gives no faults.
func (t *Tap) Next(origin uint32) *Result { return t.merge.Next(origin) }

// Release frees the slots that were read. The [Outlet.Release] that follows wakes a kernel which waits for them.
func (t *Tap) Release() {
	for _, r := range t.merge.active {
		if r.cursor != nil {
			r.cursor.Store(uint64(r.next)) // pairs with Writer::room in the runtime
		}
	}
}

// Close takes the place of Release, or comes while no origin is in flight. An instance that has stopped needs none.
func (t *Tap) Close() {
	for _, view := range t.private {
		view.Close()
	}
}

// minTapTransferBytes is enough for a CPU, which copies a ring only when it stands in for a GPU in a test.
const minTapTransferBytes = 4 << 10

// placeCursors places the list of cursors that a ring's writer waits for, and returns its length. That of a private ring begins
// with a cell for a tap. While there is none the cell repeats the next, so a kernel needs no code to know of taps.
func (l *Layout) placeCursors(r *PlacedRing) (at shm.Address, count uint32) {
	if r.Egress || len(r.cursors) == 0 {
		return put(l, r.cursors), uint32(len(r.cursors))
	}
	r.Untapped, r.OutletCursor = r.cursors[0], l.reserve(shm.Shared, 8)
	r.TapCell = put(l, append([]shm.Address{r.Untapped}, r.cursors...))
	if l.TransferBytes = max(l.TransferBytes, minTapTransferBytes); l.onDevice {
		l.TransferBytes = max(l.TransferBytes, min(r.Bytes(), maxTransferBytes))
	}
	return r.TapCell, uint32(len(r.cursors) + 1)
}

// Bytes returns the size of all the ring's slots.
func (r *PlacedRing) Bytes() int { return int(r.Mask+1) * int(r.Stride) }

// Allocate returns an empty ring of the same size in the worker's own memory, and the memory of its slots.
func (r *PlacedRing) Allocate() (shm.Ring, []byte) {
	memory := shm.Allocate(8 + r.Bytes())
	return memory.Ring(shm.RingPlan{Slots: 8, Mask: r.Mask, Stride: r.Stride}), memory[8:]
}
