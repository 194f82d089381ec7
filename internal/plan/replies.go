package plan

import "slices"

// isAnswered reports whether requests to an input are answered. It refuses a second topic that would answer them.
func (b *builder) isAnswered(s *stageInput) bool {
	var first *topic
	for _, out := range b.outputsOf(s.reachesInStage) {
		switch {
		case !out.Reply.V:
		case first == nil:
			first = out
		default:
			b.errorf(out.Reply.Pos, "topics %q and %q would both answer a request to %q; keep one, and let several ports publish to it",
				first.Name.V, out.Name.V, s.Name.V)
		}
	}
	return first != nil
}

// checkAnsweredOnce refuses an input that answers requests if one of others could get and answer the same request.
func (b *builder) checkAnsweredOnce(s *stageInput, others []*stageInput) {
	for _, other := range others {
		switch {
		case s.topic == other.topic:
			b.errorf(s.Subject.Pos, "stages %q and %q would both answer a request to %s; put the kernels that lead to the answer in one stage",
				other.stage.Name, s.stage.Name, s.template)
		case s.template.Overlaps(other.template):
			b.errorf(s.Subject.Pos, "a request could match both %s and %s of input %q, and be answered twice; make the subjects differ, or let the kernels share one input",
				s.template, other.template, other.Name.V)
		}
	}
}

// checkReply refuses a reply topic that requests reach only over a link. Only the partition
// that read a request knows its reply subject, and when no answer is coming.
func (b *builder) checkReply(t *topic) {
	for _, bind := range t.publishers {
		held := slices.ContainsFunc(b.stageInputs, func(s *stageInput) bool { return s.reachesInStage[bind.kernel] })
		i := slices.IndexFunc(b.stageInputs, func(s *stageInput) bool { return s.reaches[bind.kernel] })
		switch {
		case held || i < 0 || b.wiringBroken:
		case b.stageInputs[i].stage == bind.kernel.stage:
			b.errorf(t.Reply.Pos, "kernel %q cannot answer requests to %q, because they reach it only as feedback; publish the answer before that, or to a subject, with keep: [id]",
				bind.kernel.Name.V, b.stageInputs[i].Name.V)
		default:
			b.errorf(t.Reply.Pos, "kernel %q of stage %q cannot answer requests to %q, which stage %q reads; move the kernels on the way to stage %[4]q, or publish the answer to a subject, with keep: [id]",
				bind.kernel.Name.V, bind.kernel.stage.Name, b.stageInputs[i].Name.V, b.stageInputs[i].stage.Name)
		}
	}
}
