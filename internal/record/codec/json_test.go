package codec

import (
	"math"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestJSONVariantsReadLikeTheCleanRecord(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("{\"value\":21.5}\r\n"))
	}
	for _, payload := range []string{
		`{"value":21.5}`,
		"\ufeff{\"value\":21.5}", "\ufeff[{\"value\":21.5}]", utf16(unicode.LittleEndian), utf16(unicode.BigEndian),
		"\r\n\r\n{\"value\":21.5}\r\n\r\n", "{\"value\":21.5}\x00",
		"{\r\n\t\"value\"\r\n\t:\r\n\t21.5\r\n}\r\n",
		`{"VALUE":21.5}`, `{"v\u0061lue":21.5}`, `{"\u0056alue":21.5}`,
		`{"Value":1,"value":21.5}`, `{"value":21.5,"Value":1}`, `{"Value":"x","VALUE":[],"value":21.5}`,
		`{"é\n\ud800":"\"\\\/\b😀\ud83d\ude00","a":[{"value":1},null,true,-0e-0,1e999],"a":{},"value":21.5,"":[]}`,
		"{\"note\":\"Latin-1 \xe9\",\"value\":21.5}",
		`{"value":"21.5"}`, `{"value":" +021.50 "}`, `{"value":".215e2"}`, `{"value":"\u00321.5"}`,
		`{"value":2.15E+1}`, `{"value":215e-1}`, `{"value":21.500000000000000000000000000001}`,
		`21.5`, " 21.5\r\n", `"21.5"`, `[21.5]`, `[ { "value" : 21.5 } ]`, `[] [21.5] []`,
	} {
		wantValue(t, asJSON, payload, reading{21.5})
	}
}

func TestJSONRefusalsNameTheFieldAndTheCause(t *testing.T) {
	const comma = `field "value": a number has a decimal comma`
	for payload, want := range map[string]string{
		``:                                       `malformed: the message is empty`,
		" \r\n":                                  `malformed: the message is empty`,
		`hello`:                                  `malformed: invalid JSON at byte 0: found "hello" where a value should be`,
		`[INFO] started`:                         `malformed: invalid JSON at byte 1`,
		`[`:                                      `malformed: the JSON ends`,
		`[{"value":`:                             `malformed: field "value": the JSON ends where a value should be`,
		`{"value":1`:                             `malformed: field "value": the JSON ends where a comma or } should be`,
		`{"value":1}}`:                           `malformed: invalid JSON at byte 11: found "}" where the end of the line should be`,
		`{'value':1}`:                            `malformed: invalid JSON at byte 1: found "'value':1}" where a field's name in double quotes`,
		`{"value":nan}`:                          `malformed: field "value": invalid JSON at byte 9: found "nan}"`,
		`{"value":021}`:                          `malformed: field "value"`,
		`{"value":1,"a":"\x"}`:                   `malformed: invalid JSON at byte 16`,
		`{"value":"a" "b":1}`:                    `malformed`,
		`{"value":21,5}`:                         `malformed: ` + comma,
		`{"Value":21,5}`:                         `malformed: ` + comma,
		`21,5`:                                   `malformed: ` + comma,
		`1 234`:                                  `malformed`,
		`21.5 C`:                                 `malformed`,
		`{"value":"21,5"}`:                       `wrong_type: field "value" is "21,5": a number has a decimal comma`,
		`{"value":"1,234.5"}`:                    `wrong_type: field "value" is "1,234.5": a number has a decimal comma or a thousands`,
		`{"value":""}`:                           `wrong_type: field "value" is "", but must be a number`,
		`{"value":"NaN"}`:                        `wrong_type: field "value" is "NaN", but must be a number`,
		`{"value":"+-1"}`:                        `wrong_type`,
		`{"value":"0x10"}`:                       `wrong_type`,
		`{"value":true}`:                         `wrong_type: field "value" is true, but must be a number`,
		`{"value":[1]}`:                          `wrong_type: field "value" is an array, but must be a number`,
		`null`:                                   `wrong_type: a record must be an object with named fields, not null`,
		`{}`:                                     `missing_field: field "value" is missing`,
		`{"value":null}`:                         `missing_field: field "value" is null, but a value is required`,
		`{"value":1,"value":1}`:                  `repeated_field: field "value" appears more than once`,
		`{"value":null,"value":1}`:               `missing_field`,
		`{"Value":1,"VALUE":2}`:                  `repeated_field: field "value" appears more than once, in other letter cases`,
		`{"value":1e999}`:                        `out_of_range: field "value": "1e999" does not fit in float64`,
		"{\n  \"value\": x,\n}\n":                `malformed: field "value"`,
		`{"value":1,"a":` + deep(maxDepth) + `}`: `over_limit: values are nested more than 128 deep`,
	} {
		wantError[reading](t, asJSON, payload, want)
	}
	wantValue(t, asJSON, `{"value":1,"a":`+deep(maxDepth-1)+`}`, reading{1})
	wantError[point](t, asJSON, `5`, `wrong_type: a record must be an object with named fields, not a number`)
}

