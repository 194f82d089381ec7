package conformance

import (
	"bytes"
	_ "embed"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/converted"
)

//go:embed testdata/converted/converted.go
var convertedSource []byte

// throughTheWire sends a record as MessagePack to a reader of another type. It returns what that reads, or the code of its dead letter.
func throughTheWire(t *testing.T, from, to *schema.Type, record []byte) ([]byte, string) {
	t.Helper()
	out, err := codec.NewOutput(codec.OutputSpec{Format: codec.MsgPack, Type: from})
	if err != nil {
		t.Fatal(err)
	}
	in, err := codec.NewInput(codec.InputSpec{Format: codec.MsgPack, Views: []codec.View{{Type: to}}})
	if err != nil {
		t.Fatal(err)
	}
	payload, refused := out.NewEncoder().Append(nil, record, nil)
	if refused != nil {
		t.Fatal(refused)
	}
	d, read, normal := in.NewDecoder(), make([]byte, to.Size), make([]byte, to.Size)
	d.Reset(payload)
	if refused = d.Next([][]byte{read}); refused != nil {
		return nil, string(refused.Code)
	}
	normalise(to, normal, read, false)
	return normal, ""
}

// edgeValues returns values of a kind at and beside every limit of range or precision.
func edgeValues(kind schema.Kind) (values [][]byte) {
	for _, power := range []int{0, 7, 8, 15, 16, 24, 31, 32, 52, 53, 63, 64} {
		whole, f := uint64(1)<<power, math.Ldexp(1, power)
		switch kind {
		case schema.Float64:
			for _, v := range []float64{f, f - 1, f + 1, f - 0.5, math.Nextafter(f, 0), math.Nextafter(f, 2*f)} {
				values = append(values, Bytes(v), Bytes(-v))
			}
		case schema.Float32:
			for _, v := range []float32{float32(f), float32(f - 1), float32(f + 1), math.Nextafter32(float32(f), 0)} {
				values = append(values, Bytes(v), Bytes(-v))
			}
		default: // by way of a float64, the last would be rounded twice
			for _, v := range []uint64{whole, whole - 1, whole + 1, whole | whole>>24 | 1} {
				values = append(values, Bytes(v), Bytes(-v))
			}
		}
	}
	const halfway = math.MaxFloat32 + 0x1p103
	for _, v := range []float64{math.NaN(), math.Inf(1), math.MaxFloat32, halfway, math.Nextafter(halfway, 0), 1e300, 1e-40, 1e-46, 5e-324} {
		switch kind {
		case schema.Float64:
			values = append(values, Bytes(v), Bytes(-v))
		case schema.Float32:
			values = append(values, Bytes(float32(v)), Bytes(float32(-v)))
		}
	}
	return values
}

func TestNumbersConvertAsFromTheWire(t *testing.T) {
	echo := compileIn(t, "converted.go", convertedSource, lang.Stateless((*converted.Echo).OnNumbers))
	declared, g := echo.Inputs[0].Record, &executor.Graph{}
	var links []Link
	var inputs []Input
	var fields []string
	for _, kind := range declared.Fields {
		size := kind.Type.Size
		published := &schema.Type{Kind: schema.Struct, Size: size * len(declared.Fields)}
		links = append(links, Link{Port: "numbers", Ring: Source(g, published)})
		for i, f := range declared.Fields {
			published.Fields = append(published.Fields, schema.Field{Name: f.Name, Offset: i * size, Type: kind.Type})
			for _, value := range edgeValues(kind.Type.Kind) {
				record := make([]byte, published.Size)
				copy(record[i*size:], value[:size])
				inputs, fields = append(inputs, Input{Ring: len(links) - 1, Record: record}), append(fields, f.Name)
			}
		}
	}
	Add(t, g, echo, nil, links...)

	outputs := agreeWithGo(t, g, inputs)
	if len(outputs) != len(inputs) {
		t.Fatalf("got %d results of %d records", len(outputs), len(inputs))
	}
	for i, got := range outputs {
		published := g.Rings[inputs[i].Ring].Record
		want, code := throughTheWire(t, published, declared, inputs[i].Record)
		if !bytes.Equal(got.Record, want) || code != "" && !strings.HasPrefix(got.Fault, code+`: kernel converted: field "`+fields[i]+`" has`) {
			t.Fatalf("%s %x into %s gave %x %s\nwant %x %s", published.Fields[0].Type, inputs[i].Record, fields[i], got.Record, got.Fault, want, code)
		}
	}
}

