package conformance

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// A tap must give what the outlet would if it read those rings, so nothing of a failed call, and must change no result.
// It closes half way, after which a kernel that still waited for it would never finish.
func TestATapReadsRingsBetweenKernelsInFull(t *testing.T) {
	inputs := events(rand.New(rand.NewPCG(17, 1)), 3000, 40)
	for _, s := range []shape{{}, {capacity: 1, batch: 3, maxKeys: 64}} {
		shown := diamond(t, s)
		tapped := slices.Concat(shown.Kernels[0].Outputs[:1], shown.Kernels[1].Outputs, shown.Kernels[2].Outputs)
		for _, r := range tapped {
			shown.Rings[r].Egress = true
		}
		want := slices.DeleteFunc(Run(t, goexec.Backend{}, shown, inputs), func(o Output) bool {
			return !slices.Contains(tapped, o.Ring) || o.Input >= len(inputs)/2
		})
		wantResults := len(Run(t, goexec.Backend{}, diamond(t, s), inputs))
		for _, backend := range append(comparedBackends(t), goexec.Backend{}) {
			t.Run(fmt.Sprintf("%s %+v, capacity %d", backend.Name(), backend, s.capacity), func(t *testing.T) {
				g := diamond(t, s)
				instance, _ := Start(t, backend, g)
				got, results := driveTapped(t, instance, g, tapped, inputs)
				if difference := Differ(want, got); difference != "" || len(got) < len(inputs) {
					t.Errorf("of %d records: %s", len(got), difference)
				}
				if results != wantResults {
					t.Errorf("the outlet gave %d results, and %d with no tap", results, wantResults)
				}
			})
		}
	}
}

func TestRingsThatCanBeTappedStayInAGPUsMemory(t *testing.T) {
	g := diamond(t, shape{})
	l, err := (&executor.TableSet{OnDevice: true}).Layout(g)
	if err != nil {
		t.Fatal(err)
	}
	r := l.Rings[g.Kernels[0].Outputs[0]]
	if r.TapCell == 0 || r.Slots.Region() != shm.Heap || r.Head.Region() == shm.Shared || r.Untapped.Region() == shm.Shared {
		t.Errorf("a ring between kernels is placed as %+v", r)
	}
}

// driveTapped returns what a tap reads for the first half of the inputs, and counts the outlet's results for them all.
func driveTapped(t *testing.T, p *executor.Instance, g *executor.Graph, rings []int, inputs []Input) (tapped []Output, results int) {
	defer time.AfterFunc(eventually.Timeout, p.Stop).Stop()
	tap, err := p.Tap(t.Context(), rings)
	if err != nil {
		t.Fatal(err)
	}
	inputOf, abandoned := make([]int, p.Inlet.Window()), make(chan struct{})
	var pushing sync.WaitGroup
	pushing.Go(func() { push(p.Inlet, inputs, 0, inputOf, abandoned) })
	defer pushing.Wait()
	defer close(abandoned)
	for {
		from, to, err := p.Outlet.Take()
		if errors.Is(err, io.EOF) {
			return tapped, results
		} else if err != nil {
			t.Fatal(err)
		}
		if tap != nil {
			tap.Take()
		}
		for origin := from; origin != to; origin++ {
			for p.Outlet.Next(origin) != nil {
				results++
			}
			input := inputOf[int(origin)%len(inputOf)]
			if tap != nil && input >= len(inputs)/2 {
				tap.Close()
				tap = nil
			}
			if tap == nil {
				continue
			}
			for r := tap.Next(origin); r != nil; r = tap.Next(origin) {
				out := Output{Input: input, Ring: r.Ring, Key: string(r.Key), Stamp: r.Stamp, Now: r.Now, Record: make([]byte, len(r.Record))}
				normalise(g.Rings[r.Ring].Record, out.Record, r.Record, false)
				tapped = append(tapped, out)
			}
		}
		if tap != nil {
			tap.Release()
		}
		p.Outlet.Release()
	}
}
