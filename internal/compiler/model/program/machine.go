package program

import (
	"math"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Machine runs a program on one record at a time. It is the go backend's way to run a model.
type Machine struct {
	Vectors Vectors // for a program that searches

	searcher searcher
	program  *Program
	header   Header
	steps    []Step
	arena    []byte
}

// NewMachine returns a machine, for one goroutine.
func (p *Program) NewMachine() *Machine {
	m := &Machine{program: p, header: as[Header](p.Data)[0], arena: allocate(p.ArenaBytes)}
	m.steps = as[Step](p.Data[4*int(m.header.Steps):])[:m.header.Total]
	return m
}

// Compute does all that a record takes short of writing its results. It returns the index of the reason for which the record
// fails, or -1.
func (m *Machine) Compute(in, state []byte) (reason int) {
	for i := range m.steps[:m.header.Computing] {
		s := &m.steps[i]
		r, out := m.program.Routines[s.Routine], m.arena[4*s.Out:]
		switch r.Kind {
		case KindLoad:
			load(r.From, out, [2][]byte{in, state}[s.Depth][s.Outputs:][:int(s.Count)*sizeOf(r.From)])
		case KindSearch:
			as[int64](out)[0] = m.searcher.search(r.Op, out, in, int(s.Depth), int(s.Outputs), m.Vectors)
		default:
			compute(r, int(s.Count), int(s.Depth), int(s.Outputs), out, [3]view{m.view(s, s.A), m.view(s, s.B), m.view(s, s.C)})
		}
	}
	return int(as[int64](m.arena[4*m.header.Failure:])[0]) - 1
}

// Store writes the results of the last Compute, which must not have failed.
func (m *Machine) Store(in, state, out []byte) {
	for i := range m.steps[m.header.Computing:] {
		s := &m.steps[int(m.header.Computing)+i]
		if r := m.program.Routines[s.Routine]; r.Kind == KindPass {
			copy(out[s.Outputs:][:s.Count], in[s.Depth:])
		} else {
			store(r.To, [2][]byte{out, state}[s.Depth][s.Outputs:][:int(s.Count)*sizeOf(r.To)], m.view(s, s.A))
		}
	}
}

func (m *Machine) view(s *Step, o Operand) view {
	table := func(at, length uint32) []int32 {
		if at == 0 {
			return nil
		}
		return as[int32](m.program.Data[4*int(at):])[:length]
	}
	return view{[2][]byte{m.arena, m.program.Data}[o.Constant][4*int(o.At):], table(o.Index, s.Count), table(o.Offsets, s.Depth)}
}

func load(kind schema.Kind, out, values []byte) {
	size := sizeOf(kind)
	if kind.Float() || size == 8 {
		copy(out, values)
		return
	}
	fill(out[:8*len(values)/size], func(i int) int64 { return int64(schema.Number(schema.Scalar(widenable(kind)), values[i*size:])) })
}

// widenable returns the kind as which a narrow value is read.
func widenable(kind schema.Kind) schema.Kind {
	if kind == schema.Bool {
		return schema.Uint8
	}
	return kind
}

// store gives every NaN the same bits, since processors differ in those that they make.
func store(kind schema.Kind, out []byte, from view) {
	switch size := sizeOf(kind); kind {
	case Float32:
		fill(out, func(i int) float32 {
			x := as[float32](from.data)[from.start(i)]
			return choose(isNaN(x), math.Float32frombits(0x7fc00000), x)
		})
	case Float64:
		fill(out, func(i int) float64 {
			x := as[float64](from.data)[from.start(i)]
			return choose(isNaN(x), math.Float64frombits(0x7ff8<<48), x)
		})
	default:
		for i := range len(out) / size {
			copy(out[i*size:][:size], from.data[8*from.start(i):])
		}
	}
}
