package gpu_test

import (
	_ "embed"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

//go:embed testdata/teams/teams.go
var teamsSource []byte

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// chain is the three kernels of package teams in a row.
func chain(t *testing.T) *executor.Graph {
	t.Helper()
	file, g := must(lang.Load("teams.go", teamsSource)), &executor.Graph{}
	solo := must(file.Bind("solo", lang.Stateful((*teams.Solo).OnValue)))
	from := conformance.Source(g, solo.Inputs[0].Record)
	for _, def := range []*lang.Kernel{
		solo,
		must(file.Bind("tile", lang.Stateless((*teams.Tile).OnValue))),
		must(file.Bind("block", lang.Stateful((*teams.Block).OnValue))),
	} {
		g.Rings[from].Egress = false
		k := conformance.Add(t, g, def, nil, conformance.Link{Port: "value", Ring: from})
		k.MaxKeys, from = 100, k.Outputs[0]
	}
	g.Code = must(cppgen.Graph(g))
	return g
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

// tableBytes is the cells and norms of the three tables of weighStages.
const tableBytes = 2 * 8 * (16 + 32 + 48)

// weighStages returns two stages that have one table in common, each in another field.
func weighStages(t *testing.T, copies int) []executor.Stage {
	t.Helper()
	column := func(rows int) *table.Table {
		values := make([]float64, rows)
		for i := range values {
			values[i] = float64(rows + i)
		}
		cells := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 8*rows)
		return &table.Table{Elem: schema.Float64, Rows: rows, Cols: 1, Cells: cells, Norms: slices.Clone(values)}
	}
	stage := func(name string, tables ...*table.Table) executor.Stage {
		g, file := &executor.Graph{}, must(lang.Load("teams.go", teamsSource))
		k := conformance.AddWithSources(t, g, must(file.Bind("weigh", lang.Stateful((*teams.Weigh).OnValue))), nil)
		k.MaxKeys, k.Tables = 100, tables
		g.Code = must(cppgen.Graph(g))
		return executor.Stage{Name: name, Graph: g, MaxInstances: copies}
	}
	common := column(32)
	return []executor.Stage{stage("first", column(16), common), stage("second", common, column(48))}
}
