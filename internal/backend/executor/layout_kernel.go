package executor

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

func (l *Layout) placeInputs(k *Kernel, plan *shm.KernelPlan, burst int) {
	var inputs []shm.InputPlan
	var gauges []shm.Address
	for i, in := range k.Inputs {
		inputs = append(inputs, l.subscribe(in.Ring, k.readsDirectly(&in, l.Rings[in.Ring].RecordBytes)))
		gauges = append(gauges, inputs[i].Gauge)
	}
	ticks := -1
	if k.Tick > 0 {
		ticks = l.placeRing(PlacedRing{RecordBytes: int(unsafe.Sizeof(shm.Tick{})), Burst: 1, Ingress: true}, l.Window)
		inputs = append(inputs, l.subscribe(ticks, false))
	}
	for _, in := range k.Updates {
		update := l.subscribe(in.Ring, false)
		update.Copy = shm.CopyPlan{LeadingWords: update.Ring.Stride / 8} // a row is stored whole, with the zeros beyond its arrays' counts
		update.Lookup = uint32(in.Port)
		inputs, gauges = append(inputs, update), append(gauges, update.Gauge)
	}
	l.Gauges = append(l.Gauges, gauges)
	plan.Inputs, plan.Period = put(l, inputs), int64(k.Tick)

	batch := l.batch(k)
	plan.MaxBatch = uint32(batch)
	faults := PlacedRing{RecordBytes: int(unsafe.Sizeof(shm.FaultRecord{})), Burst: burst, Egress: true}
	l.Ticks, l.Faults = append(l.Ticks, ticks), append(l.Faults, l.placeRing(faults, CeilPowerOfTwo(max(burst, batch))))
}

// readsDirectly reports whether k's teams take an input's records straight from a shared ring, and not from its mirror.
// A team copies a large record to its scratch in any case, and all the teams together read faster than one lead block.
// A projection of many small copies would make a trip across PCIe for each, and so would a model, which reads across its records.
func (k *Kernel) readsDirectly(in *Input, recordBytes int) bool {
	return k.Def.Threads > 1 && k.Def.Program == nil && recordBytes >= TeamCopyBytes && in.Projection.IsIdentity(recordBytes)
}

func (l *Layout) subscribe(ring int, direct bool) shm.InputPlan {
	r := &l.Rings[ring]
	in := shm.InputPlan{Ring: r.RingPlan, Cursor: l.word(shm.Image, uint64(shm.Start)), Gauge: l.word(shm.Shared, uint64(shm.Start))}
	if direct {
		in.Direct, in.Copy = 1, shm.CopyPlan{LeadingWords: uint32(shm.SlotBytes / 8)}
	} else {
		in.Copy = l.planCopy(r.spans)
	}
	if r.Slots.Region() == shm.Shared {
		in.Mirror = l.reserve(shm.Heap, int(r.Mask+1)*int(r.Stride))
	}
	r.cursors, r.CursorGauges = append(r.cursors, in.Cursor), append(r.CursorGauges, in.Gauge)
	return in
}

// batch returns the most messages in one of k's rounds.
func (l *Layout) batch(k *Kernel) int {
	if k.Options.Processing == lang.Continuous {
		return 1
	}
	batch := cmp.Or(k.MaxBatch, defaultBatch)
	if k.Def.Threads > 1 {
		batch = cmp.Or(k.MaxBatch, defaultTeamBatch)
	}
	for port, r := range k.Outputs {
		if emits := k.Def.Outputs[port].MaxEmits; emits > 0 {
			batch = min(batch, int(l.Rings[r].Mask+1)/emits)
		}
	}
	return batch
}

