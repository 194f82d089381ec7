package executor

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// Footprint is the most memory that a graph's instance uses, in bytes.
type Footprint struct {
	Shared int // rings that the worker reads or writes
	Image  int // parameters, and the places of everything else
	Tables int // those that no graph before it in a TableSet has
	Heap   int // state, rings between kernels, and rounds' working memory
	State  int // the part of Heap that is state tables
}

// Total returns the bytes of all the regions.
func (f Footprint) Total() int { return f.Shared + f.Image + f.Tables + f.Heap }

// Footprint returns the memory that g needs, or why no memory would do.
func (g *Graph) Footprint() (Footprint, error) {
	l, err := NewLayout(g)
	if err != nil {
		return Footprint{}, err
	}
	return l.Footprint, nil
}

// Layout says where each part of a graph lies in memory.
type Layout struct {
	Footprint
	Graph  *Graph
	Window int          // the most origins in flight, and the capacity of each ring that the inlet writes
	Rings  []PlacedRing // the graph's, then those for ticks and faults
	Ticks  []int        // each kernel's tick ring, if it has one
	Faults []int        // each kernel's fault ring
	Plans  []shm.KernelPlan
	Gauges [][]shm.Address // InputPlan.Gauge for each of each kernel's Inputs

	Transfer      shm.Address // the shared memory through which state is saved and restored
	TransferBytes int
	Flushed       shm.Address // KernelPlan.Flushed, or 0 if no kernel takes timestamps

	patches []patch
}

// PlacedRing is a ring with its place in memory.
type PlacedRing struct {
	shm.RingPlan
	RecordBytes  int
	Burst        int // the most messages of one origin
	Ingress      bool
	Egress       bool
	OutletCursor shm.Address // if Egress

	// The low halves of these shared words follow the tail and each reader's cursor.
	TailGauge    shm.Address
	CursorGauges []shm.Address

	onHost  bool // though only kernels use it
	cursors []shm.Address
	spans   []shm.Span
}

// patch is the first content of a piece of memory that does not start as zeros.
type patch struct {
	at   shm.Address
	data []byte
}

// NewLayout places g in memory. It allocates none of that memory.
func NewLayout(g *Graph) (*Layout, error) { return new(TableSet).Layout(g) }

// Layout places g in memory, with its tables among those of the set.
func (s *TableSet) Layout(g *Graph) (*Layout, error) {
	ringBursts, kernelBursts, err := g.bursts()
	if err != nil {
		return nil, err
	}
	l := &Layout{Graph: g, Window: math.MaxInt32}
	l.reserve(shm.Shared, int(unsafe.Sizeof(shm.Control{})))
	plans := make([]shm.KernelPlan, len(g.Kernels))
	put(l, plans) // filled in below: a patch keeps the slice, not a copy
	l.Plans = plans

	l.placeGraphRings(ringBursts)
	for i := range g.Kernels {
		l.placeInputs(&g.Kernels[i], &plans[i], kernelBursts[i])
	}
	for i := range g.Kernels { // only now does each ring know all its readers
		k := &g.Kernels[i]
		l.placeOutputs(k, &plans[i], l.Faults[i])
		l.placeState(k, &plans[i])
		l.placeOptions(k, &plans[i])
		plans[i].Params = l.placeParams(k, s)
		plans[i].Report = l.reserve(shm.Shared, int(unsafe.Sizeof(shm.Report{})))
		l.TransferBytes = max(l.TransferBytes, min(k.KeyBound()*k.EntryStride(), maxTransferBytes))
	}
	l.Transfer = l.reserve(shm.Shared, l.TransferBytes)
	return l, nil
}

// Fill writes the first content of the shared region or the image into zeroed memory of its size.
func (l *Layout) Fill(region shm.Region, memory []byte) {
	for _, p := range l.patches {
		if p.at.Region() == region {
			copy(memory[p.at.Offset():], p.data)
		}
	}
}

func (l *Layout) placeGraphRings(bursts []int) {
	g := l.Graph
	ingress := slices.Repeat([]bool{true}, len(g.Rings))
	for i := range g.Kernels {
		for _, r := range g.Kernels[i].Outputs {
			ingress[r] = false
		}
	}
	for i := range g.Rings {
		if ingress[i] {
			l.Window = min(l.Window, g.Rings[i].slots(1))
		}
	}
	onHost := g.ringsOnHost()
	for i, r := range g.Rings {
		l.placeRing(PlacedRing{
			RecordBytes: r.Record.Size, Burst: bursts[i], Ingress: ingress[i], Egress: r.Egress,
			onHost: onHost[i], spans: r.Spans(shm.SlotBytes),
		}, r.slots(bursts[i]))
	}
}

