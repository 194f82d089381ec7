package codec

import (
	"bytes"
	"encoding/json"
	"iter"
	"strings"
	"testing"
)

// Every number inside this record is at least 700.
const nested = `{"value":1,"note":"a } \" 701","history":[702,703,704],"last":{"value":705},` +
	`"rows":[[706,707],[708]],"parts":[{"value":709},{"value":710,"of":[{"value":711}]},{"value":712}],"text":["713","714"]}`

// corruptions gives text cut short, and with each byte left out, replaced, or put after something else.
func corruptions(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(text) {
			head := text[:i]
			all := []string{head, head + text[i+1:]}
			for _, junk := range []string{"{", "}", "[", "]", `"`, ",", ":", `\`, "\n", "NaN"} {
				all = append(all, head+junk+text[i:], head+junk+text[i+1:])
			}
			for _, corrupt := range all {
				if !yield(corrupt) {
					return
				}
			}
		}
	}
}

func TestNoCorruptionMakesARecordOfAnothersInsides(t *testing.T) {
	layouts := []string{"{\n" + strings.NewReplacer(":{", ":\n{", "[{", "[\n{", ",{", ",\n{", "}]", "}\n]").Replace(nested[1:])}
	for _, indent := range []string{"", "  "} {
		var text bytes.Buffer
		layouts = append(layouts, must(&text, json.Indent(&text, []byte(nested), "", indent)).String())
	}
	if testing.Short() {
		layouts = layouts[:1]
	}
	d, failures := decoderOf[one[int64]](asJSON), 0
	for _, layout := range layouts {
		for corrupt := range corruptions(layout) {
			for _, payload := range []string{corrupt, corrupt + "\n" + layout, "[" + layout + ",\n" + corrupt + "]"} {
				if json.Valid([]byte(payload)) {
					continue
				}
				for _, r := range drain[one[int64]](d, []byte(payload)) {
					if r.err == nil && r.value.Value >= 700 {
						t.Errorf("%q gave the record %q", payload, r.record)
						if failures++; failures == 8 {
							return
						}
					}
				}
			}
		}
	}
}

func TestALineCutAnywhereSparesTheOthers(t *testing.T) {
	for i := 1; i < len(nested); i++ {
		cut := strings.TrimSpace(nested[:i])
		payload := strings.Join([]string{cut, nested, cut, cut, `{"value":2}`, `{"value":3}`}, "\n")
		if got, want := outcomes(asJSON, payload), strings.ReplaceAll("<C> 1 <C> <C> 2 3", "C", cut); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
