package codec

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// wantRecords decodes each JSON object, also as MessagePack. It wants the record as show writes it, or the start of its error.
func wantRecords[T any](t *testing.T, spec InputSpec, show func(T) string, cases map[string]string) {
	t.Helper()
	for payload, want := range cases {
		packed, _ := new(Encoder).jsonToMsgPack(nil, []byte(payload), 0)
		for format, data := range map[Format][]byte{JSON: []byte(payload), MsgPack: packed} {
			spec.Format = format
			r := only[T](t, spec, data)
			if r.err != nil && !strings.HasPrefix(r.err.Error(), want) || r.err == nil && show(r.value) != want {
				t.Errorf("%s in %s gave %s, %v; want %s", payload, format, show(r.value), r.err, want)
			}
		}
	}
}

func printed[T any](v T) string { return fmt.Sprint(v) }

func TestOneLetterNamesMatchExactly(t *testing.T) {
	type trade struct {
		Quote float64 `json:"Q"`
		Price float64 `json:"px,omitempty"`
		Delta float64 `json:"δ" ring:"default=7"`
	}
	const missing = `missing_field: field "Q" is missing: the record has "q", but a name of one letter must match exactly`
	wantRecords(t, InputSpec{}, printed[trade], map[string]string{
		`{"q":"4.2"}`: missing, `{"q":1,"q":2}`: missing, `{"q":[1],"Q":2,"PX":3}`: "{2 3 7}", `{"Q":2,"q":1,"Δ":5}`: "{2 0 7}", `{"Q":2,"δ":5}`: "{2 0 5}",
	})
	wantRecords(t, InputSpec{Key: "s", Time: "T", Fields: map[string]string{"value": "k.c"}}, printed[reading], map[string]string{
		`{"s":"a","T":1714557600,"t":0,"k":{"C":1,"c":2}}`: "{2}",
		`{"S":"a","T":1714557600,"k":{"c":2}}`:             `missing_field: field "s" is missing: the record has "S"`,
		`{"s":"a","t":1714557600,"k":{"c":2}}`:             `missing_field: field "T" is missing: the record has "t"`,
		`{"s":"a","T":1714557600,"k":{"C":2}}`:             `missing_field: field "k.c" is missing: the record has "C"`,
		`{"s":"a","T":1714557600,"K":{"c":2}}`:             `missing_field: field "k`,
	})
	// Another subscriber's q is no Q either.
	d := decoderOf[trade](InputSpec{Views: []View{{Type: typeOf[reading](), Rename: map[string]string{"value": "q"}}}})
	d.Reset([]byte(`{"q":1}`))
	if err := d.Next([][]byte{bytesOf(new(trade)), bytesOf(new(reading))}); err == nil || err.Error() != missing {
		t.Errorf("got %v", err)
	}
	if got := keptAs(t, `{"value":1,"e":2}`, OutputSpec{Keep: []string{"E"}}); got != `{"value":1}` {
		t.Errorf("got %s", got)
	}
}

// keptAs returns the result of a reading in JSON.
func keptAs(t *testing.T, payload string, out OutputSpec) string {
	t.Helper()
	d, kept := decoderOf[reading](InputSpec{Keep: out.Keep}), Kept{}
	results := drain[reading](d, []byte(payload))
	if results[0].err != nil {
		t.Fatal(results[0].err)
	}
	d.Keep(&kept)
	return string(encode(t, encoderOf[reading](out), &results[0].value, &kept))
}

func TestBools(t *testing.T) {
	cases := map[string]string{}
	for want, values := range map[string]string{
		"{true}": `true "ON" "on" "true" "True" "1" 1 1.0`, "{false}": `false "OFF" "off" "false" "0" 0 0.0`,
		`wrong_type: field "value" is`: `2 -1 0.5 1e30 NaN "" "offline" [1]`,
	} {
		for value := range strings.FieldsSeq(values) {
			cases[`{"value":`+value+`}`] = want
		}
	}
	wantRecords(t, InputSpec{}, printed[one[bool]], cases)

	for payload, want := range map[string]bool{"ON": true, "off\r\n": false, "True": true, "FALSE\x00": false, "1": true, "0": false, `"On"`: true} {
		wantValue(t, asJSON, payload, one[bool]{want})
	}
	wantValue(t, asMsgPack, pack("ON"), one[bool]{true})
	for _, payload := range []string{"ONLINE", "ON OFF", "ON1", `{"value":ON}`, "[ON]"} {
		wantError[one[bool]](t, asJSON, payload, "malformed")
	}
	wantError[reading](t, asJSON, "ON", "malformed")
}

