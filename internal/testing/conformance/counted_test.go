package conformance

import (
	_ "embed"
	"math/rand/v2"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/counted"
)

//go:embed testdata/counted/counted.go
var countedSource []byte

// someParcel is as a decoder leaves one, with zeros beyond the counts. The tag moves the answer's count, at times out of range.
func someParcel(r *rand.Rand) (p counted.Parcel) {
	count := func(most int) int { return []int{0, 1, r.IntN(20), r.IntN(most), most - r.IntN(9), most}[r.IntN(6)] }
	p.ByteCount, p.Inner.Count, p.Tag = uint16(count(counted.Bytes)), int16(count(counted.Values)), uint8(r.IntN(9)-4)
	for i := range p.ByteCount {
		p.Bytes[i] = uint8(1 + r.IntN(255))
	}
	for i := range p.Inner.Count {
		p.Inner.Values[i] = float32(1 + r.IntN(1000))
	}
	return p
}

// The rings are short, so that each slot has held a longer parcel before.
func TestCopyingOnlyUpToACountChangesNoResult(t *testing.T) {
	SkipIfShort(t)
	alone := compileIn(t, "counted.go", countedSource, lang.Stateless((*counted.Alone).OnParcel))
	together := compileIn(t, "counted.go", countedSource, lang.Stateless((*counted.Together).OnParcel))
	g := &executor.Graph{}
	source := Source(g, alone.Inputs[0].Record)
	var read []int
	for _, def := range []*lang.Kernel{alone, together} {
		Add(t, g, def, nil, Link{Port: "parcel", Ring: source})
		read = append(read, Add(t, g, def, nil, Link{Port: "parcel", Ring: source}).Outputs[0])
	}
	Add(t, g, together, nil, Link{Port: "parcel", Ring: read[0]})
	Add(t, g, alone, nil, Link{Port: "parcel", Ring: read[1]})
	for i := range g.Rings {
		g.Rings[i].Capacity, g.Rings[i].Trimmed = 8, i != read[0] && i != read[1]
	}

	r, inputs := rand.New(rand.NewPCG(6, 0)), make([]Input, 60)
	for i := range inputs {
		inputs[i] = Input{Ring: source, Record: Bytes(someParcel(r))}
	}
	if outputs := agreeWithGo(t, g, inputs); len(outputs) != len(g.Kernels)*len(inputs) {
		t.Errorf("got %d results, want one from each kernel for each of %d parcels", len(outputs), len(inputs))
	}
}
