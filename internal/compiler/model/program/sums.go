package program

import (
	"math"
	"slices"
)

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

// inPanels returns constant weights of shape [outputs, terms] as KindDense reads them: see [PanelOutputs].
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
