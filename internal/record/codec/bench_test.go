package codec

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func TestNoAllocationPerRecord(t *testing.T) {
	const awkward = `{"ID":12345678901234567890,"tags":{"a":["\u00e9",1.5,1e-300]},"unused":[{"\n":null}],"On":true,` +
		`"gain":" 1.000000000000000000000001","name":"\u00e9","at":"2023-11-14 23:13:20.5+01:00","every":"1m30s",` +
		`"samples":[1e-40,2],"points":[{"x":1E1},{"x":"2"}]}`
	packed, _ := new(Encoder).jsonToMsgPack(nil, []byte(awkward), 0)
	for format, payload := range map[Format][]byte{
		JSON:    []byte("\ufeff[" + awkward + "," + awkward + "]\r\n" + awkward),
		MsgPack: slices.Concat([]byte{0x92}, packed, packed),
		Raw:     bytes.Repeat(bytesOf(sample(new(rich))), 2),
	} {
		in := InputSpec{Format: format, Key: "id", Time: "at", Keep: []string{"tags"}}
		if format == Raw {
			in.Key, in.Keep = "name", []string{"points"}
		}
		for _, out := range []OutputSpec{{Format: JSON, Keep: in.Keep}, {Format: MsgPack, Keep: in.Keep}, {Format: Raw}} {
			out.Type = typeOf[rich]()
			if format == Raw && out.Format != Raw {
				out.Type = typeOf[one[bool]]() // rich has points of its own
			}
			d, e, batch := decoderOf[rich](in), must(NewOutput(out)).NewEncoder(), NewBatch(out.Format)
			slots := [][]byte{bytesOf(new(rich))}
			var kept Kept
			var buf []byte
			allocations := testing.AllocsPerRun(10, func() {
				batch.Reset()
				for d.Reset(payload); d.More(); batch.Add(buf) {
					err := d.Next(slots)
					if d.Keep(&kept); err == nil {
						buf, err = e.Append(buf[:0], slots[0], &kept)
					}
					if err != nil {
						t.Fatal(err)
					}
				}
			})
			if allocations != 0 || batch.Len() < 2 {
				t.Errorf("%s to %s: %v allocations for %d records", format, out.Format, allocations, batch.Len())
			}
		}
	}
}

type quote struct {
	Call   bool    `json:"call"`
	Spot   float64 `json:"spot"`
	Strike float64 `json:"strike"`
	Rate   float64 `json:"rate"`
	Vol    float64 `json:"vol"`
	Years  float64 `json:"years"`
	Lots   int64   `json:"lots"`
}

// workloads runs each shape of message in one direction.
func workloads(b *testing.B, decode bool) {
	random := rand.New(rand.NewPCG(5, 6))
	rounded := func(unit float64) float64 { return math.Round(random.Float64()*100*unit) / unit }
	readings, quotes := make([]reading, 100), make([]quote, 100)
	for i := range readings {
		readings[i] = reading{rounded(100)}
		quotes[i] = quote{i%2 == 0, rounded(100), rounded(1), rounded(1e4) / 128, rounded(1e3), rounded(10), int64(i)}
	}
	vector, short, full := make([]one[[128]float32], 1), make([]one[[4096]float64], 1), make([]one[[4096]float64], 1)
	for i := range full[0].Value {
		vector[0].Value[i%128], short[0].Value[i], full[0].Value[i] = float32(random.NormFloat64()), rounded(1e4), random.NormFloat64()
	}
	compare(b, "reading", decode, []reading{{21.5}})
	compare(b, "100_readings", decode, readings)
	compare(b, "100_quotes", decode, quotes)
	compare(b, "128_float32", decode, vector)
	compare(b, "4096_short_floats", decode, short)
	compare(b, "4096_full_floats", decode, full)
}

func BenchmarkDecode(b *testing.B) { workloads(b, true) }
func BenchmarkEncode(b *testing.B) { workloads(b, false) }

// BenchmarkUnusedFields reads records of which the kernel declares one field.
func BenchmarkUnusedFields(b *testing.B) {
	got := make([]reading, 100)
	once := decodeAll(JSON, bytes.Repeat([]byte(`{"time":"2030-01-01T00:00:00.000Z","unit":"degC","value":21.125}`), len(got)), got)
	for b.Loop() {
		once()
	}
	if got[len(got)-1].Value != 21.125 {
		b.Fatal("the result is wrong")
	}
}

// library is what a hand-written worker would use, with its buffers reused.
type library struct {
	marshal   func(v any) ([]byte, error)
	unmarshal func(data []byte, v any) error
}

func libraryFor(format Format) library {
	var out bytes.Buffer
	if format == JSON {
		enc := json.NewEncoder(&out)
		return library{func(v any) ([]byte, error) {
			out.Reset()
			err := enc.Encode(v)
			return bytes.TrimSpace(out.Bytes()), err
		}, json.Unmarshal}
	}
	var in bytes.Reader
	enc, dec := msgpack.NewEncoder(&out), msgpack.NewDecoder(&in)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	dec.SetCustomStructTag("json")
	return library{func(v any) ([]byte, error) {
		out.Reset()
		err := enc.Encode(v)
		return out.Bytes(), err
	}, func(data []byte, v any) error {
		in.Reset(data)
		return dec.Decode(v)
	}}
}

// whole returns what a library is given for a message: its one record, or else the batch.
func whole[T any](records []T) any {
	if len(records) == 1 {
		return &records[0]
	}
	return &records
}

// compare times one message with this package and with the library, and checks what each made.
func compare[T comparable](b *testing.B, name string, decode bool, records []T) {
	for _, format := range []Format{JSON, MsgPack} {
		lib := libraryFor(format)
		want := bytes.Clone(must(lib.marshal(whole(records))))
		got, payload := make([]T, len(records)), []byte(nil)
		run := func(who string, once func()) {
			b.Run(name+"/"+format.String()+"/"+who, func(b *testing.B) {
				clear(got)
				payload = nil
				b.ReportAllocs()
				b.SetBytes(int64(len(want)))
				for b.Loop() {
					once()
				}
				if decode && !slices.Equal(got, records) || !decode && !bytes.Equal(payload, want) {
					b.Fatal("the result is wrong")
				}
			})
		}
		if decode {
			into := whole(got)
			run("ringbus", decodeAll(format, want, got))
			run("library", func() { must(0, lib.unmarshal(want, into)) })
		} else {
			from := whole(records)
			run("ringbus", encodeAll(format, records, &payload))
			run("library", func() { payload = must(lib.marshal(from)) })
		}
	}
}

func decodeAll[T any](format Format, payload []byte, into []T) func() {
	d, slots := decoderOf[T](InputSpec{Format: format}), make([][]byte, 1)
	return func() {
		d.Reset(payload)
		for i := 0; d.More(); i++ {
			slots[0] = bytesOf(&into[i])
			if err := d.Next(slots); err != nil {
				panic(err)
			}
		}
	}
}

func encodeAll[T any](format Format, records []T, payload *[]byte) func() {
	e, batch := encoderOf[T](OutputSpec{Format: format}), NewBatch(format)
	var buf []byte
	return func() {
		if len(records) == 1 {
			*payload, _ = e.Append((*payload)[:0], bytesOf(&records[0]), nil)
			return
		}
		batch.Reset()
		for i := range records {
			buf, _ = e.Append(buf[:0], bytesOf(&records[i]), nil)
			batch.Add(buf)
		}
		*payload = batch.Bytes()
	}
}
