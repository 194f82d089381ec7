package conformance

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Bytes returns a copy of v's memory: a record, or a kernel's struct with its parameters set.
func Bytes[T any](v T) []byte {
	return slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)))
}

// As reads a record as a T.
func As[T any](record []byte) (v T) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)), record[:unsafe.Sizeof(v)])
	return v
}

// Link subscribes a kernel's input port, by name, to a ring.
type Link struct {
	Port   string
	Ring   int
	Rename map[string]string
}

// Source adds a ring that the inlet writes, and returns its number.
func Source(g *executor.Graph, record *schema.Type) int {
	g.Rings = append(g.Rings, executor.Ring{Record: record})
	return len(g.Rings) - 1
}

// Add appends a kernel, with an egress ring for each output port. Nil params are all zero.
// The result is valid until the next call.
func Add(tb testing.TB, g *executor.Graph, def *lang.Kernel, params []byte, links ...Link) *executor.Kernel {
	tb.Helper()
	k := executor.Kernel{Name: def.Name, Def: def, Params: make([]byte, def.Size)}
	copy(k.Params, params)
	for _, link := range links {
		port := slices.IndexFunc(def.Inputs, func(in lang.Input) bool { return in.Name == link.Port })
		if port < 0 {
			tb.Fatalf("%s has no input port %s", def.Name, link.Port)
		}
		from, to := g.Rings[link.Ring].Record, def.Inputs[port].Record
		projection := schema.Identity(to)
		if from != to || link.Rename != nil {
			var err error
			if projection, err = schema.Project(from, to, link.Rename); err != nil {
				tb.Fatal(err)
			}
		}
		k.Inputs = append(k.Inputs, executor.Input{Ring: link.Ring, Port: port, Projection: projection})
	}
	for _, out := range def.Outputs {
		k.Outputs = append(k.Outputs, len(g.Rings))
		g.Rings = append(g.Rings, executor.Ring{Record: out.Record, Egress: true})
	}
	g.Kernels = append(g.Kernels, k)
	return &g.Kernels[len(g.Kernels)-1]
}

// AddWithSources is Add with a new source for each input port. On an empty graph, ring i then feeds port i.
func AddWithSources(tb testing.TB, g *executor.Graph, def *lang.Kernel, params []byte) *executor.Kernel {
	tb.Helper()
	var links []Link
	for _, in := range def.Inputs {
		links = append(links, Link{Port: in.Name, Ring: Source(g, in.Record)})
	}
	return Add(tb, g, def, params, links...)
}
