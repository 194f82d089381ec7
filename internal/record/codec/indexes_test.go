package codec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// inFormat rewrites JSON values, one on each line, in a format.
func inFormat(format Format, lines string) (payload []byte) {
	if format == JSON {
		return []byte(lines)
	}
	for line := range strings.Lines(lines) {
		payload, _ = new(Encoder).jsonToMsgPack(payload, []byte(line), 0)
	}
	return payload
}

// describeAll describes each record of a payload: its key, fields, time and kept values, or else its error's code and field.
func describeAll[T any](d *Decoder, payload []byte, ahead int) (records []string) {
	d.Reset(payload)
	for d.DecodeAhead(ahead); d.More(); {
		records = append(records, describeNext[T](d))
	}
	return records
}

func describeNext[T any](d *Decoder) string {
	v := dirty[T]()
	if err := d.Next([][]byte{bytesOf(v)}); err != nil {
		return strings.TrimSpace(string(err.Code) + " " + err.Field)
	}
	text := fmt.Appendf(nil, "%s%v", d.Key(), *v)
	if d.in.extraSize > keySize {
		text = fmt.Append(text, "@", d.Time()/ring.Time(1e9))
	}
	var kept Kept
	d.Keep(&kept)
	for i, value := range kept.values {
		if value != nil {
			value, _ = kept.append(nil, nil, i, JSON, false)
			text = fmt.Appendf(text, " %s", value)
		}
	}
	return string(text)
}

// wantFramed checks a payload in both formats. Each record must also read the same from its dead letter, and as a saved held record.
func wantFramed[T any](t *testing.T, spec InputSpec, lines string, want ...string) {
	t.Helper()
	for _, spec.Format = range Carriers() {
		d, again, payload := decoderOf[T](spec), decoderOf[T](spec), inFormat(spec.Format, lines)
		for _, ahead := range []int{0, 1, 1 << 20} {
			if got := describeAll[T](d, payload, ahead); !slices.Equal(got, want) {
				t.Errorf("%s in %s, %d bytes ahead, gave %q; want %q", lines, spec.Format, ahead, got, want)
			}
		}
		for d.Reset(payload); d.More(); {
			first := describeNext[T](d)
			letter := d.Envelope().Wrap(d.Record())
			if got := describeAll[T](again, letter, 0); !strings.HasPrefix(first, "wrong_type") && !slices.Equal(got, []string{first}) {
				t.Errorf("%s in %s: %q gave %q when sent again as %q", lines, spec.Format, first, got, letter)
			}
			reduced := d.Envelope().Reduced(d.in, 0).Wrap(d.Record())
			if got := describeAll[T](again, reduced, 0); !slices.Equal(got, describeAll[T](again, letter, 0)) {
				t.Errorf("%s in %s: %q gave %q when sent again as %q", lines, spec.Format, first, got, reduced)
			}
			if again.ResetIn(LoadEnvelope(d.Envelope().Save()), d.Record()); strings.Contains(first, "{") && (!again.More() || describeNext[T](again) != first) {
				t.Errorf("%s in %s: %q is something else after it was saved", lines, spec.Format, first)
			}
		}
	}
}

func valueAt(path string) InputSpec { return InputSpec{Fields: map[string]string{"value": path}} }

func TestPathsTakeIndexes(t *testing.T) {
	power := valueAt("ENERGY.Power.1")
	wantFramed[reading](t, power, `{"ENERGY":{"Power":[12,40]}}`, "{40}")
	wantFramed[reading](t, power, `[{"ENERGY":{"Power":{"1":7}}},{"ENERGY":{"Power":[[1],8,{}]}}]`, "{7}", "{8}")
	wantFramed[reading](t, power, `{"ENERGY":{"Power":[12]}}`, "missing_field ENERGY.Power.1")
	wantFramed[reading](t, power, `{"ENERGY":{"Power":[12,null]}}`, "missing_field ENERGY.Power.1")
	wantFramed[reading](t, power, `{"ENERGY":{"Power":12}}`, "wrong_type ENERGY.Power")
	wantFramed[reading](t, valueAt("a.01"), `{"a":[1,2]}`, "wrong_type a")
	wantFramed[reading](t, valueAt("a.10.v"), `{"a":[0,1,2,3,4,5,6,7,8,9,{"v":3}]}`, "{3}")
	wantFramed[one[[2]int8]](t, InputSpec{Key: "value.1", Time: "at.0", Keep: []string{"tags.1", "tags.5"}},
		`{"value":[3,4],"at":[1700000000],"tags":["a",["b"]]}`, `4{[3 4]}@1700000000 ["b"]`)

	power.Format = MsgPack
	wantValue(t, power, pack(dict{"ENERGY": dict{"Power": map[int]int{1: 40}}}), reading{40})
}

