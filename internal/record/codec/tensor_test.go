package codec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// readAll decodes a payload, and returns the reason or the fields' values for each record.
func readAll(d *Decoder, record *schema.Type, payload []byte) (all []string) {
	slot := make([]byte, record.Size)
	for d.Reset(payload); d.More(); {
		if err := d.Next([][]byte{slot}); err != nil {
			all = append(all, err.Error())
			continue
		}
		var values []string
		for _, f := range record.Fields {
			number := f.Type
			if number.Kind == schema.Array {
				number = number.Elem
			}
			for value := range slices.Chunk(slot[f.Offset:][:f.Type.Size], number.Size) {
				values = append(values, schema.Format(number, value))
			}
		}
		all = append(all, strings.Join(values, " "))
	}
	return all
}

func decoderFor(record *schema.Type, spec InputSpec) *Decoder {
	spec.Views = []View{{Type: record}}
	return must(NewInput(spec)).NewDecoder()
}

// wantInBoth checks the outcome of each JSON text, and of the same in MessagePack. Each comes twice, to show that nothing is left over.
func wantInBoth(t *testing.T, record *schema.Type, spec InputSpec, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		batch := []byte("[" + text + "," + text + "]")
		packed, _ := new(Encoder).jsonToMsgPack(nil, batch, 0)
		for format, payload := range [][]byte{JSON: batch, MsgPack: packed} {
			spec.Format = Format(format)
			if got := readAll(decoderFor(record, spec), record, payload); !slices.Equal(got, []string{want, want}) {
				t.Errorf("%s in %s gave %q, want %q twice", text, spec.Format, got, want)
			}
		}
	}
}

func TestATensorReadsNestedArraysAndBools(t *testing.T) {
	for _, kind := range []schema.Kind{schema.Float32, schema.Float64, schema.Int64} {
		wantInBoth(t, tensorRecord(kind, 4), InputSpec{}, map[string]string{
			`{"value":[1,2,3,4]}`:                "1 2 3 4",
			`{"value":[[1,2],[3,4]]}`:            "1 2 3 4",
			`{"value":[ [ [1, 2, 3, 4] ] ]}`:     "1 2 3 4",
			`{"value":[1,[],[2,[3]],4,[]]}`:      "1 2 3 4",
			`{"value":[true,false,[true],"-4"]}`: "1 0 1 -4",
			`{"value":[[1,2],[3]]}`:              `wrong_length: field "value" has 3 elements, but needs exactly 4`,
			`{"value":[[1,2],[3,4,5]]}`:          `wrong_length: field "value" has more than the 4 elements that fit`,
			`{"value":[[1,2],[null,4]]}`:         `missing_field: field "value[2]" is null, but a value is required`,
			`{"value":true}`:                     `wrong_type: field "value" is true, but must be an array`,
			`{"value":1}`:                        `wrong_type: field "value" is a number, but must be an array`,
		})
	}
	deep := strings.Repeat("[", maxDepth) + "1" + strings.Repeat("]", maxDepth)
	wantInBoth(t, tensorRecord(schema.Float32, 1), InputSpec{}, map[string]string{`{"value":` + deep[1:len(deep)-1] + `}`: "1"})
	record := tensorRecord(schema.Float32, 1)
	for format, payload := range []string{JSON: `{"value":` + deep + `}`, MsgPack: "\x81\xa5value" + strings.Repeat("\x91", maxDepth) + "\x01"} {
		if got := readAll(decoderFor(record, InputSpec{Format: Format(format)}), record, []byte(payload)); !strings.HasPrefix(got[0], "over_limit") {
			t.Errorf("%s that is too deep gave %q", Format(format), got)
		}
	}
}

func TestOtherFieldsStayStrict(t *testing.T) {
	wantInBoth(t, typeOf[one[[2]float32]](), InputSpec{}, map[string]string{
		`{"value":[[1],[2]]}`: `wrong_type: field "value[0]" is an array, but must be a number`,
		`{"value":[1,true]}`:  `wrong_type: field "value[1]" is true, but must be a number`,
		`{"value":[1,"NaN"]}`: `wrong_type: field "value[1]" is "NaN", but must be a number`,
	})
}

func TestNamedFeatures(t *testing.T) {
	for _, kind := range []schema.Kind{schema.Float32, schema.Float64} {
		wantInBoth(t, featureRecord(kind, "a", "b", "c", "d"), InputSpec{Fields: map[string]string{"b": "in.b"}}, map[string]string{
			`{"d":4,"c":[[3]],"in":{"b":[2]},"a":true}`: "1 2 3 4",
			`{"a":null,"c":[null],"d":"nan"}`:           "NaN 0 NaN NaN",
			`{"IN":{"b":null}}`:                         "0 NaN 0 0",
			`{"a":[1,2]}`:                               `wrong_length: field "a" has several elements, but must be one number`,
			`{"a":[]}`:                                  `wrong_length: field "a" has 0 elements, but needs exactly 1`,
			`{"b":2,"in":null}`:                         `missing_field: the record has none of the fields "a", "in.b", "c" and 1 more`,
		})
	}
}

func TestMissingElements(t *testing.T) {
	record := tensorRecord(schema.Float32, 5)
	record.Fields[0].NullIsNaN = true
	wantInBoth(t, record, InputSpec{}, map[string]string{
		`{"value":[1,null,[null,4],null]}`: "1 NaN NaN 4 NaN",
		`{"value":null}`:                   `missing_field: field "value" is null, but a value is required`,
	})
	packed := pack(dict{"value": []any{1.5, math.NaN(), 2.5, 3.5, float32(math.NaN())}})
	if got := readAll(decoderFor(record, asMsgPack), record, []byte(packed)); got[0] != "1.5 NaN 2.5 3.5 NaN" {
		t.Errorf("got %q", got)
	}
}

