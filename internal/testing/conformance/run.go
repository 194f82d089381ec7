package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Input is a record for an ingress ring. One with no record only moves time on.
type Input struct {
	Ring   int
	Key    string
	Stamp  uint64    // raised to the previous input's if it is lower
	Now    ring.Time // likewise
	Record []byte
}

// Output is a result, in a form that can be compared.
type Output struct {
	Input  int // the index of the input behind it; for a tick, of the input that it came before
	Ring   int // -1 for a fault or a line of c.Log
	Key    string
	Stamp  uint64
	Now    ring.Time
	Record []byte // with padding zeroed and one bit pattern for NaN
	Fault  string // "code: cause"
	Log    string // "file:line message [values]"
}

// Start runs g on a backend until the test ends, or until stop is called.
func Start(tb testing.TB, backend executor.Backend, g *executor.Graph) (p *executor.Instance, stop func()) {
	tb.Helper()
	if _, isGo := backend.(goexec.Backend); !isGo && g.Code.Source == "" {
		var err error
		if g.Code, err = cppgen.Graph(g); err != nil {
			tb.Fatal(err)
		}
	}
	p, err := backend.Start(tb.Context(), g)
	if err != nil {
		tb.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		if err := p.Close(); err != nil {
			tb.Error(err)
		}
	})
	tb.Cleanup(stop)
	return p, stop
}

// Run takes inputs through g on one backend, and returns every result in the outlet's order.
func Run(tb testing.TB, backend executor.Backend, g *executor.Graph, inputs []Input) []Output {
	tb.Helper()
	p, stop := Start(tb, backend, g)
	defer stop()
	outputs, err := Drive(p, g, inputs, 0)
	if err != nil {
		tb.Fatalf("%+v, after %d results: %v", backend, len(outputs), err)
	}
	return outputs
}

// Drive takes the inputs from the given one on through a partition of g, and ends its inlet.
// Those before it give the time and the stamp to carry on from.
func Drive(p *executor.Instance, g *executor.Graph, inputs []Input, from int) ([]Output, error) {
	defer time.AfterFunc(eventually.Timeout, p.Stop).Stop()

	inputOf := make([]int, p.Inlet.Window())
	abandoned := make(chan struct{})
	var pushing sync.WaitGroup
	pushing.Go(func() { push(p.Inlet, inputs, from, inputOf, abandoned) })
	defer pushing.Wait()
	defer close(abandoned)
	return collect(p.Outlet, g, inputOf)
}

func push(inlet *executor.Inlet, inputs []Input, from int, inputOf []int, abandoned <-chan struct{}) {
	claim := func(input int, tick bool) bool {
		for inlet.Ready() == 0 || tick && !inlet.TickReady() {
			inlet.Flush()
			select {
			case <-inlet.Freed():
			case <-abandoned:
				return false
			}
		}
		inputOf[int(inlet.Origin())%len(inputOf)] = input
		return true
	}
	stamp, now := uint64(1), ring.Time(0)
	for i, in := range inputs {
		stamp, now = max(stamp, in.Stamp), max(now, in.Now)
		if i < from {
			if i == from-1 {
				inlet.NextTick(now)
			}
			continue
		}
		for inlet.NextTick(now) <= now && claim(i, true) {
			inlet.PushTick(stamp, now)
		}
		if !claim(i, false) {
			return
		}
		key := []byte(in.Key)
		if in.Record == nil {
			inlet.Push(key, stamp, now)
		} else {
			copy(inlet.Record(in.Ring), in.Record)
			inlet.Push(key, stamp, now, in.Ring)
		}
		if i&(i+1) == 0 || i%257 == 0 { // bursts of many sizes
			inlet.Flush()
		}
	}
	inlet.End()
}

