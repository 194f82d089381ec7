package codec

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

var jsonSeeds = []string{
	sampleJSON, `null`, `-0.0e+0`, `01`, `1.`, `[1,]`, `{"a":1,}`, `{"a" 1}`, `"\u12g4"`, "\"a\tb\"", `tru`, `1e400`, `[NaN,"NaN",-Infinity]`,
	`"a long string with \"escapes\" \\ \/ \ud83d\ude00 \ud83d and é in it"`, " [ [ ] , { \"\" : { } } ] ",
	`{"i":-5,"U":7,"f":0.1,"b":true,"s":"x","a":[1.5,2],"p":{"x":1,"y":2}}`,
	"[{\"on\":true},{\"on\":,},\n{\"on\":false}]\n{\n \"on\": ?\n}\n7", "[{\"on\":true},\n",
}

func addAll(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
}

// FuzzJSONSyntax checks that just what encoding/json takes is taken, but for NaN and Infinity, and that a kept value means the same in MessagePack.
func FuzzJSONSyntax(f *testing.F) {
	addAll(f, jsonSeeds...)
	f.Fuzz(func(t *testing.T, text []byte) {
		d := Decoder{in: new(Input), buf: text}
		end, err := d.skipJSON(skipSpace(text, 0), 0)
		if err != nil && err.Code == OverLimit {
			return
		}
		valid := err == nil && skipSpace(text, end) == len(text)
		if valid {
			text = appendStrictJSON(nil, text)
		}
		if valid != json.Valid(text) {
			t.Fatalf("valid is %v: %v", valid, err)
		}
		var want, got any
		if !valid || json.Unmarshal(text, &want) != nil || longInteger.Match(text) || !bytes.Equal(text, bytes.ToValidUTF8(text, nil)) {
			return
		}
		packed, _ := new(Encoder).jsonToMsgPack(nil, text, skipSpace(text, 0))
		back, _ := msgpackToJSON(nil, packed, 0)
		if err := json.Unmarshal(back, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("came back as %s: %v", back, err)
		}
	})
}

var longInteger = regexp.MustCompile(`\d{19}`)

// plain is a record that the libraries read too, with S as a string.
type plain[S any] struct {
	I int32      `json:"i,omitempty"`
	U uint64     `json:"u,omitempty"`
	F float32    `json:"f,omitempty"`
	B bool       `json:"b,omitempty"`
	S S          `json:"s,omitempty"`
	A [2]float64 `json:"a,omitempty"`
	P point      `json:"p,omitzero"`
}

func sameRecord(got plain[ring.Text], want plain[string]) bool {
	mine := plain[string]{got.I, got.U, got.F, got.B, got.S.String(), got.A, got.P}
	return pack(mine) == pack(want) || mine == want
}

// FuzzJSONRecord checks that a record which both take has the same value as in encoding/json.
func FuzzJSONRecord(f *testing.F) {
	addAll(f, jsonSeeds...)
	d := decoderOf[plain[ring.Text]](asJSON)
	f.Fuzz(func(t *testing.T, text []byte) {
		var want plain[string]
		if json.Unmarshal(text, &want) != nil || repeatsAName(text) || capitalName.Match(text) {
			return
		}
		got := drain[plain[ring.Text]](d, text)
		if len(got) != 1 {
			t.Fatalf("got %d records", len(got))
		}
		switch err := got[0].err; {
		case err == nil && !sameRecord(got[0].value, want):
			t.Fatalf("got %+v, want %+v", got[0].value, want)
		case err != nil && !stricterThanLibrary.MatchString(err.Error()):
			t.Fatalf("refused: %v", err)
		}
	})
}

// capitalName matches a name of one letter that only encoding/json takes for a lower-case one, and any escape that may hide it.
var capitalName = regexp.MustCompile(`"[A-Zſ]"|"\\u....\s*"`)

var stricterThanLibrary = regexp.MustCompile(`^(missing_field|wrong_length|over_limit)|not valid UTF-8|not null$`)

