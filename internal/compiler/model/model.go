// Package model makes kernels of model files, and of the stock kernels search and nearest.
//
// A reader gives a [program.Graph]. This package lays the graph's ports out as records and state, adds the fields that pass
// through to later kernels, and links the program. The state's layout depends only on the names and sizes of the carried
// inputs, so a model that is trained again keeps its state.
package model

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// maxRecordBytes bounds a model's input record, its output record and a key's state.
const maxRecordBytes = 16 << 20

// Model is a graph whose ports have their places in records. Several entries of a pipeline can share one.
type Model struct {
	name, path     string // the kernel's name in messages, and its file
	port           string // the name of its input port
	builder        *program.Builder
	in, out, state record
	binding        program.Binding
	lookups        []lang.Lookup
	carried        []string // the inputs and outputs that are not on the wire
	passesNothing  bool
	warning        string
	digest         string

	programs map[string]*program.Program // by their passes, so that entries share weights
}

// Settings is what a pipeline says about a model file.
type Settings struct {
	Inputs    map[string][]string  // the fields that make up an input
	Shapes    map[string][]int     // an input's dimensions, without the batch
	Constants map[string][]float64 // an input's fixed elements
	Carry     map[string]string    // the output that is an input of the key's next record
}

// Fault is one reason why a model cannot run.
type Fault struct {
	Key, Name string // the setting at fault and its entry, such as carry and h; empty if it is the file
	Message   string
}

type faults []Fault

func (f *faults) add(key, name, format string, args ...any) {
	*f = append(*f, Fault{key, name, fmt.Sprintf(format, args...)})
}

// unknown refuses an entry of a setting that names none of the model's inputs or outputs.
func (f *faults) unknown(key, name, what, written string, ports []program.Port) {
	var names []string
	for _, p := range ports {
		names = append(names, p.Name)
	}
	advice := "it has none"
	if len(names) > 0 {
		advice = suggest.Instead(written, names)
	}
	f.add(key, name, "the model has no %s %q; %s", what, written, advice)
}

// Warning says why a model that can run may not give what its author expects. It is empty for most.
func (m *Model) Warning() string { return m.warning }

func newModel(name, path string, b *program.Builder) *Model {
	return &Model{name: name, path: path, port: "in", builder: b, programs: map[string]*program.Program{}}
}

// bind gives each of a graph's ports its fields.
func (m *Model) bind(g *program.Graph, s Settings, found *faults) {
	for _, name := range slices.Sorted(maps.Keys(s.Carry)) {
		if _, fixed := s.Constants[name]; fixed {
			found.add("carry", name, "input %q is a constant, so it cannot be carried; remove it from constants or from carry", name)
		} else {
			m.carry(g, name, s.Carry[name], found)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Inputs)) {
		if _, carried := s.Carry[name]; carried {
			found.add("inputs", name, "input %q is carried, so no field feeds it; remove it from inputs or from carry", name)
		} else if findPort(g.Inputs, name) == nil {
			found.unknown("inputs", name, "input", name, g.Inputs)
		}
	}
	for _, p := range g.Inputs {
		if _, carried := s.Carry[p.Name]; !carried {
			m.load(p, s.Inputs, g.Missing && p.Kind.Float(), found)
		}
	}
	m.requireSomeField()
	carriedOutputs := slices.Collect(maps.Values(s.Carry))
	for _, p := range g.Outputs {
		if !slices.Contains(carriedOutputs, p.Name) {
			m.store(p, typeOf(p.Kind, p.Tensor.Len()), found)
		}
	}
	if len(m.out.fields) == 0 && len(*found) == 0 {
		found.add("carry", "", "every output of the model is carried, so it has nothing to publish; export it with its result as one more output")
	}
	for what, r := range map[string]record{"input record": m.in, "output record": m.out, "state for each key": m.state} {
		if r.size > maxRecordBytes {
			found.add("", "", "the model's %s takes %d bytes, but the most is %d MiB", what, r.size, maxRecordBytes>>20)
		}
	}
}

func findPort(ports []program.Port, name string) *program.Port {
	if i := slices.IndexFunc(ports, func(p program.Port) bool { return p.Name == name }); i >= 0 {
		return &ports[i]
	}
	return nil
}