func (l *Layout) placeOutputs(k *Kernel, plan *shm.KernelPlan, faults int) {
	batch, maxEmits := int(plan.MaxBatch), 1
	var outputs []shm.OutputPlan
	publish := func(r *PlacedRing, emits int) {
		maxEmits = max(maxEmits, emits)
		cursors, readers := l.placeCursors(r)
		outputs = append(outputs, shm.OutputPlan{
			Ring:     r.RingPlan,
			Cursors:  cursors,
			Staging:  l.reserve(shm.Heap, batch*emits*int(r.Stride)),
			Copy:     l.planCopy(r.spans),
			Readers:  readers,
			MaxEmits: uint32(emits),
		})
		if r.TailGauge != r.Head {
			outputs[len(outputs)-1].Gauge = r.TailGauge
		}
	}
	for port, r := range k.Outputs {
		publish(&l.Rings[r], k.Def.Outputs[port].MaxEmits)
	}
	publish(&l.Rings[faults], 1)
	plan.Outputs = put(l, outputs)

	groups := CeilPowerOfTwo(2 * batch)
	plan.Groups, plan.GroupMask = l.reserve(shm.Heap, groups*int(unsafe.Sizeof(shm.Group{}))), uint32(groups-1)
	plan.Work = l.reserve(shm.Heap, batch*int(unsafe.Sizeof(shm.Work{})))
	plan.Emitted = l.reserve(shm.Heap, batch*len(outputs)*4)
	plan.Sources = l.reserve(shm.Heap, batch*maxEmits*4)
	plan.TickSlots = l.reserve(shm.Heap, batch*shm.SlotBytes)
	plan.Offer, plan.Finished = l.reserve(shm.Heap, int(unsafe.Sizeof(shm.Offer{}))), l.reserve(shm.Heap, 8)
}

func (l *Layout) placeState(k *Kernel, plan *shm.KernelPlan) {
	keys, before := k.ReservedKeys(), l.Heap
	plan.Entries = l.reserve(shm.Heap, keys*k.EntryStride())
	plan.Index = l.reserve(shm.Heap, CeilPowerOfTwo(2*keys)*4)
	plan.Free = l.reserve(shm.Heap, keys*4)
	if keys > 0 { // whether or not it grows, since the footprint decides that
		plan.Segments, plan.Starved = l.reserve(shm.Heap, shm.MaxSegments*8), l.reserve(shm.Heap, 8)
	}
	if k.Tick > 0 {
		cells := CeilPowerOfTwo(keys / shm.ActivityRange)
		plan.Activity, plan.ActivityMask = l.reserve(shm.Heap, cells*8), uint64(cells-1)
	}
	plan.MaxKeys, plan.EntryStride = uint32(k.KeyBound()), uint32(k.EntryStride())
	plan.ReservedKeys, plan.Capacity, plan.SegmentShift = uint32(keys), uint32(k.NextCapacity(0)), uint64(bits.Len(uint(k.SegmentKeys()-1)))
	plan.TTL, plan.SweepGap, plan.Seed = int64(k.TTL), int64(k.SweepGap()), rand.Uint64()
	l.State += l.Heap - before
}

// placeOptions puts k's options in its plan. They are data, so changing one compiles nothing.
func (l *Layout) placeOptions(k *Kernel, plan *shm.KernelPlan) {
	o := &k.Options
	if o.Mode == lang.Event {
		plan.Parked = l.reserve(shm.Heap, shm.ParkedBytes*(1+len(k.Inputs)+len(k.Updates)+len(k.Outputs)))
		plan.MaxIterations = uint32(min(o.MaxIterations, math.MaxInt32))
	}
	if o.Processing == lang.Batch {
		plan.Linger, plan.FullRound = int64(o.Linger), plan.MaxBatch
		for _, in := range k.Inputs { // it does not wait for more than a ring can bring
			r := &l.Rings[in.Ring]
			plan.FullRound = uint32(min(int(plan.FullRound), int(r.Mask)+1, l.Window*max(r.Burst, 1)))
		}
	}
	if o.Sequential {
		plan.Sequential = 1
	}
	if o.Timestamps {
		if l.Flushed == 0 {
			l.Flushed = l.reserve(shm.Shared, l.Window*8)
		}
		plan.Flushed, plan.OriginMask = l.Flushed, uint32(l.Window-1)
	}
}