func deep(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }

// checkValues tries each JSON value as a field of type T.
func checkValues[T comparable](t *testing.T, good map[string]T, bad map[string]Code) {
	t.Helper()
	for text, want := range good {
		wantValue(t, asJSON, `{"value":`+text+`}`, one[T]{want})
	}
	for text, code := range bad {
		wantError[one[T]](t, asJSON, `{"value":`+text+`}`, string(code)+`: field "value`)
	}
}

func TestJSONIntegers(t *testing.T) {
	checkValues(t, map[string]int64{
		`1E1`: 10, `10.0`: 10, `"10"`: 10, `1000e-2`: 10, `0.001e4`: 10, `-0`: 0, `0e99999999999999999999`: 0,
		`9007199254740993`: 1<<53 + 1, `9007199254740993.000`: 1<<53 + 1, `9.007199254740993e15`: 1<<53 + 1,
		`9223372036854775807`: math.MaxInt64, `-9223372036854775808`: math.MinInt64,
	}, map[string]Code{
		`10.5`: WrongType, `1e-1`: WrongType, `10.000000000000000000000001`: WrongType,
		`9223372036854775808`: OutOfRange, `-9223372036854775809`: OutOfRange, `1e19`: OutOfRange, `1e999999999999`: OutOfRange,
	})
	checkValues(t, map[string]uint64{`18446744073709551615`: math.MaxUint64, `-0.0`: 0},
		map[string]Code{`18446744073709551616`: OutOfRange, `-1`: OutOfRange})
	checkValues(t, map[string]int8{`127`: 127, `-128`: -128}, map[string]Code{`128`: OutOfRange, `-129`: OutOfRange})
	checkValues(t, map[string]uint16{`65535`: 65535}, map[string]Code{`65536`: OutOfRange})
}

func TestJSONText(t *testing.T) {
	full := strings.Repeat("x", ring.MaxText)
	checkValues(t, map[string]ring.Text{
		`""`: {}, `"` + full + `"`: ring.TextOf(full), `"\u00e9\ud83d\ude00\n\u0000"`: ring.TextOf("é😀\n\x00"),
		`"` + strings.Repeat(`\u0078`, ring.MaxText) + `"`: ring.TextOf(full),
	}, map[string]Code{
		`"x` + full + `"`: WrongLength, `"\ud83d"`: Malformed, "\"\xe9\"": Malformed, `7`: WrongType,
	})
}

func TestJSONTimes(t *testing.T) {
	const whole, milli = ring.Time(1700000000e9), ring.Time(1700000000123e6)
	checkValues(t, map[string]ring.Time{
		`"2023-11-14T22:13:20Z"`: whole, `"2023-11-14t22:13:20z"`: whole, `"2023-11-14 22:13:20Z"`: whole,
		`"2023-11-14T23:43:20+01:30"`: whole, `"2023-11-14 17:13:20 -0500"`: whole, `"2023-11-15 00:13:20+02"`: whole,
		`"2023-11-14 22:13:20.123 UTC"`: milli, `"2023-11-14T22:13:20,1230000009Z"`: milli,
		`"2016-12-31T23:59:60Z"`: 1483228800e9,
		`1700000000`:             whole, `1700000000123`: milli, `1700000000123000`: milli, `1700000000123000001`: milli + 1,
		`1700000000.123`: milli, `1.700000000123e12`: milli, `"1700000000"`: whole, `1700000000.1230000019`: milli + 1,
		`"2262-04-11T23:47:16.854775807Z"`: math.MaxInt64,
	}, map[string]Code{
		`"2262-04-11T23:47:16.854775808Z"`: OutOfRange, `"0001-01-02T00:00:00Z"`: OutOfRange,
		`99999999999`: OutOfRange, `1e19`: OutOfRange, `1e30`: OutOfRange,
		`"2023-02-29T00:00:00Z"`: WrongType, `"2023-11-14"`: WrongType, `"01/02/2024 10:00:00"`: WrongType,
		`"2023-11-14 22:13:20 EST"`: WrongType,
	})
	checkValues(t, map[string]ring.Duration{`"1m30s"`: ring.Duration(90 * time.Second), `1500`: 1500, `"-7"`: -7},
		map[string]Code{`1.5`: WrongType, `"soon"`: WrongType, `1e19`: OutOfRange})
}