// carry makes a field of the state, from which an input is loaded and to which an output is stored.
func (m *Model) carry(g *program.Graph, input, output string, found *faults) {
	switch in, out := findPort(g.Inputs, input), findPort(g.Outputs, output); {
	case in == nil && findPort(g.Outputs, input) != nil && findPort(g.Inputs, output) != nil:
		found.add("carry", input, "the model's input comes first under carry, so write {%s: %s}", output, input)
	case in == nil:
		found.unknown("carry", input, "input", input, g.Inputs)
	case out == nil:
		found.unknown("carry", input, "output", output, g.Outputs)
	case in.Kind != out.Kind || in.Tensor.Len() != out.Tensor.Len() || out.Labels != nil:
		found.add("carry", input, "output %q is %s, but input %q is %s; carry an output that has the input's type and size", output, describe(*out), input, describe(*in))
	default:
		at := m.state.add(schema.Field{Name: input, Type: typeOf(in.Kind, in.Tensor.Len())})
		m.binding.Loads = append(m.binding.Loads, program.Field{Tensor: in.Tensor, Kind: in.Kind, Offset: at, InState: true})
		m.binding.Stores = append(m.binding.Stores, program.Field{Tensor: out.Tensor, Kind: in.Kind, Offset: at, InState: true})
		m.carried = append(m.carried, input, output)
	}
}

func describe(p program.Port) string {
	if p.Labels != nil {
		return "text"
	}
	return fmt.Sprintf("%s of shape %v", schema.Scalar(p.Kind), p.Tensor.Shape)
}

// load adds the fields of an input. They lie side by side, so that one step loads them all.
func (m *Model) load(p program.Port, inputs map[string][]string, missing bool, found *faults) {
	names, listed := inputs[p.Name]
	if !listed {
		names = []string{p.Name}
	}
	field := schema.Field{Type: schema.Scalar(p.Kind), Tensor: true, NullIsNaN: missing}
	switch n := p.Tensor.Len(); {
	case slices.Contains(names, ""):
		found.add("inputs", p.Name, "a field of input %q has no name", p.Name)
		return
	case len(names) == 1:
		field.Type = typeOf(p.Kind, n)
	case len(names) != n || n == 0:
		found.add("inputs", p.Name, "input %q has %d elements, but %d fields are listed; list a field for each, or one field that holds them all", p.Name, n, len(names))
		return
	}
	for i, name := range names {
		field.Name = name
		if at := m.in.add(field); i == 0 {
			m.binding.Loads = append(m.binding.Loads, program.Field{Tensor: p.Tensor, Kind: p.Kind, Offset: at})
		}
	}
}

// requireSomeField lets the fields that can be missing values be absent, as long as a record has some field of the model.
func (m *Model) requireSomeField() {
	if len(m.in.fields) == 1 {
		return
	}
	allOptional := !slices.ContainsFunc(m.in.fields, func(f schema.Field) bool { return !f.NullIsNaN })
	for i := range m.in.fields {
		if f := &m.in.fields[i]; f.NullIsNaN {
			nan := binary.LittleEndian.AppendUint64(nil, math.Float64bits(math.NaN()))
			if cmp.Or(f.Type.Elem, f.Type).Kind == schema.Float32 {
				nan = binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.NaN())))
			}
			f.Optional, f.AnyOf, f.Default = true, allOptional, slices.Repeat(nan, f.Type.Size/len(nan))
		}
	}
}

// store adds the field of an output.
func (m *Model) store(p program.Port, t *schema.Type, found *faults) {
	if p.Name == "" || m.out.has(p.Name) {
		found.add("", "", "output %q has no name of its own; export the model with a name for each", p.Name)
		return
	}
	if p.Labels != nil {
		t, p.Kind = typeOf(schema.Text, p.Tensor.Len()), schema.Int64
		if err := program.Try(func() { p.Tensor = m.texts(p.Labels, p.Tensor) }); err != nil {
			found.add("", "", "output %q: %v", p.Name, err)
		}
	}
	at := m.out.add(schema.Field{Name: p.Name, Type: t})
	m.binding.Stores = append(m.binding.Stores, program.Field{Tensor: p.Tensor, Kind: p.Kind, Offset: at})
}

// texts returns the words of the [ring.Text] that each of some numbers names.
func (m *Model) texts(labels []string, numbers program.Tensor) program.Tensor {
	const words = (ring.MaxText + 1) / 8
	table := make([]int64, words*len(labels))
	for i, label := range labels {
		if len(label) > ring.MaxText {
			program.Failf("a label has %d bytes, but text holds at most %d; train the model with shorter labels, or with numbers", len(label), ring.MaxText)
		}
		text := make([]byte, 8*words)
		text[0] = byte(copy(text[1:], label))
		_, _ = binary.Decode(text, binary.LittleEndian, table[i*words:][:words]) // the sizes agree
	}
	b := m.builder
	within := program.Generate(b, []int{words}, func(i int) int64 { return int64(i) })
	index := b.Map(program.OpFMA, within, numbers.Reshape(numbers.Len(), 1), b.Scalar(program.Int64, words))
	return b.Take(program.Constant(b, table, len(table)), index)
}
