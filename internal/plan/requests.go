package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// IsRequest reports whether a message that came by this input is to be answered.
//
// JetStream answers what is published on its own subjects, and a second answer would be taken for its acknowledgement.
// Likewise, an answer to a message that a consumer has pushed would acknowledge that message.
func (in *Input) IsRequest(subject, reply string) bool {
	return in.Replies && reply != "" && !isJetStreamSubject(subject) && !strings.HasPrefix(reply, jetStreamPrefix)
}

const jetStreamPrefix = "$JS."

func isJetStreamSubject(subject string) bool {
	return strings.HasPrefix(subject, names.KVSubjectPrefix) || strings.HasPrefix(subject, names.ObjectSubjectPrefix) || strings.HasPrefix(subject, jetStreamPrefix)
}

// requestPath is the way from an input to the topic that answers its requests. A request visits one partition of each stage
// on it, in order, so at any moment exactly one partition has the duty to answer.
type requestPath struct {
	*stageInput
	visited map[*kernelNode]bool // the kernels that a request can get to without feedback
	answer  *topic
	stages  []*stageNode // the input's own comes first
	hops    []*edge      // those that cross from one of stages to the next

	oneRecord bool // the results of several records could not be gathered in one answer
}

// planRequests finds the inputs that take requests, and refuses what could answer one twice or never.
func (b *builder) planRequests() {
	forwards := b.kernelGraph(forward)
	var paths []*requestPath
	for _, s := range b.stageInputs {
		if !s.Stream.Set() && !isJetStreamSubject(s.Subject.V) {
			paths = append(paths, &requestPath{stageInput: s, visited: forwards.reach(s.readers...)})
		}
	}
	for _, t := range b.topics {
		if t.role == roleOutput && t.Reply.V {
			b.checkTicksHaveASubject(t)
			b.checkRequestsReach(t, paths)
		}
	}
	// Inputs that are answered in their own stage come first, so that a conflict is laid to the other input.
	var accepted []*requestPath
	for _, local := range []bool{true, false} {
		for _, p := range paths {
			if b.answeredInStage(p.stageInput) != local {
				continue
			}
			if p = b.acceptPath(p, accepted); p == nil {
				continue
			}
			accepted, p.requests = append(accepted, p), p
			for _, e := range p.hops {
				if e.link != nil {
					e.link.Requests = true
				}
			}
		}
	}
}

func (b *builder) answeredInStage(s *stageInput) bool {
	return len(b.replyTopics(s.reachesInStage)) > 0
}

func (b *builder) replyTopics(kernels map[*kernelNode]bool) []*topic {
	return slices.DeleteFunc(b.outputsOf(kernels), func(t *topic) bool { return !t.Reply.V })
}

// acceptPath returns the path that an input's requests take, or nil if it takes none. A path with faults is only
// warned of, and ends with the input's own stage, if the kernels beyond that answer another input anyway.
// So an input may spread settings to all the partitions of a stage that answers requests.
func (b *builder) acceptPath(p *requestPath, accepted []*requestPath) *requestPath {
	faults := b.tracePath(p, accepted)
	if faults != nil && b.onlyFeedsLaterAnswers(p) {
		beyond := faults[0]
		p = &requestPath{stageInput: p.stageInput, visited: p.reachesInStage}
		if faults = b.tracePath(p, accepted); faults == nil {
			b.warnf(beyond.Pos, "no later stage answers requests to %q, since %s", p.Name.V, beyond.Message)
		}
	}
	if b.errs = append(b.errs, faults...); faults != nil || p.answer == nil {
		return nil
	}
	return p
}

// onlyFeedsLaterAnswers reports that each kernel which could answer p in a later stage answers an input of its own stage.
func (b *builder) onlyFeedsLaterAnswers(p *requestPath) bool {
	for _, t := range b.replyTopics(p.visited) {
		for _, bind := range t.publishers {
			answersLocally := func(s *stageInput) bool { return !s.Stream.Set() && s.reachesInStage[bind.kernel] }
			if p.visited[bind.kernel] && !slices.ContainsFunc(b.stageInputs, answersLocally) {
				return false
			}
		}
	}
	return true
}

