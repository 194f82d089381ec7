package admin

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// planOf returns a durable pipeline whose kernel k has a state with some fields, and some more settings.
func planOf(t testing.TB, fields, settings string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse("p.yaml", fmt.Appendf(nil, `name: p
durable: true
topics:
  in: {subject: "in.{key}"}
kernels:
  k: {use: "./k.go:K", subscribes: [in], %s}
`, settings), plan.Options{FS: fstest.MapFS{"k.go": {Data: fmt.Appendf(nil, `package p
import "github.com/ringbus/ringbus/ringkernel/ring"
type In struct{ V int }
type state struct{ %s }
//ring:kernel
type K struct{}
func (k *K) OnIn(c *ring.Context, s *state, in *In) {}`, fields)}}})
	must(t, err)
	return p
}

func linesOf(k *snapshot.Kernel) string {
	var text []byte
	for e := range k.Live(math.MinInt64) {
		text = append(appendLine(text, k, e, &SnapshotInfo{AsOf: 7}), '\n')
	}
	return string(text)
}

const everyKind = `B bool; I8 int8; I16 int16; I32 int32; I64 int64; U8 uint8; U16 uint16; U32 uint32; U64 uint64
	F32 float32; F64 float64; At ring.Time; For ring.Duration; Name ring.Text; points [2]struct{ X int8; Y float64 }`

var edges = []uint64{
	0, 1 << 63, 1<<63 - 1, 1<<64 - 1, 1 << 53, 1<<53 + 1, 1 << 31, 0x7f800000, 0x7f800001, 0xffc00000, plainNaN32, plainNaN64,
	math.Float64bits(math.Inf(1)), math.Float64bits(math.Inf(-1)), 0xfff8 << 48,
}

func drawText(t *rapid.T) []byte {
	return rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 0, ring.MaxText), rapid.Map(rapid.StringN(0, -1, ring.MaxText), func(s string) []byte { return []byte(s) })).Draw(t, "text")
}

func drawValue(t *rapid.T, l *snapshot.Layout, dst []byte) {
	switch l.SchemaKind() {
	case schema.Struct:
		for _, f := range l.Fields {
			drawValue(t, f.Layout, dst[f.Offset:])
		}
	case schema.Array:
		for i := range l.Len {
			drawValue(t, l.Elem, dst[i*l.Elem.Size:])
		}
	case schema.Text:
		dst[0] = byte(copy(dst[1:], drawText(t)))
	case schema.Bool:
		dst[0] = rapid.ByteMax(1).Draw(t, "bool")
	default:
		bits := rapid.OneOf(rapid.Uint64(), rapid.SampledFrom(edges)).Draw(t, "bits")
		for i := range l.Size {
			dst[i] = byte(bits >> (8 * i))
		}
	}
}

func TestEveryBitComesBack(t *testing.T) {
	p := planOf(t, everyKind, "")
	rapid.Check(t, func(t *rapid.T) {
		k := snapshot.Empty(p.Stages[0].Graph).Kernel("k")
		drawValue(t, k.Layout, k.Add(rapid.OneOf(rapid.Just(drawText(t)), rapid.SliceOfN(rapid.Byte(), ring.MaxText, ring.MaxKey)).Draw(t, "key"), ring.Time(rapid.Int64Min(math.MinInt64+1).Draw(t, "expires"))).State())
		f, err := ReadFile(p, "f", strings.NewReader(linesOf(k)))
		must(t, err)
		if got := f.kernels["k"]; !bytes.Equal(got.State.Entries, k.State.Entries) {
			t.Fatalf("wrote %sand read %s", linesOf(k), linesOf(got.Kernel))
		}
	})
}