func TestARecordMayBeAnArray(t *testing.T) {
	const a, b, c = `[17,"te",[4,0.5]]`, `[18,2,[4,1.5]]`, `[19,3,[4,2.5]]`
	spec := valueAt("2.1")
	spec.Key = "0"
	wantFramed[reading](t, spec, a, "17{0.5}")
	wantFramed[reading](t, spec, a+"\n"+b+"\n"+c, "17{0.5}", "18{1.5}", "19{2.5}")
	wantFramed[reading](t, spec, "["+a+","+b+","+c+"]\n"+a, "17{0.5}", "18{1.5}", "19{2.5}", "17{0.5}")
	wantFramed[reading](t, spec, "["+a+`,null,[17,"hb"]]`, "17{0.5}", "wrong_type", "missing_field 2.1")
	wantFramed[reading](t, spec, `[{"0":"k","2":[0,1]},5]`, "k{1}", "wrong_type")
	wantFramed[reading](t, spec, `[]`)
	// As one record, this batch of bad ones would have the value 3.
	wantFramed[reading](t, valueAt("2.1"), `[[1,1],[2,2],[3,3]]`, "missing_field 2.1", "missing_field 2.1", "missing_field 2.1")
	wantFramed[reading](t, valueAt("0"), `[21.5,21.7]`, "{21.5}")
	wantFramed[reading](t, valueAt("0.1"), `[[4,0.5],17]`, "{0.5}")
	wantFramed[reading](t, valueAt("1.v"), `[{"v":1},{"v":2}]`, "{2}")
	wantFramed[reading](t, valueAt("1.v"), `[{"1":{"v":1}},{"1":{"v":2}}]`, "{1}", "{2}")
	wantFramed[reading](t, valueAt("1.0"), `[[[1,2],[3,4]],[[5,6],[7,8]]]`, "{3}", "{7}")

	if got := drain[reading](decoderOf[reading](valueAt("1.0")), []byte(`[[1,2],[3,4]]`)); len(got) != 2 || !strings.Contains(got[0].err.Cause(), "read as a batch") {
		t.Errorf("got %+v, want two errors that state the rule", got)
	}
	d := decoderOf[reading](spec)
	if got, want := describeAll[reading](d, []byte(a+"\n[18,\"te\" [4,1]]\n"+b+c), 0), []string{"17{0.5}", "malformed", "18{1.5}", "19{2.5}"}; !slices.Equal(got, want) {
		t.Errorf("a broken line gave %q, want %q", got, want)
	}
	if describeAll[reading](d, []byte(a), 0); d.Batched() {
		t.Error("a request of one record would be answered with an array")
	}
}

func TestARecordOfArraysAloneDoesNotBecomeDefaults(t *testing.T) {
	type optional struct {
		Value float64 `json:"value" ring:"default=-1"`
	}
	for _, c := range []struct{ path, payload, want string }{
		{"2.1", `[[1,2],[3,4],[5,6]]`, "missing_field missing_field missing_field"},
		{"0.2.0", `[[[1,2],[3,4],[5,6]],[[7,8]]]`, "missing_field missing_field"},
		{"0.2.0", `[[[[1,2],[3,4],[5,6]],[[7,8]]]]`, "{5}"},
		{"2.1", `[[17,"te",[4,null]],[17,"te",[4,2]]]`, "{-1} {2}"},
		{"2.1", `[17,"hb"]`, "{-1}"},
	} {
		spec := valueAt(c.path)
		for _, spec.Format = range Carriers() {
			if got := strings.Join(describeAll[optional](decoderOf[optional](spec), inFormat(spec.Format, c.payload), 0), " "); got != c.want {
				t.Errorf("%s in %s gave %s, want %s", c.payload, spec.Format, got, c.want)
			}
		}
	}
}

func TestAnIndexIsAMembersNameOnAnOutput(t *testing.T) {
	spec := valueAt("p.1")
	got := encode(t, encoderOf[reading](OutputSpec{Fields: spec.Fields}), &reading{2}, nil)
	if string(got) != `{"p":{"1":2}}` {
		t.Errorf("got %s", got)
	}
	wantValue(t, spec, string(got), reading{2})
}
