package onnx

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// The inputs of RNN, GRU and LSTM.
const (
	inputWeights = iota + 1
	inputRecurrence
	inputBias
	inputLengths
	inputStates // the hidden state, and for LSTM the cell
	_
	inputPeepholes
)

// cellKind tells RNN, GRU and LSTM apart.
type cellKind struct {
	gates, states int
	activations   []string // the defaults

	// prepare returns the function that takes one step: from the input's share of the gates and the states, to the next states.
	// It slices the weights beforehand, so all steps share them.
	prepare func(l *layer) func(x tensor, states []tensor) []tensor
}

// layer is one direction of a recurrent node.
type layer struct {
	*call
	direction, hidden int
	recurrence, bias  tensor // what the hidden state is multiplied by, and what is added to that
	activations       []func(tensor) tensor
}

func recurrent(settings string, kind cellKind) operator {
	const common = "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout=0|1"
	return operator{strings.TrimSpace(common + " " + settings), func(c *call) []value {
		direction, results := c.text("direction", "forward"), make([][]tensor, 1+kind.states)
		directions := choose(direction == "bidirectional", 2, 1)
		functions := c.activations(slices.Repeat(kind.activations, directions))
		for d := range directions {
			l := &layer{call: c, direction: d, activations: functions[d*len(kind.activations):]}
			for i, t := range l.unroll(kind, directions, d == 1 || direction == "reverse") {
				results[i] = append(results[i], t)
			}
		}
		return convert(len(results), func(i int) value {
			t := c.stack(choose(i == 0, 1, 0), results[i]...)
			if c.flag("layout") {
				t = c.moveAxis(t, len(t.Shape)-2, 0)
			}
			return c.in(0).with(t)
		})
	}}
}

// activations returns the node's functions. Each takes as many of the alphas and betas as it needs.
func (c *call) activations(names []string) []func(tensor) tensor {
	var settings [2][]float32
	for i, name := range []string{"activation_alpha", "activation_beta"} {
		if a := c.attribute(name); a != nil {
			settings[i] = a.floats
		}
	}
	if a := c.attribute("activations"); a != nil {
		if len(a.texts) < len(names) {
			program.Failf("it has %d activations, and needs %d", len(a.texts), len(names))
		}
		names = a.texts[:len(names)]
	}
	return convert(len(names), func(i int) func(tensor) tensor {
		a, known := activations[strings.ToLower(names[i])]
		if !known {
			program.Failf("the activation %.40s is not supported", names[i])
		}
		var own [2]float64
		for j, number := range a.defaults {
			if len(settings[j]) > 0 {
				number, settings[j] = settings[j][0], settings[j][1:]
			}
			own[j] = float64(number)
		}
		return func(x tensor) tensor { return a.apply(c.compiler, x, own[0], own[1]) }
	})
}

// own returns this direction's part of an input that must have a shape. One that is left out is zeros.
func (l *layer) own(input, axis int, shape ...int) tensor {
	if !l.has(input) && input > inputRecurrence {
		return l.Identity(program.OpAdd, l.in(0).Type, without(shape, axis)...)
	}
	if !slices.Equal(l.alike(input).Shape, shape) {
		program.Failf("its input %d has the shape %v, and needs %v", input+1, l.in(input).Shape, shape)
	}
	return l.item(l.in(input).tensor, axis, l.direction)
}

// unroll returns the hidden state after every step, and each state after the last.
func (l *layer) unroll(kind cellKind, directions int, backwards bool) []tensor {
	x, layout := l.real(0).tensor, l.int("layout", 0)
	if len(x.Shape) != 3 || x.Len() == 0 || len(l.in(inputRecurrence).Shape) != 3 {
		program.Failf("%s is no batch of sequences, or its weights are not of rank 3", x)
	}
	x, l.hidden = l.moveAxis(x, layout, 0), l.int("hidden_size", l.in(inputRecurrence).Shape[2])
	steps, batch, width := x.Shape[0], x.Shape[1], kind.gates*l.hidden
	l.charge(steps)
	l.recurrence = l.own(inputRecurrence, 0, directions, width, l.hidden)
	biases := l.own(inputBias, 0, directions, 2*width).Reshape(2, width)
	l.bias = l.item(biases, 0, 1)
	x = l.linear(x, l.own(inputWeights, 0, directions, width, x.Shape[2]), l.item(biases, 0, 0))
	states := convert(kind.states, func(i int) tensor {
		return l.own(inputStates+i, layout, slices.Insert([]int{batch, l.hidden}, layout, directions)...)
	})
	lengths := l.Scalar(program.Int64, float64(steps))
	if l.has(inputLengths) {
		lengths = l.lengths(inputLengths, batch, steps).Reshape(batch, 1)
	}
	step, outputs := kind.prepare(l), make([]tensor, steps)
	for i := range steps {
		t := choose(backwards, steps-1-i, i)
		next, live := step(l.item(x, 0, t), states), l.Map(program.OpLess, l.Scalar(program.Int64, float64(t)), lengths)
		outputs[t] = l.either(live, next[0], l.Scalar(x.Type, 0))
		states = convert(len(states), func(i int) tensor { return l.either(live, next[i], states[i]) })
	}
	return append([]tensor{l.stack(0, outputs...)}, states...)
}

