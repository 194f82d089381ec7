package conformance

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
)

// runtimeBackends returns the compared backends that run the C++ runtime. The nvrtc backend only compiles it.
func runtimeBackends(tb testing.TB) []executor.Backend {
	tb.Helper()
	return slices.DeleteFunc(comparedBackends(tb), func(b executor.Backend) bool { return b.Name() == "nvrtc" })
}

func everyBackend(tb testing.TB) []executor.Backend {
	tb.Helper()
	return append([]executor.Backend{goexec.Backend{}}, runtimeBackends(tb)...)
}

// resume restores states on a new partition, runs the inputs from the given one on, and saves.
func resume(tb testing.TB, backend executor.Backend, g *executor.Graph, states []executor.KernelState, inputs []Input, from int) ([]Output, []executor.KernelState) {
	tb.Helper()
	p, stop := Start(tb, backend, g)
	defer stop()
	if err := p.Restore(tb.Context(), states); err != nil {
		tb.Fatal(err)
	}
	outputs, err := Drive(p, g, inputs, from)
	if err == nil {
		states, err = p.Save(tb.Context())
	}
	if err != nil {
		tb.Fatalf("%s %+v: %v", backend.Name(), backend, err)
	}
	return outputs, states
}

// Every backend must save the same bytes and carry on from them alike, so state moves between any two.
func TestSavedStateCarriesOnAnywhere(t *testing.T) {
	SkipIfShort(t)
	var free, forgot, full bool
	for seed, c := range []struct {
		shape
		inputs, keys int
	}{
		{shape{maxKeys: 5}, 600, 12},
		{shape{maxKeys: 16, ttl: 300 * time.Millisecond, options: []lang.Options{{}, eventful}}, 600, 60},
		{shape{maxKeys: 2500, ttl: 6 * time.Second}, 6000, 100000},
	} {
		inputs := events(rand.New(rand.NewPCG(2, uint64(seed))), c.inputs, c.keys)
		g := diamond(t, c.shape)
		states := make([]executor.KernelState, len(g.Kernels))
		whole := Run(t, goexec.Backend{}, g, inputs)
		for from := 0; from < len(inputs); from += c.inputs / 3 {
			to := from + c.inputs/3
			want := slices.DeleteFunc(slices.Clone(whole), func(o Output) bool { return o.Input < from || o.Input >= to })
			_, wantStates := resume(t, goexec.Backend{}, g, make([]executor.KernelState, len(g.Kernels)), inputs[:to], 0)
			for _, backend := range everyBackend(t) {
				got, gotStates := resume(t, backend, g, states, inputs[:to], from)
				if difference := Differ(want, got); difference != "" {
					t.Fatalf("%s %+v with %+v, from input %d: %s", backend.Name(), backend, c.shape, from, difference)
				}
				if !slices.EqualFunc(wantStates, gotStates, sameState) {
					t.Fatalf("%s %+v with %+v saved another state: %s", backend.Name(), backend, c.shape, cmp.Diff(wantStates, gotStates))
				}
			}
			if states = wantStates; to < len(inputs) {
				fold := states[1]
				free, forgot = free || len(fold.Free) > 0, forgot || fold.Forgot
				full = full || len(fold.Free) == 0 && len(fold.Entries) == c.maxKeys*g.Kernels[1].EntryStride()
			}
		}
	}
	if !free || !forgot || !full {
		t.Errorf("the workload is too tame: free entries %t, forgotten keys %t, a full table %t", free, forgot, full)
	}
}

func sameState(a, b executor.KernelState) bool {
	return string(a.Entries) == string(b.Entries) && slices.Equal(a.Free, b.Free) && reflect.DeepEqual(a.Lookups, b.Lookups) && reflect.DeepEqual(a.LongKeys, b.LongKeys) &&
		a.Stamp == b.Stamp && a.Limit == b.Limit && a.NextSweep == b.NextSweep && a.Forgot == b.Forgot
}

// manyKeys returns the state of a lone Fold that has seen each of its keys once.
func manyKeys(tb testing.TB, keys int) (*executor.Graph, []Input, []executor.KernelState) {
	tb.Helper()
	g, inputs, record := folding(tb, keys, 0), make([]Input, keys), Bytes(flow.Event{})
	for i := range inputs {
		inputs[i] = Input{Key: strconv.Itoa(i), Record: record}
	}
	_, states := resume(tb, goexec.Backend{}, g, make([]executor.KernelState, 1), inputs, 0)
	return g, inputs, states
}

func TestAStateLargerThanTheTransferBufferPassesThrough(t *testing.T) {
	g, inputs, states := manyKeys(t, 30_000)
	states[0].Limit = 0
	for _, backend := range Backends(t) {
		got, saved := resume(t, backend, g, states, append(inputs, inputs[len(inputs)-1]), len(inputs))
		same := len(states[0].Entries) - g.Kernels[0].EntryStride()
		if summarise(got) != "29999:2@0" || string(saved[0].Entries[:same]) != string(states[0].Entries[:same]) || saved[0].Limit != 30_000 {
			t.Errorf("%s gave %s and a limit of %d, or changed other keys", backend.Name(), summarise(got), saved[0].Limit)
		}
	}
}

