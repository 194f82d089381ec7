package codec

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// sample sets every field of r, one by one so that its padding stays as it is, and leaves the unused samples alone.
func sample(r *rich) *rich {
	r.On, r.Gain, r.Name, r.At, r.Every = true, -0.25, ring.TextOf("é\"\n"), 1700000000123e6, ring.Second
	r.N, r.Samples[0], r.Samples[1] = 2, 0.1, 3
	r.Points[0].X, r.Points[0].Y, r.Points[1].X, r.Points[1].Y = -300, math.MinInt64, 0, 70000
	return r
}

const sampleJSON = `{"on":true,"gain":-0.25,"name":"é\"\n","at":"2023-11-14T22:13:20.123Z","every":1000000000,` +
	`"samples":[0.1,3],"points":[{"x":-300,"y":-9223372036854775808},{"x":0,"y":70000}]}`

func TestEncodeEveryKind(t *testing.T) {
	packed := pack(struct {
		On      bool      `json:"on"`
		Gain    float64   `json:"gain"`
		Name    string    `json:"name"`
		At      time.Time `json:"at"`
		Every   int64     `json:"every"`
		Samples []float32 `json:"samples"`
		Points  []point   `json:"points"`
	}{true, -0.25, "é\"\n", time.UnixMilli(1700000000123), 1e9, []float32{0.1, 3}, []point{{-300, math.MinInt64}, {0, 70000}}})
	clean := sample(new(rich))

	for format, want := range map[Format]string{JSON: sampleJSON, MsgPack: packed, Raw: string(bytesOf(clean))} {
		got := encode(t, encoderOf[rich](OutputSpec{Format: format}), sample(dirty[rich]()), nil)
		if string(got) != want {
			t.Errorf("%s: got\n%q, want\n%q", format, got, want)
		}
		wantValue(t, InputSpec{Format: format}, string(got), *clean)
	}
}

func TestEncodeWhatAFormatCannotHold(t *testing.T) {
	floats := one[[3]float64]{[3]float64{math.NaN(), math.Inf(1), math.Inf(-1)}}
	if got := encode(t, encoderOf[one[[3]float64]](OutputSpec{}), &floats, nil); string(got) != `{"value":[null,null,null]}` {
		t.Errorf("got %s", got)
	}
	text := one[ring.Text]{ring.TextOf("a\xff")}
	for format, want := range map[Format]string{JSON: "{\"value\":\"a\ufffd\"}", MsgPack: pack(dict{"value": []byte("a\xff")})} {
		if got := encode(t, encoderOf[one[ring.Text]](OutputSpec{Format: format}), &text, nil); string(got) != want {
			t.Errorf("%s: got %q, want %q", format, got, want)
		}
	}
}

func TestEncodeRefusesACountOutOfRange(t *testing.T) {
	for _, format := range []Format{JSON, MsgPack, Raw} {
		for _, n := range []int32{-1, 17} {
			out, err := encoderOf[counted[int8]](OutputSpec{Format: format}).Append([]byte("before"), bytesOf(&counted[int8]{N: n}), nil)
			if string(out) != "before" || err == nil || !strings.HasPrefix(err.Error(), `wrong_length: field "value": its count N is`) {
				t.Errorf("%s with a count of %d gave %q, %v", format, n, out, err)
			}
		}
	}
}

// relay decodes one record, and encodes a reading of 2 with that record's kept fields.
func relay[T any](t testing.TB, in InputSpec, out OutputSpec, payload string) string {
	t.Helper()
	in.Keep = out.Keep
	d, slots := decoderOf[T](in), [][]byte{bytesOf(new(T))}
	d.Reset([]byte(payload))
	if err := d.Next(slots); err != nil {
		t.Fatal(err)
	}
	var kept Kept
	d.Keep(&kept)
	d.Reset([]byte("0"))
	_ = d.Next(slots) // whatever comes next must not disturb kept
	return string(encode(t, encoderOf[one[int8]](out), &one[int8]{2}, &kept))
}

