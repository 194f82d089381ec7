package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// takesMissingValues reports whether the graph itself handles a NaN in any of its float inputs.
// Otherwise a NaN could end as a label that looks valid, so a record must have every value.
func takesMissingValues(g *graph, inputs []program.Port) bool {
	readers := map[string][]*node{}
	for _, n := range g.nodes {
		if slices.ContainsFunc(n.attributes, func(a *attribute) bool { return a.graph != nil }) {
			return false // a subgraph can read any tensor
		}
		for _, name := range n.inputs {
			readers[name] = append(readers[name], n)
		}
	}
	var pending []string // tensors that may hold an input's NaN
	for _, p := range inputs {
		if p.Kind.Float() {
			pending = append(pending, p.Name)
		}
	}
	handled, seen := false, map[*node]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		for _, n := range readers[pending[0]] {
			switch {
			case seen[n]:
			case handlesNaN(n):
				handled = true
			case keepsNaN(n):
				pending = append(pending, n.outputs...)
			default:
				return false
			}
			seen[n] = true
		}
		delete(readers, pending[0])
	}
	return handled
}

// handlesNaN is true of an imputer of NaN, and of trees that say where it goes.
// Trees that send every NaN to the false branch do not count, since exporters also write that for trees that know of none.
func handlesNaN(n *node) bool {
	return slices.ContainsFunc(n.attributes, func(a *attribute) bool {
		return a.name == "replaced_value_float" && len(a.floats) == 1 && math.IsNaN(float64(a.floats[0])) ||
			a.name == "nodes_missing_value_tracks_true" && slices.Contains(a.ints, 1)
	})
}

// keepsNaN is true of the operators with which exporters pick, join and scale columns.
func keepsNaN(n *node) bool {
	switch n.operator {
	case "ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Scaler":
		return true
	case "Cast":
		return slices.ContainsFunc(n.attributes, func(a *attribute) bool {
			return a.name == "to" && (slices.Contains(a.ints, int64(typeFloat)) || slices.Contains(a.ints, int64(typeDouble)))
		})
	}
	return false
}
