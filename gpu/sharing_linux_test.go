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
)

// This file has no cuda build tag, so that the GPU check can run it on a real GPU.

type opener interface {
	Open(context.Context, []executor.Stage) (executor.Session, error)
}

func open(t *testing.T, backend opener, stages []executor.Stage) executor.Session {
	t.Helper()
	session, err := backend.Open(t.Context(), stages)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := session.Close(); err != nil {
			t.Error(err)
		}
	})
	return session
}

// checkedInstance is an instance under test, with an instance on the go backend for reference.
type checkedInstance struct {
	tested, reference *executor.Instance
	stop              func()
	sent              int
}

// started gives each checkedInstance inputs of its own, so that state which leaks between them shows.
var started atomic.Int32

func startChecked(t *testing.T, session executor.Session, g *executor.Graph) *checkedInstance {
	t.Helper()
	n := &checkedInstance{sent: 1000 * int(started.Add(1))}
	n.tested, n.stop = conformance.Start(t, session, g)
	n.reference, _ = conformance.Start(t, goexec.Backend{}, g)
	return n
}

const burst = 20 // enough for a round that helpers join

func push(p *executor.Instance, first int) {
	for i := first; i < first+burst; i++ {
		key := []byte(strconv.Itoa(i % 7))
		copy(p.Inlet.Record(0), conformance.Bytes(teams.Value{Value: float64(i)}))
		p.Inlet.Push(key, 1, 1, 0)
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
func (n *checkedInstance) agrees(t *testing.T) bool {
	t.Helper()
	n.sent += burst
	want := must(answers(n.reference, n.sent))
	got, err := answers(n.tested, n.sent)
	if len(got) != burst || !slices.Equal(got, want) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
		return false
	}
	return true
}

// restartUnderLoad fills a session, and then restarts an instance of each stage with work in flight, while the others keep
// answering.
func restartUnderLoad(t *testing.T, session executor.Session, stages []executor.Stage) {
	t.Helper()
	var over atomic.Bool
	var steady sync.WaitGroup
	defer steady.Wait()
	defer over.Store(true)
	restarted := make([]*checkedInstance, len(stages))
	for i, stage := range stages {
		restarted[i] = startChecked(t, session, stage.Graph)
		for range stage.MaxInstances - 1 {
			n := startChecked(t, session, stage.Graph)
			steady.Go(func() {
				for last := false; !last; {
					last = over.Load()
					last = !n.agrees(t) || last
				}
			})
		}
	}
	for range 2 {
		for i, n := range restarted {
			n.agrees(t)
			push(n.tested, 0)
			n.stop()
			restarted[i] = startChecked(t, session, stages[i].Graph)
		}
	}
	for _, n := range restarted {
		n.agrees(t)
	}
}

func TestPartitionsComeAndGo(t *testing.T) {
	for _, backend := range conformance.Backends(t) {
		if sharer, ok := backend.(opener); ok {
			t.Run(backend.Name(), func(t *testing.T) {
				stages := weighStages(t, 2)
				if backend.Name() == "cuda" { // more streams than the driver has connections
					stages = append(weighStages(t, 8), executor.Stage{Name: "chain", Graph: chain(t), MaxInstances: 2})
				}
				restartUnderLoad(t, open(t, sharer, stages), stages)
			})
		}
	}
}

func TestNativeChildrenMapOneCopyOfTheTables(t *testing.T) {
	if !conformance.HasNative() {
		t.Skip("native is not among the backends to test")
	}
	stages := weighStages(t, 1)
	session := open(t, native.Backend{}, stages)
	for _, stage := range append(stages, stages[0]) {
		startChecked(t, session, stage.Graph).agrees(t)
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
