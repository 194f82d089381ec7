package conformance

import (
	_ "embed"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/language"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/random"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed testdata/language/language.go
var languageSource []byte

func compileIn(t *testing.T, path string, source []byte, methods ...lang.Method) *lang.Kernel {
	t.Helper()
	k, err := lang.Compile(strings.TrimSuffix(path, ".go"), path, source, methods...)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// languageStage holds the kernels of several tests, which so share one compilation.
type languageStage struct {
	*executor.Graph
	operators, quirks, math, choices, views executor.Kernel
}

func newLanguageStage(t *testing.T) languageStage {
	t.Helper()
	s := languageStage{Graph: &executor.Graph{}}
	s.operators = *AddWithSources(t, s.Graph, compileIn(t, "random.go", randomSource, lang.Stateless((*random.Operators).OnOperands)), nil)
	s.quirks = *AddWithSources(t, s.Graph, compileIn(t, "language.go", languageSource, lang.Stateful((*language.Quirks).OnQuestion)), nil)
	s.math = *AddWithSources(t, s.Graph, compileIn(t, "language.go", languageSource, lang.Stateless((*language.Math).OnOperands)), nil)
	s.choices = *AddWithSources(t, s.Graph, compileIn(t, "language.go", languageSource, lang.Stateless((*language.Choices).OnOperands)), nil)
	views := compileIn(t, "language.go", languageSource,
		lang.Stateless((*language.Views).OnWriter), lang.Stateless((*language.Views).OnReader),
		lang.Stateless((*language.Views).OnNarrow), lang.Stateless((*language.Views).OnNothing))
	wide := Source(s.Graph, views.Inputs[0].Record)
	s.views = *Add(t, s.Graph, views, nil,
		Link{Port: "writer", Ring: wide}, Link{Port: "reader", Ring: wide}, Link{Port: "narrow", Ring: wide}, Link{Port: "nothing", Ring: wide})
	return s
}

// expectFaults fails the test unless each of the causes ended some message.
func expectFaults(t *testing.T, outputs []Output, inputOf ...string) {
	t.Helper()
	for _, cause := range inputOf {
		if !slices.ContainsFunc(outputs, func(o Output) bool { return strings.Contains(o.Fault, cause) }) {
			t.Errorf("no message failed with %q", cause)
		}
	}
}

func TestOperatorsAndConversionsAgreeWithGo(t *testing.T) {
	SkipIfShort(t)
	s := newLanguageStage(t)
	var inputs []Input
	for typ := range random.OperandTypes {
		for i, a := range edgeIntegers {
			for j, b := range edgeIntegers {
				operands := random.Operands{Case: typ, A: a, B: b, X: edgeFloats[i], Y: edgeFloats[j]}
				inputs = append(inputs, Input{Ring: s.operators.Inputs[0].Ring, Record: Bytes(operands)})
			}
		}
	}
	expectFaults(t, agreeWithGo(t, s.Graph, inputs), "zero", "shift")
}

func TestStatementsAgreeWithGo(t *testing.T) {
	SkipIfShort(t)
	s := newLanguageStage(t)
	texts := []string{"", "a\"b\\\x00\n é*/", "123456789012345678901234567890123456789012345678901234567890123"}
	var inputs []Input
	for question := range language.Cases {
		for i, a := range []int{0, 1, 2, 3, 6, 7, 11, 16, 62, 63, 70, -1, math.MinInt} {
			for j, b := range []int{0, 1, 40} {
				text := texts[j]
				asked := language.Question{Case: question, A: a, B: b, X: edgeFloats[(3*i+j)%len(edgeFloats)], Text: ring.TextOf(text)}
				for _, q := range []language.Question{asked, {Case: language.Cases}} {
					inputs = append(inputs, Input{Ring: s.quirks.Inputs[0].Ring, Key: text, Now: 1.7e18, Record: Bytes(q)})
				}
			}
		}
	}
	outputs := agreeWithGo(t, s.Graph, inputs)
	expectUndone(t, s.Graph, inputs, outputs)
	expectFaults(t, outputs, "index", "zero", "shift", "emit", `the first reason counts: "*/ \ %d`)
}

func TestAChoiceBetweenFloatsKeepsZerosAndNaN(t *testing.T) {
	SkipIfShort(t)
	s := newLanguageStage(t)
	var inputs []Input
	edges := []float64{math.Copysign(0, -1), 0, math.NaN(), -1, 1, 2, math.Inf(1), math.Inf(-1)}
	for _, x := range edges {
		for _, y := range edges {
			inputs = append(inputs, Input{Ring: s.choices.Inputs[0].Ring, Record: Bytes(language.Operands{X: x, Y: y})})
		}
	}
	if got := As[language.Chosen](agreeWithGo(t, s.Graph, inputs)[0].Record).Doubles; math.Signbit(got[0]) || !math.Signbit(got[6]) {
		t.Errorf("for -0, the choice gave %v and min gave %v, want 0 and -0", got[0], got[6])
	}
}

func TestASubscriberHasItsOwnViewOfARecord(t *testing.T) {
	SkipIfShort(t)
	s := newLanguageStage(t)
	wide := language.Wide{Tag: 5, Name: ring.TextOf("wide")}
	for i := range wide.Points {
		wide.Points[i].Skipped, wide.Points[i].X, wide.Points[i].Y = -1, int32(i), int32(-i)
	}
	outputs := agreeWithGo(t, s.Graph, []Input{{Ring: s.views.Inputs[0].Ring, Record: Bytes(wide)}})
	if len(outputs) != 4 {
		t.Fatalf("got %d results, want one for each port", len(outputs))
	}
	written, read, narrow := As[language.Wide](outputs[0].Record), As[language.Wide](outputs[1].Record), As[language.Narrow](outputs[2].Record)
	if written.Points[5].X != 6 || read != wide {
		t.Errorf("the writer saw %+v, and the reader then saw %+v", written.Points[5], read.Points[5])
	}
	if last := narrow.Points[39]; narrow.Absent != 2.5 || narrow.Tag != 5 || last.X != 39 || last.Y != -39 || last.Z != -3 {
		t.Errorf("the narrow view is %+v", narrow)
	}
}

func TestMathAgreesWithGo(t *testing.T) {
	SkipIfShort(t)
	for _, fn := range lang.MathFunctions() {
		if !strings.Contains(string(languageSource), "math."+fn.Name()+"(") {
			t.Errorf("the test kernel does not call math.%s", fn.Name())
		}
	}
	s := newLanguageStage(t)
	values := []float64{
		0, math.Copysign(0, -1), 1e-9, 0.1, 0.49999999999999994, 0.5, -0.5, 0.9, 1, -1, 1.5, 2.5, -2.5, 3, -3, 20.25, 100, 700, -700,
		1e-300, 1<<52 + 1, math.Inf(1), math.Inf(-1), math.NaN(),
	}
	var inputs []Input
	for _, x := range values {
		for _, y := range values {
			inputs = append(inputs, Input{Ring: s.math.Inputs[0].Ring, Record: Bytes(language.Operands{X: x, Y: y, Z: -float64(x * y)})})
		}
	}
	want := Run(t, goexec.Backend{}, s.Graph, inputs)
	for _, backend := range comparedBackends(t) {
		got := Run(t, backend, s.Graph, inputs)
		for i := range min(len(want), len(got)) {
			if want[i].Ring == s.math.Outputs[1] && got[i].Ring == want[i].Ring {
				expectRounded(t, As[language.Operands](inputs[want[i].Input].Record), As[language.Rounded](want[i].Record), As[language.Rounded](got[i].Record))
				got[i].Record = want[i].Record
			}
		}
		if difference := Differ(want, got); difference != "" {
			t.Errorf("%s differs from go: %s", backend.Name(), difference)
		}
	}
}

// expectRounded allows for Go's Pow, which multiplies its error up with its exponent.
func expectRounded(t *testing.T, in language.Operands, want, got language.Rounded) {
	t.Helper()
	for i, w := range want.Values {
		g := got.Values[i]
		same := math.Float64bits(g) == math.Float64bits(w)
		if near := w != 0 && !math.IsInf(w, 0) && math.Abs(g-w) <= 1e-13*math.Abs(w); !same && !near {
			t.Errorf("function %d of %+v gives %v, and Go %v", i, in, g, w)
		}
	}
}
