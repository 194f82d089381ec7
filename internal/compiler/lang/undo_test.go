package lang

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func loadUndoKernel(t *testing.T, body, functions string) *Kernel {
	t.Helper()
	file, err := Load("k.go", fmt.Appendf(nil, `package k

import "github.com/ringbus/ringbus/ringkernel/ring"

type In struct{ N int }

type State struct {
	Total  int
	_      [7]int
	Next   int
	_      [7]int
	Values [128]int
}

//ring:kernel
type K struct {
	Size  int          `+"`ring:\"min=1,max=128\"`"+`
	Out   ring.Out[In]
	Bound ring.Out[In] `+"`ring:\"max=2\"`"+`
}

func (k *K) OnIn(c *ring.Context, s *State, in *In) { %s }
%s`, body, functions))
	if err != nil {
		t.Fatal(err)
	}
	return file.Kernels[0]
}

func describeUndo(k *Kernel) string {
	undo := k.Undo[k.Handlers[0].Method]
	return fmt.Sprintf("%v copies %v of %v", k.Failure, undo.Unlogged, undo.All)
}

func TestOnlyWhatAFailedCallCanWriteIsKept(t *testing.T) {
	const (
		accept = `func accept(c *ring.Context, in *In) bool { if in.N < 0 { c.Fail("no"); return false }; return true }
func pair(n int) (int, int) { return 0, n }`

		cannotFail = "{false false} copies [] of []"
		failsFirst = "{true false} copies [] of []"
		total      = "{true true} copies [{0 8}] of [{0 8}]"
		logsValues = "{true true} copies [] of [{128 1152}]"
	)
	for body, want := range map[string]string{
		`s.Total += in.N; k.Out.Emit(c, In{s.Total / 2})`:                                      cannotFail,
		`s.Total++; s.Values[in.N&127] = s.Values[uint(in.N)%128] >> uint8(in.N)`:              cannotFail,
		`for i := range k.Size { s.Values[i] /= k.Size }`:                                      cannotFail,
		`for i := 127; i > 0; i-- { s.Values[i] = s.Values[i-1] }`:                             cannotFail,
		`s.Total++; if s.Next >= 0 && s.Next < 128 { s.Values[s.Next]++ }`:                     cannotFail,
		`s.Total++; k.Bound.Emit(c, *in); k.Bound.Emit(c, *in)`:                                cannotFail,
		`if in.N < 0 { c.Fail("no"); return }; s.Total++`:                                      failsFirst,
		`s.Values[s.Next] = in.N; s.Total += s.Values[s.Next]; s.Next = (s.Next + 1) % 128`:    failsFirst,
		`if !accept(c, in) { return }; s.Total++`:                                              failsFirst,
		`if accept(c, in) { return }; s.Total++`:                                               total,
		`k.Out.Emit(c, *in); c.Fail("no")`:                                                     "{true true} copies [] of []",
		`c.Forget(); _ = 1 / in.N`:                                                             "{true true} copies [] of []",
		`s.Total++; s.Next = s.Values[max(pair(in.N))]`:                                        total,
		`s.Total++; s.Next = 1 << in.N`:                                                        total,
		`if in.N < 0 { c.Fail("no") }; s.Total++`:                                              total,
		`for range 2 { s.Total += s.Values[s.Total] }`:                                         total,
		`s.Total, s.Values[in.N] = 1, 2`:                                                       total,
		`s.Total++; for range 3 { k.Bound.Emit(c, *in) }`:                                      total,
		`s.Total++; _ = c.Key().At(in.N)`:                                                      total,
		`if s.Total >= 0 && s.Total < 128 { p := &s.Total; *p++; s.Next = s.Values[s.Total] }`: total,
		`s.Values[in.N]++; s.Total /= s.Next`:                                                  logsValues,
		`c.For(in.N, func(i int) { s.Values[i]++ })`:                                           "{true true} copies [{128 1152}] of [{128 1152}]",
	} {
		if got := describeUndo(loadUndoKernel(t, body, accept)); got != want {
			t.Errorf("%s\n got %s\nwant %s", body, got, want)
		}
	}
}

func TestAHandlerWithTooManyPathsKeepsItsWholeState(t *testing.T) {
	var functions strings.Builder
	for i := range 40 {
		fmt.Fprintf(&functions, "func f%d(p *int) { f%d(p); f%[2]d(p) }\n", i, i+1)
	}
	k := loadUndoKernel(t, "f0(&s.Total)", functions.String()+"func f40(p *int) { *p++ }")
	if got, want := describeUndo(k), "{true true} copies [{0 1152}] of [{0 1152}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// The speed of these two on the go backend rests on the proof, and a small change to either could lose it.
func TestTheStockKernelsKeepLittleOrNothing(t *testing.T) {
	for name, most := range map[string]int{"ewma": 0, "gaussian": 64} {
		source, err := os.ReadFile("../../../ringkernel/stock/" + name + ".go")
		if err != nil {
			t.Fatal(err)
		}
		file, err := Load(name+".go", source)
		if err != nil {
			t.Fatal(err)
		}
		k, bytes := file.Kernels[0], 0
		for _, r := range k.Undo[k.Handlers[0].Method].All {
			bytes += r.To - r.From
		}
		if bytes > most {
			t.Errorf("each call of %s copies %d bytes, want at most %d", name, bytes, most)
		}
	}
}
