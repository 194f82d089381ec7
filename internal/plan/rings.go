package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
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

// assignRings fills in a stage's graph: first a ring for each view of an input and for each lookup that follows one,
// then one for each link that ends there, then one for each output port.
func (b *builder) assignRings(stage *stageNode) {
	for _, s := range b.stageInputs {
		if s.stage == stage {
			s.assignViews()
		}
	}
	b.assignLookupRings(stage)
	for _, l := range stage.LinksIn {
		l.ToRing = stage.addRing(executor.Ring{Record: l.Record})
	}
	kernels := slices.DeleteFunc(slices.Clone(stage.kernels), func(k *kernelNode) bool { return k.signature == nil })
	for _, k := range kernels {
		for _, port := range k.signature.Outputs {
			ring := stage.addRing(executor.Ring{Record: port.Record, Trimmed: true}) // an encoder reads only the used part of an array
			k.planned.Outputs = append(k.planned.Outputs, ring)
		}
	}
	for _, e := range b.allEdges() {
		if e.from.kernel.stage != stage || e.from.port == noPort {
			continue
		}
		stage.Graph.Rings[e.from.ring()].Trimmed = false // a kernel may read past an array's count, in this stage or a later one
		if e.link != nil {
			e.link.FromRing = e.from.ring()
			stage.Graph.Rings[e.from.ring()].Egress = true
		}
	}
	for _, k := range kernels {
		if b.checkRename(k) {
			b.subscribe(k)
		}
		b.subscribeLookups(k)
		slices.SortFunc(k.planned.Inputs, func(x, y executor.Input) int { return cmp.Or(x.Ring-y.Ring, x.Port-y.Port) })
		planned := k.planned
		if b.opts.AnyBackend {
			planned.Options.Backends = nil
		}
		stage.Graph.Kernels = append(stage.Graph.Kernels, planned)
	}
}

func (stage *stageNode) addRing(r executor.Ring) int {
	stage.Graph.Rings, stage.Routes = append(stage.Graph.Rings, r), append(stage.Routes, nil)
	return len(stage.Graph.Rings) - 1
}

// assignViews gives subscribers that declare the same fields one ring, so that a payload is decoded once for them.
func (s *stageInput) assignViews() {
	for _, bind := range withKnownPorts(s.readers) {
		record, rename := bind.inputRecord(), bind.rename()
		i := slices.IndexFunc(s.views, func(v view) bool {
			return v.Type.Size == record.Size && reflect.DeepEqual(v.Type.Fields, record.Fields) && maps.Equal(v.Rename, rename)
		})
		if i < 0 {
			i = len(s.views)
			ring := s.stage.addRing(executor.Ring{Record: record, Trimmed: true}) // a decoder leaves the unused part of an array zero
			s.views = append(s.views, view{codec.View{Type: record, Rename: rename}, ring})
		}
		bind.kernel.read(s.views[i].ring, bind.port, schema.Identity(record))
	}
}

// subscribe joins a kernel to the ring of every kernel that publishes to it, or to that ring's link.
func (b *builder) subscribe(k *kernelNode) {
	for _, e := range k.inEdges {
		in, out := e.to, e.from
		if in.port == noPort || out.port == noPort {
			continue
		}
		projection, err := out.project(in.inputRecord(), in.rename(), k.model != nil)
		if err != nil {
			b.errorf(in.pos, "kernel %q cannot read what %q publishes to %q: %v; %s",
				k.Name.V, out.kernel.Name.V, in.topic.Name.V, err, projectionAdvice(in, out))
		} else {
			b.warnOfMissingFeatures(e)
		}
		if e.link != nil {
			k.read(e.link.ToRing, in.port, projection)
		} else {
			k.read(out.ring(), in.port, projection)
		}
	}
}

// project returns how a subscriber's record is made from a publisher's.
// The mark of a delete is kept only if keepsDelete is set.
func (bind *binding) project(to *schema.Type, rename map[string]string, keepsDelete bool) (p schema.Projection, err error) {
	if m := bind.kernel.model; m != nil {
		p, err = m.Project(to, rename)
	} else {
		p, err = schema.Project(bind.outputRecord(), to, rename)
	}
	if source, target := deletedField(bind.outputRecord()), deletedField(to); keepsDelete && source != nil && target != nil {
		p.Copies = append(p.Copies, schema.Copy{From: source.Offset, To: target.Offset, Size: 1})
	}
	return p, err
}