// somePublished has values that do not fit beyond each count, and at times before it too.
func somePublished(r *rand.Rand) (p converted.Published) {
	bad := func(beyondCount bool) bool { return beyondCount || r.IntN(40) == 0 }
	p.Used, p.RowsUsed, p.Kept[39], p.Many.F0, p.Many.F32 = []int32{0, 1, 77, 300}[r.IntN(4)], uint8(r.IntN(4)), r.Int64(), -128, r.Int64N(140)
	for i := range int32(len(p.Samples)) {
		if p.Samples[i] = r.NormFloat64(); i >= p.Used || i%70 == 0 && bad(false) {
			p.Samples[i] = 1e39
		}
	}
	for i := range p.RowsUsed {
		row := &p.Rows[i]
		row.Tag, row.Used = i+1, int8(r.IntN(3))
		for j := range int8(4) {
			if row.Cells[j/2][j%2] = float32(r.IntN(99) - 50); bad(j/2 >= row.Used) {
				row.Cells[j/2][j%2] = []float32{0.5, 40000}[r.IntN(2)]
			}
		}
	}
	if p.RowsUsed < 3 {
		p.Rows[2].Cells[0][0] = 0.5
	}
	return p
}

// The tables are too small for the keys, so a key that a refused record kept would change later results.
func TestARefusedRecordChangesNoState(t *testing.T) {
	source := compileIn(t, "converted.go", convertedSource, lang.Stateless((*converted.Source).OnPublished))
	alone := compileIn(t, "converted.go", convertedSource, lang.Stateful((*converted.Alone).OnDeclared))
	together := compileIn(t, "converted.go", convertedSource, lang.Stateful((*converted.Together).OnDeclared))
	published, declared := source.Inputs[0].Record, alone.Inputs[0].Record
	graph := func(record *schema.Type) *executor.Graph {
		g := &executor.Graph{}
		from := Source(g, record)
		for _, def := range []*lang.Kernel{alone, together} {
			Add(t, g, def, nil, Link{Port: "declared", Ring: from}).MaxKeys = 12
		}
		return g
	}

	// The same records also go through the wire, where no kernel sees a refused one.
	r := rand.New(rand.NewPCG(7, 0))
	var inputs, decoded []Input
	var codes []string
	for i := range 150 {
		in := Input{Key: strconv.Itoa(i % 12), Record: Bytes(somePublished(r))}
		record, code := throughTheWire(t, published, declared, in.Record)
		if code != "" && i < 24 {
			in.Key += " is only refused"
		}
		inputs, decoded, codes = append(inputs, in), append(decoded, Input{Key: in.Key, Record: record}), append(codes, code)
	}
	g := graph(published)
	got, want := agreeWithGo(t, g, inputs), Run(t, backends["go"], graph(declared), decoded)

	faults := map[string]bool{}
	got = slices.DeleteFunc(got, func(o Output) bool {
		faults[o.Fault] = true
		full := strings.HasPrefix(o.Fault, "too_many_keys")
		if code, _, _ := strings.Cut(o.Fault, ":"); code != codes[o.Input] && !full {
			t.Errorf("record %d gave %q, and on the wire %q", o.Input, o.Fault, codes[o.Input])
		}
		return codes[o.Input] != ""
	})
	if !slices.EqualFunc(got, want, func(a, b Output) bool { return a.Input == b.Input && bytes.Equal(a.Record, b.Record) }) {
		t.Errorf("%d results differ from the %d of the same records on the wire", len(got), len(want))
	}
	for _, fault := range []string{
		`out_of_range: kernel converted: field "Samples" has a value that does not fit in float32`,
		`out_of_range: kernel converted: field "Many.F32" has a value that does not fit in int8`,
		`wrong_type: kernel converted: field "Rows[].Cells[]" has a value that is not a whole number, as int16 needs`,
	} {
		if !faults[fault] {
			t.Errorf("no record gave %s; got %v", fault, faults)
		}
	}
}

func TestAModelsFieldsTakeAnyShape(t *testing.T) {
	model := compileIn(t, "converted.go", convertedSource, lang.Stateless((*converted.Model).OnTensors), lang.Stateless((*converted.Model).OnShapes))
	tensors := *model.Inputs[0].Record
	tensors.Fields = slices.Clone(tensors.Fields)
	for i := range tensors.Fields {
		tensors.Fields[i].Tensor = true
	}
	model.Inputs[0].Record = &tensors
	g := &executor.Graph{}
	Add(t, g, model, nil, Link{Port: "tensors", Ring: Source(g, model.Inputs[1].Record)})

	var inputs []Input
	for _, used := range []int8{4, 3, 5, 0, -4, 127} {
		inputs = append(inputs, Input{Record: Bytes(converted.Shapes{
			Samples: [6]float32{1, 2, 3, 4, 5, 6}, Used: used, Grid: [2][2]int32{{7, 8}, {9, -10}}, Flag: [1]bool{true},
		})})
	}
	outputs := agreeWithGo(t, g, inputs)
	want := converted.Tensors{Samples: [4]float32{1, 2, 3, 4}, Grid: [4]float32{7, 8, 9, -10}, Flag: 1}
	if len(outputs) != len(inputs) || !bytes.Equal(outputs[0].Record, Bytes(want)) {
		t.Fatalf("got %+v, want first %+v", outputs, want)
	}
	for _, o := range outputs[1:] {
		if want := `wrong_length: kernel converted: field "Samples" needs exactly 4 elements`; o.Fault != want {
			t.Errorf("record %d gave %q, want %q", o.Input, o.Fault, want)
		}
	}
}
