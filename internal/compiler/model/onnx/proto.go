package onnx

import (
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// These are the messages of onnx.proto, with only the fields that decide what a model computes.

type model struct {
	opsets map[string]int // by domain
	graph  *graph
}

type graph struct {
	nodes           []*node
	initializers    []*storedTensor
	inputs, outputs []declaration
	bytes           int // that it takes in the file, without its tensors
}

type node struct {
	name, domain, operator string
	inputs, outputs        []string // "" is one that is left out
	attributes             []*attribute
}

// attribute holds a single number or text as a list of one.
type attribute struct {
	name   string
	floats []float32
	ints   []int64
	texts  []string
	tensor *storedTensor
	graph  *graph
}

// storedTensor has its elements in raw, in an external file, or in the list for its type.
type storedTensor struct {
	name     string
	element  elementType
	dims     []int64
	raw      []byte // a part of the model's file
	floats   []float32
	doubles  []float64
	ints     []int64
	texts    []string
	external bool
	where    map[string]string // of external data: its location, offset and length
}

// declaration is an input or an output of a graph.
type declaration struct {
	name    string
	element elementType // 0 if it is no tensor
	ranked  bool
	dims    []int64 // negative if free
}

// decoder bounds what a file may expand to. A number or a text in a list takes at most 8 times its size in the file, but an
// empty message takes far more, so messages are counted.
type decoder struct{ messages, depth, tensorBytes int }

// field is one field of a message.
type field struct {
	number protowire.Number
	wire   protowire.Type
	data   []byte // its value, without a length
}

// consumed fails if n is one of protowire's errors.
func consumed(n int) int {
	if n < 0 {
		program.Failf("it is cut short, corrupt or not an ONNX file: %v", protowire.ParseError(n))
	}
	return n
}

// each visits the fields of the message that f holds.
func (d *decoder) each(f field, visit func(field)) {
	if d.messages++; d.messages > maxMessages {
		program.Failf("it has more than %d nodes, attributes and tensors", maxMessages)
	}
	if d.depth++; d.depth > maxNesting {
		program.Failf("its graphs are nested too deeply")
	}
	for data := f.expect(protowire.BytesType); len(data) > 0; {
		number, wire, n := protowire.ConsumeTag(data)
		data = data[consumed(n):]
		n = consumed(protowire.ConsumeFieldValue(number, wire, data))
		inner := field{number, wire, data[:n]}
		if wire == protowire.BytesType {
			inner.data, _ = protowire.ConsumeBytes(data)
		}
		visit(inner)
		data = data[n:]
	}
	d.depth--
}

func (f field) expect(wire protowire.Type) []byte {
	if f.wire != wire {
		program.Failf("it is corrupt or not an ONNX file: field %d of a message has the wrong type", f.number)
	}
	return f.data
}

func (f field) text() string { return string(f.expect(protowire.BytesType)) }

func (f field) integer() int64 {
	v, _ := protowire.ConsumeVarint(f.expect(protowire.VarintType))
	return int64(v)
}

// appendNumbers adds the elements of a repeated field, which may be packed or not.
func appendNumbers[T, Bits any](list []T, f field, wire protowire.Type, consume func([]byte) (Bits, int), convert func(Bits) T) []T {
	if f.wire != protowire.BytesType {
		f.expect(wire)
	}
	list = slices.Grow(list, len(f.data)/4)
	for data := f.data; len(data) > 0; {
		bits, n := consume(data)
		list, data = append(list, convert(bits)), data[consumed(n):]
	}
	return list
}

func (f field) appendInts(list []int64) []int64 {
	return appendNumbers(list, f, protowire.VarintType, protowire.ConsumeVarint, func(v uint64) int64 { return int64(v) })
}

func (f field) appendFloats(list []float32) []float32 {
	return appendNumbers(list, f, protowire.Fixed32Type, protowire.ConsumeFixed32, math.Float32frombits)
}

// domainOf gives the standard domain, which has two names, as "".
func domainOf(f field) string {
	if f.text() == "ai.onnx" {
		return ""
	}
	return f.text()
}

func decode(data []byte) *model {
	d, m := &decoder{}, &model{opsets: map[string]int{}}
	d.each(field{wire: protowire.BytesType, data: data}, func(f field) {
		switch f.number {
		case 7:
			m.graph = d.graph(f)
		case 8:
			domain, version := "", 0
			d.each(f, func(f field) {
				switch f.number {
				case 1:
					domain = domainOf(f)
				case 2:
					version = int(f.integer())
				}
			})
			m.opsets[domain] = max(m.opsets[domain], version)
		}
	})
	if m.graph == nil || len(m.opsets) == 0 {
		program.Failf("it is cut short or not an ONNX file: it lacks a graph or an opset")
	}
	return m
}

func (d *decoder) graph(f field) *graph {
	g := &graph{bytes: len(f.data) + d.tensorBytes}
	d.each(f, func(f field) {
		switch f.number {
		case 1:
			g.nodes = append(g.nodes, d.node(f))
		case 5:
			g.initializers = append(g.initializers, d.tensor(f))
		case 11:
			g.inputs = append(g.inputs, d.declaration(f))
		case 12:
			g.outputs = append(g.outputs, d.declaration(f))
		case 15:
			program.Failf("it has sparse weights, which are not supported")
		}
	})
	g.bytes -= d.tensorBytes
	return g
}

func (d *decoder) node(f field) *node {
	n := &node{}
	d.each(f, func(f field) {
		switch f.number {
		case 1:
			n.inputs = append(n.inputs, f.text())
		case 2:
			n.outputs = append(n.outputs, f.text())
		case 3:
			n.name = f.text()
		case 4:
			n.operator = f.text()
		case 5:
			n.attributes = append(n.attributes, d.attribute(f))
		case 7:
			n.domain = domainOf(f)
		}
	})
	if len(n.attributes) > maxAttributes {
		program.Failf("a node has more than %d attributes", maxAttributes)
	}
	return n
}

func (d *decoder) attribute(f field) *attribute {
	a := &attribute{}
	d.each(f, func(f field) {
		switch f.number {
		case 1:
			a.name = f.text()
		case 2, 7:
			a.floats = f.appendFloats(a.floats)
		case 3, 8:
			a.ints = f.appendInts(a.ints)
		case 4, 9:
			a.texts = append(a.texts, f.text())
		case 5:
			a.tensor = d.tensor(f)
		case 6:
			a.graph = d.graph(f)
		}
	})
	return a
}

func (d *decoder) tensor(f field) *storedTensor {
	t := &storedTensor{}
	d.tensorBytes += len(f.data)
	d.each(f, func(f field) {
		switch f.number {
		case 1:
			t.dims = f.appendInts(t.dims)
		case 2:
			t.element = elementType(f.integer())
		case 4:
			t.floats = f.appendFloats(t.floats)
		case 5, 7, 11:
			t.ints = f.appendInts(t.ints)
		case 6:
			t.texts = append(t.texts, f.text())
		case 8:
			t.name = f.text()
			d.tensorBytes -= len(t.name)
		case 9:
			t.raw = f.expect(protowire.BytesType)
		case 10:
			t.doubles = appendNumbers(t.doubles, f, protowire.Fixed64Type, protowire.ConsumeFixed64, math.Float64frombits)
		case 13:
			entry := map[protowire.Number]string{}
			d.each(f, func(f field) { entry[min(f.number, 3)] = f.text() })
			if t.where == nil {
				t.where = map[string]string{}
			}
			t.where[entry[1]] = entry[2]
		case 14:
			t.external = f.integer() == 1
		}
	})
	return t
}

func (d *decoder) declaration(f field) (v declaration) {
	d.each(f, func(f field) {
		switch f.number {
		case 1:
			v.name = f.text()
		case 2:
			d.each(f, func(f field) {
				if f.number == 1 {
					d.each(f, func(f field) { d.tensorType(f, &v) })
				}
			})
		}
	})
	return v
}

// tensorType reads one field of a tensor's type.
func (d *decoder) tensorType(f field, v *declaration) {
	switch f.number {
	case 1:
		v.element = elementType(f.integer())
	case 2:
		v.ranked = true
		d.each(f, func(f field) {
			size := int64(-1)
			d.each(f, func(f field) {
				if f.number == 1 {
					size = f.integer()
				}
			})
			v.dims = append(v.dims, size)
		})
	}
}