func TestKeptFields(t *testing.T) {
	keep := []string{"id", "absent", "tags"}
	text := `{"tags":{"a": [1.50, null, true, "\u00e9", -1e999, 18446744073709551616]},"value":1,"ID":9007199254740993}`
	packed := "\x83" + pack("value", 1, "id") + unhex("d3 0000000000000005") + pack("tags", map[int]any{7: []any{[]byte{1}, time.Unix(1, 0), float32(0.1)}})
	for _, c := range []struct {
		in, out       Format
		payload, want string
	}{
		{JSON, JSON, text, `{"value":2,"id":9007199254740993,"tags":{"a": [1.50, null, true, "\u00e9", -1e999, 18446744073709551616]}}`},
		{JSON, JSON, `{"value":1,"id":null}`, `{"value":2,"id":null}`},
		{JSON, MsgPack, text, "\x83" + pack("value", 2, "id", 9007199254740993, "tags", dict{"a": []any{1.5, nil, true, "é", "-1e999", "18446744073709551616"}})},
		{MsgPack, MsgPack, packed, strings.Replace(packed, "value\x01", "value\x02", 1)},
		{MsgPack, JSON, packed, `{"value":2,"id":5,"tags":{"7":["AQ==","1970-01-01T00:00:01Z",0.1]}}`},
	} {
		if got := relay[reading](t, InputSpec{Format: c.in}, OutputSpec{Format: c.out, Keep: keep}, c.payload); got != c.want {
			t.Errorf("%s to %s: got\n%q, want\n%q", c.in, c.out, got, c.want)
		}
	}

	raw := string(bytesOf(sample(new(rich))))
	for format, want := range map[Format]string{JSON: `{"value":2,"samples":[0.1,3]}`, MsgPack: "\x82" + pack("value", 2, "samples", []float32{0.1, 3})} {
		if got := relay[rich](t, asRaw, OutputSpec{Format: format, Keep: []string{"samples"}}, raw); got != want {
			t.Errorf("raw to %s: got %q, want %q", format, got, want)
		}
	}
}

func TestKeptFieldsDoNotLeakIntoTheNextRecord(t *testing.T) {
	d, e := decoderOf[point](InputSpec{Keep: []string{"other", "id"}}), encoderOf[struct{}](OutputSpec{Keep: []string{"id"}})
	var kept Kept
	var got []byte
	for d.Reset([]byte(`{"x":1,"other":0,"id":1} {"x":1} {"x":1,"id":3}`)); d.More(); {
		if err := d.Next([][]byte{bytesOf(new(point))}); err != nil {
			t.Fatal(err)
		}
		d.Keep(&kept)
		got = append(got, encode(t, e, &struct{}{}, &kept)...)
	}
	kept.Clear()
	if got = append(got, encode(t, e, &struct{}{}, &kept)...); string(got) != `{"id":1}{}{"id":3}{}` {
		t.Errorf("got %s", got)
	}
}

func TestOutputPaths(t *testing.T) {
	out := OutputSpec{Keep: []string{"id", "meta.site"}, Fields: map[string]string{"value": "data.temp", "id": "data.id"}}
	got := relay[reading](t, InputSpec{Fields: map[string]string{"id": "meta.serial"}}, out, `{"value":1,"meta":{"serial":7,"site":"a"}}`)
	if want := `{"data":{"temp":2,"id":7},"meta":{"site":"a"}}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOutputsThatCannotWork(t *testing.T) {
	type names = map[string]string
	for _, c := range []struct {
		spec                OutputSpec
		option, name, cause string
	}{
		{OutputSpec{Fields: names{"z": "a"}}, "fields", "z", "it has x, y"},
		{OutputSpec{Fields: names{"x": "y"}}, "fields", "x", `"x" and "y" would both be written at "y"`},
		{OutputSpec{Fields: names{"y": "x.y"}}, "fields", "y", `both be written at "x"`},
		{OutputSpec{Keep: []string{"x"}}, "keep", "x", "point has a field of that name"},
		{OutputSpec{Keep: []string{"a", "a.b"}}, "keep", "a.b", `both be written at "a"`},
		{OutputSpec{Format: Raw, Keep: []string{"id"}}, "keep", "", "raw codec"},
		{OutputSpec{Format: Raw, Fields: names{"x": "a"}}, "fields", "", "raw codec"},
	} {
		c.spec.Type = typeOf[point]()
		_, err := NewOutput(c.spec)
		wantSpecError(t, err, c.option, c.name, c.cause)
	}
}

func TestBatch(t *testing.T) {
	for format, oracle := range map[Format]func([]reading) string{
		JSON:    func(all []reading) string { return string(must(json.Marshal(all))) },
		MsgPack: func(all []reading) string { return pack(all) },
		Raw: func(all []reading) string {
			var out bytes.Buffer
			for i := range all {
				out.Write(bytesOf(&all[i]))
			}
			return out.String()
		},
	} {
		b, e := NewBatch(format), encoderOf[reading](OutputSpec{Format: format})
		for range 2 {
			b.Reset()
			all := []reading{}
			for size := len(b.Bytes()); len(all) < 20; {
				if got := b.Bytes(); string(got) != oracle(all) || len(got) != size || b.Len() != len(all) {
					t.Fatalf("%s: got %q, promised as %d bytes; want %q", format, got, size, oracle(all))
				}
				all = append(all, reading{float64(len(all)) + 0.5})
				encoded := encode(t, e, &all[len(all)-1], nil)
				size = b.SizeWith(encoded)
				if !b.Fits(encoded, size) || !b.Fits(encoded, size+10) || b.Fits(encoded, size-1) {
					t.Errorf("Fits disagrees with a size of %d", size)
				}
				b.Add(encoded)
			}
		}
	}
}
