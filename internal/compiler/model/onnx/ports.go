package onnx

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// declareInputs makes each input of the main graph a port or a constant.
func (c *compiler) declareInputs(s *scope) {
	var names []string
	for _, d := range s.graph.inputs {
		_, fixed := c.options.Constants[d.name]
		if s.initializers[d.name] != nil && !fixed {
			continue
		}
		names = append(names, d.name)
		_, twice := s.values[d.name]
		s.values[d.name] = value{}
		c.try("input", d.name, func() {
			if twice {
				program.Failf("the graph declares it twice")
			}
			s.values[d.name] = c.input(d)
		})
	}
	c.checkNames("shapes", slices.Sorted(maps.Keys(c.options.Shapes)), names)
	c.checkNames("constants", slices.Sorted(maps.Keys(c.options.Constants)), names)
}

func (c *compiler) checkNames(setting string, given, inputs []string) {
	for _, name := range given {
		c.try(setting, "", func() {
			if len(inputs) == 0 {
				program.Failf("the model has no inputs")
			}
			if !slices.Contains(inputs, name) {
				program.Failf("the model has no input %q; %s", name, suggest.Instead(name, inputs))
			}
		})
	}
}

func (c *compiler) input(d declaration) value {
	if d.element == 0 || d.element == typeString {
		program.Failf("only tensors of numbers or bools can be inputs; for text, train on its codes, such as df[column].cat.codes, and send those")
	}
	held, shape := d.element.held(), inputShape(d, c.options.Shapes)
	given, fixed := c.options.Constants[d.name]
	if !fixed && program.Elements(shape) > 0 {
		t := c.Input(held, shape...)
		c.Inputs = append(c.Inputs, program.Port{Name: d.name, Kind: d.element.kind(), Tensor: t})
		return value{tensor: t, element: d.element}
	}
	if n := program.Elements(shape); len(given) != 1 && len(given) != n {
		program.Failf("constants gives it %d values, and its shape %v takes %d, or one for all", len(given), shape, n)
	}
	for _, x := range given {
		whole := x == math.Trunc(x) && math.Abs(x) < 1<<63 && d.element.wrap(int64(x)) == int64(x)
		if held == program.Int64 && (!whole || d.element == typeBool && x > 1) {
			program.Failf("constants gives it %v, which is no %v", x, d.element)
		}
	}
	t := program.Generate(c.Builder, shape, func(i int) float64 { return given[i%len(given)] })
	return value{tensor: c.Cast(t, held), element: d.element}
}

// inputShape returns an input's shape for one record. Its first free dimension is the batch, unless shapes gives that a size.
func inputShape(d declaration, shapes map[string][]int) []int {
	given, has := shapes[d.name]
	if !d.ranked {
		if !has {
			program.Failf("the model does not give its shape; write shapes: {%s: [...]} with its dimensions after the batch", d.name)
		}
		return shapeOf(append([]int{1}, given...))
	}
	free := func(size int64) bool { return size < 0 }
	batch, rest := slices.IndexFunc(d.dims, free), slices.Clone(d.dims)
	if batch >= 0 {
		rest = slices.Delete(rest, batch, batch+1)
	}
	fits := func(size int64, given int) bool { return free(size) && given > 0 || size == int64(given) }
	if batch > 0 && d.dims[0] == 1 && !slices.EqualFunc(rest, given, fits) && slices.EqualFunc(d.dims[1:], given, fits) {
		batch, rest = 0, d.dims[1:] // exported for a batch of one, with a free length
	}
	switch {
	case has && !slices.EqualFunc(rest, given, fits):
		program.Failf("shapes gives it %s, but its dimensions without the batch are %s", listOf(given), listOf(rest))
	case has:
		rest = convert(len(given), func(i int) int64 { return int64(given[i]) })
	case slices.ContainsFunc(rest, free):
		program.Failf("it has a free dimension beside the batch; write shapes: {%s: %s} with a number for each N", d.name, listOf(rest))
	}
	if batch >= 0 {
		rest = slices.Insert(rest, batch, 1)
	}
	return shapeOf(rest)
}

// listOf writes dimensions as a pipeline does, with N for a free one.
func listOf[T int | int64](dims []T) string {
	return fmt.Sprintf("[%s]", strings.Join(convert(min(len(dims), maxRank+1), func(i int) string {
		if dims[i] < 0 {
			return "N"
		}
		return strconv.Itoa(int(dims[i]))
	}), ", "))
}

func (c *compiler) declareOutputs(s *scope) {
	if len(s.graph.outputs) == 0 {
		program.Failf("it has no outputs")
	}
	declared := map[string]bool{}
	for _, d := range s.graph.outputs {
		if v := s.get(d.name); v.Valid() && !declared[d.name] {
			c.Outputs = append(c.Outputs, program.Port{Name: d.name, Kind: v.element.kind(), Tensor: v.tensor, Labels: v.labels})
		}
		declared[d.name] = true
	}
}
