package program

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Tensor is an array of fixed shape, in row-major order: a constant, or something that is computed for each record.
// It is a value. Rearranging one copies nothing at run time, since steps read their operands through index tables.
type Tensor struct {
	Type  Type
	Shape []int // it must not be changed

	buffer *buffer
	first  int     // the buffer's element that is the tensor's first, if index is nil
	index  []int32 // the buffer's element for each of the tensor's; a constant has none
}

// buffer is the memory of a tensor.
type buffer struct {
	bytes    int
	constant []byte // nil if it is computed
}

func (t Tensor) String() string { return fmt.Sprint(schema.Scalar(t.Type), t.Shape) }

// Len returns the number of elements.
func (t Tensor) Len() int { return Elements(t.Shape) }

// Valid reports whether t is not the zero Tensor.
func (t Tensor) Valid() bool { return t.buffer != nil }

// IsConstant reports whether t is the same for every record.
func (t Tensor) IsConstant() bool { return t.buffer.constant != nil }

// Elements returns the size of a shape. It fails for a negative dimension, and beyond [MaxElements].
func Elements(shape []int) int {
	n, empty := 1, false
	for _, d := range shape {
		if d < 0 || d > MaxElements || n*d > MaxElements {
			Failf("a tensor cannot have the shape %v: it holds from 0 to %d elements", shape, MaxElements)
		}
		n, empty = n*max(d, 1), empty || d == 0
	}
	if empty {
		return 0
	}
	return n
}

// Strides returns how far apart the neighbours along each axis of a shape are.
func Strides(shape []int) []int {
	strides := make([]int, len(shape))
	for axis, n := len(shape)-1, 1; axis >= 0; axis-- {
		strides[axis], n = n, n*shape[axis]
	}
	return strides
}

// Constant returns a tensor of values that come from the model's file, and keeps the slice. Building may take memory and time
// in proportion to these, so a value that a reader works out from a size in the file belongs in [Generate].
func Constant[T Element](b *Builder, values []T, shape ...int) Tensor {
	if Elements(shape) != len(values) {
		Failf("%d values do not fill the shape %v", len(values), shape)
	}
	b.weightBytes += int64(len(bytesOf(values)))
	return constantOf(typeFor[T](), shape, bytesOf(values))
}

// Generate returns the constant whose element i is value(i).
func Generate[T Element](b *Builder, shape []int, value func(i int) T) Tensor {
	t := b.newConstant(typeFor[T](), shape)
	for i, values := 0, as[T](t.buffer.constant); i < len(values); i++ {
		values[i] = value(i)
	}
	return t
}

// Scalar returns a constant with no dimensions.
func (b *Builder) Scalar(t Type, value float64) Tensor {
	return b.Cast(Generate(b, nil, func(int) float64 { return value }), t)
}

func constantOf(t Type, shape []int, data []byte) Tensor {
	if data == nil {
		data = []byte{}
	}
	return Tensor{Type: t, Shape: slices.Clone(shape), buffer: &buffer{len(data), data}}
}

func (b *Builder) newConstant(t Type, shape []int) Tensor {
	bytes := Elements(shape) * sizeOf(t)
	b.spend(bytes)
	return constantOf(t, shape, allocate(bytes))
}

// Values returns a constant's elements, converted as by [Builder.Cast]. The caller must not change them.
func Values[T Element](b *Builder, t Tensor) []T {
	if !t.IsConstant() {
		Failf("a value that must be known when the model is loaded depends on the record")
	}
	return as[T](b.Cast(t, typeFor[T]()).data())
}

// data returns a constant's bytes.
func (t Tensor) data() []byte {
	return t.buffer.constant[t.first*sizeOf(t.Type):][:t.Len()*sizeOf(t.Type)]
}

// Reshape returns the same elements in another shape.
func (t Tensor) Reshape(shape ...int) Tensor {
	if Elements(shape) != t.Len() {
		Failf("a tensor of shape %v cannot be given the shape %v", t.Shape, shape)
	}
	t.Shape = slices.Clone(shape)
	return t
}

// Select returns the tensor whose element i is element index[i] of t. It keeps the slice, which comes from [Builder.Positions].
func (b *Builder) Select(t Tensor, index []int32, shape ...int) Tensor {
	n, run := t.Len(), true
	if Elements(shape) != len(index) {
		Failf("%d indexes do not fill the shape %v", len(index), shape)
	}
	for i, at := range index {
		if at < 0 || int(at) >= n {
			Failf("index %d is outside a tensor of shape %v", at, t.Shape)
		}
		run = run && int(at) == int(index[0])+i
	}
	t.Shape = slices.Clone(shape)
	switch {
	case len(index) == 0:
		return b.newConstant(t.Type, shape)
	case run && t.index == nil:
		t.first += int(index[0])
	case t.IsConstant():
		picked := b.newConstant(t.Type, shape)
		mapItems(Routine{Op: OpCopy, From: t.Type, To: t.Type}, picked.data(), view{data: t.buffer.constant[t.first*sizeOf(t.Type):], index: index}, view{}, view{})
		return picked
	case t.index == nil:
		t.index = b.Positions(len(index), func(i int) int { return t.first + int(index[i]) })
	default: // the two may undo each other
		whole := Tensor{Type: t.Type, Shape: []int{t.buffer.bytes / sizeOf(t.Type)}, buffer: t.buffer}
		return b.Select(whole, b.Positions(len(index), func(i int) int { return int(t.index[index[i]]) }), shape...)
	}
	return t
}

