package admin

import (
	"math"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestATrailingGoesThroughExportAndImport(t *testing.T) {
	var want ring.Trailing
	for i := range 1000 {
		want.Add(ring.Time(i)*3e6, ring.Second, 1/float64(i))
	}
	p := planOf(t, "Recent ring.Trailing", "")
	k := snapshot.Empty(p.Stages[0].Graph).Kernel("k")
	copy(k.Add([]byte("card"), math.MaxInt64).State(), conformance.Bytes(want))
	f, err := ReadFile(p, "f", strings.NewReader(linesOf(k)))
	must(t, err)
	var got ring.Trailing
	for e := range f.kernels["k"].Live(0) {
		got = conformance.As[ring.Trailing](e.State())
	}
	if got != want {
		t.Errorf("wrote %sand read %s", linesOf(k), linesOf(f.kernels["k"].Kernel))
	}
}