const sample = `{"kernel":"k","key":"ä","state":{"N":"9007199254740993","F":["NaN","-Inf",-0,"NaN(fff8000000000000)"],"At":"2025-01-31T09:30:00Z"},"as_of":7}
{"kernel":"k","key":{"base64":"/w=="},"state":{"N":-9007199254740991,"F":[0.1,1e+300,0,0],"At":"1970-01-01T00:00:00Z"},"expires":"2030-01-01T00:00:00.5Z","as_of":7}
`

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	p := planOf(t, "N int64; F [4]float64; At ring.Time", "")
	windows := "\r\n" + strings.ReplaceAll(sample, "\n", " \r\n\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	for name, text := range map[string]string{
		"as exported": sample, "no last newline": strings.TrimSpace(sample), "Notepad": "\ufeff" + windows, "PowerShell": utf16,
		"joined": strings.Replace(sample, "\n", "\n\ufeff", 1),
	} {
		f, err := ReadFile(p, name, strings.NewReader(text))
		must(t, err)
		if diff := cmp.Diff(sample, linesOf(f.kernels["k"].Kernel)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestEachMistakeIsNamedWithItsLine(t *testing.T) {
	p := planOf(t, "Count int8; A [2]float32; Name ring.Text", "max_keys: 3")
	const start = `{"kernel":"k","key":"b","state":`
	for line, want := range map[string]string{
		start + `{"Count":128}}`:                              "kernel k: state.Count, of type int8: 128 does not fit",
		start + `{"Count":1.5}}`:                              "not a whole number",
		start + `{"Count":null}}`:                             "not null",
		start + `{"Count":1,"Count":2}}`:                      `state has "Count" twice`,
		start + `{"count":1}}`:                                "did you mean Count?",
		start + `{"Gone":1}}`:                                 `no field "Gone" in this code; remove it`,
		start + `{"A":[1]}}`:                                  "must have 2 elements, not 1",
		start + `{"A":[1,2,[3]]}}`:                            "must have 2 elements, not 3",
		start + `{"A":[1,1e39]}}`:                             "does not fit float32",
		start + `{"A":[1,"NaN(1)"]}}`:                         "is not a number",
		start + `{"Name":{"base64":"?"}}}`:                    "valid base64",
		start + `{"Name":"` + strings.Repeat("x", 64) + `"}}`: "state.Name has 64 bytes",
		start + `{},"expires":5}`:                             "not an RFC 3339 time",
		start + `{},"expire":5}`:                              "did you mean expires?",
		start + `{}} {}`:                                      "not JSON",
		`{`:                                                   "jq -c",
		`[]`:                                                  "must be an object, not an array",
		"\"\xe4\"":                                            "not UTF-8",
		`{"kernel":"k","key":"b"}`:                            `has no "state"`,
		`{"kernel":"k","key":7,"state":{}}`:                   "key must be a string",
		`{"kernel":"k","key":"a","state":{}}`:                 `the key "a" on line 1 too`,
		`{"kernel":"gone","key":"a","state":{}}`:              `no kernel "gone"`,
	} {
		_, err := ReadFile(p, "f", strings.NewReader(`{"state":{},"key":"a","kernel":"k"}`+"\n\n"+line))
		if err == nil || !strings.HasPrefix(err.Error(), "f:3:1: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q on line 3", line, err, want)
		}
	}
	var text strings.Builder
	for i := range 5 {
		fmt.Fprintf(&text, `{"kernel":"k","key":"%d","state":{"Gone":0}}`+"\n", i)
	}
	_, err := ReadFile(p, "f", strings.NewReader(text.String()))
	if diff := cmp.Diff(`f:1:1: kernel k: state has no field "Gone" in this code; remove it, or give it its new name (on 3 lines)
f:4:1: kernel k gets more keys in partition 0 than its max_keys, 3; raise that (on 2 lines)`, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func FuzzLine(f *testing.F) {
	p := planOf(f, "N int64; F [4]float64; At ring.Time", "")
	for line := range strings.Lines(sample + `{ "key" : "\"\\", "state" : {"F":[1,2,3,4,{"a":[]}]} , "kernel":"\u006b"}`) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if file, err := ReadFile(p, "f", strings.NewReader(line)); err == nil && !file.Empty() {
			written := linesOf(file.kernels["k"].Kernel)
			again, err := ReadFile(p, "f", strings.NewReader(written))
			must(t, err)
			if !again.Empty() && linesOf(again.kernels["k"].Kernel) != written {
				t.Errorf("%s does not come back", written)
			}
		}
	})
}