func TestNaNAndInfinityAsPythonWritesThem(t *testing.T) {
	type sample struct {
		T  int32      `json:"t"`
		RH float64    `json:"rh" ring:"default=nan"`
		V  [2]float32 `json:"v,omitempty"`
	}
	wantRecords(t, InputSpec{}, printed[sample], map[string]string{
		`{"t": 3, "rh": NaN}`: "{3 NaN [0 0]}", `{"t": 3}`: "{3 NaN [0 0]}",
		`{"t": 3, "rh": -Infinity, "v": [Infinity, NaN], "unused": {"a": [NaN, -Infinity]}}`: "{3 -Inf [+Inf NaN]}",
		`{"t": NaN}`: `wrong_type: field "t" is NaN, but must be an integer`,
	})
	wantValue(t, asJSON, "-Infinity", reading{math.Inf(-1)})
	for _, word := range []string{"-NaN", "Inf", "NaNo", "+Infinity"} {
		wantError[reading](t, asJSON, `{"value":`+word+`}`, "malformed")
	}

	const payload = `{"value":NaN,"a":-Infinity,"b":{"NaN": ["\"NaN", NaN, Infinity]}}`
	keep := []string{"a", "b"}
	if got, want := keptAs(t, payload, OutputSpec{Keep: keep}), `{"value":null,"a":null,"b":{"NaN": ["\"NaN", null, null]}}`; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got, want := keptAs(t, payload, OutputSpec{Keep: keep, Verbatim: true}), strings.Replace(payload, "NaN", "null", 1); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got, want := keptAs(t, `{"value":1,"a":-Infinity}`, OutputSpec{Format: MsgPack, Keep: keep}), pack(dict{"a": math.Inf(-1)}); !strings.HasSuffix(got, want[1:]) {
		t.Errorf("got %x", got)
	}
}

type payment struct {
	Amount    float64   `json:"amount" ring:"default=5"`
	HasAmount bool      `ring:"present=Amount"`
	At        ring.Time `json:"at"`
	HasAt     bool      `ring:"present=At"`
}

func TestPresence(t *testing.T) {
	wantRecords(t, InputSpec{}, printed[one[[1]payment]], map[string]string{
		`{"value":[{"amount":0}]}`:                                "{[{0 true 0 false}]}",
		`{"value":[{"AMOUNT":2,"at":1e9}]}`:                       "{[{2 true 1000000000000000000 true}]}",
		`{"value":[{"HasAmount":true}]}`:                          "{[{5 false 0 false}]}",
		`{"value":[{"amount":null,"at":"0001-01-01T00:00:00Z"}]}`: "{[{5 false 0 false}]}",
	})
	for record, want := range map[payment]string{
		{Amount: 0, HasAmount: true, At: 1}: `{"amount":0}`, {Amount: 3}: `{}`, {HasAt: true}: `{"at":"1970-01-01T00:00:00Z"}`,
	} {
		packed := encode(t, encoderOf[payment](OutputSpec{Format: MsgPack}), &record, nil)
		unpacked, end := msgpackToJSON(nil, packed, 0)
		if got := string(encode(t, encoderOf[payment](OutputSpec{}), &record, nil)); got != want || string(unpacked) != want || end != len(packed) {
			t.Errorf("%v gave %s and %x, want %s", record, got, packed, want)
		}
		wantValue(t, asRaw, string(encode(t, encoderOf[payment](OutputSpec{Format: Raw}), &record, nil)), record)
	}
}

func TestAnEnvelopesFieldsFollowTheSameRules(t *testing.T) {
	spec := InputSpec{Records: "data", Fields: map[string]string{"amount": "$.Q", "at": "$.at"}, Times: timeFormatOf("unit=s")}
	wantRecords(t, spec, printed[payment], map[string]string{
		`{"Q":NaN,"at":7,"data":[{}]}`:                    "{NaN true 7000000000 true}",
		`{"q":1,"at":"0001-01-01T00:00:00Z","data":[{}]}`: "{5 false 0 false}",
	})
}
