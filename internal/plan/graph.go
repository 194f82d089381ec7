package plan

import (
	"cmp"
	"slices"
	"strings"
)

// edge is the flow of records from one kernel's output port to another's input port.
type edge struct {
	from, to *binding
	feedback bool        // it closes a cycle, and its topic allows that
	link     *Link       // set by planLinks if the edge crosses
	lookup   *lookupNode // set if it ends in one, whose index is then the port of to
}

// crosses reports whether e's records leave the executor and travel over a [Link]: to another stage, or as feedback.
func (e *edge) crosses() bool { return e.feedback || e.from.kernel.stage != e.to.kernel.stage }

// addEdges adds an edge from each publisher of a topic to each subscriber. It returns false if there are too many.
func (b *builder) addEdges() bool {
	count := 0
	for _, t := range b.topics {
		if count += max(len(t.publishers), 1) * len(t.subscribers); count > maxEdges {
			b.errorf(t.Name.Pos, "a pipeline has at most %d pairs of a subscriber and what feeds it; split this one in two", maxEdges)
			return false
		}
	}
	for _, k := range b.kernels {
		for _, in := range k.in {
			for _, out := range in.topic.publishers {
				e := &edge{from: out, to: in}
				k.inEdges, b.edges = append(k.inEdges, e), append(b.edges, e)
			}
		}
	}
	return true
}

// flowGraph is a view of the edges whose nodes are either kernels or stages.
type flowGraph[Node comparable] struct {
	node     func(*kernelNode) Node
	name     func(Node) string
	from, to map[Node][]*edge
}

// newFlowGraph returns the graph of the edges that follow accepts.
func newFlowGraph[Node comparable](edges []*edge, follow func(*edge) bool, node func(*kernelNode) Node, name func(Node) string) flowGraph[Node] {
	g := flowGraph[Node]{node, name, map[Node][]*edge{}, map[Node][]*edge{}}
	for _, e := range edges {
		if from, to := node(e.from.kernel), node(e.to.kernel); follow(e) {
			g.from[from], g.to[to] = append(g.from[from], e), append(g.to[to], e)
		}
	}
	return g
}

func (b *builder) kernelGraph(follow func(*edge) bool, more ...*edge) flowGraph[*kernelNode] {
	return newFlowGraph(slices.Concat(b.edges, more), follow, func(k *kernelNode) *kernelNode { return k }, func(k *kernelNode) string { return k.Name.V })
}

func (b *builder) stageGraph(follow func(*edge) bool, more ...*edge) flowGraph[*stageNode] {
	between := func(e *edge) bool { return e.from.kernel.stage != e.to.kernel.stage && follow(e) }
	return newFlowGraph(slices.Concat(b.edges, more), between, func(k *kernelNode) *stageNode { return k.stage }, func(stage *stageNode) string { return stage.Name })
}

func anyEdge(*edge) bool      { return true }
func forward(e *edge) bool    { return !e.feedback }
func inExecutor(e *edge) bool { return !e.crosses() }

// reach returns the nodes that records can get to from the given subscribers, whose own nodes are included.
func (g flowGraph[Node]) reach(start ...*binding) map[Node]bool {
	reached := map[Node]bool{}
	var visit func(*binding)
	visit = func(subscriber *binding) {
		if n := g.node(subscriber.kernel); !reached[n] {
			reached[n] = true
			for _, e := range g.from[n] {
				visit(e.to)
			}
		}
	}
	for _, subscriber := range start {
		visit(subscriber)
	}
	return reached
}

// sort puts each publisher before its subscribers, and otherwise keeps the order of nodes.
// It calls refuse for each cycle, with the edge that closes it and the cycle written out.
func (g flowGraph[Node]) sort(nodes []Node, refuse func(closing *edge, steps string)) []Node {
	var (
		sorted []Node
		path   []*edge // the edges that led to this node, followed backwards
		visit  func(n Node)
	)
	visit = func(n Node) {
		if slices.Contains(sorted, n) {
			return
		}
		if i := slices.IndexFunc(path, func(e *edge) bool { return g.node(e.to.kernel) == n }); i >= 0 {
			steps := []string{g.name(n)}
			for _, e := range slices.Backward(path[i:]) {
				steps = append(steps, "("+e.to.topic.Name.V+")", g.name(g.node(e.to.kernel)))
			}
			refuse(path[i], strings.Join(steps, " -> "))
			return
		}
		for _, e := range g.to[n] {
			path = append(path, e)
			visit(g.node(e.from.kernel))
			path = path[:len(path)-1]
		}
		sorted = append(sorted, n)
	}
	for _, n := range nodes {
		visit(n)
	}
	return sorted
}

// markFeedback finds the edges of feedback topics that close a cycle. Their
// other edges stay ordinary, and so keep their place in the causal order.
func (b *builder) markFeedback() {
	kernels, stages := b.kernelGraph(anyEdge, b.updateEdges...), b.stageGraph(anyEdge, b.updateEdges...)
	for _, e := range b.allEdges() {
		switch from := e.from.kernel; {
		case !e.to.topic.Feedback.V:
		case from.stage == e.to.kernel.stage:
			e.feedback = kernels.reach(e.to)[from]
		default:
			e.feedback = stages.reach(e.to)[from.stage]
		}
		e.to.topic.inCycle = e.to.topic.inCycle || e.feedback
	}
}

