package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// subgraph compiles the graph of an attribute, and reports whether it has no fault.
func (c *call) subgraph(name string, inputs []value, outputs int) ([]value, bool) {
	g := c.required(name).graph
	if g == nil || len(g.inputs) != len(inputs) || len(g.outputs) != outputs {
		program.Failf("its %s must be a graph with %d inputs and %d outputs", name, len(inputs), outputs)
	}
	c.scopes++
	defer func() { c.scopes-- }()
	if c.scopes > maxScopes {
		program.Failf("more than %d subgraphs wait for each other", maxScopes)
	}
	c.charge(g.bytes / 64) // long names and lists take time too, at every step of a loop
	s := c.newScope(g, c.scope)
	for i, d := range g.inputs {
		s.values[d.name] = inputs[i].plainly()
	}
	results := convert(outputs, func(i int) value { return s.get(g.outputs[i].name).plainly() })
	return results, !slices.ContainsFunc(results, func(v value) bool { return !v.Valid() })
}

// holds returns a condition, which must be constant.
func (c *compiler) holds(condition value) bool {
	if !condition.IsConstant() {
		program.Failf("its condition must be known when the model is loaded, but depends on the record; constants can fix an input")
	}
	return program.Values[float64](c.Builder, condition.Reshape())[0] != 0
}

func ifThen(c *call) []value {
	results, _ := c.subgraph(choose(c.holds(c.in(0)), "then_branch", "else_branch"), nil, len(c.node.outputs))
	return results
}

// loop is unrolled. Its body takes the step's number, the condition and the states, and gives the condition, the states and items.
func loop(c *call) []value {
	limit, condition := math.MaxInt, boolean(c.Scalar(program.Int64, 1))
	if c.has(0) {
		limit = c.staticInt(0)
	}
	if c.has(1) {
		condition = c.in(1)
	}
	states := convert(max(len(c.inputs)-2, 0), func(i int) value { return c.data(2 + i) })
	var steps [][]value
	for i := 0; i < limit && (!c.has(1) || c.holds(condition)); i++ {
		results, ok := c.subgraph("body", append([]value{c.integers([]int{i}), condition}, states...), 1+max(len(c.node.outputs), len(states)))
		if !ok {
			return c.unknown()
		}
		condition, states, steps = results[0], results[1:1+len(states)], append(steps, results[1+len(states):])
	}
	return slices.Concat(states, c.collected(steps))
}

// scan is unrolled. Its body takes the states and an item of each sequence, and gives the states and items.
func scan(c *call) []value {
	sequences := c.int("num_scan_inputs", 0)
	if sequences < 1 || sequences > len(c.inputs) {
		program.Failf("num_scan_inputs is %d, and must be from 1 to %d", sequences, len(c.inputs))
	}
	states := convert(len(c.inputs)-sequences, c.data)
	axes, backwards := c.perAxis("scan_input_axes", sequences, -maxRank, 0), c.perAxis("scan_input_directions", sequences, 0, 0)
	inputs := convert(sequences, func(i int) value {
		x := c.data(len(states) + i)
		if x = x.with(c.moveAxis(x.tensor, axisOf(axes[i], len(x.Shape)), 0)); backwards[i] != 0 {
			return x.with(c.reversed(x.tensor, 0))
		}
		return x
	})
	var steps [][]value
	for at := range inputs[0].Shape[0] {
		items := convert(sequences, func(i int) value { return inputs[i].with(c.item(inputs[i].tensor, 0, at)) })
		results, ok := c.subgraph("body", slices.Concat(states, items), max(len(c.node.outputs), len(states)))
		if !ok {
			return c.unknown()
		}
		states, steps = results[:len(states)], append(steps, results[len(states):])
	}
	return slices.Concat(states, c.collected(steps))
}

// collected stacks each of the items that a body gave at every step.
func (c *call) collected(steps [][]value) []value {
	n := len(first(steps))
	axes, backwards := c.perAxis("scan_output_axes", n, -maxRank, 0), c.perAxis("scan_output_directions", n, 0, 0)
	return convert(n, func(i int) value {
		items := c.sameType(convert(len(steps), func(at int) value { return steps[at][i] })...)
		if backwards[i] != 0 {
			slices.Reverse(items)
		}
		return items[0].with(c.stack(axisOf(axes[i], len(items[0].Shape)+1), tensorsOf(items)...))
	})
}

func tensorsOf(values []value) []tensor {
	return convert(len(values), func(i int) tensor { return values[i].tensor })
}