func TestJSONArrays(t *testing.T) {
	checkValues(t, map[string][3]float32{
		`[1,2.5,-3]`: {1, 2.5, -3}, `[ "1" , 1e-40 , 3 ]`: {1, 1e-40, 3},
		// Just above halfway between two float32s, which rounding by way of a float64 would lose.
		`[16777217.000000001,0,0]`: {16777218},
	}, map[string]Code{
		`[1,2]`: WrongLength, `[1,2,3,4]`: WrongLength, `[1,2,]`: Malformed, `[1,null,3]`: MissingField, `[1e39,2,3]`: OutOfRange, `1`: WrongType,
	})
	checkValues(t, map[string][2][2]int8{`[[1,2],[3,4]]`: {{1, 2}, {3, 4}}}, nil)
	wantError[rich](t, asJSON, `{"on":true,"points":[{"x":1},{"x":40000}]}`, `out_of_range: field "points[1].x": "40000" does not fit in int16`)
}

// outcomes lists a payload's records: the value of each good one and the bytes of each bad one.
func outcomes(spec InputSpec, payload string) string {
	var list []string
	for _, r := range drain[one[int64]](decoderOf[one[int64]](spec), []byte(payload)) {
		if r.err != nil {
			list = append(list, "<"+r.record+">")
		} else {
			list = append(list, string(appendInteger(nil, uint64(r.value.Value), false)))
		}
	}
	return strings.Join(list, " ")
}

func TestJSONRecordsSucceedOrFailAlone(t *testing.T) {
	// R stands for the start of a record, and a bar for a line's end.
	for _, c := range [][2]string{
		{`[]`, ``},
		{`[R1},R2}]|[R3}]`, `1 2 3`},
		{`R1}R2} R3}||1|2`, `1 2 3 1 2`},
		{"\ufeffR1}|\ufeffR2}\ufeffR3}", `1 2 3`},
		{`[R1}, {} ,R"x"},[2],null,R3}]`, `1 <{}> <R"x"}> <[2]> <null> 3`},
		{`[{}]`, `<{}>`},
		{`[R1},R2,5},R"]}\"",},R3}]`, `1 <R2,5}> <R"]}\"",}> 3`},
		{`[R1} R2},R3}]`, `<R1} R2}> 3`},
		{`[R1},R2`, `1 <R2>`},
		{`[1,2,35`, `<[1,2,35>`},
		{`[|21,5|22,5|]|[3]`, `<[|21,5|22,5|]> 3`},
		{`[21,5;22,5]|[1,|[3]`, `<[21,5;22,5]> <[1,> 3`},
		{`1,|2,|3|]`, `<1,|2,|3|]>`},
		{`21,|22|[INFO] started|23`, `<21,> 22 <[INFO] started> 23`},
		{`{|"value": 1,|"q": None,|"h": [|1,|999|]|}|R2}`, `<{|"value": 1,|"q": None,|"h": [|1,|999|]|}> 2`},
		{`R1,"note":"a|999|[8]|b"}|R2}`, `<R1,"note":"a|999|[8]|b"}> 2`},
		{`R21,5,"a":|R7}|}|R2}`, `<R21,5,"a":|R7}|}> 2`},
		{`{"a":[|R7}|R8}|]}|R2}`, `<{"a":[|R7}|R8}|]}> 2`},
		{`R1|5|R2}`, `<R1|5> 2`},
		{`R|R|{|R2}`, `<R> <R> <{> 2`},
		{`{|  "a":|{|  "value": 2|}`, `<{|  "a":> 2`},
		{`[R1},R"cut|[R2}]`, `1 <R"cut> 2`},
		{`[|  R1},|  R2,|  R3}|]|R4}`, `1 <R2,|  R3}|]> 4`},
		{`R1}|oops|more||R2}`, `1 <oops> <more> 2`},
		{`R1}|R|R2}|R3}`, `1 <R> 2 3`},
		{`R1}|R2|  R3}`, `1 <R2> 3`},
		{`R1}|R"cut|R2}`, `1 <R"cut> 2`},
		{`R1},|R2}`, `<R1},> 2`},
		{`{|  "a": [|    R7}|  ],|  "value": ?|}|{|  "value": 2|}`, `<{|  "a": [|    R7}|  ],|  "value": ?|}> 2`},
		{`1|2,5|"3"`, `1 <2,5> 3`},
		{`[R1},{"a":` + deep(500) + `},R2}]`, `1 <{"a":` + deep(500) + `}> 2`},
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			expand := strings.NewReplacer("R", `{"value":`, "|", newline).Replace
			if got, want := outcomes(asJSON, expand(c[0])), expand(c[1]); got != want {
				t.Errorf("%q gave %q, want %q", expand(c[0]), got, want)
			}
		}
	}
}
