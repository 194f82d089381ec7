package plan

import (
	"fmt"
	"slices"
)

// stageInput is an input topic as one stage reads it.
type stageInput struct {
	*topic
	stage   *stageNode
	readers []*binding
	views   []view

	reaches        map[*kernelNode]bool // the kernels that its records can get to
	reachesInStage map[*kernelNode]bool // those with no link on the way, so that the partition still has the request to answer
}

// anyPublishes reports whether any of the given kernels publishes t.
func anyPublishes(kernels map[*kernelNode]bool, t *topic) bool {
	return slices.ContainsFunc(t.publishers, func(bind *binding) bool { return kernels[bind.kernel] })
}

// traceInputs makes the stageInputs, and finds the kernels and topics that the records of each can get to.
func (b *builder) traceInputs() {
	anyPath, localPath := b.kernelGraph(anyEdge), b.kernelGraph(inExecutor)
	for _, t := range b.topics {
		for _, stage := range b.stages {
			readers := slices.DeleteFunc(slices.Clone(t.subscribers), func(bind *binding) bool { return bind.kernel.stage != stage })
			if t.role == roleInput && len(readers) > 0 {
				b.stageInputs = append(b.stageInputs, &stageInput{topic: t, stage: stage, readers: readers, reaches: anyPath.reach(readers...), reachesInStage: localPath.reach(readers...)})
			}
		}
	}
	var afterRekey []*binding
	for _, e := range b.edges {
		if e.from.rekeys() {
			afterRekey = append(afterRekey, e.to)
		}
	}
	rekeyed := anyPath.reach(afterRekey...)
	for _, t := range b.topics {
		t.rekeyed = anyPublishes(rekeyed, t) || slices.ContainsFunc(t.publishers, (*binding).rekeys)
		for _, s := range b.stageInputs {
			if anyPublishes(s.reaches, t) && !slices.Contains(t.inputs, s.topic) {
				t.inputs = append(t.inputs, s.topic)
			}
		}
	}
}

// checkReached refuses a cycle of kernels that no input leads into. Any other kernel without input has been reported already.
func (b *builder) checkReached() {
	for _, k := range b.kernels {
		if b.errs == nil && !slices.ContainsFunc(b.stageInputs, func(s *stageInput) bool { return s.reaches[k] }) {
			b.errorf(k.Name.Pos, "no input leads to kernel %q, so it would never run; subscribe it to a topic that has a subject and no publisher", k.Name.V)
		}
	}
}

// checkRekeying refuses a stateful kernel after an EmitKey in the same partitioned stage.
// The record stays in the partition of its old key, so several partitions could each keep state for the new one.
func (b *builder) checkRekeying() {
	localPath := b.kernelGraph(inExecutor)
	for _, e := range b.edges {
		stage := e.to.kernel.stage
		if stage.Partitions == 1 || e.crosses() || !e.from.rekeys() {
			continue
		}
		reached := localPath.reach(e.to)
		if i := slices.IndexFunc(stage.kernels, func(k *kernelNode) bool { return reached[k] && k.signature != nil && k.signature.State != nil }); i >= 0 {
			b.errorf(e.to.pos, "kernel %q gives records new keys, so each of the %d partitions of stage %q would keep its own state for one key in kernel %q; put %[4]q in a later stage, which gets records by their new keys",
				e.from.kernel.Name.V, stage.Partitions, stage.Name, stage.kernels[i].Name.V)
		}
	}
}

// checkPathsMeeting refuses a kernel that is fed by two stages which can each read the same NATS message.
// The two copies get unrelated stamps, so one could be handled after an effect of the other.
//
// Captured inputs are exempt: a durable pipeline stores such a message once, before all of its effects, and every
// stage reads in that order. A message of a user's stream is not, since it may be copied into the log once for each reader.
func (b *builder) checkPathsMeeting() {
	refused := map[*kernelNode]bool{}
	for i, x := range b.stageInputs {
		for _, y := range b.stageInputs[:i] {
			if x.stage == y.stage || x.template == nil || y.template == nil || !x.template.Overlaps(y.template) || b.isCaptured(x) && b.isCaptured(y) {
				continue
			}
			for _, k := range b.kernels {
				if k.stage.Causal && !refused[k] && pathsMeet(x, y, k) {
					refused[k] = true
					b.refusePathsMeeting(y, x, k)
				}
			}
		}
	}
}

// isCaptured reports whether the pipeline's own stream stores an input's messages as they are published.
func (b *builder) isCaptured(s *stageInput) bool { return b.file.Durable.V && !s.Stream.Set() }

// pathsMeet reports whether k gets records of both inputs, and at least one way into k carries those of only one.
func pathsMeet(x, y *stageInput, k *kernelNode) bool {
	reads := func(bind *binding) bool { return bind.kernel == k }
	return x.reaches[k] && y.reaches[k] && (slices.ContainsFunc(x.readers, reads) || slices.ContainsFunc(y.readers, reads) ||
		slices.ContainsFunc(k.inEdges, func(e *edge) bool { return x.reaches[e.from.kernel] != y.reaches[e.from.kernel] }))
}

func (b *builder) refusePathsMeeting(x, y *stageInput, k *kernelNode) {
	what := fmt.Sprintf("stages %q and %q each read %s from NATS", x.stage.Name, y.stage.Name, x.template)
	if x.topic != y.topic {
		what = fmt.Sprintf("stage %q reads %s and stage %q reads %s, which one message can match", x.stage.Name, x.template, y.stage.Name, y.template)
	}
	b.errorf(k.Name.Pos, "%s, and their paths meet at kernel %q, where they cannot be put in causal order; move kernel %q to stage %q so that one stage reads for both, or set causal: false on stage %q",
		what, k.Name.V, y.readers[0].kernel.Name.V, x.stage.Name, k.stage.Name)
}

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
	b.checkTicksHaveASubject(t)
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

// checkTicksHaveASubject refuses a topic that only replies if a Tick emits to it, on a port that no other topic reads.
func (b *builder) checkTicksHaveASubject(t *topic) {
	if t.Subject.Set() || len(t.subscribers) > 0 || t.Faulty || b.wiringBroken {
		return
	}
	for _, bind := range withKnownPorts(t.publishers) {
		k := bind.kernel
		if k.signature.Outputs[bind.port].OnTick && !slices.ContainsFunc(k.out, func(other *binding) bool { return other != bind && other.port == bind.port }) {
			b.errorf(t.Reply.Pos, "kernel %q emits to topic %q in its Tick, which answers no request, so those records would be lost; give the topic a subject", k.Name.V, t.Name.V)
		}
	}
}
