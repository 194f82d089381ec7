package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Entry is a model at one place in a pipeline, with the fields that pass through it to later kernels.
//
// A field passes exactly as the later kernel declares it, so that kernel gets what it would get as a subscriber to the
// model's input. Two kernels that declare one name in different ways each have a copy of their own.
type Entry struct {
	model   *Model
	wanted  map[string]schema.Field // by declaration
	deletes bool                    // see PassDeletes

	// These follow from those above.
	in, out *schema.Type
	passed  map[string]schema.Field // in the output record, by declaration
	copies  []schema.Copy
}

// NewEntry returns an entry through which nothing passes yet.
func (m *Model) NewEntry() *Entry {
	e := &Entry{model: m, wanted: map[string]schema.Field{}}
	e.layOut()
	return e
}

// Signature returns the kernel's signature. Its records grow with each field that passes.
func (e *Entry) Signature() lang.Signature {
	s := lang.Signature{
		Name:    e.model.name,
		Inputs:  []lang.Input{{Name: e.model.port, Record: e.in}},
		Outputs: []lang.Output{{Name: "out", Record: e.out, MaxEmits: 1}},
		Lookups: e.model.lookups,
	}
	if len(e.model.state.fields) > 0 {
		s.State = e.model.state.named("the state of " + s.Name)
	}
	return s
}

// Reads returns the first part of the input record: the fields that the model itself reads.
func (e *Entry) Reads() *schema.Type { return e.model.in.named(e.model.name) }

// Results returns the first part of the output record: the fields that the model itself produces.
func (e *Entry) Results() *schema.Type { return e.model.out.named(e.model.name) }

