package durable

import (
	"slices"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
)

// routing says which subjects the stream takes under a plan, and which of them each partition reads. It does no I/O.
//
// A route is one value of {partition} in an input's subject. One partition alone reads it, so the stream may take only
// routes that some partition reads. It goes on taking those of retired partitions, since the server's mapping changes
// later than the number of partitions does. Partition 0 reads them, and makes dead letters of the keys that are not its own.
type routing struct {
	plan       *plan.Plan
	layouts    map[string]stageLayout // by stage
	partitions int                    // of all stages together
}

func newRouting(p *plan.Plan, stored manifest) *routing {
	r := &routing{plan: p, layouts: map[string]stageLayout{}}
	for _, st := range p.Stages {
		l := layoutOf(p.Name, st)
		l.Routes = max(st.Partitions, stored.Stages[st.Name].Routes)
		r.layouts[st.Name] = l
		r.partitions += st.Partitions
	}
	return r
}

// filters returns the filters of all that a partition reads: inputs, frames and ticks.
func (r *routing) filters(st *plan.Stage, index int) []string {
	filters := r.layouts[st.Name].readBy(r.plan.Name, Partition{st.Name, index}, st.Partitions)
	return plan.Cover(append(filters, names.Tick(r.plan.Name, st.Name, index)))
}

// inputSubjects returns the subjects on which the stream takes inputs, with each route in the place of a wildcard.
func (r *routing) inputSubjects() (subjects []string) {
	for _, filter := range r.plan.Storage.Captured {
		var read []string
		for _, st := range r.plan.Stages {
			for i := range st.Inputs {
				for index := range r.layouts[st.Name].Routes {
					if in := &st.Inputs[i]; in.Stream == "" && in.Subject.Filter() == filter {
						read = append(read, in.Filter(index))
					} else if in.Stream == "" && plan.Matches(filter, in.Subject.Filter()) {
						read = append(read, filter)
					}
				}
			}
		}
		slices.Sort(read)
		subjects = append(subjects, plan.Cover(slices.Compact(read))...)
	}
	return subjects
}