// sortGraphs sorts the kernels and the stages, and refuses the cycles that feedback does not break.
func (b *builder) sortGraphs() {
	cyclic := false
	b.kernels = b.kernelGraph(forward, b.updateEdges...).sort(b.kernels, func(closing *edge, steps string) {
		cyclic = true
		if !closing.to.topic.Faulty {
			b.errorf(closing.to.pos, "kernel %q would be fed its own results: %s; publish them to another topic, or %s",
				closing.to.kernel.Name.V, steps, closing.to.topic.feedbackAdvice())
		}
	})
	stages := b.stageGraph(forward, b.updateEdges...)
	for _, edges := range stages.to {
		slices.SortStableFunc(edges, func(x, y *edge) int { return strings.Compare(x.from.kernel.stage.Name, y.from.kernel.stage.Name) })
	}
	b.stages = stages.sort(b.stages, func(closing *edge, steps string) {
		if !cyclic && !b.wiringBroken {
			b.errorf(closing.to.pos, "stage %q would wait for itself: %s; move kernels so that records pass each stage once, or %s",
				closing.to.kernel.stage.Name, steps, closing.to.topic.feedbackAdvice())
		}
	})
	for i, stage := range b.stages {
		stage.Number = i
		stage.kernels = slices.DeleteFunc(slices.Clone(b.kernels), func(k *kernelNode) bool { return k.stage != stage })
	}
}

// planLinks gives a link to each edge that crosses. Links are sorted by names alone,
// so that their numbers do not depend on the order of the file.
func (b *builder) planLinks() []*Link {
	crossing := slices.DeleteFunc(b.allEdges(), func(e *edge) bool {
		return !e.crosses() || e.from.port == noPort || e.to.port == noPort
	})
	slices.SortStableFunc(crossing, func(x, y *edge) int {
		return cmp.Or(compareLinks(x, y), strings.Compare(x.to.topic.Name.V, y.to.topic.Name.V))
	})
	var links []*Link
	paths := b.kernelGraph(anyEdge)
	for i, e := range crossing {
		if i == 0 || compareLinks(crossing[i-1], e) != 0 {
			links = append(links, b.newLink(e, len(links)))
		}
		e.link = links[len(links)-1]
		beyond := paths.reach(e.to)
		e.link.Keeps = e.link.Keeps || e.lookup == nil && slices.ContainsFunc(b.topics, func(t *topic) bool { return len(t.Keep.V) > 0 && anyPublishes(beyond, t) })
	}
	b.checkChannels(links)
	return links
}

// compareLinks returns 0 for edges that share a link. Each feedback topic has its own, for its hop limit, and so have the lookups of a topic.
func compareLinks(x, y *edge) int {
	loop := func(e *edge) string {
		if e.lookup != nil {
			return e.to.topic.Name.V + lookupSuffix
		} else if e.feedback {
			return e.to.topic.Name.V
		}
		return ""
	}
	return cmp.Or(
		x.from.kernel.stage.Number-y.from.kernel.stage.Number, x.to.kernel.stage.Number-y.to.kernel.stage.Number,
		strings.Compare(x.from.kernel.Name.V, y.from.kernel.Name.V), x.from.port-y.from.port, strings.Compare(loop(x), loop(y)),
	)
}

// newLink makes the link for an edge. [builder.assignRings] fills in its rings later.
func (b *builder) newLink(e *edge, number int) *Link {
	t := e.to.topic
	l := &Link{Number: number, Topic: t.Name.V, From: e.from.kernel.stage.Stage, To: e.to.kernel.stage.Stage, Record: e.from.outputRecord(), Feedback: e.feedback, Broadcast: e.lookup != nil}
	if l.Feedback {
		l.MaxHops = t.maxHops
	}
	l.From.LinksOut, l.To.LinksIn = append(l.From.LinksOut, l), append(l.To.LinksIn, l)
	if l.Record.Size > maxLinkRecord {
		b.errorf(e.to.pos, "kernel %q publishes records of %d bytes to topic %q, but one that travels between stages or as feedback has at most %d; emit smaller records, or keep it inside a stage",
			e.from.kernel.Name.V, l.Record.Size, t.Name.V, maxLinkRecord)
	}
	return l
}

// checkChannels bounds the pairs of a producing and a consuming partition, each of which has buffers and heartbeats.
func (b *builder) checkChannels(links []*Link) {
	total := 0
	for i, l := range links {
		if i == 0 || l.From != links[i-1].From || l.To != links[i-1].To {
			total += l.From.Partitions * l.To.Partitions
		}
	}
	if total > maxChannels {
		widest := slices.MaxFunc(links, func(x, y *Link) int { return x.From.Partitions*x.To.Partitions - y.From.Partitions*y.To.Partitions })
		entry := b.stages[widest.To.Number].entry
		b.errorf(cmp.Or(entry.Partitions.Pos, entry.Name.Pos), "the pipeline needs %d channels between partitions, but the most is %d; stages %q and %q alone need %d × %d, so give them fewer partitions",
			total, maxChannels, widest.From.Name, widest.To.Name, widest.From.Partitions, widest.To.Partitions)
	}
}
