package codec

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func TestWhatEarlierRulesReadOtherwise(t *testing.T) {
	check := func(view *schema.Type, spec InputSpec, same, other string) {
		t.Helper()
		spec.Views = []View{{Type: view}}
		in := must(NewInput(spec))
		for want, payloads := range map[bool]string{false: same, true: other} {
			for payload := range strings.FieldsSeq(payloads) {
				if in.ReadsOtherwise([]byte(payload)) != want {
					t.Errorf("for %s it is not %v", payload, want)
				}
			}
		}
	}
	check(typeOf[rich](), InputSpec{},
		`{"ON":true,"at":1714557600.5} {"on":2} {"on":true,"at":"2024-07-01T09:30:00Z","name":"NaN"} {"on":true,"at":"2024-07-01"} broken`,
		`{"on":1} {"on":"off"} {"on":true,"at":19754} {"on":true,"at":"2024-07-01T09:30:00"} {"on":true,"at":"2024-07-01T09:30Z"}
		{"on":true,"at":"0001-01-01T00:00:00Z"} {"on":true}{"on":true,"x":NaN} {"on":true,"points":[{"x":1,"Y":1},{"x":1}]}`)
	check(typeOf[one[bool]](), InputSpec{}, "true", "ON")
	check(typeOf[reading](), InputSpec{Key: "id"}, `{"value":1,"id":"a"}`, `{"value":1,"id":"`+strings.Repeat("k", 64)+`"}`)
	check(typeOf[reading](), InputSpec{Fields: map[string]string{"value": "a.1"}}, "", `{"a":[1,2]}`)
	check(featureRecord(schema.Float32, "a", "b"), InputSpec{Keep: []string{"id"}}, `{"a":NaN,"unused":NaN}`, `{"a":Infinity} {"a":1,"id":[NaN]}`)
}
