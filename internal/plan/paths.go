package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// stageInput is an input topic as one stage reads it.
type stageInput struct {
	*topic
	stage   *stageNode
	readers []*binding
	views   []view

	reaches        map[*kernelNode]bool // the kernels that its records can get to
	reachesInStage map[*kernelNode]bool // those with no link on the way, so that the partition still has the message

	requests *requestPath // nil unless its requests are answered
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
			b.errorf(e.to.pos, "kernel %q gives records new keys, so each of the %d partitions of stage %q would keep its own state for one key in kernel %q; put %[4]q and the kernels after it in a later stage, which gets records by their new keys",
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
	b.errorf(k.Name.Pos, "%s, and their paths meet at kernel %q, where they cannot be put in causal order; move %s to stage %q so that one stage reads for both, or set causal: false on stage %q",
		what, k.Name.V, b.readersToMove(y, x.stage), x.stage.Name, k.stage.Name)
}

// readersToMove names an input's readers, and the kernels between a stage and them, which would else make that stage wait for itself.
func (b *builder) readersToMove(s *stageInput, to *stageNode) string {
	stages, kernels := b.stageGraph(forward), b.kernelGraph(forward)
	later := stages.reach(&binding{kernel: to.kernels[0]})
	var moved []string
	for _, k := range b.kernels {
		reached := kernels.reach(&binding{kernel: k})
		if slices.ContainsFunc(s.readers, func(r *binding) bool { return r.kernel == k || k.stage != to && later[k.stage] && reached[r.kernel] }) {
			moved = append(moved, strconv.Quote(k.Name.V))
		}
	}
	if last := len(moved) - 1; last > 0 {
		return "kernels " + strings.Join(moved[:last], ", ") + " and " + moved[last]
	}
	return "kernel " + moved[0]
}
