package goexec

import (
	"cmp"
	"sync/atomic"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// lookupTable is one of a kernel's lookups. It is zero for one that has a file, which is part of the kernel's data.
type lookupTable struct {
	*lookup.Table
	rows *atomic.Uint64 // for Stats
}

// update is a kernel's end of a ring that feeds a lookup.
type update struct {
	input
	lookup     int
	prefetcher lookup.Prefetcher
}

// openLookups makes the kernel's tables, and subscribes to their updates.
func (r *kernel) openLookups(l *executor.Layout, index int, queues []*queue, shared shm.Memory) error {
	k := &l.Graph.Kernels[index]
	for _, placed := range l.PlacedLookups[index] {
		var t lookupTable
		if placed.Table != 0 {
			table, err := lookup.New(placed.Shape)
			if err != nil {
				return err
			}
			t = lookupTable{table, shared.Word(placed.Rows)}
		}
		r.lookups = append(r.lookups, t)
	}
	for i := range k.Updates {
		in := &k.Updates[i]
		record := shm.Allocate(k.Def.Lookups[in.Port].Update.Size)
		r.updates = append(r.updates, update{input: input{queue: queues[in.Ring], next: shm.Start, index: uint32(len(k.Inputs) + i), projection: &in.Projection, record: record}, lookup: in.Port})
	}
	return nil
}

// bindLookups fills in the ring.Lookup fields of a new struct of the kernel, each of which is one function, and returns their probes.
func (r *kernel) bindLookups(self unsafe.Pointer, k *executor.Kernel) (probes []probe) {
	for i, t := range r.lookups {
		table, at := cmp.Or(t.Table, k.Lookups[i].File), r.def.Lookups[i].Offset
		*(*func(ring.Text) unsafe.Pointer)(unsafe.Add(self, at)) = table.Find
		for _, p := range k.Probes() {
			if int(p.FieldAt) == at {
				probes = append(probes, probe{LookupProbe: p, table: table})
			}
		}
	}
	return probes
}

// probe is a key in an input's slots that its handler is likely to look up in a table.
type probe struct {
	shm.LookupProbe
	table      *lookup.Table
	prefetcher lookup.Prefetcher
}

// prefetchRows fetches the rows that an input's next messages are likely to ask for.
func (r *kernel) prefetchRows(in *input) {
	for i := range r.probes {
		if p := &r.probes[i]; p.Input == in.index {
			in.prefetch(&p.prefetcher, p.table, uintptr(p.KeyAt))
		}
	}
}

// prefetch fetches a table's rows for the keys at some offset in the next slots.
func (in *input) prefetch(p *lookup.Prefetcher, t *lookup.Table, keyAt uintptr) {
	if in.tail-in.next > 1 && t.Len() >= shm.LeastPrefetchedRows {
		p.Advance(t, in.next, in.tail, func(position uint32) *ring.Text {
			return (*ring.Text)(unsafe.Add(unsafe.Pointer(in.Slot(position)), keyAt))
		})
	}
}

func (r *kernel) freeLookups() {
	for _, t := range r.lookups {
		if t.rows != nil {
			t.Free()
		}
	}
}

// applyUpdates applies all of one origin's updates: by stamp, then by input.
func (r *kernel) applyUpdates(origin uint32) {
	for {
		var first *update
		var slot *shm.Slot
		for i := range r.updates {
			if s := r.updates[i].peek(origin); s != nil && (slot == nil || s.Stamp < slot.Stamp) {
				first, slot = &r.updates[i], s
			}
		}
		if first == nil {
			return
		}
		first.prefetch(&first.prefetcher, r.lookups[first.lookup].Table, unsafe.Offsetof(slot.Key))
		first.next++
		r.apply(first, slot)
	}
}

func (r *kernel) apply(u *update, slot *shm.Slot) {
	r.begin(&slot.Key, slot)
	t := &r.lookups[u.lookup]
	switch u.refusal = u.projection.Apply(u.record, slot.Record(u.recordBytes)); {
	case u.refusal.Problem != 0:
		r.report(u.refusalFault())
	case shm.FieldOf(&slot.Key).IsLong():
		r.report(shm.Fault{Code: shm.FaultLongRowKey, Line: u.index})
	case u.record[r.def.Lookups[u.lookup].Row.Size] != 0:
		t.Delete(&slot.Key)
	case t.HoldsVectors():
		if fault := t.PutVector(&slot.Key, u.record); fault.Code != 0 {
			fault.Line = u.index
			r.report(fault)
		}
	case !t.Put(&slot.Key, u.record):
		r.report(shm.Fault{Code: shm.FaultRows, Line: u.index})
	}
	t.rows.Store(uint64(t.Len()))
}

func (r *kernel) saveLookups() (saved []*lookup.Rows) {
	for _, t := range r.lookups {
		if saved = append(saved, nil); t.rows != nil {
			saved[len(saved)-1] = t.Rows()
		}
	}
	return saved
}

func (r *kernel) restoreLookups(saved []*lookup.Rows) error {
	for i, rows := range saved {
		if rows != nil {
			if err := r.lookups[i].Load(rows); err != nil {
				return err
			}
			r.lookups[i].rows.Store(uint64(rows.Count))
		}
	}
	return nil
}
