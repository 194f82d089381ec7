package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Result is what came of a command.
type Result struct {
	Responses []Response // of the workers that may run the stage, by name
	Problems  []string   // why it has not been carried out everywhere
}

// ErrNoWorkers says that no worker of the pipeline answers.
func (m *Membership) ErrNoWorkers() error {
	return fmt.Errorf("no worker of the pipeline %s answers on this server; check its name, and that the workers' logs do not say that control is off", m.pipeline)
}

// Send publishes a command to all the workers, and waits for the members that may run its stage.
// A worker that receives it carries it out, whether or not the others do.
//
// A barrier may span stages. It passes through one at a time, publishers first, and so follows the records.
func (m *Membership) Send(ctx context.Context, verb Verb, request Request) (result Result, err error) {
	if len(m.Workers) == 0 {
		return Result{}, m.ErrNoWorkers()
	}
	stages, err := request.Select(verb, m.Stages())
	if err != nil {
		return Result{}, err
	}
	for _, stage := range stages {
		request.Stage = stage.Name
		step, err := m.sendToStage(ctx, verb, request, stage)
		result = Result{append(result.Responses, step.Responses...), step.Problems}
		if err != nil || len(step.Problems) > 0 {
			return result, err
		}
	}
	return result, nil
}

func (m *Membership) sendToStage(ctx context.Context, verb Verb, request Request, stage Stage) (result Result, err error) {
	awaited := slices.DeleteFunc(m.Names(), func(name string) bool { return m.Workers[name].Stage(stage.Name).Mode == "" })
	if len(awaited) == 0 {
		result.Problems = []string{"no worker that answers may run the stage " + stage.Name + "; start one without --stage, or with that one"}
		return result, nil
	}
	timeout := request.timeout() + request.Window.Duration() + responseTimeout
	due := time.Now().Add(timeout)
	err = m.request(ctx, verb, request, timeout, func(r Response) time.Duration {
		if slices.Contains(awaited, r.Worker) || len(r.Outcomes) > 0 {
			result.Responses = append(result.Responses, r)
		}
		if awaited = slices.DeleteFunc(awaited, func(name string) bool { return name == r.Worker }); len(awaited) == 0 {
			return 0
		}
		return time.Until(due)
	})
	slices.SortFunc(result.Responses, func(a, b Response) int { return cmp.Compare(a.Worker, b.Worker) })
	if verb.SetsMode() { // a silent standby could take the stage over, and would not know
		awaited = append(awaited, m.Silent()...)
	}
	result.Problems = m.problems(result.Responses, stage, awaited)
	return result, err
}

func (m *Membership) problems(responses []Response, s Stage, missing []string) (problems []string) {
	for _, name := range missing {
		problems = append(problems, name+" did not answer, so it may not have obeyed")
	}
	reached := map[int]bool{}
	for _, r := range responses {
		if r.Error != "" {
			problems, missing = append(problems, r.Worker+": "+r.Error), append(missing, r.Worker)
		}
		for _, o := range r.Outcomes {
			if reached[o.Partition] = reached[o.Partition] || o.Stage == s.Name; o.Error != "" {
				problems = append(problems, fmt.Sprintf("%s/%d: %s", o.Stage, o.Partition, o.Error))
			}
		}
	}
	for index := range s.Partitions {
		reported := slices.ContainsFunc(m.Holders(s.Name, index), func(h Holder) bool { return slices.Contains(missing, h.Worker) })
		if !reached[index] && !reported {
			problems = append(problems, m.Unreached(s.Name, index))
		}
	}
	return problems
}

// Unreached says why no worker has answered for a partition.
func (m *Membership) Unreached(stage string, index int) string {
	if lessee := m.LeaseOwner(stage, index); slices.Contains(m.Silent(), lessee) {
		return fmt.Sprintf("%s/%d is leased to %s, which does not answer", stage, index, lessee)
	}
	return fmt.Sprintf("%s/%d has no owner that answers", stage, index)
}
