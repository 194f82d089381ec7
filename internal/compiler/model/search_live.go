package model

import (
	"cmp"
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// vectorsOffset is where a model's parameters have its lookup: after ModelParams in the runtime's tile.h.
const vectorsOffset = 16

// LiveSearch returns the stock kernel search for vectors that follow a topic. If dimensions is 0, their first row sets their length.
func LiveSearch(dimensions, k int, metric Metric) (*Model, error) {
	m, room := newModel("search", "search", &program.Builder{}), cmp.Or(dimensions, maxSearchColumns)
	m.port, m.digest = "vector", digestOf(nil, fmt.Sprintf("live search %d %d %s", dimensions, k, metric))
	m.in.add(counted("vector", schema.Float32, room))
	vectors := lang.NewLookup("vectors", vectorsOffset, m.in.clone().named("vectors"))
	vectors.LeastLength, vectors.MostLength = max(dimensions, 1), room
	m.lookups = []lang.Lookup{vectors}
	return m, program.Try(func() {
		b := m.builder
		best := b.Search(map[Metric]program.Op{Cosine: program.OpCosine, Dot: program.OpFMA, L2: program.OpDistance}[metric], room, k)
		refuse := func(status float64, reason string) {
			b.Require(b.Not(b.Map(program.OpEqual, best.Status, b.Scalar(program.Int64, status))), reason)
		}
		refuse(program.SearchWrongLength, "vector must have as many elements as each row of vectors")
		refuse(program.SearchNotFinite, notFinite)
		refuse(program.SearchZeros, allZeros)
		refuse(program.SearchOverflow, overflows)
		give := func(name string, kind schema.Kind, values program.Tensor) {
			at := m.out.add(counted(name, kind, k))
			m.binding.Stores = append(m.binding.Stores,
				program.Field{Tensor: values, Kind: values.Type, Offset: at},
				program.Field{Tensor: best.Found, Kind: schema.Int64, Offset: m.out.fields[len(m.out.fields)-1].Offset})
		}
		give("indexes", schema.Int64, best.Rows)
		give("scores", schema.Float32, metric.present(b, best.Scores))
		give("keys", schema.Text, best.Keys)
	})
}