// repeatsAName reports whether a string occurs twice in any letter case, where encoding/json would let the last win.
func repeatsAName(text []byte) bool {
	seen := map[string]bool{}
	for dec := json.NewDecoder(bytes.NewReader(text)); ; {
		token, err := dec.Token()
		if err != nil {
			return dec.InputOffset() < int64(len(bytes.TrimSpace(text)))
		}
		if name, ok := token.(string); ok {
			if name = strings.ToUpper(name); seen[name] {
				return true
			}
			seen[name] = true
		}
	}
}

// FuzzMsgPack checks a value's extent, and a record that both take, against vmihailenco/msgpack.
func FuzzMsgPack(f *testing.F) {
	addAll(f, "\xc1", "\xdc\x00", "\xc7\x00\x01", "\xd8\x01short", pack(-40000, 1), pack(time.Unix(-1, 5), []byte("x")),
		pack(plain[string]{-70000, 1 << 63, 0.1, true, strings.Repeat("s", 40), [2]float64{1, 2}, point{-1, -200}}))
	d := decoderOf[plain[ring.Text]](asMsgPack)
	f.Fuzz(func(t *testing.T, data []byte) {
		end, err := skipMsgPack(data, 0, 0)
		if err != nil && err.Code == OverLimit {
			return
		}
		r := bytes.NewReader(data)
		dec := msgpack.NewDecoder(r)
		if oracle := dec.Skip(); (err == nil) != (oracle == nil) || err == nil && end != len(data)-r.Len() {
			t.Fatalf("ends at %d, %v; the library at %d, %v", end, err, len(data)-r.Len(), oracle)
		}
		if err != nil {
			return
		}
		if text, _ := msgpackToJSON(nil, data, 0); !json.Valid(text) {
			t.Fatalf("kept in JSON, it is %s", text)
		}
		var want plain[string]
		dec.Reset(bytes.NewReader(data))
		dec.SetCustomStructTag("json")
		dec.DisallowUnknownFields(true) // so that letter case plays no part
		if heads[data[0]].class != classMap || dec.Decode(&want) != nil {
			return
		}
		if got := drain[plain[ring.Text]](d, data)[0]; got.err == nil && !sameRecord(got.value, want) && !hasLargeNumber(want) {
			t.Fatalf("got %+v, want %+v", got.value, want)
		}
	})
}

// hasLargeNumber reports whether the library may have wrapped an unsigned integer on its way to a float.
func hasLargeNumber(r plain[string]) bool { return r.F < 0 || r.A[0] < 0 || r.A[1] < 0 }

// FuzzMessage checks that any bytes give a bounded number of records in order, with reasons fit for a header.
func FuzzMessage(f *testing.F) {
	addAll(f, jsonSeeds...)
	addAll(f, pack([]any{dict{"on": true, "id": 1, "m": dict{"k": []any{1}}}, 1}), string(bytesOf(sample(new(rich)))))
	addAll(f, `[{"value":[[1,2,3],[4,true,6]],"a":NaN},{"id":NaN,"f":[null]}]`, pack(dict{"value": [][]float64{{1, 2, 3, 4, 5}, {6}}, "a": 1.5}))
	decoders := []*Decoder{decoderOf[rich](asRaw)}
	for _, format := range []Format{JSON, MsgPack} {
		decoders = append(decoders, decoderFor(tensorRecord(schema.Float32, 6), InputSpec{Format: format}),
			decoderFor(featureRecord(schema.Float32, "a", "f", "on"), InputSpec{Format: format, Keep: []string{"id"}}))
		decoders = append(decoders, decoderOf[rich](InputSpec{Format: format, Key: "id", Keep: []string{"m.k"}}),
			decoderOf[rich](InputSpec{Format: format}), decoderOf[one[ring.Time]](InputSpec{Format: format}))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, d := range decoders {
			records, last := 0, 0
			for d.Reset(payload); d.More(); records++ {
				err := d.Next([][]byte{bytesOf(new(rich))})
				if records > len(d.buf) || d.start < last || d.end < d.start || len(d.Record()) > max(len(d.buf), len(payload)) {
					t.Fatalf("record %d is [%d:%d], after %d", records, d.start, d.end, last)
				}
				if last = d.end; err != nil && (len(err.Error()) > 1000 || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
					t.Fatalf("the reason is %q", err)
				}
			}
		}
	})
}

