package onnx

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// nodeOf takes a line such as "Add a b > sum".
func nodeOf(line string, attributes ...*attribute) *node {
	before, after, _ := strings.Cut(line, ">")
	words := strings.Fields(before)
	return &node{operator: words[0], inputs: words[1:], outputs: strings.Fields(after), attributes: attributes}
}

func intSetting(name string, values ...int64) *attribute { return &attribute{name: name, ints: values} }

func inputOf(name string, element elementType, dims ...int64) declaration {
	return declaration{name, element, true, dims}
}

// graphOf returns a graph whose output is y.
func graphOf(inputs []declaration, nodes ...*node) *graph {
	return &graph{nodes: nodes, inputs: inputs, outputs: []declaration{{name: "y"}}}
}

func compileGraph(g *graph, options Options) (*program.Graph, error) {
	return compile(&model{map[string]int{"": 22}, g}, options, 0)
}

func linkGraph(t *testing.T, g *graph) *programtest.Runner {
	t.Helper()
	compiled, err := compileGraph(g, Options{})
	if err != nil {
		t.Fatal(err)
	}
	runner, err := programtest.Link(compiled)
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestInputShapesAndConstants(t *testing.T) {
	shapes := func(name string, dims ...int) Options { return Options{Shapes: map[string][]int{name: dims}} }
	constants := func(values ...float64) Options { return Options{Constants: map[string][]float64{"input": values}} }
	for _, c := range []struct {
		input   declaration
		options Options
		want    string // the output's shape and the number of ports, or the error
	}{
		{inputOf("input", typeFloat, -1, 3), Options{}, "[1 3] 1"},
		{inputOf("input", typeFloat, 2, -1, 4), Options{}, "[2 1 4] 1"},
		{inputOf("input", typeFloat, 2, 3), shapes("input", 2, 3), "[2 3] 1"},
		{inputOf("input", typeFloat, 2, -1, -1), shapes("input", 2, 7), "[2 1 7] 1"},
		{inputOf("input", typeFloat, 1, -1, 3), shapes("input", 7, 3), "[1 7 3] 1"},
		{inputOf("input", typeFloat, 1, -1, -1), shapes("input", 1, 7), "[1 1 7] 1"},
		{inputOf("input", typeFloat, 2, -1), shapes("input", 7), "are [2]"},
		{declaration{name: "input", element: typeFloat}, shapes("input", 5), "[1 5] 1"},
		{inputOf("input", typeInt8, -1, 2), constants(-3), "[1 2] 0"},
		{inputOf("input", typeFloat, -1, -1, 3), Options{}, "write shapes: {input: [N, 3]} with a number for each N"},
		{declaration{name: "input", element: typeFloat}, Options{}, "write shapes: {input: [...]}"},
		{inputOf("input", typeFloat, -1, -1), shapes("input", 1, 576), "shapes gives it [1, 576], but its dimensions without the batch are [N]"},
		{inputOf("input", typeFloat, -1, 3), shapes("input", 4), "are [3]"},
		{inputOf("input", typeFloat, -1, -1), shapes("input", 0), "are [N]"},
		{inputOf("input", typeFloat, -1, -1), shapes("input", 1<<28), "that one record may use"},
		{inputOf("input", typeFloat, 3), shapes("imput", 3), `shapes: the model has no input "imput"; did you mean input?`},
		{inputOf("input", typeFloat, 3), Options{Constants: map[string][]float64{"sr": {1}}}, `constants: the model has no input "sr"; write input`},
		{inputOf("input", typeFloat, 3), constants(1, 2), "takes 3, or one for all"},
		{inputOf("input", typeInt64), constants(0.5), "0.5, which is no int64"},
		{inputOf("input", typeUint8), constants(256), "256, which is no uint8"},
		{inputOf("input", typeBool), constants(2), "2, which is no bool"},
		{inputOf("input", typeString, 1), Options{}, "only tensors of numbers or bools"},
		{inputOf("input", 13, 1), Options{}, "the element type uint64 is not supported"},
	} {
		g, err := compileGraph(graphOf([]declaration{c.input}, nodeOf("Identity input > y")), c.options)
		if err != nil {
			wantError(t, err, c.want)
		} else if got := fmt.Sprint(g.Outputs[0].Tensor.Shape, len(g.Inputs)); got != c.want {
			t.Errorf("%v with %v gives %s, want %s", c.input, c.options, got, c.want)
		}
	}
}

func TestAnErrorListsEveryFault(t *testing.T) {
	branch := func(name, operator string) *attribute {
		return &attribute{name: name, graph: graphOf(nil, nodeOf(operator+" x > y"))}
	}
	_, err := compileGraph(graphOf([]declaration{inputOf("x", typeFloat, 2)},
		nodeOf("Det x > unused"),
		nodeOf("NonZero x > a"),
		nodeOf("NonZero a > b"),
		nodeOf("Resize b > c", &attribute{name: "mode", texts: []string{"cubic"}}, intSetting("antialias", 1)),
		nodeOf("Relu x > d", intSetting("new\nline", 1)),
		nodeOf("Constant > yes", intSetting("value_int", 1)),
		nodeOf("If yes > e", branch("then_branch", "Acos"), branch("else_branch", "Asin")),
		nodeOf("If x > f"),
		nodeOf("Neg g > g"),
		nodeOf("Sum c d e f g absent > y"),
	), Options{})
	want := `NonZero "a" and 1 more: this operator is not supported
Resize "c": mode = cubic is not supported, only nearest or linear
Resize "c": antialias = 1 is not supported, only 0
Relu "d": the setting new\nline is not supported
Acos "y": this operator is not supported
If "f": its condition must be known when the model is loaded, but depends on the record; constants can fix an input
Neg "g": it depends on its own result
tensor "absent": nothing in the graph gives it`
	if fmt.Sprint(err) != want {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

func TestARecordFailsAtABadIndexOrDivisor(t *testing.T) {
	runner := linkGraph(t, graphOf([]declaration{inputOf("x", typeInt64, 3), inputOf("i", typeInt64)}, nodeOf("Gather x i > a"), nodeOf("Div x a > y")))
	for i, want := range map[float64]string{
		-2: "map[y:[0 1 -3]] <nil>", 0: "divided by zero", 3: "an index of Gather is outside the range from -3 to 2", -4: "outside", -1 << 63: "outside",
	} {
		if got := fmt.Sprint(runner.Run(map[string][]float64{"x": {0, 2, -7}, "i": {i}})); !strings.Contains(got, want) {
			t.Errorf("index %v gives %s, want %s", i, got, want)
		}
	}
}

// Each float16 stays itself, and what is halfway to the next goes to the even one.
func TestCastRoundsToFloat16(t *testing.T) {
	var in, want []float64
	for bits := range uint16(0x7c00) {
		low, high := float64(schema.FromFloat16(bits)), float64(schema.FromFloat16(bits+1))
		half := (low + min(high, 65536)) / 2
		in = append(in, low, math.Nextafter(half, 0), -half, math.Nextafter(half, high))
		want = append(want, low, low, -choose(bits%2 == 0, low, high), high)
	}
	runner := linkGraph(t, graphOf([]declaration{inputOf("x", typeDouble, int64(len(in)))}, nodeOf("Cast x > y", intSetting("to", int64(typeFloat16)))))
	if problem := firstDifference(run(t, runner, map[string][]float64{"x": in})["y"], want, 0); problem != "" {
		t.Error(problem)
	}
}

func weightsOf(name string, dims ...int64) *storedTensor {
	return &storedTensor{name: name, element: typeFloat, dims: dims, floats: convert(program.Elements(shapeOf(dims)), func(i int) float32 { return float32(i % 101) })}
}

func TestProductsWithWeightsAreDense(t *testing.T) {
	for want, nodes := range map[string][]*node{
		"a bias":        {nodeOf("MatMul x m > a"), nodeOf("Add b a > y")},
		"weights first": {nodeOf("MatMul m x > y")},
		"groups":        {nodeOf("Conv x k b > y", intSetting("group", 2), intSetting("pads", 1, 1))},
		"an equation":   {nodeOf("Einsum x m > y", &attribute{name: "equation", texts: []string{"abc,dc->abd"}})},
	} {
		g := graphOf([]declaration{inputOf("x", typeFloat, 1, 16, 16)}, nodes...)
		g.initializers = []*storedTensor{weightsOf("m", 16, 16), weightsOf("b", 16), weightsOf("k", 16, 8, 3)}
		routines := linkGraph(t, g).Routines
		if !slices.ContainsFunc(routines, func(r program.Routine) bool { return r.Kind == program.KindDense }) ||
			slices.ContainsFunc(routines, func(r program.Routine) bool { return r.Kind == program.KindFold || r.Op == program.OpAdd }) {
			t.Errorf("a product with %s takes the routines %v", want, routines)
		}
	}
}

// A copy of the weights for each step would be over the builder's bound.
func TestStepsShareTheirWeights(t *testing.T) {
	body := &graph{
		inputs: []declaration{{name: "i"}, {name: "on"}, {name: "h"}}, outputs: []declaration{{name: "on"}, {name: "next"}},
		nodes: []*node{nodeOf("MatMul h m > next")},
	}
	for _, n := range []*node{nodeOf("LSTM x w w > all y"), nodeOf("Loop steps steps x0 > y", &attribute{name: "body", graph: body})} {
		g := graphOf([]declaration{inputOf("x", typeFloat, 1000, 1, 256), inputOf("x0", typeFloat, 256)}, n, nodeOf("Constant > steps", intSetting("value_int", 1000)))
		g.initializers = []*storedTensor{weightsOf("w", 1, 1024, 256), weightsOf("m", 256, 256)}
		if weights := linkGraph(t, g).Weights; weights > 300_000 {
			t.Errorf("%s has %d weights", n.operator, weights)
		}
	}
}

func TestExternalData(t *testing.T) {
	folder := fstest.MapFS{"sub/w.bin": {Data: []byte{9, 9, 0, 0x3c, 0, 0xc0}}}
	read := func(location, offset, length string, tensors int, size int64) (*program.Graph, error) {
		g := graphOf(nil, nodeOf("Max > y"))
		for i := range tensors {
			where := map[string]string{"location": location, "offset": offset, "length": length}
			g.initializers = append(g.initializers, &storedTensor{name: fmt.Sprint(i), element: typeFloat16, dims: []int64{size}, external: true, where: where})
			g.nodes[0].inputs = append(g.nodes[0].inputs, fmt.Sprint(i))
		}
		return compileGraph(g, Options{Folder: folder})
	}
	g, err := read("./sub/w.bin", "2", "", 2, 2)
	if err != nil || !slices.Equal(program.Values[float32](g.Builder, g.Outputs[0].Tensor), []float32{1, -2}) {
		t.Fatalf("the weights are wrong, or refused: %v", err)
	}
	for _, c := range [][4]string{
		{"/sub/w.bin", "2", "4", "not inside the model's folder"},
		{"../sub/w.bin", "2", "4", "not inside"},
		{"sub/../sub/w.bin", "2", "4", "not inside"},
		{`..\w.bin`, "2", "4", "not inside"},
		{"", "2", "4", "not inside"},
		{"absent.bin", "2", "4", "does not exist"},
		{"sub", "2", "4", "not a regular file"},
		{"sub/w.bin", "3", "4", "cut short"},
		{"sub/w.bin", "-1", "4", "takes 4 bytes"},
		{"sub/w.bin", "9223372036854775807", "4", "takes 4 bytes"},
		{"sub/w.bin", "0", "6", "takes 4 bytes"},
	} {
		_, err := read(c[0], c[1], c[2], 1, 2)
		wantError(t, err, c[3])
	}
	_, err = read("sub/w.bin", "2", "4", 100, 2)
	wantError(t, err, "overlap")
	_, err = read("sub/w.bin", "0", "", 2, 1<<30)
	wantError(t, err, "more than 2 GiB")
}

func TestAFileThatIsCutShortIsRefused(t *testing.T) {
	data := readFile(t, "testdata/networks/mlp_torch.onnx")
	for n := range data {
		_, err := Read(data[:n], Options{})
		wantError(t, err, "cut short")
	}
}

func message(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func TestSmallFilesCannotAskForMuch(t *testing.T) {
	var nested []byte
	for range maxNesting {
		nested = message(1, message(5, message(6, nested)))
	}
	_, err := Read(message(7, nested), Options{})
	wantError(t, err, "nested too deeply")
	_, err = Read(message(7, slices.Repeat(message(11, nil), maxMessages)), Options{})
	wantError(t, err, "nodes, attributes and tensors")

	forever := &graph{inputs: []declaration{{name: "i"}, {name: "on"}}, outputs: []declaration{{name: "on"}, {name: "i"}}, bytes: 1 << 16}
	for want, n := range map[string]*node{
		"its tensors are too large": nodeOf("ConstantOfShape large > y"),
		"the graph is too large":    nodeOf("Loop large large > y", &attribute{name: "body", graph: forever}),
		"do not fill the shape":     nodeOf("Constant > y", &attribute{name: "value", tensor: &storedTensor{element: typeInt8, dims: []int64{1 << 30}}}),
	} {
		_, err := compileGraph(graphOf(nil, n, nodeOf("Constant > large", intSetting("value_ints", 1<<29))), Options{})
		wantError(t, err, want)
	}
}

func TestTheManualListsTheOperators(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/onnx-operators.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Operators\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed, known []string
	for line := range strings.Lines(section) {
		for i, word := range strings.Split(line, "`") {
			if i%2 == 1 && strings.HasPrefix(line, "|") && word[0] < 'a' {
				listed = append(listed, word)
			}
		}
	}
	for name, d := range domains {
		for operator := range d.operators {
			known = append(known, operator)
		}
		if versions := fmt.Sprintf("%d to %d", d.oldest, d.newest); !strings.Contains(string(page), versions) {
			t.Errorf("the page does not say that domain %q has the versions %s", name, versions)
		}
	}
	slices.Sort(listed)
	if slices.Sort(known); !slices.Equal(listed, known) {
		t.Errorf("the page lists\n%v\nbut the operators are\n%v", listed, known)
	}
}

// BenchmarkRead100MB compiles and links 25 layers of a million weights.
func BenchmarkRead100MB(b *testing.B) {
	for _, layer := range []*node{nodeOf("MatMul >"), nodeOf("Gemm >", intSetting("transB", 1))} {
		g := graphOf([]declaration{inputOf("0", typeFloat, -1, 1024)}, nodeOf("Relu 25 > y"))
		for i := range 25 {
			raw := convert(4<<20, func(at int) byte { return byte(at>>10+i) & 63 })
			g.initializers = append(g.initializers, &storedTensor{name: fmt.Sprint("w", i), element: typeFloat, dims: []int64{1024, 1024}, raw: raw})
			g.nodes = append(g.nodes, nodeOf(fmt.Sprintf("%s %d w%d > %d", layer.operator, i, i, i+1), layer.attributes...))
		}
		b.Run(layer.operator, func(b *testing.B) {
			for b.Loop() {
				compiled, err := compileGraph(g, Options{})
				if err == nil {
					_, err = programtest.Link(compiled)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
