package lang

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

var bookMethods = []Method{Tick((*Book).Tick), Stateful((*Book).OnFill), Stateful((*Book).OnLimitOrder)}

func TestCompiledHandlersRunInPortOrder(t *testing.T) {
	k, err := Compile("book", "k.go", fixture, bookMethods...)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "names", []string{k.Name, k.File.Kernel("Book").Name}, []string{"book", "Book"})
	book := k.Compiled.New()
	(*Book)(book).Depth = 3
	var c ring.Context
	var s account
	in := &order{Used: 1, Prices: [3]price{5}}
	k.Compiled.Handlers[0](book, &c, unsafe.Pointer(&s), unsafe.Pointer(in))
	k.Compiled.Handlers[1](book, &c, unsafe.Pointer(&s), unsafe.Pointer(&fill{Total: 1}))
	equal(t, "total", s.total, 14)
	k.Compiled.Tick(book, &c, unsafe.Pointer(&s), nil)
	equal(t, "total after a tick", s.total, -1)
	equal(t, "allocations", testing.AllocsPerRun(10, func() { k.Compiled.Handlers[0](book, &c, unsafe.Pointer(&s), unsafe.Pointer(in)) }), 0)
}

func TestAStatelessHandler(t *testing.T) {
	k, err := Compile("double", "k.go", fixture, Stateless((*Double).OnFill))
	if err != nil {
		t.Fatal(err)
	}
	in := fill{Total: 4}
	k.Compiled.Handlers[0](k.Compiled.New(), nil, nil, unsafe.Pointer(&in))
	equal(t, "total", in.Total, 8)
	equal(t, "has a Tick", k.Compiled.Tick != nil, false)
}

func TestWrongHandlers(t *testing.T) {
	with := func(extra Method) []Method { return append(slices.Clone(bookMethods), extra) }
	for want, methods := range map[string][]Method{
		"no handlers": nil,
		"OnLimitOrder is missing; give Stateful((*Book).OnLimitOrder)": bookMethods[:2],
		"Tick is missing":                           bookMethods[1:],
		"give Tick((*Book).Tick)":                   append(slices.Clone(bookMethods[1:]), Stateless((*Book).Tick)),
		"give Stateless((*Double).OnFill)":          {Tick((*Double).OnFill)},
		"OnFill is given twice":                     with(bookMethods[1]),
		"close is not a handler of Book":            with(Tick((*Book).close)),
		"of lang.Double, not of lang.Book":          with(Stateless((*Double).OnFill)),
		"handler 4 is not a method expression":      with(Tick(func(*Book, *ring.Context, *account) {})),
		"handler 1 is not a method expression":      {{}},
		"the source has no //ring:kernel type lost": {Stateless((*lost).OnFill)},
	} {
		if _, err := Compile("book", "k.go", fixture, methods...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type lost struct{}

func (*lost) OnFill(*ring.Context, *fill) {}

func TestAStaleSource(t *testing.T) {
	for _, test := range []struct{ old, edited, where string }{
		{"Note   int16", "Note   uint16", "lang.order.Note"},
		{"Note   int16", "Memo   int16", "lang.order.Note"},
		{"type price float32", "type price int32", "lang.order.Prices[]"},
		{"[3]price", "[30]price", "lang.order"},
		{"Time   ring.Time", "Time   int64", "lang.order.Time"},
		{"default=30s", "default=31s", "lang.Book.QuietFor"},
		{"Totals    ring.Out[fill]", "Totals    ring.Out[order]", "lang.Book.Totals"},
		{"total float64 }", "total, more float64 }", "lang.account"},
		{"float32", "float64", "lang.Book.PriceGrid"},
	} {
		src := bytes.ReplaceAll(fixture, []byte(test.old), []byte(test.edited))
		if _, err := Compile("book", "k.go", src, bookMethods...); err == nil || !strings.Contains(err.Error(), "disagree on "+test.where+";") {
			t.Errorf("%s: got %v, want %s named", test.edited, err, test.where)
		}
	}
}
