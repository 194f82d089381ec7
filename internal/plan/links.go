package plan

import (
	"cmp"
	"slices"
	"strings"
)

// planLinks gives a link to each edge that crosses. Links are sorted by names alone,
// so that their numbers do not depend on the order of the file.
func (b *builder) planLinks() []*Link {
	crossing := slices.DeleteFunc(slices.Clone(b.edges), func(e *edge) bool {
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
		e.link.Keeps = e.link.Keeps || slices.ContainsFunc(b.topics, func(t *topic) bool { return len(t.Keep.V) > 0 && anyPublishes(beyond, t) })
	}
	b.checkChannels(links)
	return links
}

// compareLinks returns 0 for edges that share a link. Each feedback topic has its own, for its hop limit.
func compareLinks(x, y *edge) int {
	loop := func(e *edge) string {
		if e.feedback {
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
	l := &Link{Number: number, Topic: t.Name.V, From: e.from.kernel.stage.Stage, To: e.to.kernel.stage.Stage, Record: e.from.outputRecord(), Feedback: e.feedback}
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
