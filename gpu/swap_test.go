//go:build cuda

package gpu_test

import (
	"errors"
	"regexp"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
)

// revisions gives each stage its two tables the other way round.
func revisions(stages []executor.Stage) (all []executor.Revision) {
	for i, s := range stages {
		next := *s.Graph
		next.Kernels = slices.Clone(next.Kernels)
		k := &next.Kernels[0]
		k.Tables = []*table.Table{k.Tables[1], k.Tables[0]}
		all, stages[i].Graph = append(all, executor.Revision{From: s.Graph, To: &next}), &next
	}
	return all
}

func TestSwapsReuseDeviceMemoryAndOutlastTheProcess(t *testing.T) {
	emulate(t, nil)
	allocations, stages := logCalls(t, `allocate \d+`), weighStages(t, 1)
	session := open(t, cuda.Backend{}, stages)
	running := []*checkedInstance{startChecked(t, session, stages[0].Graph), startChecked(t, session, stages[1].Graph)}
	for range 5 {
		all := revisions(stages)
		if err := session.Revise(t.Context(), all); err != nil {
			t.Fatal(err)
		}
		for i, r := range all {
			for _, p := range []*executor.Instance{running[i].tested, running[i].reference} {
				swap := must(p.PrepareSwap(t.Context(), r.To))
				if err := swap.Commit(t.Context()); err != nil {
					t.Fatal(err)
				}
				swap.Close()
			}
			session.Retire(r.From)
			running[i].agrees(t)
		}
	}
	if got := allocations(); len(got) != 1 {
		t.Errorf("five reloads made the allocations %q, want one for both stages", got)
	}

	all := revisions(stages)
	if err := session.Revise(t.Context(), all); err != nil {
		t.Fatal(err)
	}
	running[0].stop()
	running[1].stop()
	session.(interface{ Renew() }).Renew()
	startChecked(t, session, all[0].From).agrees(t)
	startChecked(t, session, all[1].To).agrees(t)
}

func TestARevisionIsRefusedWhenTheDeviceIsFull(t *testing.T) {
	emulate(t, map[string]int{"others_memory": 8<<30 - 256<<20})
	stages := weighStages(t, 1)
	session := open(t, cuda.Backend{}, stages)
	running := startChecked(t, session, stages[0].Graph)
	err := session.Revise(t.Context(), revisions(stages))
	if expectError(t, err, "the new version needs 1 MiB"); !errors.Is(err, executor.ErrNoSwap) {
		t.Errorf("%v does not ask for a new executor", err)
	}
	running.agrees(t)
}

// A resident kernel may have cached the memory that a swap gives new weights, and only coherent loads are sure to see them.
func TestNVRTCReadsWeightsWithCoherentLoads(t *testing.T) {
	search := must(model.Search(&table.Table{Elem: schema.Float32, Rows: 1, Cols: 4, Cells: make([]byte, 16), Norms: []float64{1}}, 1, model.Dot))
	expectInstructions(t, ptxOf(t, must(search.NewEntry().Link())), regexp.QuoteMeta("ld.global.v4.f32"), `ld\.global\.nc|\bldu\.`)
}
