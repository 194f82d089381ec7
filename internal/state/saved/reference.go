package saved

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/reference"
)

// readers returns the kernels that have had a stored stage's reference data. s may be nil.
func (s *stageRecord) readers(st *plan.Stage) reference.Readers {
	if s == nil {
		return nil
	}
	return s.Readers.Assumed(st, slices.Collect(maps.Keys(s.Inputs)), func(kernel string) bool { return slices.Contains(s.Kernels, kernel) })
}

// mustLoad reports whether a stage loads a topic's reference data again, for kernels that lack it. It is refused
// if another kernel would then handle it twice. storedAs is the name under which the topic has been read.
func (u *upgrader) mustLoad(st *plan.Stage, topic, storedAs string) (bool, error) {
	planned, had := reference.Of(st)[topic], u.stored.Stages[st.Name].readers(st)
	missing := planned.Missing(had[topic], had[storedAs])
	if missing == nil {
		return false, nil
	}
	earlier := reference.Kernels{} // in any stage, since a kernel may have moved
	for _, s := range u.stored.Stages {
		maps.Copy(earlier, s.Readers[storedAs])
	}
	maps.Copy(earlier, had[topic])
	for name := range planned {
		if _, read := earlier[name]; !read || slices.Contains(missing, name) {
			continue
		}
		id := u.haltID("reference", st.Name+" "+topic)
		if !u.opts.AcceptLoss.Covers(id) {
			return false, fmt.Errorf("%s. Or add %s, and they get only later values", reference.Refusal(topic, missing), id.LossFlag())
		}
		u.log.Warn("accepting a loss: some kernels get only later values of the reference data", "topic", topic, "kernels", missing)
		return false, nil
	}
	return true, nil
}
