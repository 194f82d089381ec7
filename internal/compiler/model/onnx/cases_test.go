package onnx

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// refusals has every reason for which a case may be refused. docs/reference/onnx-operators.md describes them.
var refusals = regexp.MustCompile(strings.Join([]string{
	`this operator is not supported`,
	`align_corners is not supported with a scale`,
	`opset 8 is not supported`,
	`the element type .* is not supported`,
	`only tensors of numbers or bools can be inputs`,
	`text is not supported|text cannot be converted`,
	`^(Resize|Scatter\w+|BatchNormalization) .*: \w+ = \w+ is not supported`,
	`^MaxPool .*: its output 2 is not supported`,
	`^Attention .*: (its output 4|its input nonpad_kv_seqlen|a mask .*) is not supported`,
	`training mode is not supported`,
	`integers can be raised only to one constant power`,
	`an empty tensor of \w+ cannot be reduced`,
}, "|"))

var mustBeStatic = regexp.MustCompile(`its input "(.*)" must be known|its condition must be known`)

// TestOperatorCases runs the cases of the onnx package, which are in its folder onnx/backend/test/data/node.
func TestOperatorCases(t *testing.T) {
	root := os.Getenv("RINGBUS_TEST_ONNX_CASES")
	if root == "" {
		t.Skip("RINGBUS_TEST_ONNX_CASES is not set")
	}
	folders, _ := filepath.Glob(filepath.Join(root, "test_*"))
	passed, total := map[string]int{}, 0
	for _, folder := range folders {
		c := readCase(t, folder)
		// Weights take another path when they are constant, and a node whose inputs all are is folded.
		var results []bool
		for _, variable := range []int{len(c.inputs), 1, 0} {
			results = append(results, c.passes(t, variable))
		}
		if slices.Contains(results, true) {
			total++
			if nodes := c.model.graph.nodes; len(nodes) == 1 {
				passed[nodes[0].operator]++
			}
		}
	}
	t.Logf("%d of %d cases pass", total, len(folders))
	for _, name := range slices.Sorted(maps.Keys(standardOperators)) {
		if passed[name] == 0 {
			t.Errorf("no case of %s passes", name)
		}
	}
}

type operatorCase struct {
	folder          string
	model           *model
	inputs, outputs []*storedTensor // nil for one that is no tensor
}

func readCase(t *testing.T, folder string) (c operatorCase) {
	c.folder, c.model = folder, decode(readFile(t, filepath.Join(folder, "model.onnx")))
	if c.model.opsets[""] < 8 { // a case has the opset in which its operator last changed, so it holds for 9 too
		c.model.opsets[""] = 9
	}
	tensors := func(kind string, declared []declaration) []*storedTensor {
		return convert(len(declared), func(i int) (stored *storedTensor) {
			if declared[i].element != 0 {
				data := readFile(t, filepath.Join(folder, "test_data_set_0", fmt.Sprintf("%s_%d.pb", kind, i)))
				stored = new(decoder).tensor(field{wire: protowire.BytesType, data: data})
				stored.name = declared[i].name
			}
			return stored
		})
	}
	c.inputs, c.outputs = tensors("input", c.model.graph.inputs), tensors("output", c.model.graph.outputs)
	return c
}

// compile leaves the first inputs to the record, but for those that turn out to be static.
func (c operatorCase) compile(variable int) (*program.Graph, error) {
	g := *c.model.graph
	g.inputs = slices.Clone(g.inputs)
	fix := func(wanted func(i int, input *storedTensor) bool) (changed bool) {
		for i, input := range c.inputs {
			if input != nil && !slices.Contains(g.initializers, input) && wanted(i, input) {
				g.initializers, changed = append(slices.Clip(g.initializers), input), true
			}
		}
		return changed
	}
	fix(func(i int, input *storedTensor) bool {
		g.inputs[i].dims, g.inputs[i].ranked = input.dims, true
		return i >= variable
	})
	for {
		graph, err := compile(&model{c.model.opsets, &g}, Options{}, 0)
		static := mustBeStatic.FindStringSubmatch(fmt.Sprint(err))
		if static == nil || !fix(func(_ int, input *storedTensor) bool { return input.name == static[1] }) &&
			!fix(func(_ int, input *storedTensor) bool { return input.element != typeFloat }) && !fix(func(int, *storedTensor) bool { return true }) {
			return graph, err
		}
	}
}

// passes reports whether the case gives its answers. Unless it is refused for a listed reason, the test fails if not.
func (c operatorCase) passes(t *testing.T, variable int) bool {
	name := fmt.Sprintf("%s with %d inputs from the record", filepath.Base(c.folder), variable)
	g, err := c.compile(variable)
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			if !refusals.MatchString(line) {
				t.Errorf("%s: %s", name, line)
			}
		}
		return false
	}
	in := map[string][]float64{}
	for _, p := range g.Inputs {
		in[p.Name] = numbersOf(c.inputs[slices.IndexFunc(c.inputs, func(s *storedTensor) bool { return s.name == p.Name })])
	}
	runner, err := programtest.Link(g)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	out, err := runner.Run(in)
	if err != nil {
		t.Errorf("%s: %v", name, err)
		return false
	}
	for i, want := range c.outputs {
		if problem := differs(g.Outputs[i], out[want.name], want); problem != "" {
			t.Errorf("%s: output %s: %s", name, want.name, problem)
			return false
		}
	}
	return true
}

func numbersOf(stored *storedTensor) []float64 {
	c := &compiler{Graph: &program.Graph{Builder: &program.Builder{}}, constants: map[*storedTensor]value{}}
	return program.Values[float64](c.Builder, c.constant(stored).tensor)
}

func differs(port program.Port, got []float64, want *storedTensor) string {
	if !slices.Equal(port.Tensor.Shape, shapeOf(want.dims)) || port.Kind != want.element.kind() {
		return fmt.Sprintf("got %v of kind %v, want %v%v", port.Tensor, port.Kind, want.element, want.dims)
	}
	if want.element == typeString {
		if texts := convert(len(got), func(i int) string { return port.Labels[int(got[i])] }); !slices.Equal(texts, want.texts) {
			return fmt.Sprintf("got %q, want %q", texts, want.texts)
		}
		return ""
	}
	// The short floats are computed as float32 here, and in their own precision for the case.
	return firstDifference(got, numbersOf(want), map[elementType]float64{typeFloat: 1e-4, typeDouble: 1e-7, typeFloat16: 4e-3, typeBFloat16: 3e-2}[want.element])
}

// firstDifference describes the first number that is off by more than a tolerance, which is relative for numbers above 1.
func firstDifference(got, want []float64, tolerance float64) string {
	if len(got) != len(want) {
		return fmt.Sprintf("got %d numbers, want %d", len(got), len(want))
	}
	for i, w := range want {
		near := !math.IsInf(w, 0) && math.Abs(got[i]-w) <= tolerance*max(1, math.Abs(w))
		if !near && got[i] != w && (!math.IsNaN(got[i]) || !math.IsNaN(w)) {
			return fmt.Sprintf("number %d is %v, want %v", i, got[i], w)
		}
	}
	return ""
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
