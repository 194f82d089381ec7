package codec

import (
	"cmp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// protoWrite writes one value of a record as one field, or as one element of it.
type protoWrite struct {
	name  string
	from  *outputField
	field *protoField
	shape protoShape

	members []protoWrite // of shapeMessage and shapeEntries, in the order of their numbers
	inner   *protoWrite  // of shapeWrapper and shapeList
	key     []byte       // of a member of shapeEntries: the key field of its entry
	rivals  []protoWrite // the earlier members that are in the same oneof
}

// A batch is envelopes of one record each, end to end, which protobuf reads as one envelope of them all.
func (*protoCodec) appendBatchHeader(dst []byte, _ int) []byte { return dst }

func (*protoCodec) newWriter(spec OutputSpec) (writer, error) {
	root, err := compileOutputFields(spec)
	if err != nil {
		return nil, err
	}
	w, m := &protoWriter{message: spec.Proto, rules: &Input{times: spec.Times}}, spec.Proto
	if spec.Records != "" {
		if w.path, err = m.recordsPath(spec.Records); err != nil {
			return nil, err
		}
	}
	for _, step := range w.path {
		if err := m.checkRequired(func(f *protoField) bool { return f == step }); err != nil {
			return nil, err
		}
		m = step.message
	}
	w.members, err = protoWrites(&root, m, "")
	return w, err
}

// protoWrites matches the members that a pipeline writes to the fields of a message.
func protoWrites(s *outputField, m *ProtoMessage, prefix string) (writes []protoWrite, _ error) {
	for i := range s.entries {
		e := &s.entries[i]
		f := m.named(e.name)
		if f == nil {
			return nil, noProtoField(m, "proto", e.name)
		}
		write, err := newProtoWrite(&e.outputField, f, false, prefix+e.name)
		if err != nil {
			return nil, err
		}
		write.name = e.name
		writes = append(writes, write)
	}
	slices.SortStableFunc(writes, func(a, b protoWrite) int { return cmp.Compare(a.field.number, b.field.number) })
	for i := range writes {
		if err := writes[i].findRivals(writes[:i], prefix); err != nil {
			return nil, err
		}
	}
	return writes, m.checkRequired(func(f *protoField) bool {
		return slices.ContainsFunc(writes, func(w protoWrite) bool { return w.field == f })
	})
}

func (w *protoWrite) findRivals(earlier []protoWrite, prefix string) error {
	for _, other := range earlier {
		switch {
		case other.field == w.field:
			return badSpec("proto", "", "fields %q and %q would both be written as %s; give one another place under fields", prefix+other.name, prefix+w.name, w.field.desc.FullName())
		case other.field.cell != w.field.cell:
		case !other.from.mayBeAbsent() || !w.from.mayBeAbsent():
			return badSpec("proto", "", "fields %q and %q are both in the oneof %s, which holds only one; take them out of it, or give each a bool that is tagged present",
				prefix+other.name, prefix+w.name, w.field.desc.ContainingOneof().FullName())
		default:
			w.rivals = append(w.rivals, other)
		}
	}
	return nil
}

// checkRequired refuses a message that its readers would, for lack of a required field.
func (m *ProtoMessage) checkRequired(written func(*protoField) bool) error {
	for i := range m.fields {
		if f := &m.fields[i]; f.desc.Cardinality() == protoreflect.Required && !written(f) {
			return badSpec("proto", "", "%s is required, but nothing writes it; make it optional, or emit or keep a field for it", f.desc.FullName())
		}
	}
	return nil
}

// newProtoWrite returns the write of s as f, or as one element of f.
func newProtoWrite(s *outputField, f *protoField, element bool, path string) (write protoWrite, err error) {
	write = protoWrite{from: s, field: f}
	switch list := f.repeated && !element; {
	case s.kind == keepKind:
		write.shape = shapeKept
	case list && f.isMap && s.kind == schema.Struct:
		write.shape = shapeEntries
		write.members, err = protoEntryWrites(s, f, path)
	case list && s.kind == schema.Array:
		write.shape, write.inner = shapeList, new(protoWrite)
		*write.inner, err = newProtoWrite(s.elem, f, true, path)
	case list:
		err = protoMismatch(path, s.declared(), f)
	case f.message != nil && s.kind == schema.Struct:
		write.shape = shapeMessage
		write.members, err = protoWrites(s, f.message, path+".")
	case f.message != nil && f.message.form == wrapperMessage:
		write.shape, write.inner = shapeWrapper, new(protoWrite)
		*write.inner, err = newProtoWrite(s, &f.message.fields[0], false, path)
	case f.holdsTimeOf(s.kind):
		write.shape = shapeTime
	case f.kind == protoreflect.BytesKind && s.kind == schema.Array && s.elem.kind == schema.Uint8:
		write.shape = shapeBytes
	case f.kind == protoreflect.DoubleKind && s.kind == schema.Float64:
		write.shape = shapeDouble
	case f.holdsEvery(s.typ):
		write.shape = shapeInteger
	case !f.takes(s.kind):
		err = protoMismatch(path, s.declared(), f)
	case s.kind == schema.Time && f.scalar.kind.Numeric() && (s.times == nil || s.times.unit == 0):
		err = badSpec("proto", "", "field %q is a time, but %s, which does not say its unit; add time_format: {unit: ms}, or make it a google.protobuf.Timestamp", path, f.declaration())
	}
	return write, err
}

// protoEntryWrites binds the members of a struct to the keys of a map.
func protoEntryWrites(s *outputField, f *protoField, path string) (writes []protoWrite, _ error) {
	key, value := &f.message.fields[0], &f.message.fields[1]
	for i := range s.entries {
		e := &s.entries[i]
		write, err := newProtoWrite(&e.outputField, value, false, path+"."+e.name)
		if err != nil {
			return nil, err
		}
		var refusal *Error
		if write.key, _, refusal = new(Encoder).protoState().unpackValue(nil, key, []byte(msgpackToken(e.name)), 0); refusal != nil {
			return nil, protoMismatch(path, "an object with the field "+strconv.Quote(e.name), f)
		}
		write.name = e.name
		writes = append(writes, write)
	}
	return writes, nil
}

// holdsEvery reports whether f is an integer that can hold all values of the integer type t.
func (f *protoField) holdsEvery(t *schema.Type) bool {
	k := f.scalar.kind
	return t != nil && f.enum == nil && t.Kind <= k && (t.Kind.Signed() && k.Signed() || t.Kind.Unsigned() && k.Unsigned())
}

// takes reports whether the scalar f can hold some values of kind k.
func (f *protoField) takes(k schema.Kind) bool {
	isNumber := f.scalar.kind.Numeric() && f.enum == nil
	switch k {
	case schema.Bool:
		return f.kind == protoreflect.BoolKind
	case schema.Text:
		return f.scalar.kind == schema.Text || f.enum != nil
	case schema.Time:
		return isNumber && f.kind != protoreflect.FloatKind || f.kind == protoreflect.StringKind
	case schema.Duration:
		return isNumber && !f.scalar.kind.Float()
	default:
		return k.Numeric() && f.scalar.kind.Numeric()
	}
}

func (s *outputField) declared() string {
	if s.typ == nil {
		return "an object"
	}
	return "declared as " + s.typ.String()
}

func (s *outputField) mayBeAbsent() bool { return s.kind == keepKind || s.present != nil }

// Proto returns the type of the output's payloads, or nil unless they are protobuf.
func (o *Output) Proto() *ProtoMessage {
	if w, ok := o.writer.(*protoWriter); ok {
		return w.message
	}
	return nil
}

// HoldsOneRecord reports that the output's records must not be put in a [Batch], since a reader would merge them into one.
func (o *Output) HoldsOneRecord() bool {
	w, ok := o.writer.(*protoWriter)
	return ok && w.path == nil
}
