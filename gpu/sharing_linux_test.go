package gpu_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// This file needs no CUDA toolkit, so that the GPU check can carry it to a card.

type opener interface {
	Open(context.Context, []executor.Stage) (executor.Session, error)
}

func open(t *testing.T, backend opener, jobs []executor.Stage) executor.Session {
	t.Helper()
	site, err := backend.Open(t.Context(), jobs)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := site.Close(); err != nil {
			t.Error(err)
		}
	})
	return site
}

// tenant is a partition at a site, beside its twin on the go backend.
type tenant struct {
	tested, twin *executor.Instance
	stop         func()
	sent         int
}

// started makes each tenant's inputs its own, so that state which strays between them shows.
var started atomic.Int32

func moveIn(t *testing.T, site executor.Session, g *executor.Graph) *tenant {
	t.Helper()
	n := &tenant{sent: 1000 * int(started.Add(1))}
	n.tested, n.stop = conformance.Start(t, site, g)
	n.twin, _ = conformance.Start(t, goexec.Backend{}, g)
	return n
}

const burst = 20 // enough for a round that helpers join

func push(p *executor.Instance, first int) {
	for i := first; i < first+burst; i++ {
		key := ring.TextOf(strconv.Itoa(i % 7))
		copy(p.Inlet.Record(0), conformance.Bytes(teams.Value{Value: float64(i)}))
		p.Inlet.Push(&key, 1, 1, 0)
	}
	p.Inlet.Flush()
}

func answers(p *executor.Instance, first int) (values []float64, err error) {
	push(p, first)
	for to := p.Inlet.Origin() - burst; to != p.Inlet.Origin(); p.Outlet.Release() {
		var origin uint32
		if origin, to, err = p.Outlet.Take(); err != nil {
			return nil, err
		}
		for ; origin != to; origin++ {
			for r := p.Outlet.Next(origin); r != nil; r = p.Outlet.Next(origin) {
				values = append(values, conformance.As[teams.Value](r.Record).Value)
			}
		}
	}
	return values, nil
}

// agrees sends one more burst. Its answers depend on all those before it.
func (n *tenant) agrees(t *testing.T) bool {
	t.Helper()
	n.sent += burst
	want := must(answers(n.twin, n.sent))
	got, err := answers(n.tested, n.sent)
	if len(got) != burst || !slices.Equal(got, want) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
		return false
	}
	return true
}

// comeAndGo fills a site, and then restarts a partition of each job with work in flight, while the others keep answering.
func comeAndGo(t *testing.T, site executor.Session, jobs []executor.Stage) {
	t.Helper()
	var over atomic.Bool
	var stayers sync.WaitGroup
	defer stayers.Wait()
	defer over.Store(true)
	leavers := make([]*tenant, len(jobs))
	for i, job := range jobs {
		leavers[i] = moveIn(t, site, job.Graph)
		for range job.Copies - 1 {
			n := moveIn(t, site, job.Graph)
			stayers.Go(func() {
				for last := false; !last; {
					last = over.Load()
					last = !n.agrees(t) || last
				}
			})
		}
	}
	for range 2 {
		for i, n := range leavers {
			n.agrees(t)
			push(n.tested, 0)
			n.stop()
			leavers[i] = moveIn(t, site, jobs[i].Graph)
		}
	}
	for _, n := range leavers {
		n.agrees(t)
	}
}

func TestPartitionsComeAndGo(t *testing.T) {
	for _, backend := range conformance.Backends(t) {
		if sharer, ok := backend.(opener); ok {
			t.Run(backend.Name(), func(t *testing.T) {
				jobs := weighings(t, 2)
				if backend.Name() == "cuda" { // more streams than the driver has connections
					jobs = append(weighings(t, 8), executor.Stage{Name: "chain", Graph: chain(t), Copies: 2})
				}
				comeAndGo(t, open(t, sharer, jobs), jobs)
			})
		}
	}
}

func TestNativeChildrenMapOneCopyOfTheTables(t *testing.T) {
	if !conformance.HasNative() {
		t.Skip("native is not among the backends to test")
	}
	jobs := weighings(t, 1)
	site := open(t, native.Backend{}, jobs)
	for _, job := range append(jobs, jobs[0]) {
		moveIn(t, site, job.Graph).agrees(t)
	}
	var files []string
	for _, status := range must(filepath.Glob("/proc/[0-9]*/status")) {
		if text, _ := os.ReadFile(status); !strings.Contains(string(text), "\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n") {
			continue
		}
		for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(filepath.Dir(status), "maps"))))) {
			if fields := strings.Fields(line); strings.Contains(line, "ringbus-tables") && fields[1] == "r--s" {
				files = append(files, fields[4])
			}
		}
	}
	if len(files) != 3 || len(slices.Compact(slices.Clone(files))) != 1 {
		t.Errorf("the children share the tables of inodes %v, want one inode in all three", files)
	}
}
