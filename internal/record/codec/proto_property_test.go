package codec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/ringbus/ringbus/internal/record/protofile"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

var testProtos = sync.OnceValue(func() *protofile.File {
	return must(protofile.Compile("testdata", "test.proto", func(path string, _ int64) ([]byte, error) { return os.ReadFile(path) }))
})

func protoDesc(name string) protoreflect.MessageDescriptor {
	return testProtos().Message("test." + name)
}
func protoType(name string) *ProtoMessage { return NewProtoMessage(protoDesc(name)) }

const listCap = 40

// all is the record for test.All.
type all struct {
	F64      float64            `json:"f64"`
	F32      float32            `json:"f32"`
	I32      int32              `json:"i32"`
	I64      int64              `json:"i64"`
	U32      uint32             `json:"u32"`
	U64      uint64             `json:"u64"`
	S32      int64              `json:"s32"`
	S64      int64              `json:"s64"`
	X32      uint64             `json:"x32"`
	X64      uint64             `json:"x64"`
	Sx32     float64            `json:"sx32"`
	Sx64     int64              `json:"sx64"`
	On       bool               `json:"on"`
	Name     ring.Text          `json:"name"`
	Data     [200]uint8         `json:"data"`
	NData    uint8              `ring:"len=Data"`
	Mode     int32              `json:"mode"`
	Maybe    int32              `json:"maybe,omitempty"`
	HasMaybe bool               `ring:"present=Maybe"`
	Point    point              `json:"point,omitzero"`
	Floats   [listCap]float32   `json:"floats"`
	NFloats  uint8              `ring:"len=Floats"`
	Loose    [listCap]int64     `json:"loose"`
	NLoose   uint8              `ring:"len=Loose"`
	Packed   [listCap]int32     `json:"packed"`
	NPacked  uint8              `ring:"len=Packed"`
	Names    [listCap]ring.Text `json:"names"`
	NNames   uint8              `ring:"len=Names"`
	Points   [listCap]point     `json:"points"`
	NPoints  uint8              `ring:"len=Points"`
	Number   int32              `json:"number,omitempty"`
	IsNumber bool               `ring:"present=Number"`
	Place    point              `json:"place,omitzero"`
	IsPlace  bool               `ring:"present=Place"`
	At       ring.Time          `json:"at,omitempty"`
	Every    ring.Duration      `json:"every,omitempty"`
	Boxed    int64              `json:"boxed,omitempty"`
	HasBoxed bool               `ring:"present=Boxed"`
	ByName   struct {
		A    point `json:"a,omitzero"`
		HasA bool  `ring:"present=A"`
	} `json:"byName"`
	Legacy struct {
		Level  int32           `json:"level"`
		Loose  [listCap]uint32 `json:"loose"`
		NLoose uint8           `ring:"len=Loose"`
		Extra  struct {
			Flag bool `json:"flag,omitempty"`
		} `json:"extra,omitzero"`
	} `json:"legacy,omitzero"`
	Edition struct {
		Explicit    int32 `json:"explicit,omitempty"`
		HasExplicit bool  `ring:"present=Explicit"`
		Implicit    int32 `json:"implicit"`
		Inner       struct {
			Values  [listCap]uint32 `json:"values"`
			NValues uint8           `ring:"len=Values"`
		} `json:"inner,omitzero"`
	} `json:"edition,omitzero"`
	Far uint32 `json:"far"`
}

// libraryRecord fills a record from what the library decoded. It reports whether all values fit.
func libraryRecord(dst []byte, typ *schema.Type, m protoreflect.Message) (fits bool) {
	fits = true
	for _, f := range typ.WireFields() {
		fd := m.Descriptor().Fields().ByJSONName(f.Name)
		if f.Present != nil && m.Has(fd) {
			dst[f.Present.Offset] = 1
		}
		switch v, at := m.Get(fd), dst[f.Offset:]; {
		case fd.IsMap():
			if a := v.Map().Get(protoreflect.ValueOfString("a").MapKey()); a.IsValid() {
				at[f.Type.Fields[0].Present.Offset] = 1
				fits = libraryValue(at, f.Type.Fields[0].Type, a) && fits
			}
		case fd.IsList():
			dst[f.Count.Offset] = byte(v.List().Len())
			fits = fits && v.List().Len() <= f.Type.Len
			for i := 0; i < v.List().Len() && fits; i++ {
				fits = libraryValue(at[i*f.Type.Elem.Size:], f.Type.Elem, v.List().Get(i))
			}
		case fd.Kind() == protoreflect.BytesKind:
			dst[f.Count.Offset], fits = byte(copy(at[:f.Type.Len], v.Bytes())), fits && len(v.Bytes()) <= f.Type.Len
		case fd.Message() == nil || m.Has(fd):
			fits = libraryValue(at, f.Type, v) && fits
		}
	}
	return fits
}

