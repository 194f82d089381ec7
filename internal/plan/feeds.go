package plan

import (
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Feed is a ring through which a test gives the records of a private topic to one subscriber or lookup.
// It is no [Input], so it changes neither subscriptions nor what a stage's time waits for.
type Feed struct {
	Topic  string
	Kernel string
	Ring   int
	Bytes  int           // of the ring's record
	View   codec.View    // what the ring's record begins with
	Lookup bool          // every partition takes each record
	Delete *schema.Field // marks a delete; nil if the ring takes none
}

func (b *builder) privateTopics() (names []string) {
	for _, t := range b.topics {
		if t.role == roleInner {
			names = append(names, t.Name.V)
		}
	}
	return names
}

// planFeeds comes last, since nothing that is checked or stored may depend on it.
func (b *builder) planFeeds() {
	for _, t := range b.topics {
		if t.role != roleInner {
			continue
		}
		for _, bind := range t.subscribers {
			record := bind.inputRecord()
			k, in := bind.kernel.addFeed(Feed{Topic: t.Name.V, View: codec.View{Type: record, Rename: bind.rename()}}, record, bind.port)
			k.Inputs = append(slices.Clip(k.Inputs), in)
		}
		for _, l := range t.lookups {
			k, in := l.kernel.addFeed(Feed{Topic: t.Name.V, View: codec.View{Type: l.def().Row, Rename: l.rename()}, Lookup: true}, l.def().Update, l.index)
			k.Updates = append(slices.Clip(k.Updates), in)
		}
	}
}

// addFeed gives a feed its ring. It returns the kernel as the graph has it, and the input that is to join the two.
func (k *kernelNode) addFeed(f Feed, record *schema.Type, port int) (*executor.Kernel, executor.Input) {
	stage := k.stage
	// The first ring is one that the inlet writes, and all of those have the same capacity.
	f.Ring, f.Delete = stage.addRing(executor.Ring{Record: record, Capacity: stage.Graph.Rings[0].Capacity}), deletedField(record)
	f.Kernel, f.Bytes = k.Name.V, record.Size
	stage.Feeds = append(stage.Feeds, f)
	return &stage.Graph.Kernels[slices.Index(stage.kernels, k)], executor.Input{Ring: f.Ring, Port: port, Projection: schema.Identity(record)}
}
