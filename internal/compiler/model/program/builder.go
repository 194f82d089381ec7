package program

import (
	"fmt"
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Builder collects the steps for one record. A step whose operands are all constant is run at once, and leaves no trace.
// Its methods panic with an [Error] at whatever a damaged or oversized model asks for, so call them under [Try].
// The zero value is empty.
type Builder struct {
	nodes   []node
	reasons []string
	failure Tensor // see Header.Failure; not valid until something is required
	panels  map[panelKey]Tensor

	weightBytes, spentBytes, folded int64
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

func (t Tensor) String() string { return fmt.Sprint(schema.Scalar(t.Type), t.Shape) }

// spend counts memory that building takes.
func (b *Builder) spend(bytes int) {
	if bound := maxBuildBytes + foldsOfWeight*b.weightBytes; b.spentBytes+int64(bytes) > bound {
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
	if b.folded += n.operations(); b.folded > maxFolding+foldsOfWeight*b.weightBytes {
		Failf("working out its constants would take more than %d operations", maxFolding+foldsOfWeight*b.weightBytes)
	}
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

// checked returns a window whose tensor is contiguous, and which has so many items and terms, all inside it.
func (b *Builder) checked(w Window, items, terms int) Window {
	if len(w.Starts) != items || len(w.Offsets) != terms {
		Failf("the operands of a sum differ in size")
	}
	if items > 0 && terms > 0 && (min(slices.Min(w.Starts), slices.Min(w.Offsets)) < 0 || int(slices.Max(w.Starts))+int(slices.Max(w.Offsets)) >= w.Len()) {
		Failf("a window reaches outside a tensor of shape %v", w.Shape)
	}
	w.Tensor = b.contiguous(w.Tensor)
	return w
}

// Fold returns a result for each item of the windows, in start's shape. Each begins as start's element, and takes its terms in
// order. The operator is OpAdd, OpMul, OpMin or OpMax with one window, or OpFMA with two, whose terms it multiplies.
func (b *Builder) Fold(op Op, start Tensor, terms ...Window) Tensor {
	operands := []Tensor{start}
	n := node{count: start.Len(), depth: len(terms[0].Offsets), operands: [3]Window{{Tensor: start}}}
	for i, w := range terms {
		operands, n.operands[i+1] = append(operands, w.Tensor), b.checked(w, n.count, n.depth)
	}
	n.Routine = op.routine(operands)
	if n.Kind = KindFold; n.depth == 0 {
		return start
	}
	return b.add(n, start.Shape)
}

// Identity returns the constant from which a fold with an operator starts.
func (b *Builder) Identity(op Op, t Type, shape ...int) Tensor {
	return b.Broadcast(b.Scalar(t, map[Op]float64{OpMul: 1, OpMin: math.Inf(1), OpMax: math.Inf(-1)}[op]), shape...)
}

// Reduce folds some axes of t with OpAdd, OpMul, OpMin or OpMax. They remain, with a length of 1.
func (b *Builder) Reduce(op Op, t Tensor, axes ...int) Tensor {
	kept, folded := slices.Clone(t.Shape), slices.Repeat([]int{1}, len(t.Shape))
	for _, axis := range axes {
		t.checkAxis(axis)
		kept[axis], folded[axis] = 1, t.Shape[axis]
	}
	strides := Strides(t.Shape)
	return b.Fold(op, b.Identity(op, t.Type, kept...), Window{t, b.Grid(0, kept, strides), b.Grid(0, folded, strides)})
}

// Dense multiplies each item of x by constant weights of shape [outputs, terms], and adds a constant bias, which may be the zero
// Tensor. Its result has the shape [items, outputs]. It is the fast way to multiply, and takes only Float32.
func (b *Builder) Dense(x Window, weights, bias Tensor) Tensor {
	return b.dense(OpFMA, x, weights, bias)
}

// Distances is Dense with the negated squares of the differences in place of the products.
func (b *Builder) Distances(x Window, rows Tensor) Tensor {
	return b.dense(OpDistance, x, rows, Tensor{})
}

func (b *Builder) dense(op Op, x Window, weights, bias Tensor) Tensor {
	if len(weights.Shape) != 2 || x.Type != Float32 || weights.Type != Float32 || weights.Shape[1] != len(x.Offsets) {
		Failf("%d terms of %s cannot be multiplied by %s", len(x.Offsets), x.Tensor, weights)
	}
	n := node{Routine: Routine{KindDense, op, Float32, Float32}, count: len(x.Starts), depth: len(x.Offsets), outputs: weights.Shape[0]}
	if !bias.Valid() {
		bias = b.Scalar(Float32, 0)
	}
	if bias = b.Broadcast(bias, n.outputs); n.depth == 0 {
		return b.Broadcast(bias, n.count, n.outputs)
	}
	n.operands = [3]Window{b.checked(x, n.count, n.depth), {Tensor: b.inPanels(weights)}, {Tensor: b.inPanels(bias.Reshape(n.outputs, 1))}}
	return b.add(n, []int{n.count, n.outputs})
}

// panelKey identifies a matrix, so that the steps of a recurrent layer share its panels.
type panelKey struct {
	buffer                *buffer
	first, outputs, terms int
}

func (b *Builder) inPanels(weights Tensor) Tensor {
	outputs, terms := weights.Shape[0], weights.Shape[1]
	key := panelKey{weights.buffer, weights.first, outputs, terms}
	if panels, made := b.panels[key]; made {
		return panels
	}
	from, panels := Values[float32](b, weights), b.newConstant(Float32, []int{roundUp(outputs, PanelOutputs), terms})
	for output := range outputs {
		to := as[float32](panels.data())[output/PanelOutputs*PanelOutputs*terms+output%PanelOutputs:]
		for k, weight := range from[output*terms:][:terms] {
			to[k*PanelOutputs] = weight
		}
	}
	if b.panels == nil {
		b.panels = map[panelKey]Tensor{}
	}
	b.panels[key] = panels
	return panels
}

// MatMul multiplies matrices of the shapes [..., m, k] and [..., k, n], whose other axes it broadcasts together. Each sum starts
// from bias, which is broadcast to the result, or from zero if that is the zero Tensor.
func (b *Builder) MatMul(x, y, bias Tensor) Tensor {
	xAxes, yAxes := len(x.Shape)-2, len(y.Shape)-2
	if xAxes < 0 || yAxes < 0 || x.Shape[xAxes+1] != y.Shape[yAxes] {
		Failf("%s cannot be multiplied by %s", x, y)
	}
	m, k, n := x.Shape[xAxes], y.Shape[yAxes], y.Shape[yAxes+1]
	shape := append(BroadcastShape(x.Shape[:xAxes], y.Shape[:yAxes]), m, n)
	if !bias.Valid() {
		bias = b.Scalar(x.Type, 0)
	}
	terms := b.Grid(0, []int{k}, []int{1})
	byColumn := bias.IsConstant() && (bias.Len() == 1 || bias.Len() == n && bias.Shape[len(bias.Shape)-1] == n)
	if y.IsConstant() && y.Type == Float32 && y.Len() == k*n && byColumn {
		rows := Window{x, b.Grid(0, []int{Elements(shape[:len(shape)-1])}, []int{k}), terms}
		return b.Dense(rows, b.Transpose(y.Reshape(k, n), 1, 0), bias.Reshape(bias.Len())).Reshape(shape...)
	}
	stridesOf := func(t Tensor, size, row, column int) (strides []int) {
		for _, stride := range BroadcastStrides(t.Shape[:len(t.Shape)-2], shape[:len(shape)-2]) {
			strides = append(strides, stride*size)
		}
		return append(strides, row, column)
	}
	return b.Fold(OpFMA, b.Broadcast(bias, shape...),
		Window{x, b.Grid(0, shape, stridesOf(x, m*k, k, 0)), terms}, Window{y, b.Grid(0, shape, stridesOf(y, k*n, 0, 1)), b.Grid(0, []int{k}, []int{n})})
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

// Take returns, for each Int64 of index, that element of t. One that is outside t gives the nearest, so [Builder.Require] better.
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

// Best finds the k highest of very many Float32 scores, which it is given a part at a time.
type Best struct {
	builder *Builder
	k, rows int
	list    Tensor // see KindBest
}

// NewBest returns a search that has had no scores.
func (b *Builder) NewBest(k int) *Best {
	list := Generate(b, []int{2, k}, func(i int) int64 { return [2]int64{-1, int64(math.Float64bits(math.Inf(-1)))}[i/k] })
	return &Best{builder: b, k: k, list: list}
}

// Add takes the scores of the next rows, which must not be constant. Minus infinity and NaN are never among the best.
func (s *Best) Add(scores Tensor) {
	b, rows := s.builder, scores.Len()
	scores = b.contiguous(scores)
	groups, terms := roundUp(rows, BestGroup)/BestGroup, min(rows, BestGroup)
	starts := b.Positions(groups, func(i int) int { return min(i*BestGroup, rows-terms) }) // the last may overlap the one before it
	highest := b.Fold(OpMax, b.Identity(OpMax, Float32, groups), Window{scores, starts, b.Grid(0, []int{terms}, []int{1})})
	n := node{Routine: Routine{Kind: KindBest, From: Float32, To: Int64}, count: rows, depth: s.rows, outputs: s.k}
	n.operands = [3]Window{{Tensor: scores}, {Tensor: s.list}, {Tensor: highest}}
	s.list, s.rows = b.add(n, s.list.Shape), s.rows+rows
}

// Result returns the best rows, highest first, and their scores. The lowest row wins a tie. If too few scores were numbers
// above minus infinity, the last rows are -1.
func (s *Best) Result() (rows, scores Tensor) {
	b := s.builder
	scores = b.Slice(s.list, 0, 1, 1, 1).Reshape(s.k)
	scores.Type = Float64
	return b.Slice(s.list, 0, 0, 1, 1).Reshape(s.k), b.Cast(scores, Float32)
}
