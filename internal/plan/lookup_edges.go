package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// This file plans the lookups that follow what kernels publish. Their edges order kernels and stages, and have links, as
// others do. But no record passes through a lookup, so they are no part of any path that a record or a request takes.

// addUpdateEdges adds an edge from each publisher of a topic to each lookup that follows it.
func (b *builder) addUpdateEdges() {
	for _, k := range b.kernels {
		for _, l := range k.lookups {
			for i := 0; l.topic != nil && i < len(l.topic.publishers); i++ {
				to := &binding{kernel: k, port: l.index, topic: l.topic, pos: l.entry.Topic.Pos}
				b.updateEdges = append(b.updateEdges, &edge{from: l.topic.publishers[i], to: to, lookup: l})
			}
		}
	}
}

func (b *builder) allEdges() []*edge { return slices.Concat(b.edges, b.updateEdges) }

// subscribeLookups joins a kernel's lookups to the ring of every kernel that publishes to them, or to that ring's link.
func (b *builder) subscribeLookups(k *kernelNode) {
	for _, e := range b.updateEdges {
		if e.to.kernel != k || e.from.port == noPort {
			continue
		}
		b.checkReachesEveryPartition(e)
		b.checkLoadedInStage(e)
		projection, err := e.from.project(e.lookup.def().Update, e.lookup.rename(), true)
		if err != nil {
			b.errorf(e.to.pos, "lookup %s of kernel %q cannot read what %q publishes to %q: %v; declare its row as that is published, or give the lookup a rename",
				e.lookup.def().Name, k.Name.V, e.from.kernel.Name.V, e.to.topic.Name.V, err)
		}
		update := executor.Input{Port: e.to.port, Projection: projection}
		if e.link != nil {
			update.Ring, e.link.Reports = e.link.ToRing, e.link.Reports || e.lookup.reports()
		} else {
			update.Ring = e.from.ring()
		}
		k.planned.Updates, e.lookup.planned().Source = append(k.planned.Updates, update), digest([]byte(e.to.topic.Name.V))
	}
	slices.SortFunc(k.planned.Updates, func(x, y executor.Input) int { return cmp.Or(x.Ring-y.Ring, x.Port-y.Port) })
}

// warnOfUnusedModel warns of a lookup that follows a model, and takes all its fields from that model's input.
func (b *builder) warnOfUnusedModel(e *edge) {
	from, fields := e.from.kernel, e.lookup.def().Row.WireNames()
	if from.model == nil || len(fields) == 0 {
		return
	}
	results := from.model.Results().WireNames()
	if !slices.ContainsFunc(fields, func(name string) bool { return slices.Contains(results, cmp.Or(e.lookup.rename()[name], name)) }) {
		kind := e.lookup.def().Row.Field(fields[0]).Type.Kind
		likely := max(slices.IndexFunc(results, func(name string) bool { return from.model.Results().Field(name).Type.Kind == kind }), 0)
		b.warnf(e.to.pos, "lookup %s takes none of the outputs of %s, which are %s; beside its topic, write rename: {%s: %s}",
			e.lookup.def().Name, from.signature.Name, strings.Join(results, ", "), fields[0], results[likely])
	}
}

// checkReachesEveryPartition refuses an edge that would fill the lookups of several partitions differently. Records stay in
// their partition within a stage, and feedback may be refused for one receiver alone.
func (b *builder) checkReachesEveryPartition(e *edge) {
	from, to := e.from.kernel, e.to.kernel
	if to.stage.Partitions == 1 || from.stage != to.stage && !e.feedback {
		return
	}
	advice := "give the stage partitions: 1"
	if others := b.kernelGraph(inExecutor, b.updateEdges...).to[from]; len(others) == 0 && !e.feedback && !b.carriesHistory(e) && !b.kernelGraph(anyEdge, b.updateEdges...).reach(e.to)[from] {
		advice = "move kernel \"" + from.Name.V + "\" to a stage of its own, whose results go to every partition, or " + advice
	}
	b.errorf(e.to.pos, "what kernel %q publishes to %q would not reach lookup %s in each of the %d partitions of stage %q; %s",
		from.Name.V, e.to.topic.Name.V, e.lookup.def().Name, to.stage.Partitions, to.stage.Name, advice)
}

// smallestLookup returns the first of a topic's lookups to be full.
func (t *topic) smallestLookup() *lookupNode {
	return slices.MinFunc(t.lookups, func(x, y *lookupNode) int {
		return cmp.Or(x.planned().RowBound()-y.planned().RowBound(), x.kernel.stage.Number-y.kernel.stage.Number)
	})
}

// reports says whether a lookup can refuse a record that the topic's smallest takes, or is that one.
func (l *lookupNode) reports() bool {
	smallest := l.topic.smallestLookup()
	return l == smallest || !reflect.DeepEqual(l.def().Row.Fields, smallest.def().Row.Fields) || !maps.Equal(l.rename(), smallest.rename())
}

// Receivers returns the partitions of To that get a record: those from first up to end.
func (l *Link) Receivers(key []byte) (first, end int) {
	if l.Broadcast {
		return 0, l.To.Partitions
	}
	first = l.To.PartitionOf(key)
	return first, first + 1
}

// carriesTime reports that the link's records can have a place in its receiver's time. Any others are handled on arrival.
func (l *Link) carriesTime() bool { return !l.Feedback && !l.Broadcast }