// BenchmarkMillionKeys measures a restore and a save, each apart from the start of the executor.
func BenchmarkMillionKeys(b *testing.B) {
	g, _, states := manyKeys(b, 1_000_000)
	for _, backend := range Backends(b) {
		b.Run(backend.Name(), func(b *testing.B) {
			var restoring, saving time.Duration
			for b.Loop() {
				p, stop := Start(b, backend, g)
				began := time.Now()
				restoreErr := p.Restore(b.Context(), states)
				restored := time.Now()
				saved, err := p.Save(b.Context())
				restoring, saving = restoring+restored.Sub(began), saving+time.Since(restored)
				if err = errors.Join(restoreErr, err); err != nil || !sameState(saved[0], states[0]) {
					b.Fatalf("the state did not come back: %v", err)
				}
				stop()
			}
			b.ReportMetric(restoring.Seconds()*1e3/float64(b.N), "restore-ms")
			b.ReportMetric(saving.Seconds()*1e3/float64(b.N), "save-ms")
		})
	}
}

func TestRestoreRefusesWhatItCouldMisread(t *testing.T) {
	g, _, good := manyKeys(t, 3)
	stride := g.Kernels[0].EntryStride()
	p, _ := Start(t, goexec.Backend{}, g)
	for want, spoil := range map[string]func(*executor.KernelState){
		"are not whole entries":             func(s *executor.KernelState) { s.Entries = s.Entries[1:] },
		"has 6 keys, and max_keys is 3":     func(s *executor.KernelState) { s.Entries = slices.Repeat(s.Entries, 2) },
		"limit of 2 is not between":         func(s *executor.KernelState) { s.Limit = 2 },
		"limit of 4 is not between":         func(s *executor.KernelState) { s.Limit = 4 },
		"free entry 3 is out of order":      func(s *executor.KernelState) { s.Free = []uint32{3} },
		"free entry 0 is out of order":      func(s *executor.KernelState) { s.Free = []uint32{1, 0}; clear(s.Entries[:2*stride]) },
		"entry 1 is both free and live":     func(s *executor.KernelState) { s.Free = []uint32{1} },
		"the key of entry 2 is in it twice": func(s *executor.KernelState) { copy(s.Entries[2*stride:], s.Entries[:stride]) },
		"the key of entry 0 is malformed":   func(s *executor.KernelState) { s.Entries[0] = 64 },
		"the key of entry 1 is malformed":   func(s *executor.KernelState) { s.Entries[stride+9] = 1 },
	} {
		s := good[0]
		s.Entries = slices.Clone(s.Entries)
		spoil(&s)
		expectError(t, p.Restore(t.Context(), []executor.KernelState{s}), want)
	}
	expectError(t, p.Restore(t.Context(), nil), "state for 0 kernels, and the stage has 1")
	if err := p.Restore(t.Context(), good); err != nil {
		t.Errorf("after the refusals: %v", err)
	}
	expectError(t, p.Restore(t.Context(), good), "only a new partition")
	stateless, _ := Start(t, goexec.Backend{}, relays(t, 1))
	expectError(t, stateless.Restore(t.Context(), good), "the kernel keeps no state")
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestSaveWorksBesideAWaitingOutletUntilTheStop(t *testing.T) {
	for _, backend := range everyBackend(t) {
		p, stop := Start(t, backend, relays(t, 1))
		pushLine(p.Inlet, 7)
		_, err := p.Save(t.Context())
		expectError(t, err, "1 inputs are in flight")
		p.Inlet.Flush()
		takeLines(t, p.Outlet, 7)
		taken := make(chan error)
		go func() {
			_, _, err := p.Outlet.Take()
			taken <- err
		}()
		if states, err := p.Save(t.Context()); err != nil || states[0].Stamp != 8 {
			t.Errorf("%s saved %+v, %v", backend.Name(), states, err)
		}
		p.Stop()
		if _, err := p.Save(t.Context()); !errors.Is(err, executor.ErrStopped) || !errors.Is(<-taken, executor.ErrStopped) {
			t.Errorf("%s: after the stop, Save gave %v", backend.Name(), err)
		}
		stop()
	}
}

func TestASkippedTickVisitsNoKey(t *testing.T) {
	for _, backend := range everyBackend(t) {
		g := folding(t, 4, 0)
		p, _ := Start(t, backend, g)
		key := []byte("a")
		p.Inlet.NextTick(1)
		copy(p.Inlet.Record(0), Bytes(flow.Event{}))
		p.Inlet.Push(key, 1, 1, 0)
		p.Inlet.SkipTick(1, 1e9)
		got, err := Drive(p, g, []Input{{Now: 2e9}}, 0)
		if want := "a:1@0 a:2@1999"; err != nil || summarise(got) != want {
			t.Errorf("%s gave %s, %v; want %s", backend.Name(), summarise(got), err, want)
		}
	}
}
