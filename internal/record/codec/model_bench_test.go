package codec

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// featureRecord returns the record of a tree model that has these feature names.
func featureRecord(kind schema.Kind, names ...string) *schema.Type {
	number := schema.Scalar(kind)
	record, missing := &schema.Type{Kind: schema.Struct, Size: len(names) * number.Size}, must(schema.Parse(number, "0"))
	for i, name := range names {
		record.Fields = append(record.Fields, schema.Field{
			Name: name, Offset: i * number.Size, Type: number,
			Optional: true, Default: missing, Tensor: true, NullIsNaN: true, AnyOf: true,
		})
	}
	return record
}

// tensorRecord returns the record of a model whose one input, "value", is an array.
func tensorRecord(kind schema.Kind, length int) *schema.Type {
	array := &schema.Type{Kind: schema.Array, Len: length, Elem: schema.Scalar(kind), Size: length * schema.Scalar(kind).Size}
	return &schema.Type{Kind: schema.Struct, Size: array.Size, Fields: []schema.Field{{Name: "value", Type: array, Tensor: true}}}
}

func numbered[T any](n int, at func(i int) T) (all []T) {
	for i := range n {
		all = append(all, at(i))
	}
	return all
}

// BenchmarkModelInput reads batches of 64 records, as models get them. An operation is one record.
func BenchmarkModelInput(b *testing.B) {
	random := rand.New(rand.NewPCG(9, 10))
	run := func(name string, record *schema.Type, value dict) {
		packed := []byte(pack(slices.Repeat([]dict{value}, 64)))
		text, _ := msgpackToJSON(nil, packed, 0)
		for format, payload := range [][]byte{JSON: text, MsgPack: packed} {
			b.Run(name+"/"+Format(format).String(), func(b *testing.B) {
				d := must(NewInput(InputSpec{Format: Format(format), Views: []View{{Type: record}}})).NewDecoder()
				slots := [][]byte{make([]byte, record.Size)}
				for b.Loop() {
					if !d.More() {
						d.Reset(payload)
					}
					if err := d.Next(slots); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
	wide := func(int) float64 { return random.NormFloat64() }
	narrow := func(int) float32 { return float32(random.NormFloat64()) }
	mixed := func(i int) any { return []any{wide(i), i % 2, 1000 + i}[i%3] }
	for _, n := range []int{32, 640} {
		run(fmt.Sprint(n, "_float64"), tensorRecord(schema.Float32, n), dict{"value": numbered(n, wide)})
		run(fmt.Sprint(n, "_float32"), tensorRecord(schema.Float32, n), dict{"value": numbered(n, narrow)})
	}
	run("32_mixed", tensorRecord(schema.Float32, 32), dict{"value": numbered(32, mixed)})
	run("640_unused", typeOf[reading](), dict{"value": 1.5, "window": numbered(640, wide)})

	named := func(n int, format string, step int, value func(int) any) (names []string, values dict) {
		names, values = numbered(n, func(i int) string { return fmt.Sprintf(format, step*i) }), dict{}
		for i, name := range names {
			values[name] = value(i)
		}
		return names, values
	}
	float := func(i int) any { return wide(i) }
	names, values := named(30, "f%02d", 1, float)
	run("30_short_names", featureRecord(schema.Float32, names...), values)
	names, values = named(30, "amount_mean_%02d", 1, float)
	run("30_long_names", featureRecord(schema.Float32, names...), values)
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	run("30_in_another_order", featureRecord(schema.Float32, names...), values)
	names, values = named(30, "f%02d", 1, mixed)
	run("30_mixed_names", featureRecord(schema.Float32, names...), values)
	names, _ = named(2000, "f%04d", 2, float)
	_, values = named(2000, "f%04d", 1, float)
	run("2000_half_unused", featureRecord(schema.Float32, names...), values)
}

// BenchmarkModelOutput writes one record of scores.
func BenchmarkModelOutput(b *testing.B) {
	for _, n := range []int{10, 640} {
		b.Run(fmt.Sprint(n, "_float32"), func(b *testing.B) {
			e := must(NewOutput(OutputSpec{Format: MsgPack, Type: tensorRecord(schema.Float32, n)})).NewEncoder()
			record := make([]byte, 4*n)
			var out []byte
			for b.Loop() {
				out, _ = e.Append(out[:0], record, nil)
			}
		})
	}
}
