package durable

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/plan"
)

// A subject with {partition} is read by one partition alone, so the stream may take only tokens that someone reads.
// It goes on taking those of partitions that the stage once had, since the server's mapping changes later than the
// count does. Partition 0 reads them, and makes dead letters of the keys that are not its own.

// learnRoutes finds the most partitions that each stage has ever had.
func (s *Store) learnRoutes(m manifest) {
	s.routes = map[string]int{}
	for _, st := range s.opts.Plan.Stages {
		s.routes[st.Name] = max(st.Partitions, m.Stages[st.Name].Routes)
	}
}

// strays returns what partition 0 reads for those that are gone from a stage which now has so many.
func (l stageLayout) strays(count int) (filters []string) {
	for _, filter := range l.Inputs {
		for index := count; index < l.Routes && strings.Contains(filter, partitionToken); index++ {
			filters = append(filters, strings.Replace(filter, partitionToken, strconv.Itoa(index), 1))
		}
	}
	return filters
}

func (s *Store) layout(st *plan.Stage) stageLayout {
	l := layoutOf(s.pipeline, st)
	l.Routes = s.routes[st.Name]
	return l
}

// filtersOf returns all that a partition reads.
func (s *Store) filtersOf(st *plan.Stage, index int) []string {
	l := s.layout(st)
	filters := l.entries(s.pipeline, Partition{st.Name, index})
	if index == 0 {
		filters = append(filters, l.strays(st.Partitions)...)
	}
	return plan.Cover(filters)
}

// captured returns the subjects of the inputs, with a token for each route in the place of a wildcard.
func (s *Store) captured() (subjects []string) {
	for _, filter := range s.storage.Captured {
		var read []string
		for _, st := range s.opts.Plan.Stages {
			for i := range st.Inputs {
				for index := range s.routes[st.Name] {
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

// openRoutes has the stream take all of a stage's routes before a worker starts, if it is taking inputs.
func (s *Store) openRoutes(ctx context.Context, l stageLayout) error {
	info, err := s.describe(ctx)
	if err != nil {
		return err
	}
	config, before := info.Config, len(info.Config.Subjects)
	for _, filter := range l.Inputs {
		if !slices.Contains(config.Subjects, strings.Replace(filter, partitionToken, "0", 1)) {
			continue
		}
		for _, route := range (stageLayout{Inputs: []string{filter}, Routes: l.Routes}).strays(0) {
			if !slices.Contains(config.Subjects, route) {
				config.Subjects = append(config.Subjects, route)
			}
		}
	}
	if len(config.Subjects) == before {
		return nil
	}
	return s.update(ctx, config)
}
