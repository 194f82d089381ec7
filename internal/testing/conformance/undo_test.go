package conformance

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// Every backend trusts the compiler to say what a failed call can have written, so agreeing with go does not show that right.
// The checks of this file do not rely on it.

// expectUndone fails the test unless the go backend gave the results that it does when it copies whole states before each call.
func expectUndone(t *testing.T, g *executor.Graph, inputs []Input, got []Output) {
	t.Helper()
	plain := *g
	plain.Kernels = slices.Clone(g.Kernels)
	for i, k := range g.Kernels {
		def := *k.Def
		def.Undo = maps.Clone(def.Undo)
		for method := range def.Undo {
			def.Undo[method] = def.WholeState()
		}
		plain.Kernels[i].Def = &def
	}
	if difference := Differ(Run(t, goexec.Backend{}, &plain, inputs), got); difference != "" {
		t.Errorf("a failed call was not all undone: %s", difference)
	}
}

func TestTheKeysGaugeLeavesOutAKeyWhoseCallsFailed(t *testing.T) {
	inputs := events(rand.New(rand.NewPCG(7, 0)), 900, 300)
	live := map[string]bool{}
	for i := range inputs {
		in := &inputs[i]
		if in.Ring, in.Now = 0, 1; in.Record == nil {
			continue
		}
		e := As[flow.Event](in.Record)
		e.Fail = e.Value%2 == 0
		if in.Record = Bytes(e); e.Forget && !e.Fail {
			delete(live, in.Key)
		} else if !e.Fail {
			live[in.Key] = true
		}
	}
	for _, backend := range everyBackend(t) {
		g := folding(t, 180, 0)
		_, states := resume(t, backend, g, make([]executor.KernelState, 1), inputs[:600], 0)
		p, stop := Start(t, backend, g)
		if err := p.Restore(t.Context(), states); err != nil {
			t.Fatal(err)
		}
		if _, err := Drive(p, g, inputs, 600); err != nil {
			t.Fatal(err)
		}
		eventually.True(t, fmt.Sprintf("%s reports %d keys", backend.Name(), len(live)), func() bool { return p.Stats().Kernels[0].Keys == len(live) })
		stop()
	}
}

// The fields lie far apart, so that keeping one does not keep its neighbour by chance.
const edgeKernel = `package edges

import "github.com/ringbus/ringbus/ringkernel/ring"

type Input struct {
	X, Y int
	Z    int8
}

type State struct {
	A     int
	_     [8]int
	B     int
	_     [8]int
	U     uint8
	_     [8]int
	Small [4]int
	_     [8]int
	Big   [64]int
	_     [8]int
	Marks [64]int
}

func add(p *int, n int) int { *p += n; return *p }

func clamp(n, most int) int {
	if n < 0 {
		return 0
	} else if n > most {
		return most
	}
	return n
}

func accept(c *ring.Context, n int) bool {
	if n > 62 {
		c.Fail("too large")
		return n == 64 || add(&n, 1) == 64
	}
	return n != 0
}

//ring:kernel threads=4
type Edges struct {
	Limit  int             ` + "`ring:\"min=1,max=64\"`" + `
	Values ring.Out[Input] ` + "`ring:\"max=1\"`" + `
	States ring.Out[State]
}

func (k *Edges) OnProbe(c *ring.Context, s *State, in *Input) { k.States.Emit(c, *s) }
`

// edgeWriter writes short handlers whose checks are just safe or just unsafe, which is where a proof goes wrong.
type edgeWriter struct {
	generator
	ints []string // in scope
}

func (a *edgeWriter) near() string { return pickOf(&a.generator, "63", "63", "64", "62") }

func (a *edgeWriter) place() string {
	switch a.IntN(5) {
	case 0:
		return "s.Big[" + a.index() + "]"
	case 1:
		return "s.Small[(" + a.index() + ")/16]"
	}
	return pickOf(&a.generator, "s.A", "s.B", "v", "*p")
}

func (a *edgeWriter) operand() string {
	return pickOf(&a.generator, append([]string{"int(s.U)", "int(in.Z)", "k.Limit", "s.A", "s.B", "*p"}, a.ints...)...)
}

func (a *edgeWriter) index() string {
	x := a.operand()
	return pickOf(&a.generator, x, x, x, x+" + 1", x+" - 1", "63 - "+x, x+" & "+a.near(), x+" % 64", "int(uint("+x+") % (1 + "+a.near()+"))",
		"min(max("+x+", 0), "+a.near()+")", "clamp("+x+", "+a.near()+")", "int(uint8("+x+") >> 2)", "int(int8("+x+" & 63) * 4) / 4", "add(&v, 1)")
}

func (a *edgeWriter) condition(x string) string {
	lower, upper := x+pickOf(&a.generator, " >= 0", " > -1", " >= -1", " > 0"), pickOf(&a.generator, x+" <= "+a.near(), "1 + "+a.near()+" > "+x, x+" < k.Limit")
	return pickOf(&a.generator, lower+" && "+upper, lower+" && "+upper, "!(!("+lower+") || !("+upper+"))", lower+" || "+upper, x+" != 0", x+" == "+a.operand())
}

func (a *edgeWriter) statements(count, depth int) {
	for range 1 + a.IntN(count) {
		a.statement(depth)
	}
}

