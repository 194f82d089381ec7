package onnx

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// term is a tensor with a letter for each axis.
type term struct {
	tensor
	letters string
}

// ellipsis has the letters of the axes that "..." stands for. They are aligned at the end, as broadcasting does.
const ellipsis = "0123456789:;"

// einsum multiplies its inputs from left to right, and sums over each letter as soon as nothing needs it.
func einsum(c *call) value {
	equation := strings.ReplaceAll(first(c.required("equation").texts), " ", "")
	c.charge(len(equation) * len(c.inputs))
	left, result, explicit := strings.Cut(equation, "->")
	terms, sizes := c.terms(strings.Split(left, ","))
	shared := filter(ellipsis, func(letter byte) bool { return sizes[letter] > 0 })
	if !explicit {
		sorted := []byte(left)
		slices.Sort(sorted)
		result = "..." + filter(string(sorted), func(letter byte) bool { return letter >= 'A' && strings.Count(left, string(letter)) == 1 })
	}
	if result = strings.Replace(result, "...", shared, 1); filter(result, func(letter byte) bool { return sizes[letter] > 0 }) != result {
		program.Failf("the equation %.80q has a result that its inputs do not give", equation)
	}
	if len(terms) == 1 {
		terms = append(terms, term{c.Scalar(terms[0].Type, 1), ""})
	}
	x := terms[0]
	for i, y := range terms[1:] {
		x = c.contract(x, y, sizes, func(letter byte) bool {
			return has(result, letter) || slices.ContainsFunc(terms[i+2:], func(t term) bool { return has(t.letters, letter) })
		})
	}
	return c.wrapped(c.in(0).element, c.Select(x.tensor, c.walk(x, result, sizes), sizes.of(result)...))
}

// letterSizes has the length of each letter's axis, or 0.
type letterSizes map[byte]int

func (s letterSizes) of(letters string) []int {
	return shapeOf(convert(len(letters), func(i int) int { return s[letters[i]] }))
}

func has(letters string, letter byte) bool { return strings.IndexByte(letters, letter) >= 0 }

// filter returns the letters that pass a test, each once.
func filter(letters string, keep func(letter byte) bool) (kept string) {
	for _, letter := range []byte(letters) {
		if !has(kept, letter) && keep(letter) {
			kept += string([]byte{letter})
		}
	}
	return kept
}

func (c *call) terms(parts []string) ([]term, letterSizes) {
	if len(parts) != len(c.inputs) {
		program.Failf("its equation has %d terms for %d inputs", len(parts), len(c.inputs))
	}
	sizes := letterSizes{}
	return convert(len(parts), func(i int) term {
		x, named := c.alike(i), strings.Replace(parts[i], "...", "", 1)
		letters := strings.Replace(parts[i], "...", ellipsis[len(ellipsis)-max(len(x.Shape)-len(named), 0):], 1)
		if len(letters) != len(x.Shape) || x.Len() == 0 || strings.ContainsFunc(strings.ToLower(named), func(r rune) bool { return r < 'a' || r > 'z' }) {
			program.Failf("the term %.40q does not suit %s", parts[i], x.tensor)
		}
		for axis, size := range x.Shape {
			sizes[letters[axis]] = program.BroadcastShape([]int{size}, []int{max(sizes[letters[axis]], 1)})[0]
		}
		return term{x.tensor, letters}
	}), sizes
}

// walk returns the position in t for every combination of some letters' values.
func (c *compiler) walk(t term, letters string, sizes letterSizes) []int32 {
	strides := make([]int, len(letters))
	for axis, stride := range program.Strides(t.Shape) {
		if i := strings.IndexByte(letters, t.letters[axis]); i >= 0 && t.Shape[axis] > 1 {
			strides[i] += stride
		}
	}
	return c.Grid(0, sizes.of(letters), strides)
}

// contract multiplies two terms, and sums over the letters that are not needed.
func (c *compiler) contract(x, y term, sizes letterSizes, needed func(letter byte) bool) term {
	if x.IsConstant() {
		x, y = y, x
	}
	kept, summed := filter(x.letters+y.letters, needed), filter(x.letters+y.letters, func(letter byte) bool { return !needed(letter) })
	window := func(t term, items string) program.Window {
		return program.Window{Tensor: t.tensor, Starts: c.walk(t, items, sizes), Offsets: c.walk(t, summed, sizes)}
	}
	if rows, columns := filter(x.letters, needed), filter(y.letters, needed); rows+columns == kept && y.IsConstant() && y.Type == program.Float32 {
		weights := c.Select(y.tensor, c.walk(y, columns+summed, sizes), sizes.of(columns+summed)...)
		return term{c.Dense(window(x, rows), asMatrix(weights, len(columns)), tensor{}).Reshape(sizes.of(kept)...), kept}
	}
	return term{c.Fold(program.OpFMA, c.Identity(program.OpAdd, x.Type, sizes.of(kept)...), window(x, kept), window(y, kept)), kept}
}
