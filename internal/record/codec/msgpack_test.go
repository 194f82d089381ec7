package codec

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const msgpackValueField = "\x81\xa5value"

func TestMsgPackValues(t *testing.T) {
	for _, payload := range []string{
		pack(dict{"value": 21.5}), pack(dict{"VALUE": float32(21.5)}), pack(dict{"value": "21.5"}),
		pack(dict{"Value": "x", "a": []any{nil, dict{"value": 1}, []byte{1}, time.Unix(1, 1)}, "value": 21.5}),
		unhex("df00000002 c0 01 c405") + "value" + pack(21.5), // a wide map, with a nil key and a binary one
		pack(21.5), pack([]any{21.5}), pack([]any{}, dict{"value": 21.5}),
	} {
		wantValue(t, asMsgPack, payload, reading{21.5})
	}
	wantValue(t, asMsgPack, pack(math.Inf(-1)), one[float32]{float32(math.Inf(-1))})
	wantValue(t, asMsgPack, pack(float64(1<<60)), one[int64]{1 << 60})
	wantValue(t, asMsgPack, pack(dict{"value": []any{1, float32(2), 3.0, "4"}}), one[[4]float32]{[4]float32{1, 2, 3, 4}})
	for _, when := range []any{1700000000.1, 1700000000100, "2023-11-14 22:13:20.1Z", time.Unix(1700000000, 1e8)} {
		wantValue(t, asMsgPack, pack(dict{"value": when}), one[ring.Time]{1700000000100e6})
	}
}

func TestMsgPackRefusals(t *testing.T) {
	for payload, want := range map[string]string{
		"":                                    `malformed: the message is empty`,
		`{"value":1}`:                         `malformed: found "{\"value\":1}" where a MessagePack map or array should be`,
		"\xc1":                                `malformed: invalid MessagePack at byte 0`,
		msgpackValueField + "\xcb\x00":        `malformed: the MessagePack ends`,
		unhex("dd ffffffff"):                  `malformed: the MessagePack ends`,
		unhex("df ffffffff db ffffffff"):      `malformed: the MessagePack ends`,
		pack(dict{}):                          `missing_field: field "value" is missing`,
		pack(dict{"value": nil}):              `missing_field: field "value" is null`,
		pack(nil):                             `wrong_type: a record must be an object`,
		pack(dict{"value": dict{}}):           `wrong_type: field "value" is a map, but must be an integer`,
		pack(dict{"value": 1.5}):              `wrong_type: field "value"`,
		pack(dict{"value": math.NaN()}):       `wrong_type: field "value" is NaN`,
		pack(dict{"value": 1e300}):            `out_of_range: field "value"`,
		pack(dict{"value": uint64(1 << 63)}):  `out_of_range: field "value"`,
		"\x82" + pack("value", 1, "value", 1): `repeated_field: field "value"`,
		"\x81\xa1a" + strings.Repeat("\x91", maxDepth) + "\x00": `over_limit`,
	} {
		wantError[one[int64]](t, asMsgPack, payload, want)
	}
	wantError[one[[2]float32]](t, asMsgPack, pack(dict{"value": []any{1.0, 1e39}}), `out_of_range: field "value[1]"`)
	wantError[one[[2]float32]](t, asMsgPack, pack(dict{"value": []any{1, 2, 3}}), `wrong_length: field "value"`)
	wantError[one[[2]uint8]](t, asMsgPack, pack(dict{"value": []byte{1, 2, 3}}), `wrong_length: field "value"`)
}

func TestMsgPackRecordsSucceedOrFailAlone(t *testing.T) {
	good, bad := pack(dict{"value": 1}), pack(dict{"value": "x", "z": []any{1}})
	tooDeep := "\x81\xa1a" + strings.Repeat("\x91", 500) + "\x00"
	for _, c := range [][2]string{
		{"\x90", ""},
		{good + bad + good, "1 <" + bad + "> 1"},
		{"\x94" + good + bad + "\x02" + good + "\x91\x03", "1 <" + bad + "> 2 1 3"},
		{"\x92" + tooDeep + good, "<" + tooDeep + "> 1"},
		{"\x93" + good + good[:4], "1 <" + good[:4] + ">"},
		{good + "\n", "1 <\n>"},
	} {
		if got := outcomes(asMsgPack, c[0]); got != c[1] {
			t.Errorf("%q gave %q, want %q", c[0], got, c[1])
		}
	}
}

// suiteCase is one value of kawanet/msgpack-test-suite, with all its encodings.
type suiteCase struct {
	Encodings []string `json:"msgpack"`
	Bool      *bool
	Binary    *string
	Number    json.Number
	Bignum    string
	String    *string
	Timestamp []int64
	Array     json.RawMessage
	Map       json.RawMessage
}

