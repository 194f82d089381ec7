package conformance

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// relayWith starts one Relay.
func relayWith(t *testing.T, backend executor.Backend, o lang.Options, maxBatch int) *executor.Instance {
	t.Helper()
	g := relays(t, 1)
	g.Kernels[0].Options, g.Kernels[0].MaxBatch = o, maxBatch
	p, _ := Start(t, backend, g)
	return p
}

// quiescedStats returns the stats of a partition with nothing in flight. A kernel reports a round before it runs a command.
func quiescedStats(t *testing.T, p *executor.Instance) executor.Stats {
	t.Helper()
	if _, err := p.Save(t.Context()); err != nil {
		t.Fatal(err)
	}
	return p.Stats()
}

// relayLines sends lines in one flush, and returns what the kernel then says of itself.
func relayLines(t *testing.T, p *executor.Instance, lines uint64) executor.KernelStats {
	t.Helper()
	for n := range lines {
		pushLine(p.Inlet, n)
	}
	p.Inlet.Flush()
	for n := uint64(0); n < lines; {
		n = takeLines(t, p.Outlet, n)
	}
	return quiescedStats(t, p).Kernels[0]
}

func TestOptionsShapeRoundsAndLaunches(t *testing.T) {
	const lines = 24
	for _, backend := range runtimeBackends(t) {
		for _, c := range []struct {
			want     string
			options  lang.Options
			maxBatch int
			holds    func(executor.KernelStats) bool
		}{
			{"a few rounds, one launch and nothing optional", lang.Options{}, 0, func(s executor.KernelStats) bool {
				return s.Rounds < lines/4 && s.Launches == 1 && s.Fences == 0 && s.Queue == 0 && s.Handler == 0
			}},
			{"a round for each message", continuous, 0, func(s executor.KernelStats) bool { return s.Rounds == lines }},
			{"a launch for every three rounds", eventful, 1, func(s executor.KernelStats) bool { return s.Launches >= lines/3 }},
			{"three fences a round", lang.Options{Sequential: true}, 1, func(s executor.KernelStats) bool { return s.Fences >= 3*lines }},
		} {
			if s := relayLines(t, relayWith(t, backend, c.options, c.maxBatch), lines); s.Messages != lines || !c.holds(s) {
				t.Errorf("%s %+v: want %s, got %+v", backend.Name(), backend, c.want, s)
			}
		}
	}
}

func TestAnIdleKernelInEventModeIsLaunchedAgain(t *testing.T) {
	for _, backend := range runtimeBackends(t) {
		p := relayWith(t, backend, lang.Options{Mode: lang.Event}, 0)
		// The gap between two polls leaves the kernel idle.
		eventually.True(t, fmt.Sprintf("%s %+v is launched again", backend.Name(), backend), func() bool { return relayLines(t, p, 1).Launches >= 4 })
	}
}

func TestABatchWaitsUntilItIsFull(t *testing.T) {
	for _, backend := range runtimeBackends(t) {
		p := relayWith(t, backend, lang.Options{Processing: lang.Batch, Linger: time.Hour}, 4)
		for n := range uint64(4) {
			time.Sleep(5 * time.Millisecond) // time for a kernel that does not wait to show it
			if s := p.Stats(); s.Rings[0].Depth != int(n) || s.Kernels[0].Messages != 0 {
				t.Errorf("%s %+v, with %d lines waiting: %+v", backend.Name(), backend, n, s)
			}
			pushLine(p.Inlet, n)
			p.Inlet.Flush()
		}
		for n := uint64(0); n < 4; {
			n = takeLines(t, p.Outlet, n)
		}
	}
}

