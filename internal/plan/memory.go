package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// checkMemory refuses a stage if one partition needs more than the budget. The
// graph must be whole, so that its kernels are the stage's units, in order.
func (b *builder) checkMemory(g *group, budget int64) {
	need, err := g.Graph.Footprint()
	switch {
	case err != nil:
		b.errorf(g.units[firstUnbounded(g.Graph)].Name.Pos, "%v", err)
		return
	case int64(need.Total()) <= budget:
		return
	}
	who, pos := "the pipeline", b.file.Name.Pos
	if len(b.groups) > 1 || g.Partitions > 1 {
		who, pos = fmt.Sprintf("each partition of stage %q", g.Name), g.entry.Name.Pos
	}
	cause := fmt.Sprintf("%s needs %s of memory, but its budget is %s", who, sizeText(int64(need.Total())), sizeText(budget))
	fixed := need.Tables + need.Image
	switch rings := need.Total() - need.State - fixed; max(need.State, fixed, rings) {
	case need.State:
		u := slices.MaxFunc(g.units, func(x, y *unit) int { return cmp.Compare(x.stateBytes(), y.stateBytes()) })
		b.errorf(cmp.Or(u.MaxKeys.Pos, u.Name.Pos), "%s; kernel %q holds %d keys of %d bytes, so give it a lower max_keys",
			cause, u.Name.V, u.planned.KeyBound(), u.planned.EntryStride())
	case fixed:
		b.errorf(pos, "%s; tables and parameters take %s, so use smaller tables", cause, sizeText(int64(fixed)))
	default:
		b.errorf(pos, "%s; rings take %s, since each holds all that one input or tick can cause, so emit fewer or smaller records%s",
			cause, sizeText(int64(rings)), queueAdvice(g))
	}
}

func queueAdvice(g *group) string {
	if slices.ContainsFunc(g.Graph.Rings, func(r executor.Ring) bool { return r.Capacity > 0 }) {
		return ", or ask for a shorter queue than the kernels' options or domains do"
	}
	return ""
}

// firstUnbounded returns the kernel with which g can no longer be laid out.
func firstUnbounded(g *executor.Graph) int {
	for i := range g.Kernels {
		prefix := executor.Graph{Kernels: g.Kernels[:i+1], Rings: g.Rings}
		if _, err := prefix.Footprint(); err != nil {
			return i
		}
	}
	return 0
}

func (u *unit) stateBytes() int { return u.planned.KeyBound() * u.planned.EntryStride() }

func sizeText(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
