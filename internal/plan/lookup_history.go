package plan

import (
	"slices"
	"strings"
)

// This file plans the lookups that kernels fill from what a stream already holds. Other input must not see half of those rows,
// and only the partition that reads the stream can make it wait: it loads the stream first, and has each row before the next record.
// A later stage cannot tell when it has all rows, and on core NATS could not get them again after a crash.

// historyPath returns the kernels through which the stored messages of an input come to an edge's lookup, publishers first.
// It is empty if they do not, or no other input reaches the lookup's kernel. Feedback promises no order, so it does not count.
func (b *builder) historyPath(s *stageInput, e *edge) (path []*kernelNode) {
	isOther := func(other *stageInput) bool { return other.topic != s.topic && other.reaches[e.to.kernel] }
	if !s.Stream.Set() || s.start() == StartNew || e.feedback || !s.reaches[e.from.kernel] || !slices.ContainsFunc(b.stageInputs, isOther) {
		return nil
	}
	graph := b.kernelGraph(forward)
	reached := graph.reach(s.readers...)
	for _, k := range b.kernels {
		if reached[k] && graph.reach(&binding{kernel: k})[e.from.kernel] {
			path = append(path, k)
		}
	}
	return path
}

// fillsLookups is [Input.FillsLookups].
func (b *builder) fillsLookups(s *stageInput) bool {
	return slices.ContainsFunc(b.updateEdges, func(e *edge) bool { return len(b.historyPath(s, e)) > 0 })
}

// carriesHistory reports whether an edge's rows come of a stream's stored messages.
func (b *builder) carriesHistory(e *edge) bool {
	return slices.ContainsFunc(b.stageInputs, func(s *stageInput) bool { return len(b.historyPath(s, e)) > 0 })
}

// checkLoadedInStage refuses a lookup whose rows come of a stream that another stage reads.
func (b *builder) checkLoadedInStage(e *edge) {
	to := e.to.kernel
	for _, s := range b.stageInputs {
		if path := b.historyPath(s, e); s.stage != to.stage && len(path) > 0 {
			through := strings.Join(namesOf(path, func(k *kernelNode) string { return `"` + k.Name.V + `"` }), ", ")
			b.errorf(e.to.pos, "while stage %q loads %q, kernel %q would run with only some rows of lookup %s; put %s and %[3]q in one stage with partitions: 1, "+
				"or let the lookup follow a bucket that is filled outside this pipeline, or give %[2]q start: new if the lookup needs nothing that is stored already",
				s.stage.Name, s.Name.V, to.Name.V, e.lookup.def().Name, through)
			return
		}
	}
}

// LoadsFirst reports whether a stage's other inputs wait for all that an input's stream holds.
// A time source need not be loaded first, since sorting puts its records before the later ones of other inputs.
func (s *Stage) LoadsFirst(input int) bool {
	in := &s.Inputs[input]
	return in.Stream != "" && (in.Start == StartLastPerSubject || in.Lookup != nil || in.FillsLookups && s.SourceOf(input) < 0)
}