func libraryValue(dst []byte, typ *schema.Type, v protoreflect.Value) (fits bool) {
	var bits uint64
	switch v := v.Interface().(type) {
	case protoreflect.Message:
		return libraryMessage(dst, typ, v)
	case string:
		dst[0] = byte(copy(dst[1:typ.Size], v))
		return len(v) <= ring.MaxText
	case bool:
		bits = protowire.EncodeBool(v)
	case float64:
		bits = math.Float64bits(v)
	case float32:
		bits = uint64(math.Float32bits(v))
	case protoreflect.EnumNumber:
		bits = uint64(v)
	case int32:
		if bits = uint64(v); typ.Kind == schema.Float64 {
			bits = math.Float64bits(float64(v))
		} else if typ.Size == 2 && int32(int16(v)) != v {
			return false
		}
	case int64:
		bits = uint64(v)
	case uint32:
		bits = uint64(v)
	case uint64:
		bits = v
	}
	copy(dst[:typ.Size], le.AppendUint64(nil, bits))
	return true
}

func libraryMessage(dst []byte, typ *schema.Type, m protoreflect.Message) (fits bool) {
	field := func(i int) protoreflect.Value { return m.Get(m.Descriptor().Fields().Get(i)) }
	switch typ.Kind {
	case schema.Struct:
		return libraryRecord(dst, typ, m)
	case schema.Time, schema.Duration:
		when := time.Unix(field(0).Int(), field(1).Int())
		le.PutUint64(dst, uint64(when.UnixNano()))
		return !when.Before(earliest) && !when.After(latest)
	default:
		return libraryValue(dst, typ, field(0))
	}
}

// randomWire returns a valid message as no library would write it: with fields out of order, repeated and unknown, and lists in several parts.
func randomWire(r *rand.Rand, desc protoreflect.MessageDescriptor) (b []byte) {
	switch desc.Name() {
	case "Timestamp", "Duration":
		sign := int64(1)
		if desc.Name() == "Duration" && r.IntN(2) == 0 {
			sign = -1
		}
		b = protowire.AppendVarint(protowire.AppendTag(b, 1, protowire.VarintType), uint64(sign*r.Int64N(4e9)))
		return protowire.AppendVarint(protowire.AppendTag(b, 2, protowire.VarintType), uint64(sign*r.Int64N(1e9)))
	}
	for range r.IntN(2*desc.Fields().Len() + 1) {
		fd := desc.Fields().Get(r.IntN(desc.Fields().Len()))
		wire := protoScalars[fd.Kind()].wire
		switch {
		case r.IntN(10) == 0:
			unknown := protoDesc("Legacy").Fields().Get(r.IntN(3))
			b = appendRandomValue(r, protowire.AppendTag(b, 99, protoScalars[unknown.Kind()].wire), 99, unknown)
		case fd.IsList() && fd.Message() == nil && wire != protowire.BytesType && r.IntN(2) == 0:
			var packed []byte
			for range r.IntN(8) {
				packed = appendRandomValue(r, packed, 0, fd)
			}
			b = protowire.AppendBytes(protowire.AppendTag(b, fd.Number(), protowire.BytesType), packed)
		default:
			b = appendRandomValue(r, protowire.AppendTag(b, fd.Number(), wire), fd.Number(), fd)
		}
	}
	return b
}

func appendRandomValue(r *rand.Rand, b []byte, number protowire.Number, fd protoreflect.FieldDescriptor) []byte {
	bits := r.Uint64() >> r.IntN(65)
	switch fd.Kind() {
	case protoreflect.GroupKind:
		return protowire.AppendTag(append(b, randomWire(r, fd.Message())...), number, protowire.EndGroupType)
	case protoreflect.MessageKind:
		return protowire.AppendBytes(b, randomWire(r, fd.Message()))
	case protoreflect.StringKind:
		return protowire.AppendString(b, []string{"", "a", "a", "pump-é"}[r.IntN(4)])
	case protoreflect.BytesKind:
		return protowire.AppendBytes(b, bytes.Repeat([]byte{byte(bits)}, r.IntN(201)))
	case protoreflect.FloatKind:
		return protowire.AppendFixed32(b, math.Float32bits(float32(r.IntN(2001)-1000)/8))
	case protoreflect.DoubleKind:
		return protowire.AppendFixed64(b, math.Float64bits(r.NormFloat64()))
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.AppendFixed32(b, uint32(bits))
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.AppendFixed64(b, bits)
	}
	if fd.Name() == "x" && r.IntN(50) > 0 { // point.X is an int16
		bits &= math.MaxUint16
	}
	return protowire.AppendVarint(b, bits)
}

func libraryDecode(name string, payload []byte) (m *dynamicpb.Message, err error) {
	defer func() {
		if p := recover(); p != nil { // as it does for a map's key that comes again with another wire type
			err = fmt.Errorf("the library panicked: %v", p)
		}
	}()
	m = dynamicpb.NewMessage(protoDesc(name))
	return m, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(payload, m)
}

// protoPair is the decoder and the encoder of test.All.
type protoPair struct {
	message *ProtoMessage
	typ     *schema.Type
	decoder *Decoder
	encoder *Encoder
}

func newProtoPair() protoPair {
	m := protoType("All")
	return protoPair{m, typeOf[all](), decoderOf[all](InputSpec{Format: Protobuf, Proto: m}), encoderOf[all](OutputSpec{Format: Protobuf, Proto: m})}
}

