package admin

import (
	"regexp"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
)

// rerunRefusal returns why a letter is not sent although it could be, or "".
// It is refused if a kernel that may have handled its record would do so again, unless rerun names that kernel.
func rerunRefusal(p *plan.Plan, l DeadLetter, in *plan.Input, rerun []string) string {
	handled, stated := deadletter.ReadHandledBy(l.msg.Header)
	if !stated {
		handled = inferHandledBy(p, l, in)
	}
	// A name that the file no longer has still counts, since that kernel may have been renamed, or its results published.
	if !slices.ContainsFunc(handled, func(kernel string) bool { return !slices.Contains(rerun, kernel) }) {
		return ""
	}
	names, noun := strings.Join(handled, ","), "kernel "
	if len(handled) > 1 {
		noun = "kernels "
	}
	return "may have been handled already by " + noun + strings.Join(handled, ", ") + ", and would be counted or published twice; " +
		"publish the payload on a topic that only the kernel that failed reads, or accept that with --rerun " + names
}

var failureSite = regexp.MustCompile(`^(kernel|topic) (\S+): `)

// inferHandledBy is for a letter that does not say who handled it, such as one of an earlier release.
// Its cause names only the first failure, and today's file stands in for the one that ran.
func inferHandledBy(p *plan.Plan, l DeadLetter, in *plan.Input) []string {
	unknown := p.HandledBy(l.Subject, nil, plan.Failures{})
	site := failureSite.FindStringSubmatch(l.Cause)
	switch {
	case l.Code == deadletter.ManyFailures, readers(p, l.Subject) > 1:
		return unknown
	case site == nil: // it was refused at the input, or skipped
		return nil
	case site[1] == "topic":
		return p.HandledBy(l.Subject, in, plan.Failures{Topics: site[2:]})
	case l.Code == "too_many_keys", leftNothing(kernelNamed(p, site[2])):
		return p.HandledBy(l.Subject, in, plan.Failures{Kernels: site[2:]})
	}
	return unknown
}

// leftNothing reports whether a failed call had no effect even under a release that did not undo it.
// Only a stock kernel is known to be the code that failed: a user's has probably been mended since. A model never had an effect.
func leftNothing(k *executor.Kernel) bool {
	return k != nil && (k.Def.Program != nil || k.Def.File.Path == "stock/"+k.Def.Name+".go") && k.CUDASource == "" && !k.Def.Failure.AfterEffects
}

func kernelNamed(p *plan.Plan, name string) *executor.Kernel {
	for _, st := range p.Stages {
		if i := slices.IndexFunc(st.Graph.Kernels, func(k executor.Kernel) bool { return k.Name == name }); i >= 0 {
			return &st.Graph.Kernels[i]
		}
	}
	return nil
}

func readers(p *plan.Plan, subject string) (n int) {
	for _, st := range p.Stages {
		for _, in := range st.Inputs {
			if plan.Matches(in.Subject.Filter(), subject) {
				n++
			}
		}
	}
	return n
}