func faultf(pos config.Pos, format string, args ...any) config.Errors {
	return config.Errors{{Pos: pos, Message: fmt.Sprintf(format, args...)}}
}

// tracePath fills in p, which is left with no answer if it leads to none. It returns what is wrong with the path.
func (b *builder) tracePath(p *requestPath, accepted []*requestPath) (faults config.Errors) {
	answers := b.replyTopics(p.visited)
	if len(answers) == 0 {
		return nil
	}
	for _, second := range answers[1:] {
		faults = append(faults, faultf(second.Reply.Pos, "topics %q and %q would both answer a request to %q; keep one, and let several ports publish to it",
			answers[0].Name.V, second.Name.V, p.Name.V)...)
	}
	if p.answer = answers[0]; faults != nil || b.wiringBroken {
		return faults
	}
	if faults = b.traceStages(p); faults == nil {
		faults = b.traceKeys(p)
	}
	if faults == nil {
		faults = p.checkAnsweringStages()
	}
	for _, other := range accepted {
		faults = append(faults, p.checkAnsweredOnce(other)...)
	}
	return faults
}

// traceStages lists the stages on the way to the answer, and refuses a fork.
func (b *builder) traceStages(p *requestPath) config.Errors {
	leads := map[*kernelNode]bool{} // to the answer
	for _, k := range slices.Backward(b.kernels) {
		leads[k] = leads[k] || slices.ContainsFunc(k.out, func(bind *binding) bool { return bind.topic == p.answer })
		for _, e := range k.inEdges {
			leads[e.from.kernel] = leads[e.from.kernel] || leads[k] && !e.feedback
		}
	}
	for stage := p.stage; stage != nil && !slices.Contains(p.stages, stage); { // a cycle has been refused already
		p.stages = append(p.stages, stage)
		var next *stageNode
		for _, e := range b.edges {
			from, to := e.from.kernel, e.to.kernel
			if from.stage != stage || to.stage == stage || e.feedback || !p.visited[from] || !leads[to] {
				continue
			}
			if next != nil && next != to.stage {
				return faultf(e.to.pos, "a request to %q goes from stage %q to both %q and %q on its way to topic %q, and could be answered twice; put the kernels between stage %[2]q and that topic in one stage",
					p.Name.V, stage.Name, next.Name, to.stage.Name, p.answer.Name.V)
			}
			next, p.hops = to.stage, append(p.hops, e)
		}
		stage = next
	}
	return nil
}

// spread is what one record of a request can have become at some point of its path.
type spread struct {
	records int      // 0, 1, or 2 for several
	rekeyer *binding // a port that gives them keys; nil if they have the request's own
	mixed   bool     // they may have several keys
}

func (s spread) join(other spread) spread {
	switch {
	case s.records == 0:
		return other
	case other.records == 0:
		return s
	}
	s.records, s.mixed = 2, s.mixed || other.mixed || s.rekeyer != other.rekeyer
	if s.rekeyer == nil {
		s.rekeyer = other.rekeyer
	}
	return s
}

// through returns what a port can emit when its kernel is given s.
func (s spread) through(port *binding) spread {
	if port.port == noPort || s.records == 0 {
		return spread{}
	}
	if s.records = min(2, s.records*port.kernel.signature.Outputs[port.port].MaxEmits); port.rekeys() {
		s.rekeyer, s.mixed = port, s.records > 1
	}
	return s
}