// either is Where, with no step if the answer is always a.
func (c *compiler) either(first, a, b tensor) tensor {
	if first.IsConstant() && !slices.Contains(program.Values[int64](c.Builder, first), 0) {
		return a
	}
	return c.Map(program.OpWhere, first, a, b)
}

// gates returns some neighbouring gates along an axis.
func (l *layer) gates(t tensor, axis, first, count int) tensor {
	return l.Slice(t, axis, first*l.hidden, count*l.hidden, 1)
}

// activate clips x, if the node asks for that, and applies one of its functions.
func (l *layer) activate(function int, x tensor) tensor {
	if l.attribute("clip") != nil {
		x = l.clamp(x, -l.float("clip", 0), l.float("clip", 0))
	}
	return l.activations[function](x)
}

func rnnCell(l *layer) func(tensor, []tensor) []tensor {
	return func(x tensor, states []tensor) []tensor {
		return []tensor{l.activate(0, l.Map(program.OpAdd, x, l.linear(states[0], l.recurrence, l.bias)))}
	}
}

// gruCell has the gates update, reset and candidate. Unless the reset comes after the product, the last needs a product of its own.
func gruCell(l *layer) func(tensor, []tensor) []tensor {
	together := choose(l.flag("linear_before_reset"), 3, 2)
	weights, bias := l.gates(l.recurrence, 0, 0, together), l.gates(l.bias, 0, 0, together)
	lastWeights, lastBias := l.gates(l.recurrence, 0, 2, 1), l.gates(l.bias, 0, 2, 1)
	return func(x tensor, states []tensor) []tensor {
		h := states[0]
		product := l.linear(h, weights, bias)
		open := l.activate(0, l.Map(program.OpAdd, l.gates(x, 1, 0, 2), l.gates(product, 1, 0, 2)))
		update, reset, candidate := l.gates(open, 1, 0, 1), l.gates(open, 1, 1, 1), l.gates(x, 1, 2, 1)
		if together == 3 {
			candidate = l.Map(program.OpFMA, candidate, reset, l.gates(product, 1, 2, 1))
		} else {
			candidate = l.Map(program.OpAdd, candidate, l.linear(l.Map(program.OpMul, reset, h), lastWeights, lastBias))
		}
		candidate = l.activate(1, candidate)
		return []tensor{l.Map(program.OpFMA, candidate, update, l.Map(program.OpSub, h, candidate))}
	}
}

// lstmCell has the gates input, output, forget and candidate.
func lstmCell(l *layer) func(tensor, []tensor) []tensor {
	peepholes := l.own(inputPeepholes, 0, l.in(inputRecurrence).Shape[0], 3*l.hidden)
	return func(x tensor, states []tensor) []tensor {
		sums := l.Map(program.OpAdd, x, l.linear(states[0], l.recurrence, l.bias))
		gate := func(i int, cell tensor) tensor {
			return l.activate(0, l.Map(program.OpFMA, l.gates(sums, 1, i, 1), l.gates(peepholes, 0, i, 1), cell))
		}
		if !l.has(inputPeepholes) {
			open := l.activate(0, l.gates(sums, 1, 0, 3))
			gate = func(i int, _ tensor) tensor { return l.gates(open, 1, i, 1) }
		}
		input, forget := gate(0, states[1]), gate(2, states[1])
		if l.flag("input_forget") {
			forget = l.affine(input, -1, 1)
		}
		cell := l.Map(program.OpFMA, l.Map(program.OpMul, forget, states[1]), input, l.activate(1, l.gates(sums, 1, 3, 1)))
		return []tensor{l.Map(program.OpMul, gate(1, cell), l.activations[2](cell)), cell}
	}
}
