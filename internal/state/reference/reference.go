// Package reference tracks which kernels have had a pipeline's reference data: its last_per_subject inputs.
//
// A topic's values are loaded once, for all its subscribers. A kernel with state that joins later lacks them, and loading
// them again would repeat the other kernels' results. So both modes store a stage's [Readers] with its state, to notice such a kernel.
package reference

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Readers lists, by topic, the kernels of one stage that its reference data reaches. It is a stored format. No method changes it.
type Readers map[string]Kernels

// Kernels says, by name, whether each kernel keeps the data in its state.
type Kernels map[string]bool

// Of returns a planned stage's readers: the subscribers of each topic, and those that follow through kernels without state.
func Of(st *plan.Stage) Readers {
	r := Readers{}
	for _, in := range st.Inputs {
		if in.Stream == "" || in.Start != plan.StartLastPerSubject || in.Lookup != nil {
			continue
		}
		kernels, rings := Kernels{}, slices.Clone(in.Rings)
		for _, k := range st.Graph.Kernels {
			reached := func(from executor.Input) bool { return slices.Contains(rings, from.Ring) }
			if slices.ContainsFunc(k.Inputs, reached) {
				if kernels[k.Name] = k.Def.State != nil; k.Def.State == nil {
					rings = append(rings, k.Outputs...)
				}
			}
			if slices.ContainsFunc(k.Updates, reached) { // a lookup keeps what is made of the data
				kernels[k.Name] = true
			}
		}
		r[in.Topic] = kernels
	}
	return r
}

// Missing returns, sorted, the kernels that keep the data, and that did not in any of had.
func (k Kernels) Missing(had ...Kernels) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(k)) {
		if k[name] && !slices.ContainsFunc(had, func(h Kernels) bool { return h[name] }) {
			names = append(names, name)
		}
	}
	return names
}

// Refusal says that some kernels lack a topic's data, and names the way out.
func Refusal(topic string, missing []string) string {
	return fmt.Sprintf("the reference data of topic %s was loaded earlier, and is not in the state of kernel %s. "+
		"Declare a second topic with the same subject and stream, and subscribe only such kernels to that one, in place of %[1]s", topic, strings.Join(missing, " or "))
}

// Equal reports whether two list the same.
func (r Readers) Equal(other Readers) bool { return maps.EqualFunc(r, other, maps.Equal) }

// Assumed adds the topics that a stage has read with no readers stored, as under an earlier release or another start.
// Their planned readers count, except for those that have state now and had none.
func (r Readers) Assumed(st *plan.Stage, read []string, hadState func(kernel string) bool) Readers {
	all := Of(st)
	for topic, kernels := range all {
		maps.DeleteFunc(kernels, func(name string, keeps bool) bool { return keeps && !hadState(name) })
		if !slices.Contains(read, topic) {
			delete(all, topic)
		}
	}
	maps.Copy(all, r)
	return all
}

// Upgraded returns the readers to store when a stage goes on under a plan. A topic that no stage reads
// keeps the kernels whose state is left, since reading would go on where it stopped after a rollback.
func (r Readers) Upgraded(p *plan.Plan, st *plan.Stage) Readers {
	next := Of(st)
	for topic, kernels := range r {
		if slices.ContainsFunc(p.Stages, func(s *plan.Stage) bool {
			return slices.ContainsFunc(s.Inputs, func(in plan.Input) bool { return in.Topic == topic })
		}) {
			continue
		}
		next[topic] = Kernels{}
		for _, k := range st.Graph.Kernels {
			if kept, read := kernels[k.Name]; read {
				next[topic][k.Name] = kept && k.Def.State != nil
			}
		}
	}
	return next
}

// Rewritten returns the readers after an import has replaced a stage's snapshots. A kernel that lost
// all its keys lacks the data. One that got its first is taken to have it, as after a rename or a move.
func (r Readers) Rewritten(st *plan.Stage, before, after []*snapshot.Snapshot) Readers {
	had, has, next := withKeys(before), withKeys(after), Readers{}
	for topic, kernels := range r {
		next[topic] = Kernels{}
		for name, keeps := range kernels {
			if has[name] || !had[name] {
				next[topic][name] = keeps
			}
		}
	}
	for topic, kernels := range Of(st) {
		for name := range kernels {
			if has[name] && !had[name] {
				if next[topic] == nil {
					next[topic] = Kernels{}
				}
				next[topic][name] = true
			}
		}
	}
	return next
}

func withKeys(partitions []*snapshot.Snapshot) map[string]bool {
	names := map[string]bool{}
	for _, snap := range partitions {
		for _, name := range snap.KernelsWithKeys() {
			names[name] = true
		}
	}
	return names
}
