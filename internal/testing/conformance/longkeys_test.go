package conformance

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/lookups"
)

func TestNoHandlerOrLookupGetsALongKey(t *testing.T) {
	fitting, long := strings.Repeat("k", 63), strings.Repeat("k", 64)
	g := lookupStage(t, 2, shape{})
	outputs := agreeWithGo(t, g, []Input{
		change(shopRing, fitting, lookups.Shop{Tier: 1}, false),
		change(shopRing, long, lookups.Shop{Tier: 2}, false), change(shopRing, long, lookups.Shop{}, true), // each feeds two lookups
		payment(long, fitting, 1), payment(fitting, fitting, 1),
	})
	var updates, calls int
	for _, o := range outputs {
		switch {
		case o.Fault == "":
		case o.Key == long && strings.Contains(o.Fault, "the keys of lookup shops have at most 63 bytes"):
			updates++
		case o.Key == long && strings.Contains(o.Fault, "c.Key() at lookups.go:"):
			calls++
		default:
			t.Errorf("got %+v", o)
		}
	}
	if got := enriched(g, outputs); updates != 4 || calls != 2 || !strings.HasSuffix(got, "!bad_key true:1/0/0") {
		t.Errorf("%d updates and %d calls failed: %s", updates, calls, got)
	}
}
