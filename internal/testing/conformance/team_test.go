package conformance

import (
	_ "embed"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/teams"
)

//go:embed testdata/teams/teams.go
var teamsSource []byte

// teamGraph returns a stage of the team kernel, whose float tables have the given number of columns.
func teamGraph(t *testing.T, threads, cols int) *executor.Graph {
	t.Helper()
	r, g := rand.New(rand.NewPCG(2, uint64(cols))), &executor.Graph{}
	def := compileIn(t, "teams.go", teamsSource, lang.Stateful((*teams.Crew).OnTask))
	def.Threads = threads
	k := AddWithSources(t, g, def, nil)
	k.MaxKeys, k.Tables = 8, []*table.Table{
		someTable(schema.Float32, 200, cols, func() float32 { return float32(r.NormFloat64()) }),
		someTable(schema.Float64, 5, cols, r.NormFloat64),
		someTable(schema.Int16, 20, 7, func() int16 { return int16(r.Uint32()) }),
	}
	return g
}

// asked returns the tasks as inputs, each followed by a task that reports the state which it left.
func asked(tasks ...teams.Task) []Input {
	var inputs []Input
	for i, task := range tasks {
		key := strconv.Itoa(i % 3)
		inputs = append(inputs, Input{Key: key, Record: Bytes(task)}, Input{Key: key, Record: Bytes(teams.Task{Case: teams.Cases})})
	}
	return inputs
}

// uneven makes a task whose terms are so unlike in size that any other order of addition shows.
func uneven(r *rand.Rand, which, n, a, b int) teams.Task {
	task := teams.Task{Case: which, N: n, A: a, B: b}
	for i := range task.Terms {
		task.Terms[i] = math.Ldexp(r.NormFloat64(), r.IntN(30))
	}
	return task
}

// among makes a reduction whose terms are drawn from a few, so that they tie.
func among(r *rand.Rand, terms ...float64) teams.Task {
	task := teams.Task{Case: teams.Reduce, N: teams.Size}
	for i := range task.Terms {
		task.Terms[i] = terms[r.IntN(len(terms))]
	}
	return task
}

// fewTasks is enough to reach every path that depends on a team's size.
func fewTasks(r *rand.Rand) []teams.Task {
	return []teams.Task{
		uneven(r, teams.Reduce, teams.Size, 0, 0), uneven(r, teams.Reduce, 3, 0, 0), among(r, 1, 2, 2, 2, 2, 2, 2, 2, 3, math.NaN()),
		uneven(r, teams.Smooth, 257, 0, 0), uneven(r, teams.Faults, teams.Size, 270, 133), uneven(r, teams.Faults, teams.Size, 5, 256),
		uneven(r, teams.Steps, teams.Size, 400, 3), uneven(r, teams.Steps, teams.Size, 100, 9), uneven(r, teams.Steps, 2, 3, 9), uneven(r, teams.Settles, 0, 0, 0),
	}
}

func TestTeamsAgreeWithGo(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 0))
	tasks := append(fewTasks(r),
		among(r, 0, math.Copysign(0, -1)), among(r, math.Copysign(0, -1)), among(r, math.NaN()),
		among(r, math.NaN(), math.Inf(-1)), among(r, math.Inf(1)), among(r, math.Inf(1), math.Inf(-1), 1))
	for which := range teams.Cases {
		for _, n := range []int{-1, 0, 1, 17, 128, 129, 140, teams.Size, teams.Size + 1} {
			for _, ab := range [][2]int{{0, 0}, {1, 6}, {-1, 299}, {4, 300}, {400, 301}, {math.MaxInt, -1}} {
				tasks = append(tasks, uneven(r, which, n, ab[0], ab[1]))
			}
		}
	}
	g, inputs := teamGraph(t, 256, 37), asked(tasks...)
	outputs := agreeWithGo(t, g, inputs)
	expectUndone(t, g, inputs, outputs)
	expectFaults(t, outputs, "index", "zero", "shift")
}

func TestATeamsSizeNeverChangesAResult(t *testing.T) {
	SkipIfShort(t)
	inputs := asked(fewTasks(rand.New(rand.NewPCG(4, 0)))...)
	want := Run(t, goexec.Backend{}, teamGraph(t, 1, 37), inputs)
	expect := func(backend executor.Backend, g *executor.Graph, threads int) {
		if difference := Differ(want, Run(t, backend, g, inputs)); difference != "" {
			t.Errorf("a team of %d on %s differs from go: %s", threads, backend.Name(), difference)
		}
	}
	for _, backend := range Backends(t) {
		switch backend.Name() {
		case "go":
		case "native": // one build runs a team as large as its block
			for threads := 1; threads <= 256; threads *= 2 {
				expect(native.Backend{Blocks: 1, BlockThreads: threads}, teamGraph(t, 256, 37), threads)
			}
		default:
			for _, threads := range []int{32, lang.MaxThreads} {
				expect(backend, teamGraph(t, threads, 37), threads)
			}
		}
	}
}

func TestAFaultUndoesEveryIndexAndTheLowestGivesTheReason(t *testing.T) {
	outputs := agreeWithGo(t, teamGraph(t, 256, 37), asked(
		teams.Task{Case: teams.Faults, N: 8, A: 6, B: 1}, teams.Task{Case: teams.Faults, N: 8, A: 1, B: 6}))
	if len(outputs) != 4 || !strings.Contains(outputs[0].Fault, "index") || !strings.Contains(outputs[2].Fault, "zero") {
		t.Fatalf("want an index fault, an answer, a division fault and an answer; got %+v", outputs)
	}
	if left := As[teams.Answer](outputs[1].Record); left != (teams.Answer{}) {
		t.Errorf("the failed call left the cells %v and the values %v, want zeros", left.Cells[:9], left.Values)
	}
}

func TestDotAddsInOneOrderAtEveryWidth(t *testing.T) {
	SkipIfShort(t)
	r := rand.New(rand.NewPCG(5, 0))
	inputs := asked(uneven(r, teams.Search, 200, 4, 0), uneven(r, teams.Search, 201, 0, 0), uneven(r, teams.Search, 1, 5, 0))
	for _, cols := range []int{1, 15, 16, 17, 36, 128, teams.Size} {
		expectFaults(t, agreeWithGo(t, teamGraph(t, 256, cols), inputs), "index")
	}
}