// FuzzDecodeAhead checks that however far a decoder has gone ahead, it gives what one that has not does.
func FuzzDecodeAhead(f *testing.F) {
	addAll(f, jsonSeeds...)
	addAll(f, `[{"id":"a","value":1,"m":{"k":[1]}},{"id":2,"value":"x"},{"id":"b" "value":3},{"id":"c","value":4}]`+"\n"+`{"id":5,"value":5,"m":{"k":0}}`,
		pack([]any{dict{"value": 1, "id": 1, "m": dict{"k": []any{1}}}, 1, dict{"value": 2, "id": "b"}}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, format := range []Format{JSON, MsgPack} {
			views := []View{{Type: typeOf[reading]()}, {Type: typeOf[one[int16]]()}}
			d := must(NewInput(InputSpec{Format: format, Views: views, Key: "id", Keep: []string{"m.k"}})).NewDecoder()
			read := func(ahead int) (records []string) {
				d.Reset(payload)
				for d.DecodeAhead(ahead); d.More(); {
					slots := [][]byte{make([]byte, 8), make([]byte, 2)}
					if err := d.Next(slots); err != nil {
						records = append(records, fmt.Sprintf("%q: %v", d.Record(), err))
					} else {
						records = append(records, fmt.Sprintf("%q: %x %q %q", d.Record(), slots, d.Key(), d.kept))
					}
				}
				return records
			}
			for _, ahead := range []int{1, 300, 500, 1 << 20} {
				if got, want := read(ahead), read(0); !slices.Equal(got, want) {
					t.Fatalf("%d bytes ahead gave %q, want %q", ahead, got, want)
				}
			}
		}
	})
}

func checkNumber(t *testing.T, text string) {
	t.Helper()
	checkFloat[float64](t, text, 64)
	checkFloat[float32](t, text, 32)
	if n, _ := scanDecimal([]byte(text), 0); max(n.exp, -n.exp) < 1000 { // or math/big takes for ever
		v, _ := new(big.Rat).SetString(text)
		checkInteger[int64](t, asJSON, text, v)
		checkInteger[uint64](t, asJSON, text, v)
	}
}

func checkFloat[T float32 | float64](t *testing.T, text string, bits int) {
	t.Helper()
	want, err := strconv.ParseFloat(text, bits)
	got := only[one[[2]T]](t, asJSON, []byte(`{"value":[`+text+`,`+text+`]}`))
	alone := only[one[T]](t, asJSON, []byte(`{"value":`+text+`}`))
	for _, f := range append(got.value.Value[:], alone.value.Value) {
		if (got.err == nil) != (err == nil) || err == nil && math.Float64bits(float64(f)) != math.Float64bits(want) {
			t.Fatalf("%s as float%d gave %v, %v; want %v, %v", text, bits, f, got.err, want, err)
		}
	}
}

// FuzzNumber checks numbers against strconv and math/big.
func FuzzNumber(f *testing.F) {
	for _, seed := range []string{
		"-0", "0e30", "9007199254740993", "9007199254740993.0001", "18446744073709551616", "1e23", "8.41e21", "5e-324",
		"0.000000000000000000000000001", "0.0012345678901234567", "3.4028235e38", "3.4028236e38", "1.00000005960464478",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, end := scanDecimal([]byte(text), 0); end == len(text) {
			checkNumber(t, text)
		}
	})
}

// A fuzzer seldom finds the numbers that are hard to round: those at and beside the halfway points.
// tries returns how many random cases a test takes: all, or a tenth under -short.
func tries(all int) int {
	if testing.Short() {
		return all / 10
	}
	return all
}

func TestNumbersNearHalfway(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range tries(2000) {
		for _, precision := range []int{24, 53} {
			odd := random.Uint64()>>(63-precision) | 1<<precision | 1
			halfway := new(big.Float).SetMantExp(new(big.Float).SetUint64(odd), random.IntN(200)-120)
			checkNumber(t, halfway.Text('e', 14+random.IntN(6)))
			checkNumber(t, halfway.Text('f', random.IntN(22)))
		}
	}
}