func (l *Layout) placeRing(r PlacedRing, slots int) int {
	head, body := shm.Image, shm.Heap
	if r.Ingress || r.Egress || r.onHost {
		head, body = shm.Shared, shm.Shared
	}
	if r.Ingress {
		slots = l.Window
	}
	stride := shm.Stride(r.RecordBytes)
	if r.spans == nil {
		r.spans = []shm.Span{{Words: uint32(stride / 8)}}
	}
	r.RingPlan = shm.RingPlan{
		Head:   l.word(head, shm.HeadOf(shm.Start, shm.Start)),
		Slots:  l.reserve(body, slots*stride),
		Mask:   uint32(slots - 1),
		Stride: uint32(stride),
	}
	if r.TailGauge = r.Head; head != shm.Shared {
		r.TailGauge = l.word(shm.Shared, uint64(shm.Start))
	}
	if r.Egress {
		r.OutletCursor = l.word(shm.Shared, uint64(shm.Start))
		r.cursors, r.CursorGauges = []shm.Address{r.OutletCursor}, []shm.Address{r.OutletCursor}
	}
	l.Rings = append(l.Rings, r)
	return len(l.Rings) - 1
}

func (l *Layout) placeInputs(k *Kernel, plan *shm.KernelPlan, burst int) {
	var inputs []shm.InputPlan
	var gauges []shm.Address
	for i, in := range k.Inputs {
		inputs = append(inputs, l.subscribe(in.Ring, k.readsDirectly(&in, l.Rings[in.Ring].RecordBytes)))
		gauges = append(gauges, inputs[i].Gauge)
	}
	l.Gauges = append(l.Gauges, gauges)
	ticks := -1
	if k.Tick > 0 {
		ticks = l.placeRing(PlacedRing{RecordBytes: int(unsafe.Sizeof(shm.Tick{})), Burst: 1, Ingress: true}, l.Window)
		inputs = append(inputs, l.subscribe(ticks, false))
	}
	plan.Inputs, plan.Period = put(l, inputs), int64(k.Tick)

	batch := l.batch(k)
	plan.MaxBatch = uint32(batch)
	faults := PlacedRing{RecordBytes: int(unsafe.Sizeof(shm.Fault{})), Burst: burst, Egress: true}
	l.Ticks, l.Faults = append(l.Ticks, ticks), append(l.Faults, l.placeRing(faults, CeilPowerOfTwo(max(burst, batch))))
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
		outputs = append(outputs, shm.OutputPlan{
			Ring:     r.RingPlan,
			Cursors:  put(l, r.cursors),
			Staging:  l.reserve(shm.Heap, batch*emits*int(r.Stride)),
			Copy:     l.planCopy(r.spans),
			Readers:  uint32(len(r.cursors)),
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
	plan.Claims, plan.Finished = l.reserve(shm.Heap, 8), l.reserve(shm.Heap, 8)
}

func (l *Layout) placeState(k *Kernel, plan *shm.KernelPlan) {
	keys, before := k.KeyBound(), l.Heap
	plan.Entries = l.reserve(shm.Heap, keys*k.EntryStride())
	plan.Index = l.reserve(shm.Heap, CeilPowerOfTwo(2*keys)*4)
	plan.Free = l.reserve(shm.Heap, keys*4)
	plan.MaxKeys, plan.EntryStride = uint32(keys), uint32(k.EntryStride())
	plan.TTL, plan.SweepGap, plan.Seed = int64(k.TTL), int64(k.SweepGap()), rand.Uint64()
	l.State += l.Heap - before
}

func (l *Layout) placeParams(k *Kernel, tables *TableSet) shm.Address {
	params := slices.Clone(k.Params)
	for port, out := range k.Def.Outputs {
		copy(params[out.Offset:], shm.BytesOf([]uint32{uint32(port)}))
	}
	before := tables.Bytes
	for i, t := range k.Tables {
		copy(params[k.Def.Tables[i].Offset:], shm.BytesOf([]shm.TableRef{tables.place(t)}))
	}
	l.Tables += tables.Bytes - before
	return put(l, params)
}

// reserve sets aside whole cache lines of a region.
func (l *Layout) reserve(region shm.Region, bytes int) shm.Address {
	size := [...]*int{shm.Shared: &l.Shared, shm.Image: &l.Image, shm.Heap: &l.Heap}[region]
	at := region.At(*size)
	*size += shm.Align(bytes, shm.LineBytes)
	return at
}

func (l *Layout) word(region shm.Region, value uint64) shm.Address {
	at := l.reserve(region, 8)
	l.patches = append(l.patches, patch{at, shm.BytesOf([]uint64{value})})
	return at
}

// put places values, which hold no pointers, in the image.
func put[T any](l *Layout, values []T) shm.Address {
	data := shm.BytesOf(values)
	at := l.reserve(shm.Image, len(data))
	l.patches = append(l.patches, patch{at, data})
	return at
}
