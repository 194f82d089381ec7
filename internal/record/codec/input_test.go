package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// inBoth runs a test for JSON and for MessagePack. wire turns JSON text into the format, keeping order and repeats.
func inBoth(t *testing.T, test func(t *testing.T, format Format, wire func(string) string)) {
	t.Run("json", func(t *testing.T) { test(t, JSON, func(text string) string { return text }) })
	t.Run("msgpack", func(t *testing.T) {
		test(t, MsgPack, func(text string) string {
			if !json.Valid([]byte(text)) {
				t.Fatalf("%s is not JSON", text)
			}
			packed, _ := new(Encoder).jsonToMsgPack(nil, []byte(text), 0)
			return string(packed)
		})
	})
}

func TestEveryByteOfADirtySlotIsSet(t *testing.T) {
	inBoth(t, func(t *testing.T, format Format, wire func(string) string) {
		d := decoderOf[rich](InputSpec{Format: format})
		for text, fill := range map[string]func(*rich){
			`{"on":false}`: func(r *rich) { r.Gain = 1.5 },
			`{"on":false,"gain":null,"name":null,"samples":null,"points":null,"N":3,"Hidden":1}`: func(r *rich) { r.Gain = 1.5 },
			`{"points":[{"y":2,"x":1},{"x":3}],"samples":[1,2],"name":"ab","gain":0,"on":true}`: func(r *rich) {
				r.On, r.Name, r.N, r.Samples[0], r.Samples[1] = true, ring.TextOf("ab"), 2, 1, 2
				r.Points[0].X, r.Points[0].Y, r.Points[1].X = 1, 2, 3
			},
		} {
			got, want := dirty[rich](), new(rich)
			fill(want)
			d.Reset([]byte(wire(text)))
			if err := d.Next([][]byte{bytesOf(got)}); err != nil || !bytes.Equal(bytesOf(got), bytesOf(want)) {
				t.Errorf("%s gave %v and\n%x, want\n%x", text, err, bytesOf(got), bytesOf(want))
			}
		}
	})
}

func TestFieldsReachIntoNestedObjects(t *testing.T) {
	inBoth(t, func(t *testing.T, format Format, wire func(string) string) {
		spec := InputSpec{Format: format, Fields: map[string]string{"x": "data.inner.temp", "y": `data.a\.b`}}
		wantValue(t, spec, wire(`{"x":9,"data":{"a.b":2,"inner":{"temp":1}}}`), point{1, 2})
		wantValue(t, spec, wire(`{"Data":{"INNER":{"Temp":1}}}`), point{X: 1})
		wantError[point](t, spec, wire(`{"x":1}`), `missing_field: field "data.inner.temp" is missing`)
		wantError[point](t, spec, wire(`{"data":null}`), `missing_field: field "data.inner.temp" is missing`)
		wantError[point](t, spec, wire(`{"data":{"inner":5}}`), `wrong_type: field "data.inner" is a number, but must be an object`)
		wantError[point](t, spec, wire(`{"data":{"inner":{"temp":1}},"data":{}}`), `repeated_field: field "data"`)
	})
}

func TestEachViewGetsItsOwnRecord(t *testing.T) {
	type ticker struct {
		Price  float32 `json:"p"`
		Change float32 `json:"P,omitempty"`
		Value  int8    `json:"VALUE"`
	}
	inBoth(t, func(t *testing.T, format Format, wire func(string) string) {
		d := decoderOf[reading](InputSpec{Format: format, Views: []View{
			{Type: typeOf[ticker]()},
			{Type: typeOf[reading](), Rename: map[string]string{"value": "p"}},
		}})
		first, second, third := dirty[reading](), dirty[ticker](), dirty[reading]()
		slots := [][]byte{bytesOf(first), bytesOf(second), bytesOf(third)}

		d.Reset([]byte(wire(`[{"p":0.1,"value":7},{"p":0.1,"value":300}]`)))
		if err := d.Next(slots); err != nil || first.Value != 7 || *second != (ticker{Price: 0.1, Value: 7}) || third.Value != 0.1 {
			t.Errorf("got %v, %v, %v, %v", *first, *second, *third, err)
		}
		if err := d.Next(slots); err == nil || err.Code != OutOfRange {
			t.Errorf("a value that one view cannot hold gave %v", err)
		}
	})
}

