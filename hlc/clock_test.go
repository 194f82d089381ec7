package hlc_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/hlc"
)

const (
	noon       = int64(1_767_268_800 * time.Second) // 2026-01-01 12:00 UTC
	resolution = 1 << 16
	maxDrift   = 5 * time.Second
)

// node is a clock whose physical time the test sets.
type node struct {
	*hlc.Clock
	physical int64
}

func newNode() *node {
	n := &node{physical: noon}
	n.Clock = hlc.New(func() int64 { return n.physical }, maxDrift)
	return n
}

// forSeeds checks a property on fixed seeds; a failure's name replays it.
func forSeeds(t *testing.T, property func(*testing.T, *rand.Rand)) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { property(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// jitter returns a step of either sign, of any magnitude up to 2^bits.
func jitter(r *rand.Rand, bits int) int64 {
	size := int64(1) << r.IntN(bits+1)
	return r.Int64N(2*size+1) - size
}

func TestMonotonicThroughClockSteps(t *testing.T) {
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		n := newNode()
		var last hlc.Stamp
		for range 5000 {
			n.physical += jitter(r, 42)
			got := n.Now()
			want := max(last+1, hlc.Stamp(n.physical/resolution*resolution))
			if got != want {
				t.Fatalf("after %s at physical time %x: got %s, want %s", last, n.physical, got, want)
			}
			last = got
		}
	})
}

func TestCounterOverflowCarriesIntoTime(t *testing.T) {
	n := newNode()
	first := n.Now()
	last := first
	for range 3 * resolution {
		next := n.Now()
		if next <= last {
			t.Fatalf("%s follows %s", next, last)
		}
		last = next
	}
	if got, want := last.Time().Sub(first.Time()), 3*resolution*time.Nanosecond; got != want {
		t.Errorf("three overflows moved the time by %s, want %s", got, want)
	}
}

func TestEffectIsAboveItsCause(t *testing.T) {
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		nodes := []*node{newNode(), newNode(), newNode(), newNode()}
		lasts := make([]hlc.Stamp, len(nodes))
		inFlight := []hlc.Stamp{nodes[0].Now()}
		accepted, refused := 0, 0
		for step := range int64(5000) {
			i := r.IntN(len(nodes))
			nodes[i].physical = noon + step*int64(10*time.Millisecond) + jitter(r, 34)
			cause := inFlight[len(inFlight)-1-r.IntN(min(len(inFlight), 50))]
			effect, err := nodes[i].Merge(cause)
			if tooFar := cause.Time().Sub(time.Unix(0, nodes[i].physical)) > maxDrift; tooFar != (err != nil) {
				t.Fatalf("merging %s at %x: error %v", cause, nodes[i].physical, err)
			}
			if err != nil {
				refused++
				effect = nodes[i].Follow(cause)
			} else {
				accepted++
			}
			if effect <= cause || effect <= lasts[i] {
				t.Fatalf("effect %s, cause %s, the node's last stamp %s", effect, cause, lasts[i])
			}
			lasts[i] = effect
			inFlight = append(inFlight, effect)
		}
		if accepted == 0 || refused == 0 {
			t.Errorf("%d accepted and %d refused: the skew should give both", accepted, refused)
		}
	})
}

func TestMergeKeepsTheIncomingCounter(t *testing.T) {
	n := newNode()
	cause := n.Now() + 1000
	if got, err := n.Merge(cause); err != nil || got != cause+1 {
		t.Errorf("Merge(%s) = %s, %v", cause, got, err)
	}
}

func TestRefusedStampLeavesTheClockAlone(t *testing.T) {
	atBound := hlc.Stamp(noon+int64(maxDrift)) | (resolution - 1)
	for _, cause := range []hlc.Stamp{atBound + 1, math.MaxInt64, math.MaxInt64 + 1, math.MaxUint64} {
		n := newNode()
		before := n.Now()
		_, err := n.Merge(cause)
		if err == nil || !strings.HasPrefix(err.Error(), "stamp "+cause.String()+" reads ") {
			t.Errorf("Merge(%s): got %v, want an error that names the stamp", cause, err)
		}
		if after := n.Now(); after != before+1 {
			t.Errorf("refusing %s moved the clock from %s to %s", cause, before, after)
		}
	}
	if _, err := newNode().Merge(atBound); err != nil {
		t.Errorf("a stamp at the bound: %v", err)
	}
}

func TestTimeBefore1970DoesNotWrap(t *testing.T) {
	n := newNode()
	if got := n.NowAt(-1); got != 1 {
		t.Errorf("NowAt(-1) = %s", got)
	}
	if _, err := n.MergeAt(math.MinInt64, hlc.Stamp(noon)); err == nil {
		t.Error("a stamp decades ahead was accepted")
	}
}

func TestConcurrentStampsAreDistinctAndOrdered(t *testing.T) {
	const each = 50_000
	clock := hlc.New(nil, maxDrift)
	stamps := make([]hlc.Stamp, 4*each)
	var group sync.WaitGroup
	for own := range slices.Chunk(stamps, each) {
		group.Go(func() {
			for i := range own {
				own[i] = clock.Now()
			}
			if !slices.IsSorted(own) {
				t.Error("one goroutine saw the clock go back")
			}
		})
	}
	group.Wait()
	slices.Sort(stamps)
	if distinct := len(slices.Compact(stamps)); distinct != 4*each {
		t.Errorf("%d distinct stamps of %d", distinct, 4*each)
	}
}

func TestTextRoundTrips(t *testing.T) {
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		for range 500 {
			stamp := hlc.Stamp(r.Uint64() >> r.IntN(64))
			if got, want := stamp.String(), fmt.Sprintf("%016x", uint64(stamp)); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
			for _, format := range []string{"%016x", "%016X"} {
				text := fmt.Sprintf(format, uint64(stamp))
				if got, err := hlc.Parse(text); err != nil || got != stamp {
					t.Fatalf("Parse(%q) = %s, %v", text, got, err)
				}
			}
		}
	})
}

func TestParseRefusesWhatIsNotAStamp(t *testing.T) {
	texts := []string{"", "1", "00000000000000001", "0x00000000000001", "00000000000000é"}
	for _, nearDigit := range "/:@G`g +-_" {
		texts = append(texts, string(nearDigit)+"000000000000001")
	}
	for _, text := range texts {
		if got, err := hlc.Parse(text); err == nil || err.Error() != "a stamp is 16 hexadecimal digits" {
			t.Errorf("Parse(%q) = %s, %v", text, got, err)
		}
	}
}

func TestHeaderRoundTripDoesNotAllocate(t *testing.T) {
	clock := hlc.New(nil, maxDrift)
	text := make([]byte, 0, 16)
	allocations := testing.AllocsPerRun(100, func() {
		cause, err := hlc.Parse(clock.Now().Append(text))
		if err == nil {
			_, err = clock.Merge(cause)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func ExampleClock_Merge() {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	clock := hlc.New(now.UnixNano, 5*time.Second)

	for _, header := range []string{"1886999d00000007", "1886a00000000000"} {
		cause, _ := hlc.Parse(header)
		fmt.Println(clock.Merge(cause))
	}
	// Output:
	// 1886999d00000008 <nil>
	// 0000000000000000 stamp 1886a00000000000 reads 2026-01-01T13:57:05.649Z, more than 5s ahead of this node's clock (2026-01-01T12:00:00.000Z)
}
