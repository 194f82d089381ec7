package conformance

import (
	"bytes"
	_ "embed"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/present"
)

//go:embed testdata/present/present.go
var presentSource []byte

func TestAnAbsentFieldPassesAsOnTheWire(t *testing.T) {
	published := compileIn(t, "present.go", presentSource, lang.Stateless((*present.Source).OnPublished)).Inputs[0].Record
	echo, g := compileIn(t, "present.go", presentSource, lang.Stateless((*present.Echo).OnDeclared)), &executor.Graph{}
	Add(t, g, echo, nil, Link{Port: "declared", Ring: Source(g, published)})

	var inputs []Input
	for set := range 1 << 7 {
		has := func(bit int) bool { return set>>bit&1 != 0 }
		p := present.Published{Needed: 1, Marked: 2, Defaulted: 3, List: [3]int32{4, 5, 6}, HasNeeded: has(0), HasMarked: has(1), HasDefaulted: has(2), HasList: has(3)}
		p.Rows[0].Value, p.Rows[0].Has, p.Rows[1].Value, p.Rows[1].Has = 7, has(4), 8, has(5)
		if has(6) {
			p.Marked = 0.5 // no integer, which matters only if it is present
		}
		inputs = append(inputs, Input{Record: Bytes(p)})
	}
	outputs, codes := agreeWithGo(t, g, inputs), map[string]int{}
	for i, got := range outputs {
		want, code := throughTheWire(t, published, echo.Inputs[0].Record, inputs[i].Record)
		if codes[code]++; !bytes.Equal(got.Record, want) || (code == "") != (got.Fault == "") {
			t.Fatalf("record %d gave %x %s\nwant %x %s", i, got.Record, got.Fault, want, code)
		}
	}
	if codes[""] != 48 || !strings.HasPrefix(outputs[0].Fault, `missing_field: kernel present: field "Needed" is missing`) {
		t.Errorf("the outcomes are %v, and the first is %q", codes, outputs[0].Fault)
	}
}