func TestAFeatureMayHaveSpacesForUnderscores(t *testing.T) {
	record := featureRecord(schema.Float32, "age_in_years", "_net", "not_feature")
	record.Fields[2].NullIsNaN = false
	wantInBoth(t, record, InputSpec{}, map[string]string{
		`{"Age in_years":1," net":2,"not feature":3}`: "1 2 0",
		`{"age in years":1,"age_in_years":2}`:         "2 0 0",
	})
}

// A decoder learns the order of a sender's fields, which must change no result.
func TestManyFieldsInChangingOrders(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	for _, n := range []int{5, 3000} {
		names := numbered(n, func(i int) string { return fmt.Sprint("f", strings.Repeat("_", i%30), i) })
		record, order := featureRecord(schema.Float32, names...), random.Perm(n)
		decoders := []*Decoder{JSON: decoderFor(record, asJSON), MsgPack: decoderFor(record, asMsgPack)}
		for round := range 12 {
			if round%3 == 2 {
				order = random.Perm(n)
			}
			text, want := []byte(`{"unused":0`), slices.Repeat([]string{"0"}, n)
			for at, i := range order {
				if name := []string{names[i], names[i], strings.ToUpper(names[i]), "f-" + names[i]}[min(at, random.IntN(4))]; name[1] != '-' {
					want[i] = fmt.Sprint(i+round, ".5")
					text = fmt.Appendf(text, ",%q:%s", name, want[i])
				} else {
					text = fmt.Appendf(text, ",%q:1", name)
				}
			}
			text = append(text, '}')
			packed, _ := new(Encoder).jsonToMsgPack(nil, text, 0)
			for format, payload := range [][]byte{JSON: text, MsgPack: packed} {
				if got := readAll(decoders[format], record, payload); got[0] != strings.Join(want, " ") {
					t.Fatalf("%d fields in %s, round %d: got %.200q, want %.200q", n, Format(format), round, got[0], strings.Join(want, " "))
				}
			}
		}
	}
}

func FuzzFoldedNames(f *testing.F) {
	for _, pair := range [][2]string{{"Kelvin", "\u212aELVIN"}, {"ſ", "s"}, {"ς", "Σ"}, {"ǅ", "ǆ"}, {"\xff", "\ufffd"}, {"ı", "i"}, {"[", "{"}} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if same := bytes.Equal(appendFolded(nil, []byte(a)), appendFolded(nil, []byte(b))); same != strings.EqualFold(a, b) {
			t.Fatalf("%q and %q fold to the same: %v", a, b, same)
		}
	})
}

// FuzzFloatFastPaths checks arrays and named fields against the general path, which reads the same values one by one.
// Each byte of the input picks a value.
func FuzzFloatFastPaths(f *testing.F) {
	values := []any{
		0.1, -2.5e10, 1e-46, math.MaxFloat32, math.MaxFloat32 * (1 + 0x1p-26), math.MaxFloat32 * (1 + 0x1p-24), -1e300, math.Inf(-1), math.NaN(),
		float32(0.3), float32(-7), float32(math.Inf(1)), 0, 127, 255, 65535, 1<<24 + 1, -1, nil, true, "2.5", dict{},
	}
	for i := range byte(len(values)) {
		f.Add([]byte{0, 1, i, 1, 1, 0, 9, 1, 0, 1, 0, 1, 0})
		f.Add([]byte{0, 1, 0, 1, 1, 0, i, 1, 0})
		f.Add([]byte{9, 10, 9, 10, i, 9, 9, 10, i})
	}
	f.Fuzz(func(t *testing.T, picks []byte) {
		if picks = picks[:min(len(picks), 40)]; len(picks) == 0 {
			return
		}
		names := numbered(len(picks), func(i int) string { return fmt.Sprintf("f%02d%s", i, strings.Repeat("x", i*3%24)) })
		array, named := numbered(len(picks), func(i int) any { return values[int(picks[i])%len(values)] }), dict{}
		for i, name := range names {
			named[name] = array[i]
		}
		for _, kind := range []schema.Kind{schema.Float32, schema.Float64} {
			tensor := tensorRecord(kind, len(picks))
			tensor.Fields[0].NullIsNaN = true
			want, refused := readOneByOne(tensor, array)
			for record, payload := range map[*schema.Type]string{tensor: pack(dict{"value": array}), featureRecord(kind, names...): pack(named)} {
				d, got := decoderFor(record, asMsgPack), make([]byte, record.Size)
				d.Reset([]byte(payload))
				if err := d.Next([][]byte{got}); (err == nil) != (refused == nil) || err == nil && !bytes.Equal(got, want) || err != nil && err.problem != refused.problem {
					t.Fatalf("%v gave %x, %v; want %x, %v", array, got, err, want, refused)
				}
				if end, err := skipMsgPack([]byte(payload+"\xca\xca\xca\xca\xca"), 0, 0); end != len(payload) {
					t.Fatalf("%x ends at %d, %v", payload, end, err)
				}
				if _, err := skipMsgPack([]byte(payload[:len(payload)-1]), 0, 0); err == nil {
					t.Fatalf("%x is taken without its last byte", payload)
				}
			}
		}
	})
}

func readOneByOne(tensor *schema.Type, values []any) ([]byte, *Error) {
	d, elem := decoderFor(tensor, asMsgPack), fieldTarget(&tensor.Fields[0], 0).elem
	d.slots[0] = make([]byte, tensor.Size)
	for i, value := range values {
		d.buf = []byte(pack(value))
		if _, err := d.msgpackValue(elem, i*elem.typ.Size, 0, 1); err != nil {
			return nil, err
		}
	}
	return d.slots[0], nil
}
