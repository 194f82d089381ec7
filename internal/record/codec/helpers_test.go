package codec

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

type reading = one[float64]

type one[T any] struct {
	Value T `json:"value"`
}

type point struct {
	X int16 `json:"x"`
	Y int64 `json:"y,omitempty"`
}

// rich has every sort of field, and padding.
type rich struct {
	On      bool          `json:"on"`
	Gain    float64       `json:"gain" ring:"default=1.5"`
	Name    ring.Text     `json:"name,omitzero"`
	At      ring.Time     `json:"at,omitempty"`
	Every   ring.Duration `json:"every,omitempty"`
	N       uint8         `ring:"len=Samples"`
	Samples [4]float32    `json:"samples,omitempty"`
	Points  [2]point      `json:"points,omitempty"`
	Hidden  int32         `json:"-"`
}

var testKinds = map[reflect.Kind]schema.Kind{
	reflect.Bool: schema.Bool, reflect.Float32: schema.Float32, reflect.Float64: schema.Float64,
	reflect.Int8: schema.Int8, reflect.Int16: schema.Int16, reflect.Int32: schema.Int32, reflect.Int64: schema.Int64,
	reflect.Uint8: schema.Uint8, reflect.Uint16: schema.Uint16, reflect.Uint32: schema.Uint32, reflect.Uint64: schema.Uint64,
}

// typeOf describes a Go type, so that the same struct can be given to encoding/json.
func typeOf[T any]() *schema.Type { return describe(reflect.TypeFor[T]()) }

func describe(t reflect.Type) *schema.Type {
	switch {
	case t == reflect.TypeFor[ring.Text]():
		return schema.Scalar(schema.Text)
	case t == reflect.TypeFor[ring.Time]():
		return schema.Scalar(schema.Time)
	case t == reflect.TypeFor[ring.Duration]():
		return schema.Scalar(schema.Duration)
	case t.Kind() == reflect.Array:
		return &schema.Type{Kind: schema.Array, Size: int(t.Size()), Len: t.Len(), Elem: describe(t.Elem())}
	case t.Kind() == reflect.Struct:
		return describeStruct(t)
	}
	return schema.Scalar(testKinds[t.Kind()])
}

func describeStruct(t reflect.Type) *schema.Type {
	s := &schema.Type{Kind: schema.Struct, Name: t.Name(), Size: int(t.Size()), Fields: make([]schema.Field, t.NumField())}
	for i := range s.Fields {
		from, f := t.Field(i), &s.Fields[i]
		name, options, _ := strings.Cut(from.Tag.Get("json"), ",")
		f.GoName, f.Offset, f.Type = from.Name, int(from.Offset), describe(from.Type)
		f.Name, f.Optional = strings.TrimPrefix(name, "-"), options != ""
		switch option, value, _ := strings.Cut(from.Tag.Get("ring"), "="); option {
		case "len":
			array, _ := t.FieldByName(value)
			s.Fields[array.Index[0]].Count = f
		case "present":
			marked, _ := t.FieldByName(value) // it comes first
			s.Fields[marked.Index[0]].Present, s.Fields[marked.Index[0]].Optional = f, true
		case "default":
			f.Optional, f.Default = true, must(schema.ParseDefault(f.Type, value))
		}
	}
	return s
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// dirty returns a record as a ring slot might hold it before use.
func dirty[T any]() *T {
	v := new(T)
	b := bytesOf(v)
	for i := range b {
		b[i] = 0xa5
	}
	return v
}

// decoderOf returns a decoder whose first view is T.
func decoderOf[T any](spec InputSpec) *Decoder {
	spec.Views = append([]View{{Type: typeOf[T]()}}, spec.Views...)
	return must(NewInput(spec)).NewDecoder()
}

func encoderOf[T any](spec OutputSpec) *Encoder {
	spec.Type = typeOf[T]()
	return must(NewOutput(spec)).NewEncoder()
}

// result is what became of one record.
type result[T any] struct {
	value  T
	err    *Error
	record string
	key    string
}

func drain[T any](d *Decoder, payload []byte) []result[T] {
	var results []result[T]
	for d.Reset(payload); d.More(); {
		v := dirty[T]()
		r := result[T]{err: d.Next([][]byte{bytesOf(v)}), record: string(d.Record())}
		if r.err == nil {
			r.value, r.key = *v, string(d.Key())
		}
		results = append(results, r)
	}
	return results
}

// only decodes a payload that must hold just one record, good or bad.
func only[T any](t testing.TB, spec InputSpec, payload []byte) result[T] {
	t.Helper()
	results := drain[T](decoderOf[T](spec), payload)
	if len(results) != 1 {
		t.Fatalf("%q gave %d records, want 1: %+v", payload, len(results), results)
	}
	return results[0]
}

func wantValue[T comparable](t testing.TB, spec InputSpec, payload string, want T) {
	t.Helper()
	if got := only[T](t, spec, []byte(payload)); got.err != nil || got.value != want {
		t.Errorf("%q gave %+v, %v; want %+v", payload, got.value, got.err, want)
	}
}

// wantError checks that the whole payload is one bad record whose reason starts with want.
func wantError[T any](t testing.TB, spec InputSpec, payload, want string) {
	t.Helper()
	got := only[T](t, spec, []byte(payload))
	if got.err == nil || !strings.HasPrefix(got.err.Error(), want) {
		t.Errorf("%q gave %+v, %v; want %s", payload, got.value, got.err, want)
	}
	if got.record != payload {
		t.Errorf("the dead letter of %q is %q", payload, got.record)
	}
}

func encode[T any](t testing.TB, e *Encoder, v *T, kept *Kept) []byte {
	t.Helper()
	out, err := e.Append([]byte("before"), bytesOf(v), kept)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimPrefix(out, []byte("before"))
}

// pack encodes values one after another with the library.
func pack(values ...any) string {
	var buf bytes.Buffer
	enc := msgpack.NewEncoder(&buf)
	enc.SetCustomStructTag("json")
	enc.SetSortMapKeys(true)
	enc.UseCompactInts(true)
	return must(&buf, enc.EncodeMulti(values...)).String()
}

func unhex(s string) string {
	return string(must(hex.DecodeString(strings.NewReplacer(" ", "", "-", "").Replace(s))))
}

type dict = map[string]any

var (
	asJSON    = InputSpec{Format: JSON}
	asMsgPack = InputSpec{Format: MsgPack}
	asRaw     = InputSpec{Format: Raw}
)