func collect(outlet *executor.Outlet, g *executor.Graph, inputOf []int) (outputs []Output, err error) {
	for {
		from, to, err := outlet.Take()
		if errors.Is(err, io.EOF) {
			return outputs, nil
		} else if err != nil {
			return outputs, err
		}
		for origin := from; origin != to; origin++ {
			for r := outlet.Next(origin); r != nil; r = outlet.Next(origin) {
				out := Output{Input: inputOf[int(origin)%len(inputOf)], Ring: r.Ring, Key: string(r.Key), Stamp: r.Stamp, Now: r.Now}
				if r.Fault != nil {
					code, cause := r.Fault.Describe()
					out.Fault = code + ": " + cause
				} else {
					out.Record = make([]byte, len(r.Record))
					normalise(g.Rings[r.Ring].Record, out.Record, r.Record, g.Rings[r.Ring].Trimmed)
				}
				outputs = append(outputs, out)
			}
			for l := outlet.NextLog(origin); l != nil; l = outlet.NextLog(origin) {
				text := fmt.Sprintf("%s %s %v", l.Call.Source(), l.Call.Message, l.Values())
				outputs = append(outputs, Output{Input: inputOf[int(origin)%len(inputOf)], Ring: -1, Key: l.Key, Stamp: l.Message.Stamp, Log: text})
			}
		}
		outlet.Release()
	}
}

// comparedBackends returns what must agree with Go: the backends to test other than go and, with native and without -short,
// [Sanitised].
func comparedBackends(tb testing.TB) []executor.Backend {
	tb.Helper()
	compared := slices.DeleteFunc(Backends(tb), func(b executor.Backend) bool { return b == goexec.Backend{} })
	if HasNative() && !testing.Short() {
		compared = append(compared, Sanitised)
	}
	return compared
}

// agreeWithGo runs g on the go backend, fails the test if any of [comparedBackends] differs by a bit, and returns the results.
func agreeWithGo(tb testing.TB, g *executor.Graph, inputs []Input) []Output {
	tb.Helper()
	want := Run(tb, goexec.Backend{}, g, inputs)
	for _, backend := range comparedBackends(tb) {
		if difference := Differ(want, Run(tb, backend, g, inputs)); difference != "" {
			tb.Errorf("%s %+v differs from go: %s", backend.Name(), backend, difference)
		}
	}
	return want
}

// Differ describes the first difference between two runs, or returns "".
func Differ(want, got []Output) string {
	for i := range min(len(want), len(got)) {
		if !reflect.DeepEqual(want[i], got[i]) {
			return fmt.Sprintf("result %d\nwant %+v\n got %+v", i, want[i], got[i])
		}
	}
	if len(want) != len(got) {
		return fmt.Sprintf("want %d results, got %d", len(want), len(got))
	}
	return ""
}

// normalise copies a value but not its padding. No backend promises the sign or payload of a NaN,
// or what lies beyond an array's count in a ring that is trimmed.
func normalise(t *schema.Type, to, from []byte, trimmed bool) {
	le := binary.LittleEndian
	switch {
	case t.Kind == schema.Struct:
		for _, f := range t.Fields {
			normalise(f.Type, to[f.Offset:], from[f.Offset:], trimmed)
			if trimmed && f.Count != nil {
				var count [8]byte
				copy(count[:f.Count.Type.Size], from[f.Count.Offset:])
				clear(to[f.Offset:][int(min(le.Uint64(count[:]), uint64(f.Type.Len)))*f.Type.Elem.Size : f.Type.Size])
			}
		}
	case t.Kind == schema.Array:
		for i := range t.Len {
			normalise(t.Elem, to[i*t.Elem.Size:], from[i*t.Elem.Size:], trimmed)
		}
	case t.Kind == schema.Float64 && math.IsNaN(As[float64](from)):
		le.PutUint64(to, math.Float64bits(math.NaN()))
	case t.Kind == schema.Float32 && math.IsNaN(float64(As[float32](from))):
		le.PutUint32(to, math.Float32bits(float32(math.NaN())))
	default:
		copy(to[:t.Size], from)
	}
}