// check compares the reader, and then the writer, with the library. It returns the reader's refusal.
func (p protoPair) check(t *testing.T, payload []byte) (fits bool, refusal *Error) {
	t.Helper()
	got, want := dirty[all](), new(all)
	p.decoder.Reset(payload)
	refusal = p.decoder.Next([][]byte{bytesOf(got)})
	decoded, err := libraryDecode("All", payload)
	if err != nil {
		return false, refusal
	}
	fits = libraryRecord(bytesOf(want), p.typ, decoded)
	switch {
	case refusal != nil:
		return fits, refusal
	case !fits:
		t.Fatalf("%x does not fit, but gave %+v", payload, *got)
	case !bytes.Equal(bytesOf(got), bytesOf(want)):
		t.Fatalf("%x gave\n%+v, want\n%+v", payload, *got, *want)
	}
	written, again := encode(t, p.encoder, got, nil), new(all)
	if decoded, err = libraryDecode("All", written); err != nil || !libraryRecord(bytesOf(again), p.typ, decoded) || !bytes.Equal(bytesOf(again), bytesOf(got)) {
		t.Fatalf("%+v was written as %x, which the library reads as\n%+v, %v", *got, written, *again, err)
	}
	if size := proto.Size(decoded); size < len(written) {
		t.Fatalf("%x has %d bytes, and the library needs only %d", written, len(written), size)
	}
	return true, nil
}

func TestProtobufAgreesWithTheLibrary(t *testing.T) {
	p, good := newProtoPair(), 0
	for seed := range uint64(2000) {
		payload := randomWire(rand.New(rand.NewPCG(seed, 0)), protoDesc("All"))
		fits, refusal := p.check(t, payload)
		if fits && refusal != nil {
			t.Fatalf("seed %d: %v", seed, refusal)
		} else if fits {
			good++
		}
	}
	if good < 1000 {
		t.Errorf("only %d messages fit their record", good)
	}
}

func TestProtobufSurvivesJSON(t *testing.T) {
	m := protoType("All")
	for seed := range uint64(500) {
		payload := randomWire(rand.New(rand.NewPCG(seed, 1)), protoDesc("All"))
		text := must(m.JSON(payload))
		if got, want := must(libraryDecode("All", must(m.FromJSON(text)))), must(libraryDecode("All", payload)); !proto.Equal(got, want) {
			t.Fatalf("seed %d: by way of %s it is\n%v, want\n%v", seed, text, got, want)
		}
	}
}

func FuzzProtobuf(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(randomWire(rand.New(rand.NewPCG(seed, 2)), protoDesc("All")))
	}
	p := newProtoPair()
	f.Fuzz(func(t *testing.T, payload []byte) {
		_, _ = p.message.JSON(payload) // it must not panic
		// The library also takes a field of the wrong wire type, and a time that is not valid.
		fits, refusal := p.check(t, payload)
		if fits && refusal != nil && !strings.Contains(refusal.Error(), "wire type") && !strings.Contains(refusal.Error(), "not a valid google") {
			t.Fatalf("%x was refused: %v", payload, refusal)
		}
	})
}

// FuzzProtobufRecords checks that each record reads the same again from its dead letter, and that all which is kept can be written.
func FuzzProtobufRecords(f *testing.F) {
	const records = `readings: {value: 1 point: {x: 1} metrics: {key: "t" value: 2} samples: [1, 2] next: {at: {seconds: 5}}} readings: {amount: 0 modes: {key: 1 value: ON}}`
	f.Add([]byte(wireOf("Readings", `site: "a" amount: 7 `+records+" inner: {"+records+"}")))
	f.Add([]byte(wireOf("Readings", records+` inner: {site: "b"}`) + wireOf("Readings", "amount: 7 "+records+" inner: {"+records+"}")))
	type row struct {
		Value  float64 `json:"value"`
		Amount uint8   `json:"amount"`
	}
	keep := []string{"amount", "point", "metrics", "samples", "next", "modes"}
	encoder := encoderOf[struct{}](OutputSpec{Format: Protobuf, Proto: protoType("Reading"), Keep: keep})
	var decoders [][2]*Decoder
	for _, path := range []string{"readings", "inner.readings"} {
		spec := InputSpec{Format: Protobuf, Proto: protoType("Readings"), Records: path, Key: "$.site", Keep: keep}
		decoders = append(decoders, [2]*Decoder{decoderOf[row](spec), decoderOf[row](spec)})
	}
	next := func(t *testing.T, d *Decoder) string {
		var got row
		var kept Kept
		if err := d.Next([][]byte{bytesOf(&got)}); err != nil {
			return "refused"
		}
		d.Keep(&kept)
		return fmt.Sprintf("%v %q %x", got, d.Key(), encode(t, encoder, &struct{}{}, &kept))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, pair := range decoders {
			d, again := pair[0], pair[1]
			for d.Reset(payload); d.More(); {
				want := next(t, d)
				again.Reset(d.Envelope().Wrap(d.Record()))
				if got := next(t, again); got != want || again.More() {
					t.Fatalf("%x gave %s, and on its own %s", payload, want, got)
				}
			}
		}
	})
}
