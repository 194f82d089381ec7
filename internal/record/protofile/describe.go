package protofile

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Describe lists all that decides how a message is read and written, so comments, layout, the order of
// fields, paths and other messages do not count. Digests of it are stored, so its wording must not change.
func Describe(m protoreflect.MessageDescriptor) []byte {
	d := describer{seen: map[protoreflect.FullName]bool{}}
	d.message(m)
	return d.text
}

type describer struct {
	text []byte
	seen map[protoreflect.FullName]bool
}

func (d *describer) begin(name protoreflect.FullName) (first bool) {
	d.text = fmt.Appendf(d.text, "type %s\n", name)
	first, d.seen[name] = !d.seen[name], true
	return first
}

func (d *describer) message(m protoreflect.MessageDescriptor) {
	if !d.begin(m.FullName()) {
		return
	}
	var fields []protoreflect.FieldDescriptor
	for i := range m.Fields().Len() {
		fields = append(fields, m.Fields().Get(i))
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	for _, f := range fields {
		d.text = fmt.Appendf(d.text, "field %d %s %q %d %d %t %t %t\n",
			f.Number(), f.Name(), f.JSONName(), f.Kind(), f.Cardinality(), f.HasPresence(), f.IsPacked(), f.IsMap())
		if oneof := f.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
			d.text = fmt.Appendf(d.text, "oneof %s\n", oneof.Name())
		}
		if f.HasDefault() {
			d.text = fmt.Appendf(d.text, "default %q\n", f.Default().String())
		}
		if f.Message() != nil {
			d.message(f.Message())
		} else if f.Enum() != nil {
			d.enum(f.Enum())
		}
	}
	d.text = append(d.text, "end\n"...)
}

func (d *describer) enum(e protoreflect.EnumDescriptor) {
	if !d.begin(e.FullName()) {
		return
	}
	for i := range e.Values().Len() {
		v := e.Values().Get(i)
		d.text = fmt.Appendf(d.text, "value %d %s\n", v.Number(), v.Name())
	}
	d.text = fmt.Appendf(d.text, "closed %t\n", e.IsClosed())
}
