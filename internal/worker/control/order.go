package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Report is what came of an order.
type Report struct {
	Answers  []Answer // of the workers that may run the stage, by name
	Problems []string // why it has not been carried out everywhere
}

// ErrNobody says that no worker of the roll's pipeline answers.
func (r *Roll) ErrNobody() error {
	return fmt.Errorf("no worker of the pipeline %s answers on this server; check its name, and that the workers' logs do not say that control is off", r.pipeline)
}

// Order gives an order to all the workers, and waits for those on the roll that may run its stage.
// Any that hears it obeys, whether or not the others do.
//
// A barrier may span stages. It passes through one at a time, publishers first, and so follows the records.
func (r *Roll) Order(ctx context.Context, verb Verb, request Request) (report Report, err error) {
	if len(r.Workers) == 0 {
		return Report{}, r.ErrNobody()
	}
	stages, err := request.Select(verb, r.Stages())
	if err != nil {
		return Report{}, err
	}
	for _, stage := range stages {
		request.Stage = stage.Name
		step, err := r.orderStage(ctx, verb, request, stage)
		report = Report{append(report.Answers, step.Answers...), step.Problems}
		if err != nil || len(step.Problems) > 0 {
			return report, err
		}
	}
	return report, nil
}

func (r *Roll) orderStage(ctx context.Context, verb Verb, request Request, stage Stage) (report Report, err error) {
	awaited := slices.DeleteFunc(r.Names(), func(name string) bool { return r.Workers[name].Stage(stage.Name).Mode == "" })
	if len(awaited) == 0 {
		report.Problems = []string{"no worker that answers may run the stage " + stage.Name + "; start one without --stage, or with that one"}
		return report, nil
	}
	patience := request.timeout() + request.Window.Duration() + firstWait
	due := time.Now().Add(patience)
	err = r.ask(ctx, verb, request, patience, func(a Answer) time.Duration {
		if slices.Contains(awaited, a.Worker) || len(a.Outcomes) > 0 {
			report.Answers = append(report.Answers, a)
		}
		if awaited = slices.DeleteFunc(awaited, func(name string) bool { return name == a.Worker }); len(awaited) == 0 {
			return 0
		}
		return time.Until(due)
	})
	slices.SortFunc(report.Answers, func(a, b Answer) int { return cmp.Compare(a.Worker, b.Worker) })
	if verb.SetsMode() { // a silent standby could take the stage over, and would not know
		awaited = append(awaited, r.Silent()...)
	}
	report.Problems = r.problems(report.Answers, stage, awaited)
	return report, err
}

func (r *Roll) problems(answers []Answer, s Stage, missing []string) (problems []string) {
	for _, name := range missing {
		problems = append(problems, name+" did not answer, so it may not have obeyed")
	}
	reached := map[int]bool{}
	for _, a := range answers {
		if a.Error != "" {
			problems, missing = append(problems, a.Worker+": "+a.Error), append(missing, a.Worker)
		}
		for _, o := range a.Outcomes {
			if reached[o.Partition] = reached[o.Partition] || o.Stage == s.Name; o.Error != "" {
				problems = append(problems, fmt.Sprintf("%s/%d: %s", o.Stage, o.Partition, o.Error))
			}
		}
	}
	for index := range s.Partitions {
		reported := slices.ContainsFunc(r.Holders(s.Name, index), func(h Holder) bool { return slices.Contains(missing, h.Worker) })
		if !reached[index] && !reported {
			problems = append(problems, r.Unreached(s.Name, index))
		}
	}
	return problems
}

// Unreached says why no worker has answered for a partition.
func (r *Roll) Unreached(stage string, index int) string {
	if lessee := r.Lessee(stage, index); slices.Contains(r.Silent(), lessee) {
		return fmt.Sprintf("%s/%d is leased to %s, which does not answer", stage, index, lessee)
	}
	return fmt.Sprintf("%s/%d has no owner that answers", stage, index)
}
