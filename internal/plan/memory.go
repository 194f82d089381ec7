package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// budgetMemory refuses a stage if one partition needs more than the budget, and otherwise lets its state tables grow into
// the rest. Call it only if there were no errors: it takes the graph's kernels to be the stage's, in the same order.
func (b *builder) budgetMemory(stage *stageNode, budget int64) {
	need, err := stage.Graph.Footprint()
	switch {
	case err != nil:
		b.errorf(stage.kernels[firstOversized(stage.Graph)].Name.Pos, "%v", err)
		return
	case int64(need.Total()) <= budget:
		divideSpare(stage, budget-int64(need.Total()), budget)
		return
	}
	who, pos := "the pipeline", b.file.Name.Pos
	if len(b.stages) > 1 || stage.Partitions > 1 {
		who, pos = fmt.Sprintf("each partition of stage %q", stage.Name), stage.entry.Name.Pos
	}
	cause := fmt.Sprintf("%s needs %s of memory, but its budget is %s", who, sizeText(int64(need.Total())), sizeText(budget))
	fixed := need.Tables + need.Image
	switch rings := need.Total() - need.State - need.Lookups - fixed; max(need.State, need.Lookups, fixed, rings) {
	case need.Lookups:
		b.errorf(pos, "%s; lookups take %s when they are full, so give them a lower max_rows", cause, sizeText(int64(need.Lookups)))
	case need.State:
		k := slices.MaxFunc(stage.kernels, func(x, y *kernelNode) int { return cmp.Compare(x.stateBytes(), y.stateBytes()) })
		b.errorf(cmp.Or(k.MaxKeys.Pos, k.Name.Pos), "%s; kernel %q holds %d keys of %d bytes, so give it a lower max_keys",
			cause, k.Name.V, k.planned.KeyBound(), k.planned.EntryStride())
	case fixed:
		b.errorf(pos, "%s; tables, weights and parameters take %s, so use smaller tables or models", cause, sizeText(int64(fixed)))
	default:
		advice := "emit fewer or smaller records"
		if slices.ContainsFunc(stage.Graph.Rings, func(r executor.Ring) bool { return r.Capacity > 0 }) {
			advice += ", or ask for a shorter queue than the kernels' options or domains do"
		}
		b.errorf(pos, "%s; rings take %s, since each holds all that one input or tick can cause, so %s", cause, sizeText(int64(rings)), advice)
	}
}

// budgetParts is how many parts of the budget there are. Only whole parts are divided, so that a longer queue, or a
// release that lays out rings otherwise, seldom moves a table's bound, which is part of the stored digests.
const budgetParts = 16

// divideSpare gives each stateful kernel with no max_keys an equal share of the bytes that the budget has to spare.
// The shares are fixed, so the first key that is refused does not depend on how kernels are scheduled, or on the machine.
func divideSpare(stage *stageNode, spare, budget int64) {
	var growing []int
	for i, k := range stage.kernels {
		if k.signature.State != nil && k.planned.MaxKeys == 0 {
			growing = append(growing, i)
		}
	}
	spare -= spare % max(budget/budgetParts, 1)
	for _, i := range growing {
		k := &stage.kernels[i].planned
		k.GrowBy(spare / int64(len(growing)))
		stage.Graph.Kernels[i].GrowTo = k.GrowTo
	}
}

// firstOversized returns the index of the kernel that makes g too large to lay out.
func firstOversized(g *executor.Graph) int {
	for i := range g.Kernels {
		prefix := executor.Graph{Kernels: g.Kernels[:i+1], Rings: g.Rings}
		if _, err := prefix.Footprint(); err != nil {
			return i
		}
	}
	return 0
}

func (k *kernelNode) stateBytes() int { return k.planned.KeyBound() * k.planned.EntryStride() }

func sizeText(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
