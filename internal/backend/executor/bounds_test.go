package executor

import (
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

func definition(state *schema.Type, outputs ...lang.Output) *lang.Kernel {
	k := new(lang.Kernel)
	k.State, k.Outputs = state, outputs
	return k
}

// chain is kernels in a row, with rings that ask for one slot. Each kernel emits so many for a message.
func chain(emits ...int) *Graph {
	word := schema.Scalar(schema.Uint64)
	g := &Graph{Rings: []Ring{{Record: word, Capacity: 1}}}
	for i, most := range emits {
		g.Rings = append(g.Rings, Ring{Record: word, Capacity: 1})
		g.Kernels = append(g.Kernels, Kernel{
			Name: string(rune('a' + i)), Inputs: []Input{{Ring: i}}, Outputs: []int{i + 1}, Params: make([]byte, 4),
			Def: definition(word, lang.Output{Record: word, MaxEmits: most}),
		})
	}
	return g
}

func TestEveryRingHoldsOneOriginsWorstCase(t *testing.T) {
	g := chain(3, 5, 2)
	g.Kernels[2].Tick, g.Kernels[2].MaxKeys = time.Second, 100
	l, err := NewLayout(g)
	if err != nil {
		t.Fatal(err)
	}
	for ring, want := range map[int]uint32{0: 1, 1: 4, 2: 16, 3: 256} { // 1, 3, 15 and (15+100)*2, rounded up
		if got := l.Rings[ring].Mask + 1; got != want {
			t.Errorf("ring %d has %d slots, want %d", ring, got, want)
		}
	}
}

func TestABurstThatNoRingCouldHoldNamesItsKernel(t *testing.T) {
	if _, err := chain(4096, 4096).Footprint(); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	for _, emits := range []int{4097, 1 << 62} {
		if _, err := chain(4096, emits).Footprint(); err == nil || !strings.Contains(err.Error(), "at kernel b") {
			t.Errorf("%d emits gave %v", emits, err)
		}
	}
}

func TestTheDefaultKeyBoundFollowsTheState(t *testing.T) {
	for stateBytes, want := range map[int]int{8: 1 << 20, 4096 - 72: 65536, 4 << 20: 1024} {
		k := Kernel{Def: definition(&schema.Type{Size: stateBytes})}
		if got := k.KeyBound(); got != want {
			t.Errorf("a state of %d bytes gives %d keys, want %d", stateBytes, got, want)
		}
	}
}