// Passed returns the names of the fields that pass through, sorted.
func (e *Entry) Passed() (names []string) {
	for _, f := range e.wanted {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// split divides the fields of a later kernel's record into those that it must find among the model's results, and those
// that pass through. The latter have the names that they have in the model's input.
func (e *Entry) split(later *schema.Type, rename map[string]string) (results *schema.Type, passing []schema.Field) {
	results = &schema.Type{Kind: schema.Struct, Name: later.Name, Size: later.Size}
	for _, f := range later.WireFields() {
		name := cmp.Or(rename[f.Name], f.Name)
		if m := e.model; m.passesNothing || m.out.has(name) || slices.Contains(m.carried, name) {
			results.Fields = append(results.Fields, *f)
			continue
		}
		passing = append(passing, *f)
		passing[len(passing)-1].Name = name
	}
	return results, passing
}

// Pass lets through each field of a later kernel's record that the model does not produce. It reports whether any is new.
func (e *Entry) Pass(later *schema.Type, rename map[string]string) (grown bool) {
	results, passing := e.split(later, rename)
	// A record has only one group of fields of which it needs some. So the model's own group comes first, and those of
	// later kernels are joined. A group that has one of the model's results needs nothing of the input.
	needsSome := !slices.ContainsFunc(slices.Concat(e.model.in.fields, results.Fields), func(f schema.Field) bool { return f.AnyOf })
	for _, f := range passing {
		key := declaration(f)
		f.AnyOf, f.Type = f.AnyOf && needsSome, withoutDeleted(f.Type)
		if other, known := e.wanted[key]; !known || f.AnyOf && !other.AnyOf {
			e.wanted[key], grown = f, true
		}
	}
	if grown {
		e.layOut()
	}
	return grown
}

// PassDeletes ends both records with a Deleted field, which passes through. The model runs on a delete's zeros, so its results then mean nothing.
func (e *Entry) PassDeletes() {
	e.deletes = true
	e.layOut()
}

// Project returns how a later kernel's record, which has been given to [Entry.Pass], is made from the output record.
func (e *Entry) Project(later *schema.Type, rename map[string]string) (schema.Projection, error) {
	results, passing := e.split(later, rename)
	p, err := schema.Project(e.Results(), results, rename)
	for _, f := range passing {
		p.Copies = append(p.Copies, copiesOf(e.passed[declaration(f)], f)...)
	}
	slices.SortFunc(p.Copies, func(a, b schema.Copy) int { return a.To - b.To })
	return p, err
}

// layOut appends the fields that pass to the model's records, in an order that does not depend on the pipeline file's.
func (e *Entry) layOut() {
	in, out := e.model.in.clone(), e.model.out.clone()
	e.passed, e.copies = map[string]schema.Field{}, nil
	for _, key := range slices.Sorted(maps.Keys(e.wanted)) {
		f := e.wanted[key]
		from := slices.IndexFunc(e.model.in.fields, func(own schema.Field) bool { return serves(own, f) })
		if from < 0 {
			from = len(in.fields)
			in.add(f)
		}
		to := len(out.fields)
		published := schema.Field{Name: f.Name, Type: f.Type, Count: f.Count, Present: f.Present}
		for n := 2; out.has(published.Name); n++ { // a dead letter shows this record as an object
			published.Name = f.Name + "#" + strconv.Itoa(n)
		}
		out.add(published)
		e.passed[key], e.copies = out.fields[to], append(e.copies, copiesOf(in.fields[from], out.fields[to])...)
	}
	if deleted := (schema.Field{Type: schema.Scalar(schema.Bool), Deleted: true}); e.deletes {
		e.copies = append(e.copies, schema.Copy{From: in.add(deleted), To: out.add(deleted), Size: 1})
	}
	e.in, e.out = in.named(e.model.name), out.named(e.model.name)
}

// serves reports whether a field that the model reads always holds just what a later kernel would read itself.
func serves(own, later schema.Field) bool {
	return own.Name == later.Name && !own.NullIsNaN && !later.AnyOf && later.Count == nil && later.Present == nil &&
		declaration(schema.Field{Type: own.Type}) == declaration(schema.Field{Type: later.Type})
}

// copiesOf returns the copies between two fields of one declaration.
func copiesOf(from, to schema.Field) []schema.Copy {
	copies := []schema.Copy{{From: from.Offset, To: to.Offset, Size: to.Type.Size}}
	if to.Count != nil {
		copies = append(copies, copiesOf(*from.Count, *to.Count)...)
	}
	if to.Present != nil {
		copies = append(copies, copiesOf(*from.Present, *to.Present)...)
	}
	return copies
}

// declaration is the same for two fields if one can stand for the other. Names in Go do not count.
func declaration(f schema.Field) string {
	text := fmt.Appendf(nil, "%q %d %d %d %t %x %t %t", f.Name, f.Type.Kind, f.Type.Len, f.Type.Size, f.Optional, f.Default, f.Tensor, f.NullIsNaN)
	if f.Count != nil {
		text = fmt.Appendf(text, " count %d", f.Count.Type.Kind)
	}
	if f.Present != nil {
		text = append(text, " marked"...)
	}
	if f.Type.Elem != nil {
		text = fmt.Appendf(text, " of %s", declaration(schema.Field{Type: f.Type.Elem}))
	}
	for _, member := range f.Type.WireFields() {
		text = fmt.Appendf(text, " {%d %s}", member.Offset, declaration(*member))
		if member.Count != nil {
			text = fmt.Appendf(text, " counted at %d", member.Count.Offset)
		}
		if member.Present != nil {
			text = fmt.Appendf(text, " marked at %d", member.Present.Offset)
		}
	}
	return string(text)
}

// withoutDeleted returns a type with no Deleted member, since only [Entry.PassDeletes] lets a model take deletes.
func withoutDeleted(t *schema.Type) *schema.Type {
	if !t.HasDeleted() {
		return t
	}
	plain := *t
	plain.Fields = slices.Clone(t.Fields)
	for i, f := range t.Fields {
		plain.Fields[i].Deleted, plain.Fields[i].Type = false, withoutDeleted(f.Type)
	}
	return &plain
}

// Declarations describes the kernel's records and state. With the program's digest, it covers all that decides a result.
// Durable pipelines store a digest of it, so its wording must not change.
func (e *Entry) Declarations() (text string) {
	for _, t := range []*schema.Type{e.in, e.out, e.model.state.named("")} {
		text += declaration(schema.Field{Type: t}) + "\n"
	}
	return text
}

// Link returns the kernel. Entries of one model that pass the same bytes share their program.
func (e *Entry) Link() (*lang.Kernel, error) {
	m, key := e.model, fmt.Sprint(e.copies)
	if m.programs[key] == nil {
		p, err := m.builder.Link(program.Binding{Loads: m.binding.Loads, Stores: m.binding.Stores, Passes: e.copies})
		if err != nil {
			return nil, err
		}
		m.programs[key] = p
	}
	return lang.ModelKernel(e.Signature(), m.path, m.digest, m.programs[key]), nil
}

// Release frees the graph, whose weights the programs have copied. No entry of the model can be linked afterwards.
func (m *Model) Release() { m.builder, m.binding = nil, program.Binding{} }
