package executor

import (
	"math"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Footprint is the most memory that a graph's instance uses, in bytes, until a state table outgrows its reserved keys.
type Footprint struct {
	Shared  int // rings that the worker reads or writes
	Image   int // parameters, and the places of everything else
	Tables  int // those that no graph before it in a TableSet has
	Heap    int // state, rings between kernels, and rounds' working memory
	State   int // the part of Heap that is state tables
	Lookups int // the part of Heap that is lookups' tables, with room for max_rows of the longest keys unless they are segmented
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
	Graph  *Graph       // without its tables and weights, which a swap replaces
	Window int          // the most origins in flight, and the capacity of each ring that the inlet writes
	Rings  []PlacedRing // the graph's, then those for ticks and faults
	Ticks  []int        // each kernel's tick ring, if it has one
	Faults []int        // each kernel's fault ring
	Plans  []shm.KernelPlan
	Gauges [][]shm.Address // InputPlan.Gauge for each of each kernel's Subscriptions

	PlacedLookups [][]PlacedLookup  // by kernel
	Logs          [][]shm.LogWriter // by kernel

	Transfer      shm.Address // the shared memory through which state is saved and restored
	TransferBytes int
	Flushed       shm.Address // KernelPlan.Flushed, or 0 if no kernel takes timestamps

	patches []patch
	params  []params // by kernel

	onDevice, ringsInImage bool // as in the [TableSet]
}

// PlacedRing is a ring with its place in memory.
type PlacedRing struct {
	shm.RingPlan
	RecordBytes  int
	Burst        int // the most messages of one origin
	Ingress      bool
	Egress       bool
	OutletCursor shm.Address // if Egress; of a private ring, the cursor of a [Tap]

	// A private ring is one that only kernels write and read. Its writer waits for the cursor whose address is in TapCell,
	// which is Untapped or OutletCursor. Both are 0 for any other ring.
	TapCell, Untapped shm.Address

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
	l := &Layout{Graph: g, Window: math.MaxInt32, onDevice: s.OnDevice, ringsInImage: s.RingsInImage}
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
		l.placeLogs(k, &plans[i])
		plans[i].Params = l.placeParams(i, s)
		if err := l.placeLookups(k, &plans[i], s.OnDevice); err != nil {
			return nil, err
		}
		plans[i].Report = l.reserve(shm.Shared, int(unsafe.Sizeof(shm.Report{})))
		l.TransferBytes = max(l.TransferBytes, min(k.ReservedKeys()*k.EntryStride(), maxTransferBytes))
	}
	l.Transfer = l.reserve(shm.Shared, l.TransferBytes)
	l.Graph = g.WithoutData()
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

// FlushTimes returns the table at KernelPlan.Flushed, or nil if no kernel takes timestamps.
func (l *Layout) FlushTimes(shared shm.Memory) []int64 {
	if l.Flushed == 0 {
		return nil
	}
	return unsafe.Slice((*int64)(unsafe.Pointer(&shared[l.Flushed.Offset()])), l.Window)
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

// ringsOnHost marks the rings that a kernel with host messaging reads or writes.
func (g *Graph) ringsOnHost() []bool {
	onHost := make([]bool, len(g.Rings))
	for i := range g.Kernels {
		if k := &g.Kernels[i]; k.Options.Messaging == lang.MessagingHost {
			for _, in := range k.Subscriptions() {
				onHost[in.Ring] = true
			}
			for _, r := range k.Outputs {
				onHost[r] = true
			}
		}
	}
	return onHost
}

func (l *Layout) placeRing(r PlacedRing, slots int) int {
	head, body := shm.Image, shm.Heap
	if r.Ingress || r.Egress || r.onHost {
		head, body = shm.Shared, shm.Shared
	} else if l.ringsInImage {
		body = shm.Image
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

// TeamCopyBytes is the size from which a team's threads copy a value together, and from which an array is worth copying only
// in part.
const TeamCopyBytes = 1024

// Spans divides the ring's record into the parts that are copied whole, and then the arrays that are copied
// only up to their counts. The record starts at an offset, and the first span includes what is before it.
func (r Ring) Spans(offset int) []shm.Span {
	var counted, spans []shm.Span
	if r.Trimmed {
		counted = countedSpans(r.Record, offset)
	}
	next := uint32(0)
	whole := func(end uint32) {
		if next < end {
			spans = append(spans, shm.Span{First: next, Words: end - next})
		}
	}
	for _, s := range counted {
		whole(s.First)
		next = s.First + s.Words
	}
	whole(uint32(shm.Align(offset+r.Record.Size, 8) / 8))
	return append(spans, counted...)
}

// countedSpans returns the whole words of a struct's large arrays that have counts, in order. It does not look inside arrays.
func countedSpans(t *schema.Type, offset int) (spans []shm.Span) {
	for _, f := range t.Fields {
		at := offset + f.Offset
		if f.Count == nil || f.Type.Size < TeamCopyBytes {
			spans = append(spans, countedSpans(f.Type, at)...)
			continue
		}
		first := shm.Align(at, 8) / 8
		spans = append(spans, shm.Span{
			First: uint32(first), Words: uint32((at+f.Type.Size)/8 - first),
			ArrayAt: uint32(at), ElemBytes: uint32(f.Type.Elem.Size),
			CountAt: uint32(offset + f.Count.Offset), CountBytes: uint32(f.Count.Type.Size),
		})
	}
	return spans
}

// planCopy places the spans of a slot, of which the first is whole because it holds the slot's head.
func (l *Layout) planCopy(spans []shm.Span) shm.CopyPlan {
	return shm.CopyPlan{LeadingWords: spans[0].Words, SpanCount: uint32(len(spans) - 1), Spans: put(l, spans[1:])}
}