func TestMsgPackPublicSuite(t *testing.T) {
	data, err := os.ReadFile("../../../../shared/data/msgpack/msgpack-test-suite.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the public test data in ../shared/data is absent")
	}
	var groups map[string][]suiteCase
	if err := errors.Join(err, json.Unmarshal(data, &groups)); err != nil {
		t.Fatal(err)
	}
	encodings := 0
	for _, cases := range groups {
		for _, c := range cases {
			for _, encoding := range c.Encodings {
				encodings++
				c.check(t, msgpackValueField+unhex(encoding))
				wantValue(t, asMsgPack, "\x82\xa6unused"+unhex(encoding)+"\xa5value\x07", reading{7})
			}
		}
	}
	if encodings != 233 {
		t.Errorf("checked %d encodings, want 233", encodings)
	}
}

func (c suiteCase) check(t *testing.T, payload string) {
	switch {
	case c.Bool != nil:
		wantValue(t, asMsgPack, payload, one[bool]{*c.Bool})
	case c.String != nil:
		wantValue(t, asMsgPack, payload, one[ring.Text]{ring.TextOf(*c.String)})
	case c.Binary != nil:
		wantValue(t, asMsgPack, payload, one[ring.Text]{ring.TextOf(unhex(*c.Binary))})
		want := counted[uint8]{}
		want.N = int32(copy(want.Value[:], unhex(*c.Binary)))
		wantValue(t, asMsgPack, payload, want)
	case c.Bignum != "":
		checkSuiteNumber(t, payload, c.Bignum)
	case c.Number != "":
		checkSuiteNumber(t, payload, c.Number.String())
	case c.Timestamp != nil && math.Abs(float64(c.Timestamp[0])) < 9e9:
		wantValue(t, asMsgPack, payload, one[ring.Time]{ring.Time(c.Timestamp[0]*1e9 + c.Timestamp[1])})
	case c.Timestamp != nil:
		wantError[one[ring.Time]](t, asMsgPack, payload, "out_of_range")
	case c.Array != nil || c.Map != nil:
		text := `{"value":` + string(c.Array) + string(c.Map) + `}`
		fits := sameAsJSON[counted[int8]](t, payload, text) || sameAsJSON[counted[ring.Text]](t, payload, text) ||
			sameAsJSON[counted[[0]int8]](t, payload, text) || sameAsJSON[counted[struct{}]](t, payload, text) ||
			sameAsJSON[holder[int8]](t, payload, text) || sameAsJSON[holder[ring.Text]](t, payload, text) ||
			sameAsJSON[holder[struct{}]](t, payload, text) || sameAsJSON[holder[[0]int8]](t, payload, text)
		if !fits {
			t.Errorf("%s fits none of the types", text)
		}
	default: // nil, and extensions that no field holds
		wantError[reading](t, asMsgPack, payload, "")
	}
}

type counted[T any] struct {
	N     int32 `ring:"len=Value"`
	Value [16]T `json:"value"`
}

type holder[T any] = one[struct {
	A T `json:"a,omitempty"`
}]

// sameAsJSON reports whether text fits T, and if so checks that payload gives the same.
func sameAsJSON[T comparable](t *testing.T, payload, text string) bool {
	t.Helper()
	want := only[T](t, asJSON, []byte(text))
	if want.err == nil {
		wantValue(t, asMsgPack, payload, want.value)
	}
	return want.err == nil
}

func checkSuiteNumber(t *testing.T, payload, text string) {
	v, _ := new(big.Rat).SetString(text)
	wide, _ := v.Float64()
	narrow, _ := v.Float32()
	wantValue(t, asMsgPack, payload, reading{wide})
	wantValue(t, asMsgPack, payload, one[float32]{narrow})
	checkInteger[int8](t, asMsgPack, payload, v)
	checkInteger[int16](t, asMsgPack, payload, v)
	checkInteger[int32](t, asMsgPack, payload, v)
	checkInteger[int64](t, asMsgPack, payload, v)
	checkInteger[uint8](t, asMsgPack, payload, v)
	checkInteger[uint16](t, asMsgPack, payload, v)
	checkInteger[uint32](t, asMsgPack, payload, v)
	checkInteger[uint64](t, asMsgPack, payload, v)
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// checkInteger checks that a payload whose value is v gives just that if T holds it, and is refused otherwise.
func checkInteger[T integer](t *testing.T, spec InputSpec, payload string, v *big.Rat) {
	t.Helper()
	n := v.Num()
	switch signed, unsigned := T(n.Int64()), T(n.Uint64()); {
	case v.IsInt() && n.Sign() < 0 && n.IsInt64() && signed < 0 && int64(signed) == n.Int64():
		wantValue(t, spec, payload, one[T]{signed})
	case v.IsInt() && n.IsUint64() && unsigned >= 0 && uint64(unsigned) == n.Uint64():
		wantValue(t, spec, payload, one[T]{unsigned})
	default:
		wantError[one[T]](t, spec, payload, "")
	}
}
