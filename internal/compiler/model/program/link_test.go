package program_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// randomSteps returns a few of many tensors, each of which is made from two earlier ones.
func randomSteps(b *program.Builder, x program.Tensor, seed uint64) (results []program.Tensor) {
	r, made := rand.New(rand.NewPCG(seed, 6)), []program.Tensor{x}
	part := func(t program.Tensor, n int) program.Tensor {
		step := 1 - 2*r.IntN(2)
		return b.Slice(t, 0, r.IntN(t.Len()-n+1)+(n-1)*(1-step)/2, n, step)
	}
	for range 80 {
		p, q := made[len(made)-1-r.IntN(min(len(made), 4))], made[r.IntN(len(made))]
		q, n := b.Cast(q, p.Type), 1+r.IntN(min(p.Len(), q.Len()))
		switch r.IntN(4) {
		case 0:
			p = b.Concat(0, part(p, n), q)
		case 1:
			p = b.Cast(p, []program.Type{program.Float32, program.Float64, program.Int64}[r.IntN(3)])
		case 2:
			p = b.Map(program.OpSub, p, b.Reduce(program.OpMin, q, 0))
		default:
			p = b.Map(program.OpAdd, part(p, n), part(q, n))
		}
		if made = append(made, p); r.IntN(10) == 0 {
			results = append(results, p)
		}
	}
	return append(results, made[len(made)-1])
}

// Folded constants have memory of their own, so they show what the steps give when nothing is reused.
func TestReusingTheArenaChangesNoResult(t *testing.T) {
	x := []float64{3, -1, 4, 1, -5, 9, 2}
	for seed := range uint64(200) {
		folder, b := &program.Builder{}, &program.Builder{}
		in := b.Input(program.Float64, len(x))
		got := run(t, link(t, b, in, randomSteps(b, in, seed)...), x)
		for i, folded := range randomSteps(folder, program.Constant(folder, x, len(x)), seed) {
			if want := program.Values[float64](folder, folded); !slices.Equal(got[fmt.Sprint(i)], want) {
				t.Fatalf("seed %d: result %d is %v, want %v", seed, i, got[fmt.Sprint(i)], want)
			}
		}
	}
}

func TestLinkKeepsOnlyWhatIsNeeded(t *testing.T) {
	b := &program.Builder{}
	x := b.Input(program.Float32, 100)
	y := x
	for range 50 {
		b.Map(program.OpExp, y)
		y = b.Map(program.OpAdd, y, program.Constant(b, slices.Repeat([]float32{1}, 100), 100))
	}
	// Beside the tensors, there is the word that says whether the record has failed.
	if p := link(t, b, x, y); p.ArenaBytes > 2*400+8 || p.Operations != 52*100+1 || p.Weights > 110 {
		t.Errorf("the program has an arena of %d bytes, %d operations and %d weights", p.ArenaBytes, p.Operations, p.Weights)
	}
}

// A team shares out a step's items by dividing by their number.
func TestAnEmptyFieldTakesNoStep(t *testing.T) {
	b := &program.Builder{}
	empty := []program.Field{{Tensor: b.Input(program.Float32, 0), Kind: schema.Float32}}
	for _, binding := range []program.Binding{
		{Stores: []program.Field{{Tensor: program.Constant(b, []float32{}, 0), Kind: schema.Float32}}},
		{Loads: empty, Stores: empty},
		{Passes: []schema.Copy{{}}},
	} {
		p, err := b.Link(binding)
		if err != nil {
			t.Error(err)
		} else if slices.ContainsFunc(p.Routines, func(r program.Routine) bool { return r.Kind != program.KindMap }) {
			t.Errorf("the program has the routines %v", p.Routines)
		}
	}
}

func TestAMachineConvertsFieldsAndCarriesState(t *testing.T) {
	b := &program.Builder{}
	x, sum := b.Input(program.Int64, 2), b.Input(program.Int64, 2)
	next := b.Map(program.OpAdd, x, sum)
	p, err := b.Link(program.Binding{
		Loads: []program.Field{{Tensor: x, Kind: schema.Int8, Offset: 1}, {Tensor: sum, Kind: schema.Uint8, InState: true}},
		Stores: []program.Field{
			{Tensor: next, Kind: schema.Uint8, InState: true}, {Tensor: next, Kind: schema.Int16, Offset: 4},
			{Tensor: b.Scalar(program.Float32, -math.NaN()), Kind: schema.Float32},
		},
		Passes: []schema.Copy{{From: 0, To: 8, Size: 1}},
	})
	if err != nil {
		t.Fatal(err)
	}
	m, in, state, out := p.NewMachine(), []byte{42, 0xfd, 100}, []byte{1, 200}, make([]byte, 9)
	if reason := m.Compute(in, state); reason != -1 || !bytes.Equal(state, []byte{1, 200}) {
		t.Fatalf("Compute gives the reason %d, and leaves the state %v", reason, state)
	}
	if m.Store(in, state, out); !bytes.Equal(out, []byte{0, 0, 0xc0, 0x7f, 0xfe, 0xff, 44, 1, 42}) || !bytes.Equal(state, []byte{0xfe, 44}) {
		t.Errorf("the output is %v, and the state %v", out, state)
	}
}

func TestLinkRefusesWhatIsWrongOrTooLarge(t *testing.T) {
	fields := func(tensors ...program.Tensor) (list []program.Field) {
		for _, t := range tensors {
			list = append(list, program.Field{Tensor: t, Kind: program.Float32})
		}
		return list
	}
	for want, build := range map[string]func(b *program.Builder, x program.Tensor) []program.Field{
		"is given no value": func(b *program.Builder, x program.Tensor) []program.Field { return fields(b.Input(x.Type)) },
		"cannot hold":       func(b *program.Builder, x program.Tensor) []program.Field { return fields(b.Cast(x, program.Int64)) },
		"more than the 256 MiB": func(b *program.Builder, x program.Tensor) []program.Field {
			return fields(b.Map(program.OpNeg, x), b.Map(program.OpAbs, x))
		},
		"68 billion operations": func(b *program.Builder, x program.Tensor) []program.Field {
			zeros := make([]int32, 1<<18+1)
			return fields(b.Fold(program.OpAdd, b.Slice(x, 0, 0, len(zeros), 1), program.Window{Tensor: x, Starts: zeros, Offsets: zeros}))
		},
	} {
		b := &program.Builder{}
		x := b.Input(program.Float32, program.MaxArenaBytes/10)
		if _, err := b.Link(program.Binding{Loads: fields(x), Stores: build(b, x)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// BenchmarkLinkManyLiveTensors has the most steps, half of whose results are needed until the end.
func BenchmarkLinkManyLiveTensors(bench *testing.B) {
	for bench.Loop() {
		b := &program.Builder{}
		parts := []program.Tensor{b.Input(program.Float32, 1)}
		for len(parts) < program.MaxSteps/2 {
			parts = append(parts, b.Map(program.OpNeg, parts[0]))
		}
		loads, stores := []program.Field{{Tensor: parts[0], Kind: schema.Float32}}, []program.Field{{Tensor: b.Concat(0, parts...), Kind: schema.Float32}}
		if _, err := b.Link(program.Binding{Loads: loads, Stores: stores}); err != nil {
			bench.Fatal(err)
		}
	}
}
