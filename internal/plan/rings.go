package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// view is a record that subscribers make of an input's payloads, and the ring that carries it.
type view struct {
	codec.View
	ring int
}

// layRings fills in a stage's graph: first a ring for each view of an input,
// then one for each link that ends there, then one for each output port.
func (b *builder) layRings(g *group) {
	for _, s := range b.sources {
		if s.group == g {
			s.layViews()
		}
	}
	for _, l := range g.LinksIn {
		l.ToRing = g.addRing(executor.Ring{Record: l.Record})
	}
	units := slices.DeleteFunc(slices.Clone(g.units), func(u *unit) bool { return u.def == nil })
	for _, u := range units {
		for _, port := range u.def.Outputs {
			ring := g.addRing(executor.Ring{Record: port.Record, Trimmed: true}) // an encoder stops at a count
			u.planned.Outputs = append(u.planned.Outputs, ring)
		}
	}
	for _, e := range b.edges {
		if e.from.unit.group != g || e.from.port == noPort {
			continue
		}
		g.Graph.Rings[e.from.ring()].Trimmed = false // a kernel sees all of a record, in this stage or a later one
		if e.link != nil {
			e.link.FromRing = e.from.ring()
			g.Graph.Rings[e.from.ring()].Egress = true
		}
	}
	for _, u := range units {
		if b.checkRename(u) {
			b.subscribe(u)
		}
		slices.SortFunc(u.planned.Inputs, func(x, y executor.Input) int { return cmp.Or(x.Ring-y.Ring, x.Port-y.Port) })
		g.Graph.Kernels = append(g.Graph.Kernels, u.planned)
	}
}

func (g *group) addRing(r executor.Ring) int {
	g.Graph.Rings = append(g.Graph.Rings, r)
	return len(g.Graph.Rings) - 1
}

// layViews gives subscribers that declare the same fields one ring, so that a payload is decoded once for them.
func (s *source) layViews() {
	for _, l := range known(s.readers) {
		record, rename := l.taken(), l.rename()
		i := slices.IndexFunc(s.views, func(v view) bool {
			return v.Type.Size == record.Size && reflect.DeepEqual(v.Type.Fields, record.Fields) && maps.Equal(v.Rename, rename)
		})
		if i < 0 {
			i = len(s.views)
			ring := s.group.addRing(executor.Ring{Record: record, Trimmed: true}) // a decoder clears a record first
			s.views = append(s.views, view{codec.View{Type: record, Rename: rename}, ring})
		}
		l.unit.read(s.views[i].ring, l.port, schema.Identity(record))
	}
}

// subscribe joins a unit to the ring of every kernel that publishes to it, or to that ring's link.
func (b *builder) subscribe(u *unit) {
	for _, e := range u.fed {
		in, out := e.to, e.from
		if in.port == noPort || out.port == noPort {
			continue
		}
		projection, err := schema.Project(out.emitted(), in.taken(), in.rename())
		if err != nil {
			b.errorf(in.pos, "kernel %q cannot read what %q publishes to %q: %v; %s",
				u.Name.V, out.unit.Name.V, in.topic.Name.V, err, projectionAdvice(in, out))
		}
		if e.link != nil {
			u.read(e.link.ToRing, in.port, projection)
		} else {
			u.read(out.ring(), in.port, projection)
		}
	}
}

func projectionAdvice(in, out *binding) string {
	for _, f := range in.taken().Fields {
		if f.Name != "" && !f.Optional && out.emitted().Field(cmp.Or(in.rename()[f.Name], f.Name)) == nil {
			if meant, near := suggest.Closest(cmp.Or(in.rename()[f.Name], f.Name), out.emitted().WireNames()); near {
				return "did you mean rename: {" + f.Name + ": " + meant + "}?"
			}
			return "feed it from one of those with rename: {" + f.Name + ": FIELD}"
		}
	}
	if in.unit.file == "" { // it is built in, so its source is not the user's to change
		return "put a kernel of your own between the two to convert it, or feed " + in.unit.def.Name + " from another field with rename"
	}
	return "declare it as it is published, or feed it from another field with rename"
}

// checkRename reports whether each renamed field is one that the kernel declares.
func (b *builder) checkRename(u *unit) bool {
	var declared []string
	for _, port := range u.def.Inputs {
		for _, name := range port.Record.WireNames() {
			if !slices.Contains(declared, name) {
				declared = append(declared, name)
			}
		}
	}
	before := len(b.errs)
	for _, p := range u.Rename.V {
		switch {
		case p.Value.V == "":
			b.errorf(p.Value.Pos, "rename has no source for %q; write the name of the topic's field", p.Key.V)
		case slices.Contains(declared, p.Key.V):
		case slices.Contains(declared, p.Value.V):
			b.errorf(p.Key.Pos, "%s has no input field %q; the kernel's own field comes first, so write {%s: %s}", u.def.Name, p.Key.V, p.Value.V, p.Key.V)
		default:
			b.unknownMember(u.def.Name, "input field", p.Key, declared)
		}
	}
	return len(b.errs) == before && !u.Faulty
}

func (u *unit) read(ring, port int, projection schema.Projection) {
	u.planned.Inputs = append(u.planned.Inputs, executor.Input{Ring: ring, Port: port, Projection: projection})
}

// known returns the bindings whose ports are known.
func known(bindings []*binding) []*binding {
	return slices.DeleteFunc(slices.Clone(bindings), func(l *binding) bool { return l.port == noPort })
}

// taken returns the record of a subscribing binding.
func (l *binding) taken() *schema.Type { return l.unit.def.Inputs[l.port].Record }

// rename returns those of its kernel's renames that concern a subscribing binding.
func (l *binding) rename() map[string]string {
	rename := toMap(l.unit.Rename.V)
	maps.DeleteFunc(rename, func(field, source string) bool { return source == "" || l.taken().Field(field) == nil })
	return rename
}

// emitted returns the record of a publishing binding.
func (l *binding) emitted() *schema.Type { return l.unit.def.Outputs[l.port].Record }

// rekeys reports whether a publishing binding's port can emit under another key.
func (l *binding) rekeys() bool { return l.port != noPort && l.unit.def.Outputs[l.port].Rekeys }

// ring returns the ring of a publishing binding.
func (l *binding) ring() int { return l.unit.planned.Outputs[l.port] }