func projectionAdvice(in, out *binding) string {
	rename := in.rename()
	published := func(f *schema.Field) bool { return out.outputRecord().Field(cmp.Or(rename[f.Name], f.Name)) != nil }
	for _, f := range in.inputRecord().WireFields() {
		if !f.Optional && !published(f) {
			if m := in.kernel.model; m != nil && m.Reads().Field(f.Name) == nil {
				return "a later kernel declares that field, and the model's outputs are only " + strings.Join(m.Results().WireNames(), ", ")
			}
			if meant, near := suggest.Closest(cmp.Or(rename[f.Name], f.Name), out.outputRecord().WireNames()); near {
				return "did you mean rename: {" + f.Name + ": " + meant + "}?"
			}
			return "feed it from one of those with rename: {" + f.Name + ": FIELD}"
		}
	}
	if anyOf := slices.DeleteFunc(in.inputRecord().WireFields(), func(f *schema.Field) bool { return !f.AnyOf }); len(anyOf) > 0 &&
		!slices.ContainsFunc(anyOf, published) {
		return "feed them from those with rename: {" + anyOf[0].Name + ": FIELD}"
	}
	if in.kernel.file == "" || in.kernel.model != nil { // it has no source that the user can change
		return "put a kernel of your own between the two to convert it, or feed " + in.kernel.signature.Name + " from another field with rename"
	}
	return "declare it as it is published, or feed it from another field with rename"
}

// checkRename reports whether each renamed field is one that the kernel declares.
func (b *builder) checkRename(k *kernelNode) bool {
	var declared []string
	for _, port := range k.signature.Inputs {
		for _, name := range port.Record.WireNames() {
			if !slices.Contains(declared, name) {
				declared = append(declared, name)
			}
		}
	}
	return b.checkRenamed(k.signature.Name, "input field", declared, k.Rename.V) && !k.Faulty
}

// checkRenamed reports whether each entry of a rename has a source, and names one of the fields that its owner declares.
func (b *builder) checkRenamed(owner, what string, declared []string, rename []config.Pair) bool {
	before := len(b.errs)
	for _, p := range rename {
		switch {
		case p.Value.V == "":
			b.errorf(p.Value.Pos, "rename has no source for %q; write the name of the topic's field", p.Key.V)
		case slices.Contains(declared, p.Key.V):
		case slices.Contains(declared, p.Value.V):
			b.errorf(p.Key.Pos, "%s has no %s %q; the kernel's own field comes first, so write {%s: %s}", owner, what, p.Key.V, p.Value.V, p.Key.V)
		default:
			b.unknownMember(owner, what, p.Key, declared)
		}
	}
	return len(b.errs) == before
}

func (k *kernelNode) read(ring, port int, projection schema.Projection) {
	k.planned.Inputs = append(k.planned.Inputs, executor.Input{Ring: ring, Port: port, Projection: projection})
}

// withKnownPorts returns the bindings whose port is not noPort.
func withKnownPorts(bindings []*binding) []*binding {
	return slices.DeleteFunc(slices.Clone(bindings), func(bind *binding) bool { return bind.port == noPort })
}

// inputRecord returns the record type of a subscriber's port.
func (bind *binding) inputRecord() *schema.Type {
	return bind.kernel.signature.Inputs[bind.port].Record
}

// rename returns those of its kernel's renames that concern a subscribing binding.
func (bind *binding) rename() map[string]string {
	rename := toMap(bind.kernel.Rename.V)
	maps.DeleteFunc(rename, func(field, source string) bool { return source == "" || bind.inputRecord().Field(field) == nil })
	return rename
}

// outputRecord returns the record type of a publisher's port.
func (bind *binding) outputRecord() *schema.Type {
	return bind.kernel.signature.Outputs[bind.port].Record
}

// publishedRecord returns what a publisher's port writes to a subject. The fields that pass through a model are left out,
// so that a subject's payloads do not change with what later kernels declare.
func (bind *binding) publishedRecord() *schema.Type {
	if m := bind.kernel.model; m != nil {
		return m.Results()
	}
	return bind.outputRecord()
}

// rekeys reports whether a publishing binding's port can emit under another key.
func (bind *binding) rekeys() bool {
	return bind.port != noPort && bind.kernel.signature.Outputs[bind.port].Rekeys
}

// ring returns the ring of a publishing binding.
func (bind *binding) ring() int { return bind.kernel.planned.Outputs[bind.port] }
