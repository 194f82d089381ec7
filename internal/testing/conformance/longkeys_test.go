package conformance

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/lookups"
	"github.com/ringbus/ringbus/ringkernel/ring"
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

func TestLongKeysAreSweptOnlyIfSomeHaveNoEntry(t *testing.T) {
	var inputs []Input
	for i := range 30_000 {
		inputs = append(inputs, at(ring.Time(1+i/100), fmt.Sprintf("%072d", i), flow.Event{}))
	}
	for _, ttl := range []time.Duration{0, 10 * time.Millisecond} {
		g := folding(t, len(inputs), ttl)
		for _, backend := range Backends(t) {
			p, stop := Start(t, backend, g)
			if _, err := Drive(p, g, inputs, 0); err != nil {
				t.Fatal(err)
			}
			if due := p.Inlet.KeySweepDue(); due != (ttl > 0) {
				t.Errorf("%s, with a ttl of %v: a sweep is due: %t", backend.Name(), ttl, due)
			}
			before, err := p.Save(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			p.Inlet.SweepKeys(t.Context())
			if during, err := p.Save(t.Context()); err != nil || !reflect.DeepEqual(before, during) {
				t.Errorf("%s saves other keys during a sweep: %v", backend.Name(), err)
			}
			stop()
		}
	}
}
