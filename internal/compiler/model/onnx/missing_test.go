package onnx

import (
	"math"
	"testing"
)

func TestWhichGraphsTakeMissingValues(t *testing.T) {
	imputer := func(line string, replaced float32) *node {
		n := nodeOf("Imputer "+line, &attribute{name: "imputed_value_floats", floats: []float32{1}}, &attribute{name: "replaced_value_float", floats: []float32{replaced}})
		n.domain = "ai.onnx.ml"
		return n
	}
	nan, joined := float32(math.NaN()), nodeOf("Concat a b > x", intSetting("axis", 1))
	cast := func(to elementType) *node { return nodeOf("Cast x > c", intSetting("to", int64(to))) }
	for name, c := range map[string]struct {
		nodes []*node
		want  bool
	}{
		"an imputer":           {[]*node{joined, cast(typeDouble), imputer("c > y", nan)}, true},
		"no imputer":           {[]*node{joined, nodeOf("Identity x > y")}, false},
		"an imputer of -999":   {[]*node{joined, imputer("x > y", -999)}, false},
		"one input is imputed": {[]*node{imputer("a > x", nan), nodeOf("Add x b > y")}, false},
		"NaN is lost first":    {[]*node{joined, cast(typeBool), nodeOf("Cast c > d", intSetting("to", int64(typeFloat))), imputer("d > y", nan)}, false},
	} {
		inputs := []declaration{inputOf("a", typeFloat, -1, 1), inputOf("b", typeFloat, -1, 1), inputOf("code", typeInt64, -1, 1)}
		g, err := compile(&model{map[string]int{"": 22, "ai.onnx.ml": 3}, graphOf(inputs, c.nodes...)}, Options{}, 0)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if g.Missing != c.want {
			t.Errorf("%s: got %v", name, g.Missing)
		}
	}
}