func TestTimestampsShowHowLongAMessageLingered(t *testing.T) {
	const linger = 150 * time.Millisecond
	for _, backend := range everyBackend(t) {
		p := relayWith(t, backend, lang.Options{Processing: lang.Batch, Linger: linger, Timestamps: true}, 4)
		began := time.Now()
		pushLine(p.Inlet, 0)
		if p.Inlet.Flush(); backend == (goexec.Backend{}) { // it does not linger, and runs only inside Take
			time.Sleep(linger)
		}
		takeLines(t, p.Outlet, 0)
		took, s := time.Since(began), quiescedStats(t, p).Kernels[0]
		// On a busy machine the calibration may be some milliseconds out.
		if took < linger*99/100 || s.Rounds != 1 || s.Queue < linger/2 || s.Queue > took+linger/2 || s.Handler <= 0 || s.Handler > s.Busy {
			t.Errorf("%s %+v answered in %v, and reports %+v", backend.Name(), backend, took, s)
		}
	}
}

func TestStatsCountWhatKernelsAndRingsDid(t *testing.T) {
	inputs := events(rand.New(rand.NewPCG(3, 0)), 300, 30)
	var want executor.Stats
	for i, backend := range everyBackend(t) {
		g := diamond(t, shape{maxKeys: 100, capacity: 4096})
		p, stop := Start(t, backend, g)
		outputs, err := Drive(p, g, inputs, 0)
		if err != nil {
			t.Fatal(err)
		}
		got := quiescedStats(t, p)
		for k := range got.Kernels {
			s := &got.Kernels[k]
			if s.Rounds == 0 || s.Rounds > s.Messages || s.Busy <= 0 {
				t.Errorf("%s %+v: kernel %d reports %+v", backend.Name(), backend, k, *s)
			}
			s.Rounds, s.Busy = 0, 0
		}
		if i == 0 {
			want = got
			last := len(g.Rings) - 1
			emitted := slices.DeleteFunc(outputs, func(o Output) bool { return o.Ring != last })
			keys := map[string]bool{}
			for _, o := range emitted {
				keys[o.Key] = true
			}
			teamFold, ring := got.Kernels[3], got.Rings[last]
			if int(teamFold.Messages) != len(emitted) || teamFold.Keys != len(keys) || int(ring.Written) != len(emitted) || ring.Depth != 0 || ring.Capacity != 4096 {
				t.Errorf("%d results of %d keys came from %+v through %+v", len(emitted), len(keys), teamFold, ring)
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s %+v\n got %+v\nwant %+v", backend.Name(), backend, got, want)
		}
		if stop(); p.Stats().Kernels != nil {
			t.Errorf("%s has stats once it is closed", backend.Name())
		}
	}
}

func TestHostMessagingMovesAKernelsRingsToTheHost(t *testing.T) {
	places := func(options ...lang.Options) string {
		p, _ := Start(t, goexec.Backend{}, diamond(t, shape{maxKeys: 5, capacity: 8, options: options}))
		var text strings.Builder
		for _, r := range p.Stats().Rings {
			text.WriteString(map[bool]string{false: "d", true: "H"}[r.Shared])
		}
		return text.String()
	}
	// Two sources, Fan's two ports, and then those of Fold, Join and TeamFold. Only Join asks.
	if usual, asked := places(), places(lang.Options{}, lang.Options{}, onHost, lang.Options{}); usual != "HHddHdH" || asked != "HHHdHHH" {
		t.Errorf("the rings lie at %s, and with host messaging at %s", usual, asked)
	}
}

func TestABatchDoesNotWaitWhileLingerIsSuspended(t *testing.T) {
	for _, backend := range runtimeBackends(t) {
		for _, mode := range []lang.Mode{lang.Persistent, lang.Event} {
			p := relayWith(t, backend, lang.Options{Mode: mode, Processing: lang.Batch, Linger: time.Hour}, 4)
			defer time.AfterFunc(eventually.Timeout, p.Stop).Stop()
			for n := range uint64(3) {
				pushLine(p.Inlet, n)
				p.Inlet.Flush()
				time.Sleep(5 * time.Millisecond) // time for the kernel to begin its wait
				p.Inlet.SuspendLinger()
				takeLines(t, p.Outlet, n)
				p.Inlet.ResumeLinger()
			}
		}
	}
}
