package rig

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/config"
)

func TestComparison(t *testing.T) {
	for _, c := range []struct {
		got, want string
		tolerance float64
		says      string
	}{
		{`{"ab":1,"b":2}`, `{"AB":1.0}`, 0, ""},
		{`{"a":1e21}`, `{"a":1000000000000000000000}`, 0, ""},
		{`9007199254740993`, `9007199254740992`, 0, "got 9007199254740993, want 9007199254740992"},
		{`0.30000000000000004`, `0.3`, 0, "got 0.30000000000000004, want 0.3; a tolerance of 1e-16 would allow it"},
		{`0.30000000000000004`, `0.3`, 1e-16, ""},
		{`20`, `21`, 1, ""},
		{`20.5`, `21`, 0.25, "got 20.5, want 21 ± 0.25"},
		{`1`, `1e999`, 1, "got 1, want 1e999 ± 1"},
		{`{"a":null}`, `{"a":0}`, 1, "a: got null, want 0"},
		{`{"a":{}}`, `{"a":null}`, 0, "a: got {}, want null"},
		{`{"a":"1"}`, `{"a":1}`, 0, `a: got "1", want 1`},
		{`{"a":false}`, `{"a":true}`, 0, "a: got false, want true"},
		{`{"mean":1}`, `{"maen":1,"z":null}`, 0, "maen: there is no such field; did you mean mean?|z: there is no such field"},
		{`{"a":[{"b":1},{"b":2}]}`, `{"a":[{"b":3}]}`, 0, "a: got a list of 2, want one of 1|a[0].b: got 1, want 3"},
		{`[{"a":1}]`, `{"a":1}`, 0, `got [{"a":1}], want {"a":1}`},
		{`"2025-01-01T00:00:00Z"`, `"2025-01-01T02:00:00.0+02:00"`, 0, ""},
		{`"2025-01-01T00:00:00Z"`, `"2025-01-01T00:00:01Z"`, 0, `got "2025-01-01T00:00:00Z", want "2025-01-01T00:00:01Z"`},
	} {
		got, _ := parseJSON([]byte(c.got))
		want, _ := parseJSON([]byte(c.want))
		comparison := comparison{tolerance: c.tolerance}
		comparison.compare("", got, want)
		if says := strings.Join(comparison.differences, "|"); says != c.says {
			t.Errorf("%s against %s says %q, want %q", c.got, c.want, says, c.says)
		}
	}
}

func TestYAMLBecomesTheJSONThatItLooksLike(t *testing.T) {
	for yaml, want := range map[string]string{
		`[1, -2.50, +3, .5, -.5, 5., 1E3, 1_000, 18446744073709551615]`: `[1,-2.50,3,0.5,-0.5,5,1E3,1000,18446744073709551615]`,
		`["1", '2.5', "true", "null", 007, 1.2.3, no, 30s]`:             `["1","2.5","true","null","007","1.2.3","no","30s"]`,
		`{z: True, a: null, m: ~, t: 2025-01-01T00:00:00Z}`:             `{"z":true,"a":null,"m":null,"t":"2025-01-01T00:00:00Z"}`,
		`{"a\"b": [{}, [], "Köln\n"]}`:                                  `{"a\"b":[{},[],"Köln\n"]}`,
	} {
		root, err := config.ParseNode("cases.yaml", []byte(yaml), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := new(suiteParser).jsonOf(root); got != want {
			t.Errorf("%s gives\n%s, want\n%s", yaml, got, want)
		}
	}
}

func TestAStructThatWouldMatchAnythingIsRefused(t *testing.T) {
	type hidden struct{ mean float64 }
	_, whole := Marshal(hidden{mean: 1}, false)
	_, part := Marshal(map[string][]*hidden{"a": {{mean: 1}}}, false)
	_, read := Unmarshal[hidden]([]byte(`{"mean":1}`))
	for _, err := range []error{whole, part, read} {
		if err == nil || !strings.HasPrefix(err.Error(), "rig.hidden has no exported field") {
			t.Errorf("got %v", err)
		}
	}
}