func TestKeysFromThePayload(t *testing.T) {
	inBoth(t, func(t *testing.T, format Format, wire func(string) string) {
		spec := InputSpec{Format: format, Key: "meta.id"}
		record := func(id string) string { return wire(`{"value":1,"meta":{"id":` + id + `}}`) }
		long := strings.Repeat("9", ring.MaxKey)
		for id, want := range map[string]string{
			`"pump-\u00e9"`: "pump-é", `"007"`: "007", `""`: "", `-12`: "-12", `1E1`: "10", `-0`: "0",
			`9007199254740993`: "9007199254740993", `18446744073709551615`: "18446744073709551615", long: long,
		} {
			if got := only[reading](t, spec, []byte(record(id))); got.err != nil || got.key != want {
				t.Errorf("id %s gave %q, %v; want %q", id, got.key, got.err, want)
			}
		}
		for id, code := range map[string]Code{
			`null`: MissingField, `1.5`: WrongType, `true`: WrongType, `[]`: WrongType, `1e30`: OutOfRange, `"9` + long + `"`: WrongLength,
		} {
			wantError[reading](t, spec, record(id), string(code)+`: field "meta.id"`)
		}
		wantError[reading](t, spec, wire(`1`), "wrong_type")

		declared := only[point](t, InputSpec{Format: format, Key: "x", Fields: map[string]string{"x": "a.b"}}, []byte(wire(`{"a":{"b":5}}`)))
		if declared.key != "5" || declared.value.X != 5 {
			t.Errorf("a key that is also a field gave %+v", declared)
		}
	})
}

func TestWideRecordsInAnyOrder(t *testing.T) {
	wide := *typeOf[reading]()
	wide.Fields = nil
	var members []string
	for i := range 100 {
		f := typeOf[one[uint8]]().Fields[0]
		f.Name, f.Offset = "f"+string(appendInteger(nil, uint64(i), false)), i
		wide.Fields, wide.Size = append(wide.Fields, f), i+1
		members = append([]string{`"` + f.Name + `":` + f.Name[1:]}, members...)
	}
	d, slot := must(NewInput(InputSpec{Views: []View{{Type: &wide}}})).NewDecoder(), make([]byte, wide.Size)
	d.Reset([]byte(`{"other":1,` + strings.Join(members, ",") + "}"))
	if err := d.Next([][]byte{slot}); err != nil {
		t.Fatal(err)
	}
	for i, v := range slot {
		if int(v) != i {
			t.Errorf("field %d is %d", i, v)
		}
	}
}

func TestRecordsBeyondTheLimitAreOneDeadLetter(t *testing.T) {
	d, slots := decoderOf[reading](asJSON), [][]byte{make([]byte, 8)}
	d.Reset([]byte(strings.Repeat("1\n", maxRecords) + "2\n3\n"))
	for range maxRecords {
		if err := d.Next(slots); err != nil {
			t.Fatal(err)
		}
	}
	if err := d.Next(slots); err == nil || err.Code != OverLimit || string(d.Record()) != "2\n3\n" || d.More() {
		t.Errorf("got %v for %q", err, d.Record())
	}
}

func wantSpecError(t *testing.T, err error, option, name, cause string) {
	t.Helper()
	var got *SpecError
	if !errors.As(err, &got) || got.Option != option || got.Name != name || !strings.Contains(got.Cause, cause) {
		t.Errorf("got %#v, want an error in %s %q that says %q", err, option, name, cause)
	}
}

func TestInputsThatCannotWork(t *testing.T) {
	type names = map[string]string
	for _, c := range []struct {
		spec                InputSpec
		option, name, cause string
	}{
		{InputSpec{Fields: names{"gian": "a"}}, "fields", "gian", "it has on, gain, name"},
		{InputSpec{Fields: names{"gain": "a..b"}}, "fields", "gain", "empty name"},
		{InputSpec{Fields: names{"gain": "$.a.b"}}, "fields", "gain", `write "a.b"`},
		{InputSpec{Fields: names{"gain": "on.level"}}, "fields", "gain", `field "on" needs that to be true or false`},
		{InputSpec{Key: "gain.id"}, "key", "gain.id", "read from inside"},
		{InputSpec{Key: "samples"}, "key", "samples", "declared as [4]float32"},
		{InputSpec{Keep: []string{""}}, "keep", "", "empty name"},
		{InputSpec{Views: []View{{Type: typeOf[point](), Rename: names{"z": "x"}}}}, "rename", "z", "it has x, y"},
		{InputSpec{Format: Raw, Fields: names{"gain": "a"}}, "fields", "", "raw codec"},
		{InputSpec{Format: Raw, Key: "id"}, "key", "id", "holds only the fields of rich"},
		{InputSpec{Format: Raw, Key: "gain"}, "key", "gain", "declared as float64"},
		{InputSpec{Format: Raw, Keep: []string{"id"}}, "keep", "id", "holds only the fields of rich"},
		{InputSpec{Format: Raw, Views: []View{{Type: typeOf[point]()}}}, "codec", "", "rich and point differ"},
		{InputSpec{Format: Raw, Views: []View{{Type: typeOf[rich](), Rename: names{"at": "every"}}}}, "codec", "", "differ"},
	} {
		c.spec.Views = append([]View{{Type: typeOf[rich]()}}, c.spec.Views...)
		_, err := NewInput(c.spec)
		wantSpecError(t, err, c.option, c.name, c.cause)
	}
	_, err := ParseFormat("xml")
	wantSpecError(t, err, "codec", "", "write json, msgpack, raw or protobuf")
}