func TestFloatsAreWrittenLikeStrconv(t *testing.T) {
	checkAround := func(f float64) {
		for _, f := range []float64{f, -f, math.Nextafter(f, 0), math.Nextafter(f, math.Inf(1))} {
			if got, want := appendJSONFloat(nil, f, 64), strconv.FormatFloat(f, 'f', -1, 64); math.Abs(f) >= 1e-6 && string(got) != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}
	for power := -20; power <= 60; power++ {
		checkAround(math.Ldexp(1, power))
		checkAround(math.Pow10(power % 20))
	}
	random := rand.New(rand.NewPCG(7, 8))
	for range tries(*floats) {
		checkAround(float64(random.Int64N(1e17)>>random.IntN(56)) / math.Pow10(random.IntN(18)))
		// With few bits, a float may lie halfway between two decimals.
		checkAround(math.Ldexp(float64(1<<52|random.Int64N(1<<52)&(-1<<random.IntN(52))), 2-random.IntN(75)))
	}
}

var floats = flag.Int("floats", 20_000, "how many random floats of each kind to write")

func FuzzTime(f *testing.F) {
	for _, seed := range []string{"2024-02-29T23:59:59.123456789123-08:30", "2023-02-29T00:00:00Z", "0000-01-01T00:00:00Z", "2024-13-01T24:00:00+01:00"} {
		f.Add(seed)
	}
	strict := regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:[0-57-9]\d([.,]\d+)?(Z|[-+]([01]\d|2[0-3]):[0-5]\d)$`)
	f.Fuzz(func(t *testing.T, text string) {
		c, ok := parseTime([]byte(text))
		got := time.Unix(c.seconds-int64(c.offset), int64(c.nanos))
		want, err := time.Parse(time.RFC3339Nano, text)
		if strict.MatchString(text) && ok != (err == nil) || ok && err == nil && !got.Equal(want) {
			t.Fatalf("got %v, %v; want %v, %v", got, ok, want, err)
		}
	})
}

// FuzzEncode checks the writers against both libraries.
func FuzzEncode(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, v := range []float64{0, math.Copysign(0, -1), 1e-6, 9.999999e-7, 1e-10, 1e21, 1e20, 21.5, 0.3, 123456789.123456, 1 << 53} {
		f.Add(v, int64(random.Uint64())>>random.IntN(64), "\x00\x1f\"\\/<é\xff\u2028"+strings.Repeat("x", random.IntN(40)))
	}
	type record[S, T any] struct {
		Wide   float64 `json:"wide"`
		Narrow float32 `json:"narrow"`
		Whole  int64   `json:"whole"`
		When   T       `json:"when"`
		Text   S       `json:"text"`
	}
	type ours = record[ring.Text, ring.Time]
	toJSON, toMsgPack := encoderOf[ours](OutputSpec{}), encoderOf[ours](OutputSpec{Format: MsgPack})
	f.Fuzz(func(t *testing.T, v float64, whole int64, text string) {
		text = text[:min(len(text), ring.MaxText)]
		mine := ours{v, float32(v), whole, ring.Time(whole), ring.TextOf(text)}
		theirs := record[string, time.Time]{v, float32(v), whole, time.Unix(0, whole).UTC(), text}
		if got := encode(t, toMsgPack, &mine, nil); string(got) != pack(theirs) && strings.ToValidUTF8(text, "") == text {
			t.Fatalf("got %x, want %x", got, pack(theirs))
		}
		want, err := json.Marshal(theirs)
		if err != nil {
			return
		}
		got := encode(t, toJSON, &mine, nil)
		var gotText, wantText struct{ Text string }
		numbers, _, _ := bytes.Cut(want, []byte(`"text"`))
		if json.Unmarshal(got, &gotText) != nil || json.Unmarshal(want, &wantText) != nil || gotText != wantText || !bytes.HasPrefix(got, numbers) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
