package conformance

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
)

func slowGraph(t *testing.T) *executor.Graph {
	t.Helper()
	g := &executor.Graph{}
	AddWithSources(t, g, loadFlow(t).spin, nil)
	var err error
	if g.Code, err = cppgen.Graph(g); err != nil {
		t.Fatal(err)
	}
	return g
}

func pushSlowLines(p *executor.Instance, lines int, steps uint64) {
	for range lines {
		pushLine(p.Inlet, steps)
	}
	p.Inlet.Flush()
}

// takeSome returns how many origins one Take gives.
func takeSome(t *testing.T, p *executor.Instance) int {
	t.Helper()
	from, to, err := p.Outlet.Take()
	if err != nil {
		t.Fatal(err)
	}
	for origin := from; origin != to; origin++ {
		p.Outlet.Next(origin)
	}
	p.Outlet.Release()
	return int(to - from)
}

func TestSlowMessagesShowProgressAndDoNotHoldResultsBack(t *testing.T) {
	SkipIfShort(t)
	const light, slow, steps = 1000, 200, 2_000_000 // the slow ones take some milliseconds each
	// With more threads, a slow enough machine would rightly spread the round, which then runs whole.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, backend := range Backends(t) {
		if backend.Name() == "cuda" {
			continue // its rounds are planned whole
		}
		p, stop := Start(t, backend, slowGraph(t))
		for range 10 { // rounds grow
			pushSlowLines(p, light, 0)
			for taken := 0; taken < light; {
				taken += takeSome(t, p)
			}
		}
		before := p.Progress()
		pushSlowLines(p, slow, steps)
		if taken := takeSome(t, p); taken > slow/2 || p.Progress() <= before {
			t.Errorf("%s gave %d slow results at once, and its progress went from %d to %d", backend.Name(), taken, before, p.Progress())
		}
		stop()
	}
}

func TestABacklogOfSlowMessagesIsSpreadOverThreads(t *testing.T) {
	SkipIfShort(t)
	if !HasNative() {
		t.Skip("native is not among the backends to test")
	}
	const backlog, steps, mostBacklogs = 50, 2_000_000, 100
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	before := children(t)
	p, _ := Start(t, native.Backend{}, slowGraph(t))
	child := childrenSince(t, before)[0]
	for range mostBacklogs {
		pushSlowLines(p, backlog, steps)
		for taken := 0; taken < backlog; {
			taken += takeSome(t, p)
		}
		if busyThreads(t, child) == 2 {
			return
		}
	}
	t.Errorf("%d threads did the work, want 2", busyThreads(t, child))
}

// busyThreads counts those of a process that have computed for far longer than waking and sleeping takes.
func busyThreads(t *testing.T, process int) (busy int) {
	t.Helper()
	threads, err := procfs.AllThreads(process)
	if err != nil {
		t.Fatal(err)
	}
	for _, thread := range threads {
		if stat, err := thread.Stat(); err != nil {
			t.Fatal(err)
		} else if stat.CPUTime() >= 0.1 {
			busy++
		}
	}
	return busy
}

func TestProgressStandsStillWithoutWork(t *testing.T) {
	for _, backend := range everyBackend(t) {
		p := relayWith(t, backend, debugged, 0)
		relayLines(t, p, 3)
		before := p.Progress()
		if quiescedStats(t, p); before == 0 || p.Progress() != before {
			t.Errorf("%s went from %d to %d", backend.Name(), before, p.Progress())
		}
	}
}

func TestAHungFrozenOrTrappedNativeExecutorEnds(t *testing.T) {
	SkipIfShort(t)
	if !HasNative() {
		t.Skip("native is not among the backends to test")
	}
	for _, c := range []struct {
		signal     syscall.Signal // 0 only leaves it to its endless message
		take, exit string
	}{
		{0, executor.ErrStopped.Error(), ""},
		{syscall.SIGSTOP, executor.ErrStopped.Error(), "executor ended (signal: killed)"},
		{syscall.SIGILL, "executor ended (signal: illegal instruction", "illegal instruction"},
	} {
		before := children(t)
		p, err := native.Backend{}.Start(t.Context(), slowGraph(t))
		if err != nil {
			t.Fatal(err)
		}
		pushSlowLines(p, 1, math.MaxUint64)
		child := childrenSince(t, before)[0]
		if err := syscall.Kill(child, c.signal); err != nil {
			t.Fatal(err)
		}
		if c.signal != syscall.SIGILL {
			time.AfterFunc(50*time.Millisecond, p.Stop)
		}
		_, _, err = p.Outlet.Take()
		expectError(t, err, c.take)
		if err = p.Close(); c.exit != "" {
			expectError(t, err, c.exit)
		} else if err != nil {
			t.Error(err)
		}
		if after := children(t); !slices.Equal(after, before) {
			t.Errorf("children are %v, were %v", after, before)
		}
	}
}

func TestStatsAndProgressAreSafeBesideWorkAndClose(t *testing.T) {
	for _, backend := range Backends(t) {
		p, stop := Start(t, backend, relays(t, 1))
		watched := make(chan error)
		go func() {
			var err error
			for last := uint64(0); ; runtime.Gosched() {
				p.Progress()
				s := p.Stats()
				if s.Kernels == nil {
					break
				}
				if s.Kernels[0].Messages < last {
					err = errors.New("the count of messages went back")
				}
				last = s.Kernels[0].Messages
			}
			watched <- err
		}()
		for range 20 {
			relayLines(t, p, 50)
		}
		stop()
		if err := <-watched; err != nil {
			t.Errorf("%s: %v", backend.Name(), err)
		}
	}
}
