package program

import (
	"math"
	"slices"
)

// Builder collects the steps for one record. A step whose operands are all constant is run at once, and leaves no trace.
// Its methods panic with an [Error] at whatever a damaged or oversized model asks for, so call them under [Try].
// The zero value is empty.
type Builder struct {
	nodes   []node
	reasons []string
	failure Tensor // see Header.Failure; not valid until something is required
	panels  map[panelKey]Tensor

	weightBytes      int64 // of the constants from the model's file, which raise the bounds on the next two
	spentBytes       int64 // of all other constants and index tables so far
	foldedOperations int64 // on constants so far
}

// node is a step whose tensors have no positions yet.
type node struct {
	Routine
	out                   Tensor
	count, depth, outputs int
	operands              [3]Window
}

// Window reads a tensor as items of terms: term k of item i is its element Starts[i] + Offsets[k].
type Window struct {
	Tensor
	Starts, Offsets []int32
}

// spend counts memory that building takes.
func (b *Builder) spend(bytes int) {
	if bound := maxBuildBytes + allowancePerWeightByte*b.weightBytes; b.spentBytes+int64(bytes) > bound {
		Failf("its tensors are too large: compiling it would take more than %d MiB", bound>>20)
	}
	b.spentBytes += int64(bytes)
}

// Input returns a tensor that a record or its state fills.
func (b *Builder) Input(t Type, shape ...int) Tensor {
	bytes := Elements(shape) * sizeOf(t)
	if bytes > MaxArenaBytes {
		Failf("a tensor of shape %v takes more than the %d MiB that one record may use", shape, MaxArenaBytes>>20)
	}
	return Tensor{Type: t, Shape: slices.Clone(shape), buffer: &buffer{bytes: bytes}}
}

// add runs a node now or keeps it for each record, and returns its result.
func (b *Builder) add(n node, shape []int) Tensor {
	if Elements(shape) == 0 {
		return b.newConstant(n.To, shape)
	}
	if slices.ContainsFunc(n.operands[:], func(w Window) bool { return w.Valid() && !w.IsConstant() }) {
		n.out = b.Input(n.To, shape...)
		b.keep(n)
		return n.out
	}
	if bound := maxFolding + allowancePerWeightByte*b.weightBytes; b.foldedOperations+n.operations() > bound {
		Failf("working out its constants would take more than %d operations", bound)
	}
	b.foldedOperations += n.operations()
	out := b.newConstant(n.To, shape)
	var views [3]view
	for i, w := range n.operands {
		if w.Valid() {
			views[i] = view{data: w.data(), index: w.Starts, offsets: w.Offsets}
		}
	}
	compute(n.Routine, n.count, n.depth, n.outputs, out.data(), views)
	return out
}

func (b *Builder) keep(n node) {
	if len(b.nodes) == MaxSteps {
		Failf("it takes more than %d steps for each record", MaxSteps)
	}
	b.nodes = append(b.nodes, n)
}

func (n *node) operations() int64 {
	terms := int64(n.count) * int64(n.depth)
	switch {
	case n.Kind == KindDense:
		return 2 * terms * int64(n.outputs)
	case n.Kind == KindFold && n.Op == OpFMA:
		return 2 * terms
	case n.Kind == KindFold:
		return terms
	case n.Kind == KindTrees:
		return int64(n.depth)
	}
	return int64(n.count)
}

// Map applies an operator to each element of its operands, which it broadcasts together.
func (b *Builder) Map(op Op, operands ...Tensor) Tensor {
	n := node{Routine: op.routine(operands)}
	var shapes [][]int
	for _, t := range operands {
		shapes = append(shapes, t.Shape)
	}
	shape := BroadcastShape(shapes...)
	for i, t := range operands {
		n.operands[i].Tensor = b.Broadcast(t, shape...)
	}
	n.count = Elements(shape)
	return b.add(n, shape)
}

// Cast converts t. Floats are rounded to the nearest. A float becomes the integer toward zero, or the nearest that fits, and NaN 0.
func (b *Builder) Cast(t Tensor, to Type) Tensor {
	if t.Type == to {
		return t
	}
	return b.copyOf(t, to)
}