// Positions returns a table of n indexes. One that no tensor has becomes -1 or [MaxElements], so it cannot wrap into range.
func (b *Builder) Positions(n int, position func(i int) int) []int32 {
	b.spend(4 * Elements([]int{n}))
	table := make([]int32, n)
	for i := range table {
		table[i] = int32(min(max(position(i), -1), MaxElements))
	}
	return table
}

// Grid returns, for each element of a shape, first plus the sum of its coordinates times their strides.
func (b *Builder) Grid(first int, shape, strides []int) []int32 {
	at, next := make([]int, len(shape)), first
	return b.Positions(Elements(shape), func(int) int {
		position := next
		for axis, length := range slices.Backward(shape) {
			if at[axis], next = at[axis]+1, next+strides[axis]; at[axis] < length {
				break
			}
			at[axis], next = 0, next-length*strides[axis]
		}
		return position
	})
}

// Transpose returns t with its axis order[i] as axis i.
func (b *Builder) Transpose(t Tensor, order ...int) Tensor {
	var shape, strides []int
	for axis, from := range order {
		if len(order) != len(t.Shape) || from < 0 || from >= len(order) || slices.Contains(order[:axis], from) {
			break
		}
		shape, strides = append(shape, t.Shape[from]), append(strides, Strides(t.Shape)[from])
	}
	if len(shape) != len(t.Shape) || len(shape) != len(order) {
		Failf("%v is no order of the axes of shape %v", order, t.Shape)
	}
	return b.Select(t, b.Grid(0, shape, strides), shape...)
}

// Slice returns count elements along an axis, from first on and step apart.
func (b *Builder) Slice(t Tensor, axis, first, count, step int) Tensor {
	t.checkAxis(axis)
	if last := first + (count-1)*step; count > 0 && (min(first, last) < 0 || max(first, last) >= t.Shape[axis]) {
		Failf("elements %d to %d are outside axis %d of shape %v", first, last, axis, t.Shape)
	}
	shape, strides := slices.Clone(t.Shape), Strides(t.Shape)
	first *= strides[axis]
	shape[axis], strides[axis] = count, strides[axis]*step
	return b.Select(t, b.Grid(first, shape, strides), shape...)
}

func (t Tensor) checkAxis(axis int) {
	if axis < 0 || axis >= len(t.Shape) {
		Failf("shape %v has no axis %d", t.Shape, axis)
	}
}

// BroadcastShape returns the shape to which some are stretched together, by NumPy's rules.
func BroadcastShape(shapes ...[]int) (joint []int) {
	for _, shape := range shapes {
		joint = append(slices.Repeat([]int{1}, max(len(shape)-len(joint), 0)), joint...)
		for i, d := range shape {
			if own := &joint[len(joint)-len(shape)+i]; *own == 1 {
				*own = d
			} else if d != 1 && d != *own {
				Failf("the shapes %v cannot be broadcast together", shapes)
			}
		}
	}
	return joint
}

// BroadcastStrides returns the strides with which a shape is read as a larger one.
func BroadcastStrides(from, to []int) []int {
	if !slices.Equal(BroadcastShape(from, to), to) {
		Failf("shape %v cannot be broadcast to %v", from, to)
	}
	strides := make([]int, len(to))
	for axis, stride := range Strides(from) {
		if from[axis] != 1 {
			strides[len(to)-len(from)+axis] = stride
		}
	}
	return strides
}

// Broadcast stretches t to a shape.
func (b *Builder) Broadcast(t Tensor, shape ...int) Tensor {
	strides := BroadcastStrides(t.Shape, shape)
	if Elements(shape) == t.Len() {
		return t.Reshape(shape...)
	}
	return b.Select(t, b.Grid(0, shape, strides), shape...)
}

// Concat joins tensors along an axis.
func (b *Builder) Concat(axis int, parts ...Tensor) Tensor {
	if len(parts) == 0 {
		Failf("there is nothing to concatenate")
	}
	parts[0].checkAxis(axis)
	shape := slices.Clone(parts[0].Shape)
	shape[axis] = 0
	for _, p := range parts {
		if p.Type != parts[0].Type || len(p.Shape) != len(shape) || !slices.Equal(p.Shape[:axis], shape[:axis]) || !slices.Equal(p.Shape[axis+1:], shape[axis+1:]) {
			Failf("%s and %s cannot be concatenated along axis %d", parts[0], p, axis)
		}
		shape[axis] += p.Shape[axis]
	}
	joined := b.join(shape, parts)
	outer := Elements(shape[:axis])
	if outer == 1 || joined.Len() == 0 {
		return joined
	}
	index, at, first := b.Positions(joined.Len(), func(int) int { return 0 }), 0, 0
	for _, p := range parts {
		row := p.Len() / outer
		for i := range p.Len() {
			index[i/row*(len(index)/outer)+at+i%row] = int32(first + i)
		}
		at, first = at+row, first+p.Len()
	}
	return b.Select(joined, index, shape...)
}