func (a *edgeWriter) statement(depth int) {
	x := a.operand()
	body := func(heading string, args ...any) {
		a.line(heading+" {", args...)
		a.statements(2, depth-1)
	}
	switch choice := a.IntN(8 + 7*min(depth, 1)); choice {
	case 0, 1, 2:
		a.line("%s %s %s", a.place(), pickOf(&a.generator, "=", "=", "+="), a.index())
	case 3:
		a.line("%s, %s = %s, %s", a.place(), a.place(), a.index(), a.place())
	case 4:
		a.line(pickOf(&a.generator, "s.U += uint8(add(&%s, 1))", "v = 100 / (%s & 7 + 1)", "s.B = 100 %% (%s & 7)", "s.A = 1 << (%s %% 4)"), strings.Replace(a.place(), "*p", "(*p)", 1))
	case 5:
		a.line(pickOf(&a.generator, "if !(%s) {\nc.Fail(\"no\")\nreturn\n}", "if !(%s) {\nreturn\n}", "if !(%s) {\nc.Fail(\"no\")\n}"), a.condition(x))
	case 6:
		a.line(pickOf(&a.generator, "if accept(c, %s) {\ns.U++\n}", "if !accept(c, %s) {\nreturn\n}", "if %s > 9 {\nk.Values.Emit(c, *in)\n}", "if %s == 3 {\n*s = State{}\n}"), x)
	case 7:
		a.line("c.For(%s %% 66, func(i int) { s.Marks[i] += in.Y }); v++", a.index())
	case 8, 9, 10:
		body("if %s", a.condition(x))
		a.line("s.Big[%s]++\n}", x)
	case 11:
		body("switch {\ncase %s:", a.condition(x))
		a.line("}\n%s\ncase %s:", pickOf(&a.generator, "fallthrough", "break", ""), a.condition(x))
		a.line("s.Big[%s]--\n}", x)
	default:
		i, outer := a.name("i"), a.ints
		a.ints = append(slices.Clip(outer), i, i, i)
		body(pickOf(&a.generator, "for %s := range %s", "for %s := 0; %[1]s <= %s; %[1]s += 21", "for %s := %s; %[1]s > 60; %[1]s--"), i, pickOf(&a.generator, a.near(), "65", "k.Limit", "clamp("+x+", 64)"))
		a.line("if %s {\n%s\n}\ns.B += s.Big[%s]\n}", a.condition(i), pickOf(&a.generator, "break", "continue"), i)
		a.ints = outer
	}
}

// loadEdges returns a kernel with a random handler for each seed, after its probe.
func loadEdges(t *testing.T, first, end uint64) (def *lang.Kernel, handlers []string) {
	t.Helper()
	for seed := first; seed < end; seed++ {
		a := &edgeWriter{generator{Rand: rand.New(rand.NewPCG(seed, 1)), out: &strings.Builder{}}, []string{"in.X", "in.X", "in.Y", "v", "v"}}
		a.line("func (k *Edges) OnSeed%d(c *ring.Context, s *State, in *Input) {", seed)
		a.line("v := %s\np := &%s\n_, _ = v, *p", pickOf(&a.generator, "in.Y", "0", "in.Y & 63"), pickOf(&a.generator, "v", "s.A", "s.B", "s.Big[in.Y&63]"))
		a.statements(4, 2)
		a.line("}")
		handlers = append(handlers, a.out.String())
	}
	file, err := lang.Load("edges.go", []byte(edgeKernel+strings.Join(handlers, "")))
	if err != nil {
		t.Fatal(err)
	}
	return file.Kernels[0], handlers
}

func TestRandomHandlersThatFailLeaveNothing(t *testing.T) {
	SkipIfShort(t)
	first, end := uint64(0), uint64(30)
	if *freshSeeds != "" {
		first, end = seedRange(t)
	}
	backends := slices.DeleteFunc(runtimeBackends(t), func(b executor.Backend) bool { return b == Sanitised })
	if HasNative() {
		backends = append(backends, native.Backend{Blocks: 1, BlockThreads: 8}) // parallel rounds of two teams
	}
	for ; first < end; first += 150 {
		def, handlers := loadEdges(t, first, min(first+150, end))
		for _, backend := range backends {
			expectNothingLeft(t, backend, def, handlers)
		}
	}
}

// expectNothingLeft calls each handler on values near the edges, with a probe of the state before and after.
func expectNothingLeft(t *testing.T, backend executor.Backend, def *lang.Kernel, handlers []string) {
	t.Helper()
	type input struct {
		X, Y int
		Z    int8
	}
	g, r := &executor.Graph{}, rand.New(rand.NewPCG(6, 0))
	k := AddWithSources(t, g, def, Bytes(64))
	k.MaxKeys = 1024
	edge := func() int { return [...]int{-2, -1, 0, 1, 3, 8, 40, 62, 63, 63, 64, 64, 65}[r.IntN(13)] }
	var inputs []Input
	for call := range 80 * len(handlers) {
		port := 1 + call%len(handlers)
		probe := Input{Key: strconv.Itoa(port*8 + r.IntN(4)), Record: Bytes(input{})}
		inputs = append(inputs, probe, Input{Ring: port, Key: probe.Key, Record: Bytes(input{edge(), edge(), int8(edge())})}, probe)
	}
	results := make([][]Output, len(inputs))
	for _, o := range Run(t, backend, g, inputs) {
		results[o.Input] = append(results[o.Input], o)
	}
	faults := 0
	for i := 1; i < len(inputs); i += 3 {
		if !slices.ContainsFunc(results[i], func(o Output) bool { return o.Fault != "" }) {
			continue
		}
		if faults++; len(results[i]) > 1 || !bytes.Equal(results[i-1][0].Record, results[i+1][0].Record) {
			t.Fatalf("on %s %+v, a call with %+v changed its state or emitted: %+v\n%s", backend.Name(), backend, As[input](inputs[i].Record), results[i], handlers[inputs[i].Ring-1])
		}
	}
	if calls := len(inputs) / 3; faults < calls/10 || faults > calls*9/10 {
		t.Errorf("%d of %d calls failed, which tests too little of one side", faults, calls)
	}
}
