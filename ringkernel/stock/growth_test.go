package stock_test

import (
	"strconv"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func TestWithNoMaxKeysATableOutgrowsItsReservedKeys(t *testing.T) {
	conformance.SkipIfShort(t)
	onEachBackend(t, func(t tester) {
		for kernel, keys := range map[string]int{"gaussian": 4000, "ewma": 1<<20 + 100} {
			inputs := make([]message[stock.Value], keys)
			for i := range inputs {
				inputs[i] = message[stock.Value]{strconv.Itoa(i), epoch, stock.Value{Value: 1}}
			}
			for i, r := range run[stock.Value](t, "use: "+kernel, inputs) {
				if r.fault != "" || len(r.outputs) != 1 {
					t.Fatalf("key %d of %s gave %+v", i+1, kernel, r)
				}
			}
		}
	})
}
