package lang

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/record/schema"
)

//go:embed fixture_test.go
var fixture []byte

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestDescriptor(t *testing.T) {
	file := load(t, string(fixture))
	k, double := file.Kernel("Book"), file.Kernel("Double")
	var book Book
	equal(t, "reasons", file.Reasons, []string{"no prices", "negative"})
	equal(t, "doc", k.Doc, "Book sums orders.")
	equal(t, "threads", []int{k.Threads, double.Threads}, []int{128, 1})
	equal(t, "forgets", []bool{k.Forgets, double.Forgets}, []bool{true, false})
	equal(t, "ticks", []bool{k.Ticks, k.Tick != nil, double.Ticks, double.Tick != nil}, []bool{true, true, false, false})
	equal(t, "size", k.Size, int(unsafe.Sizeof(book)))
	equal(t, "state", k.State.Fields, []schema.Field{{GoName: "total", Type: schema.Scalar(schema.Float64)}})
	equal(t, "no state", double.State, nil)
	equal(t, "inputs", []string{k.Inputs[0].Name, k.Inputs[1].Name}, []string{"limit_order", "fill"})
	equal(t, "writes", []bool{k.Handlers[0].Writes, k.Handlers[1].Writes}, []bool{true, false})
	equal(t, "outputs", k.Outputs, []Output{
		{Name: "all_fills", Offset: int(unsafe.Offsetof(book.AllFills)), Record: k.Inputs[1].Record, MaxEmits: 7},
		{Name: "totals", Offset: int(unsafe.Offsetof(book.Totals)), Record: k.Inputs[1].Record, MaxEmits: 1},
	})
	equal(t, "tables", k.Tables, []Table{{Name: "price_grid", Offset: int(unsafe.Offsetof(book.PriceGrid)), Elem: schema.Float32, MaxCols: 5}})

	int32Type := schema.Scalar(schema.Int32)
	equal(t, "params", k.Params, []Param{
		{
			Field: schema.Field{GoName: "Depth", Name: "depth", Type: int32Type, Optional: true, Default: []byte{10, 0, 0, 0}},
			Doc:   "Depth is the number of levels.", Min: "1", Max: "64", MaxParam: "levels",
		},
		{Field: schema.Field{GoName: "MaxLevels", Name: "levels", Offset: 4, Type: int32Type}, Doc: "in all", MinParam: "depth"},
		{Field: schema.Field{
			GoName: "QuietFor", Name: "quiet_for", Offset: 8, Type: schema.Scalar(schema.Duration),
			Optional: true, Default: binary.LittleEndian.AppendUint64(nil, 30e9),
		}},
	})
}

func TestALayoutIsTheCompilers(t *testing.T) {
	var o order
	used := schema.Field{GoName: "Used", Offset: int(unsafe.Offsetof(o.Used)), Type: schema.Scalar(schema.Uint8)}
	prices := &schema.Type{Kind: schema.Array, Size: 12, Len: 3, Elem: &schema.Type{Kind: schema.Float32, Name: "price", Size: 4}}
	want := &schema.Type{Kind: schema.Struct, Name: "order", Size: int(unsafe.Sizeof(o)), Fields: []schema.Field{
		{GoName: "Buy", Name: "buy", Type: schema.Scalar(schema.Bool), Optional: true},
		{
			GoName: "Symbol", Name: "symbol", Offset: int(unsafe.Offsetof(o.Symbol)), Type: schema.Scalar(schema.Text),
			Optional: true, Default: append([]byte("\x04none"), make([]byte, 59)...),
		},
		{GoName: "Prices", Name: "prices", Offset: int(unsafe.Offsetof(o.Prices)), Type: prices, Count: &used},
		used,
		{GoName: "Time", Name: "Time", Offset: int(unsafe.Offsetof(o.Time)), Type: schema.Scalar(schema.Time)},
		{GoName: "Note", Offset: int(unsafe.Offsetof(o.Note)), Type: schema.Scalar(schema.Int16)},
		{GoName: "cached", Offset: int(unsafe.Offsetof(o.cached)), Type: schema.Scalar(schema.Int8)},
	}}
	equal(t, "order", load(t, string(fixture)).Kernel("Book").Inputs[0].Record, want)
}

