package codec

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// stamped declares its time, which it does not require.
type stamped[T any] struct {
	Name  ring.Text `json:"name,omitzero"`
	At    T         `json:"at,omitempty"`
	Value float64   `json:"value"`
}

type enveloped struct {
	Value float64            `json:"value"`
	Meta  stamped[ring.Time] `json:"meta,omitzero"`
}

// timesOf returns each record's event time or error. It checks that decoding ahead, wholly or in part, gives the same.
func timesOf(t *testing.T, spec InputSpec, view *schema.Type, payload string) string {
	t.Helper()
	spec.Views = []View{{Type: view}}
	d, slots := must(NewInput(spec)).NewDecoder(), [][]byte{make([]byte, view.Size)}
	var runs []string
	for _, ahead := range []int{0, 1, 1 << 20} {
		var got []string
		d.Reset([]byte(payload))
		for d.DecodeAhead(ahead); d.More(); {
			if err := d.Next(slots); err != nil {
				got = append(got, string(err.Code)+" "+err.Field)
				continue
			}
			clear(slots[0]) // the caller may reuse its slot at once
			got = append(got, string(d.Key())+time.Unix(0, int64(d.Time())).UTC().Format("@05.999"))
		}
		runs = append(runs, strings.Join(got, ", "))
	}
	if len(slices.Compact(slices.Clone(runs))) > 1 {
		t.Errorf("decoding ahead changes the results: %q", runs)
	}
	return runs[0]
}

func TestEventTimeIsTheSameWhetherOrNotAKernelDeclaresIt(t *testing.T) {
	const payload = `{"value":1,"at":1714557601} {"AT":"1714557602250","value":1} {"value":1} {"value":1,"at":null}
		{"value":1,"at":9999999999} {"value":1,"at":true} {"value":1,"at":1714557603}`
	const want = "@01, @02.25, missing_field at, missing_field at, out_of_range at, wrong_type at, @03"
	var packed []byte
	for record := range strings.FieldsSeq(payload) {
		packed, _ = new(Encoder).jsonToMsgPack(packed, []byte(record), 0)
	}
	for _, view := range []*schema.Type{typeOf[reading](), typeOf[stamped[ring.Time]](), typeOf[stamped[int64]](), typeOf[stamped[float64]]()} {
		for format, payload := range map[Format]string{JSON: payload, MsgPack: string(packed)} {
			if got := timesOf(t, InputSpec{Format: format, Time: "at"}, view, payload); got != want {
				t.Errorf("%s in %s gives %s", view, format, got)
			}
		}
	}
}

func TestEventTimeInEachPlaceAndForm(t *testing.T) {
	const nested = `{"value":1,"meta":{"value":2,"at":"2024-05-01T12:00:07.5+02:00"}} {"value":1,"meta":{"value":2}} {"value":1}`
	const nestedTimes = "@07.5, missing_field meta.at, missing_field meta"
	name := must(schema.Parse(schema.Scalar(schema.Text), strings.Repeat("k", ring.MaxText)))
	rawTime, rawUnix := &stamped[ring.Time]{At: 3e9, Value: 1}, &stamped[uint32]{At: 1714557604}
	copy(bytesOf(rawTime), name)
	for i, c := range []struct {
		spec          InputSpec
		view          *schema.Type
		payload, want string
	}{
		{InputSpec{Time: "meta.at"}, typeOf[reading](), nested, nestedTimes + ".at"},
		{InputSpec{Time: "meta.at"}, typeOf[enveloped](), nested, nestedTimes},
		{InputSpec{Time: "at", Fields: map[string]string{"at": "meta.at"}}, typeOf[stamped[ring.Time]](), nested, nestedTimes + ".at"},
		{InputSpec{Time: "at", Key: "id", Keep: []string{"at"}}, typeOf[reading](), `{"at":1714557601.5,"id":"a","value":1}`, "a@01.5"},
		{InputSpec{Time: "at"}, typeOf[reading](), `21.5`, "wrong_type "},
		{InputSpec{Format: MsgPack, Time: "at"}, typeOf[reading](), pack(dict{"value": 1, "at": time.Unix(2, 5e8)}, dict{"value": 1, "at": 1714557603.25}), "@02.5, @03.25"},
		{InputSpec{Format: Raw, Time: "at", Key: "name"}, typeOf[stamped[ring.Time]](), string(bytesOf(rawTime)), string(name[1:]) + "@03"},
		{InputSpec{Format: Raw, Time: "at"}, typeOf[stamped[uint32]](), string(bytes.Repeat(bytesOf(rawUnix), 2)), "@04, @04"},
	} {
		if got := timesOf(t, c.spec, c.view, c.payload); got != c.want {
			t.Errorf("case %d gives %q, want %q", i, got, c.want)
		}
	}
}

func TestADeclaredEventTimeIsParsedOnce(t *testing.T) {
	for _, view := range []*schema.Type{typeOf[stamped[ring.Time]](), typeOf[stamped[int64]]()} {
		root := must(NewInput(InputSpec{Views: []View{{Type: view}}, Time: "at"})).root
		if targets := root.members[root.find([]byte("at"))].targets; len(targets) != 1 {
			t.Errorf("%s has %d targets for its time", view, len(targets))
		}
	}
}

func TestAFieldThatCannotBeAnEventTimeIsRefused(t *testing.T) {
	for _, view := range []*schema.Type{typeOf[stamped[bool]](), typeOf[stamped[ring.Duration]](), typeOf[stamped[[2]int64]]()} {
		for _, format := range []Format{JSON, Raw} {
			_, err := NewInput(InputSpec{Format: format, Views: []View{{Type: view}}, Time: "at"})
			if !strings.Contains(fmt.Sprint(err), `but field "at" is declared as`) {
				t.Errorf("%s in %s gives %v", view, format, err)
			}
		}
	}
}

func TestEveryDateIsReadAsPackageTimeReadsIt(t *testing.T) {
	for _, year := range []int{0, 1, 1677, 1700, 1900, 1969, 1970, 2000, 2023, 2024, 2100, 2262, 9999} {
		for date := range 12 * 31 {
			text := fmt.Sprintf("%04d-%02d-%02dT23:59:59Z", year, 1+date/31, 1+date%31)
			want, err := time.Parse(time.RFC3339, text)
			if got, ok := parseTime([]byte(text)); ok != (err == nil) || ok && got.seconds != want.Unix() {
				t.Fatalf("%s gives %v, %v", text, got, ok)
			}
		}
	}
}

// BenchmarkEventTime reads 100 records whose time is unused, undeclared or declared.
func BenchmarkEventTime(b *testing.B) {
	for form, at := range map[string]string{"unix": "1714557600250", "rfc3339": `"2024-05-01T12:00:00.250Z"`} {
		payload := bytes.Repeat([]byte(`{"at":`+at+`,"value":21.125}`), 100)
		for name, d := range map[string]*Decoder{
			"unused": decoderOf[reading](asJSON), "undeclared": decoderOf[reading](InputSpec{Time: "at"}), "declared": decoderOf[struct {
				At    ring.Time `json:"at"`
				Value float64   `json:"value"`
			}](InputSpec{Time: "at"}),
		} {
			b.Run(form+"/"+name, func(b *testing.B) {
				slots := [][]byte{make([]byte, 16)}
				for b.Loop() {
					for d.Reset(payload); d.More(); {
						if err := d.Next(slots); err != nil {
							b.Fatal(err)
						}
					}
				}
			})
		}
	}
}