// traceKeys refuses a path on which the results of one record can have several keys when they enter a stage that has several partitions.
func (b *builder) traceKeys(p *requestPath) config.Errors {
	given := map[*kernelNode]spread{}
	for _, bind := range p.readers {
		given[bind.kernel] = given[bind.kernel].join(spread{records: 1})
	}
	for _, k := range b.kernels { // publishers first
		for _, e := range k.inEdges {
			if !e.feedback {
				given[k] = given[k].join(given[e.from.kernel].through(e.from))
			}
		}
	}
	for _, stage := range p.stages[1:] {
		var entering spread
		for _, e := range p.hops {
			if e.to.kernel.stage != stage || stage.Partitions == 1 {
				continue
			}
			if entering = entering.join(given[e.from.kernel].through(e.from)); entering.mixed {
				return faultf(e.to.pos, "kernel %q can give the results of one request to %q several keys, so the request could reach several of the %d partitions of stage %q, and each would answer; give that stage partitions: 1, or publish the answer to a subject in place of reply: true",
					entering.rekeyer.kernel.Name.V, p.Name.V, stage.Partitions, stage.Name)
			}
		}
		p.oneRecord = p.oneRecord || entering.rekeyer != nil
	}
	return nil
}

// dividing returns the stages that could divide a request's records by the keys in its payload.
func (p *requestPath) dividing() (stages []*Stage) {
	for _, stage := range p.stages {
		if p.Key.Set() && stage.Partitions > 1 && !p.oneRecord {
			stages = append(stages, stage.Stage)
		}
	}
	return stages
}

// checkAnsweringStages deals with an answer that several stages publish. The first that has a result answers, so an answer cannot be an array.
func (p *requestPath) checkAnsweringStages() config.Errors {
	last := p.stages[len(p.stages)-1]
	for _, bind := range p.answer.publishers {
		if k := bind.kernel; p.visited[k] && k.stage != last {
			if p.oneRecord = true; p.answer.Batch.Set() {
				return faultf(p.answer.Batch.Pos, "stages %q and %q both publish topic %q, so no one array can hold all the results of a request to %q; remove batch, or put its publishers in one stage",
					k.stage.Name, last.Name, p.answer.Name.V, p.Name.V)
			}
		}
	}
	return nil
}

// checkAnsweredOnce refuses an input if another could get and answer the same request.
func (p *requestPath) checkAnsweredOnce(other *requestPath) config.Errors {
	switch {
	case p.template == nil || other.template == nil:
	case p.topic == other.topic:
		return faultf(p.Subject.Pos, "stages %q and %q would both answer a request to %s; put the kernels that lead to the answer in one stage",
			other.stage.Name, p.stage.Name, p.template)
	case p.template.Overlaps(other.template):
		return faultf(p.Subject.Pos, "a request could match both %s and %s of input %q, and be answered twice; make the subjects differ, or let the kernels share one input",
			p.template, other.template, other.Name.V)
	}
	return nil
}

// checkRequestsReach refuses a reply topic with a publisher that requests reach only as feedback,
// and one whose records would all be lost because no request reaches it.
func (b *builder) checkRequestsReach(t *topic, paths []*requestPath) {
	if b.wiringBroken || t.Faulty || len(t.inputs) == 0 {
		return
	}
	reached := false
	for _, bind := range t.publishers {
		i := slices.IndexFunc(paths, func(p *requestPath) bool { return p.reaches[bind.kernel] })
		if reached = reached || i >= 0; i >= 0 && !slices.ContainsFunc(paths, func(p *requestPath) bool { return p.visited[bind.kernel] }) {
			b.errorf(t.Reply.Pos, "kernel %q cannot answer requests to %q, because they reach it only as feedback; let a kernel before the feedback publish topic %q, or publish the answer to a subject in place of reply: true",
				bind.kernel.Name.V, paths[i].Name.V, t.Name.V)
		}
	}
	const unanswered = "no request leads to topic %q, because input %q reads from JetStream, and is never answered; "
	switch {
	case reached:
	case t.Subject.Set() || len(t.subscribers) > 0:
		b.warnf(t.Reply.Pos, unanswered+"remove reply", t.Name.V, t.inputs[0].Name.V)
	default:
		b.errorf(t.Reply.Pos, unanswered+"publish the answer to a subject in place of reply: true", t.Name.V, t.inputs[0].Name.V)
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