func TestCheckBounds(t *testing.T) {
	k := load(t, string(fixture)).Kernel("Book")
	for _, test := range []struct {
		book Book
		want string
	}{
		{Book{Depth: 1, MaxLevels: 1}, ""},
		{Book{Depth: 64, MaxLevels: 100}, ""},
		{Book{Depth: -1, MaxLevels: 5}, "depth is -1, but must be at least 1;"},
		{Book{Depth: 65, MaxLevels: 100}, "depth is 65, but must be at most 64;"},
		{Book{Depth: 6, MaxLevels: 5}, "depth is 6, but must be at most levels, which is 5;levels is 5, but must be at least depth, which is 6;"},
	} {
		var got strings.Builder
		for i := range k.Params {
			if err := k.CheckBounds(&k.Params[i], unsafe.Slice((*byte)(unsafe.Pointer(&test.book)), k.Size)); err != nil {
				fmt.Fprint(&got, err, ";")
			}
		}
		equal(t, "errors", got.String(), test.want)
	}
}

func TestSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"X": "x", "OrderBook": "order_book", "HTTPStatus": "http_status", "UserID": "user_id", "UserIDs": "user_ids",
		"Level2Quote": "level2_quote", "Already_Split": "already_split", "DBUsage": "db_usage", "GrößeÄnderung": "größe_änderung",
	} {
		equal(t, name, snakeCase(name), want)
	}
}

func TestEmitInference(t *testing.T) {
	for body, want := range map[string]int{
		"E; E; k.Other.Emit(c, *in)":                                     2,
		"E; k.Out.EmitKey(c, c.Key(), *in)":                              2,
		"if in.B { E; E } else if !in.B { E; E; E } else { E }; E":       4,
		"if in.B { E; E; return }; E":                                    2,
		"if in.B { E; return }; E; E; E":                                 3,
		"E; E; return; E":                                                2,
		"k.two(c); in.B = k.two(c) && k.two(c)":                          6,
		"if x := k.two(c); x == k.two(c) { E }":                          5,
		"switch { case in.B: E; E; default: E; E; E }":                   3,
		"switch { case in.B: E; E; fallthrough; default: E; E; E }":      5,
		"switch { case in.B: E; E; if in.B { break }; return }; E":       3,
		"switch { case in.B: return }; E; E":                             2,
		"switch k.two(c) { case k.two(c): E }":                           5,
		"for in.B { if in.B { E; E; return } }; E":                       2,
		"for in.B { if in.B { E; E; break } }; E":                        3,
		"for k.two(c); in.B; {}; E":                                      3,
		"L: for { for { switch { case in.B: E; E; break L } } }; E":      3,
		"for range 3 { switch { case in.B: continue }; E; E; break }; E": 3,

		"for k.two(c) {}":                               0,
		"for ; in.B; k.two(c) {}":                       0,
		"for { switch { case in.B: E; break } }":        0,
		"for { switch { case in.B: E; continue } }":     0,
		"for in.B { for range 2 { E; break } }":         0,
		"for in.B { if in.B { E; continue }; return; }": 0,
	} {
		file, err := Load("k.go", []byte(header+`type In struct{ B bool }
//ring:kernel
type K struct{ Other, Out ring.Out[In] }
func (k *K) two(c *ring.Context) bool { k.Out.Emit(c, In{}); k.Out.Emit(c, In{}); return true }
func (k *K) OnOne(c *ring.Context, in *In) { k.Out.Emit(c, *in) }
func (k *K) OnIn(c *ring.Context, in *In) {`+regexp.MustCompile(`\bE\b`).ReplaceAllString(body, "k.Out.Emit(c, *in)")+"}"))
		switch {
		case want == 0 && (err == nil || !strings.Contains(err.Error(), "this loop emits on Out")):
			t.Errorf("%s: got %v, want the loop refused", body, err)
		case want > 0 && err != nil:
			t.Errorf("%s: %v", body, err)
		case want > 0:
			equal(t, body, file.Kernels[0].Outputs[1].MaxEmits, want)
		}
	}
}