func (b *Builder) copyOf(t Tensor, to Type) Tensor {
	return b.add(node{Routine: Routine{Op: OpCopy, From: t.Type, To: to}, count: t.Len(), operands: [3]Window{{Tensor: t}}}, t.Shape)
}

// contiguous returns t with its elements side by side.
func (b *Builder) contiguous(t Tensor) Tensor {
	if t.index == nil {
		return t
	}
	return b.copyOf(t, t.Type)
}

// join returns the elements of some tensors of one type, one tensor after another.
func (b *Builder) join(shape []int, parts []Tensor) Tensor {
	t := parts[0].Type
	if Elements(shape) == 0 || !slices.ContainsFunc(parts, func(p Tensor) bool { return !p.IsConstant() }) {
		joined := b.newConstant(t, shape)
		for rest := joined.data(); len(rest) > 0; parts = parts[1:] {
			rest = rest[copy(rest, parts[0].data()):]
		}
		return joined
	}
	joined, first := b.Input(t, shape...), 0
	for _, p := range parts {
		out := Tensor{Type: t, Shape: p.Shape, buffer: joined.buffer, first: first}
		b.keep(node{Routine: Routine{Op: OpCopy, From: t, To: t}, out: out, count: p.Len(), operands: [3]Window{{Tensor: p}}})
		first += p.Len()
	}
	return joined
}

// Softmax returns the exponentials of t, each divided by their sum along an axis.
func (b *Builder) Softmax(t Tensor, axis int) Tensor {
	powers := b.Map(OpExp, b.Map(OpSub, t, b.Reduce(OpMax, t, axis)))
	return b.Map(OpDiv, powers, b.Reduce(OpAdd, powers, axis))
}

// ArgMax returns the first place along an axis at which t is highest or NaN. The axis remains, with a length of 1.
func (b *Builder) ArgMax(t Tensor, axis int) Tensor {
	wins := b.Map(OpMax, b.Map(OpEqual, t, b.Reduce(OpMax, t, axis)), b.IsNaN(t))
	shape := slices.Repeat([]int{1}, len(t.Shape))
	shape[axis] = t.Shape[axis]
	places := Generate(b, shape, func(i int) int64 { return int64(i) })
	return b.Reduce(OpMin, b.Map(OpWhere, wins, places, b.Scalar(Int64, math.MaxInt64)), axis)
}

// IsNaN returns a bool for each element.
func (b *Builder) IsNaN(t Tensor) Tensor { return b.Not(b.Map(OpEqual, t, t)) }

// Not returns the opposite of each bool.
func (b *Builder) Not(t Tensor) Tensor { return b.Map(OpSub, b.Scalar(Int64, 1), t) }

// Take returns, for each Int64 of index, that element of t. An index outside t gives the nearest element; to fail
// such a record instead, use [Builder.Require].
func (b *Builder) Take(t, index Tensor) Tensor {
	if index.Type != Int64 || t.Len() == 0 && index.Len() > 0 {
		Failf("%s cannot index %s", index, t)
	}
	if index.IsConstant() {
		values := Values[int64](b, index)
		return b.Select(t, b.Positions(len(values), func(i int) int { return min(max(int(values[i]), 0), t.Len()-1) }), index.Shape...)
	}
	n := node{Routine: Routine{Kind: KindTake, From: t.Type, To: t.Type}, count: index.Len(), depth: t.Len()}
	n.operands = [3]Window{{Tensor: index}, {Tensor: b.contiguous(t)}}
	return b.add(n, index.Shape)
}

// Require makes a record fail unless all the bools of holds are true. The first reason that applies is given.
func (b *Builder) Require(holds Tensor, reason string) {
	all := b.Reduce(OpMin, holds.Reshape(holds.Len()), 0).Reshape()
	if all.IsConstant() {
		if Values[int64](b, all)[0] == 0 {
			Failf("%s", reason)
		}
		return
	}
	if !slices.Contains(b.reasons, reason) {
		b.reasons = append(b.reasons, reason)
	}
	own := b.Map(OpWhere, all, b.Scalar(Int64, 0), b.Scalar(Int64, float64(slices.Index(b.reasons, reason)+1)))
	if b.failure.Valid() {
		own = b.Map(OpWhere, b.failure, b.failure, own)
	}
	b.failure = own
}
