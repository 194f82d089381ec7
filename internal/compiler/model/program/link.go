package program

import (
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Field joins a tensor to values that lie side by side in a record, or in a key's state.
type Field struct {
	Tensor  Tensor // to be loaded, it is from [Builder.Input], or a slice of one that is flat
	Kind    schema.Kind
	Offset  int
	InState bool
}

// Binding says where a program finds its inputs, and puts its results.
type Binding struct {
	Loads, Stores []Field
	Passes        []schema.Copy // from the input record to the output record
}

// Link returns the program that computes what is stored. It leaves the builder as it was.
func (b *Builder) Link(binding Binding) (p *Program, err error) {
	own := *b
	own.nodes = slices.Clip(b.nodes) // linking may add a step
	err = Try(func() { p = own.link(binding) })
	return p, err
}

func (b *Builder) link(binding Binding) *Program {
	if !b.failure.Valid() { // every program has a Header.Failure, so one that cannot fail takes a step to clear it
		zero := b.Input(Int64)
		b.keep(node{Routine: Routine{Op: OpCopy, From: Int64, To: Int64}, out: zero, count: 1, operands: [3]Window{{Tensor: b.Scalar(Int64, 0)}}})
		b.failure = zero
	}
	var loads, stores []node
	for _, f := range binding.Loads {
		loads = append(loads, f.node(KindLoad, f.Kind, f.Tensor.Type))
		loads[len(loads)-1].out = f.Tensor
	}
	for _, f := range binding.Stores {
		stores = append(stores, f.node(KindStore, f.Tensor.Type, f.Kind))
		stores[len(stores)-1].operands[0].Tensor = f.Tensor
	}
	for _, c := range binding.Passes {
		stores = append(stores, node{Routine: Routine{Kind: KindPass}, count: c.Size, depth: c.From, outputs: c.To})
	}
	stores = slices.DeleteFunc(stores, func(n node) bool { return n.count == 0 }) // a team divides by a step's count
	nodes := needed(slices.Concat(loads, b.nodes, stores), b.failure)

	l := linker{Program: &Program{Reasons: b.reasons}, seed: maphash.MakeSeed(), placed: map[uint64][]part{}, constants: map[*buffer]uint32{}}
	l.size = int(unsafe.Sizeof(Header{}))
	l.arena, l.ArenaBytes = layOutArena(nodes, b.failure)
	steps := make([]Step, len(nodes))
	for i := range nodes {
		steps[i] = l.step(&nodes[i])
		if l.Operations += nodes[i].operations(); l.Operations > MaxOperations {
			Failf("it takes more than %d billion operations for each record", MaxOperations/1_000_000_000)
		}
	}
	header := Header{Steps: l.place(bytesOf(steps)), Computing: uint32(len(nodes) - len(stores)), Total: uint32(len(nodes)), Failure: l.arena[b.failure.buffer]}
	l.allocateData(l.size)
	copy(l.Data, bytesOf([]Header{header}))
	for _, parts := range l.placed {
		for _, p := range parts {
			copy(l.Data[p.at:], p.data)
		}
	}
	return l.Program
}

// node returns a load or a store. Its depth is 1 for the state, and its outputs are the offset.
func (f Field) node(kind Kind, from, to schema.Kind) node {
	if f.Tensor.Type != TypeOf(f.Kind) || kind == KindLoad && (f.Tensor.index != nil || f.Tensor.IsConstant() && f.Tensor.Len() > 0) {
		Failf("a field of %s cannot hold %s", schema.Scalar(f.Kind), f.Tensor)
	}
	return node{Routine: Routine{Kind: kind, From: from, To: to}, count: f.Tensor.Len(), depth: int(choose[int64](f.InState, 1, 0)), outputs: f.Offset}
}

// needed returns the nodes on which the stores or the failure depend.
func needed(nodes []node, failure Tensor) (kept []node) {
	read := map[*buffer]bool{failure.buffer: true}
	for _, n := range slices.Backward(nodes) {
		if !n.out.Valid() || read[n.out.buffer] && n.count > 0 {
			kept = append(kept, n)
			for _, w := range n.operands {
				read[w.buffer] = true
			}
		}
	}
	slices.Reverse(kept)
	return kept
}

// linker lays out a program's data. Equal tables and constants are there once.
type linker struct {
	*Program
	arena     map[*buffer]uint32
	constants map[*buffer]uint32
	size      int
	seed      maphash.Seed
	placed    map[uint64][]part // by hash
}

// part is some data, with its offset in bytes.
type part struct {
	at   int
	data []byte
}

// place returns the position of some data. What is large begins a cache line.
func (l *linker) place(data []byte) uint32 {
	hash := maphash.Bytes(l.seed, data)
	for _, p := range l.placed[hash] {
		if string(p.data) == string(data) {
			return uint32(p.at / 4)
		}
	}
	at := roundUp(l.size, int(choose[int64](len(data) >= 1024, 128, 32)))
	if l.placed[hash], l.size = append(l.placed[hash], part{at, data}), at+len(data); l.size/4 >= 1<<32 {
		Failf("its weights take more than 16 GiB")
	}
	return uint32(at / 4)
}

func (l *linker) step(n *node) Step {
	if !slices.Contains(l.Routines, n.Routine) {
		l.Routines = append(l.Routines, n.Routine)
	}
	s := Step{
		Routine: uint32(slices.Index(l.Routines, n.Routine)), Count: uint32(n.count), Depth: uint32(n.depth), Outputs: uint32(n.outputs),
		A: l.operand(n.operands[0]), B: l.operand(n.operands[1]), C: l.operand(n.operands[2]),
	}
	if n.out.Valid() {
		s.Out = l.arena[n.out.buffer] + uint32(n.out.first*sizeOf(n.out.Type)/4)
	}
	return s
}

func (l *linker) operand(w Window) (o Operand) {
	if !w.Valid() {
		return o
	}
	if o.At = l.arena[w.buffer]; w.IsConstant() {
		if l.constants[w.buffer] == 0 {
			before := l.size
			l.constants[w.buffer] = l.place(w.buffer.constant)
			l.Weights += int64((l.size - before) / sizeOf(w.Type))
		}
		o.At, o.Constant = l.constants[w.buffer], 1
	}
	if w.index != nil {
		o.Index = l.place(bytesOf(w.index))
		return o
	}
	o.At += uint32(w.first * sizeOf(w.Type) / 4)
	if w.Starts != nil {
		o.Index, o.Offsets = l.place(bytesOf(w.Starts)), l.place(bytesOf(w.Offsets))
	}
	return o
}
