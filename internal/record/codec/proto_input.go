package codec

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// protoCodec is the Protocol Buffers codec.
type protoCodec struct{}

// protoShape is how a protobuf value and a record's value correspond.
type protoShape uint8

const (
	shapeScalar  protoShape = iota
	shapeDouble             // on an output, a double and a float64
	shapeInteger            // on an output, an integer that always fits
	shapeBytes              // bytes and an array of uint8
	shapeTime               // a Timestamp or a Duration, and its ring type
	shapeWrapper            // a message such as DoubleValue, and the one value inside it
	shapeMessage            // a message and a struct
	shapeList               // a repeated field and an array
	shapeEntries            // a map and a struct, or a repeated field and the indexes of paths
	shapeKept
)

// protoRead fills one target from one field, or from one element of it.
type protoRead struct {
	name        string
	target      *target
	field       *protoField // nil if the message has none of that name, so that the target is always absent
	shape       protoShape
	cell, index int  // where its frame holds it
	element     bool // it reads one element of field
	zeroIfUnset bool // the field has no presence, and its zero is a value for the target
	zeroIsNone  bool // the field has no presence, and its zero means that it is absent

	members []protoRead    // of shapeMessage and shapeEntries
	keys    map[string]int // of shapeEntries: the cell of each key, or of each index in decimal
	inner   *protoRead     // of shapeWrapper and shapeList
}

// protoKept is where a kept field comes from.
type protoKept struct {
	field   *protoField
	element bool // it is one element of the field
}

// protoBinder matches the members that a pipeline reads to the fields of a message.
type protoBinder struct {
	placed  []string // the paths under the topic's fields
	kept    []protoKept
	matched []bool // for each view, whether the message has one of its AnyOf fields

	fromEnvelope [][]protoRead // see protoRecordsReader.inherited
}

func (*protoCodec) newReader(in *Input, spec InputSpec) (reader, error) {
	if err := in.compileFields(spec, nil); err != nil {
		return nil, err
	}
	b := protoBinder{placed: slices.Collect(maps.Values(spec.Fields)), kept: make([]protoKept, len(in.keep)), matched: make([]bool, len(spec.Views))}
	if in.records != nil {
		return b.recordsReader(in, spec)
	}
	return b.reader(in, spec.Proto)
}

func (b *protoBinder) reader(in *Input, record *ProtoMessage) (*protoReader, error) {
	members, err := b.message(in.root, record, "")
	for view, paths := range in.anyOf {
		if err == nil && len(paths) > 0 && !b.matched[view] {
			err = noProtoField(record, "proto", paths[0])
		}
	}
	return &protoReader{message: record, members: members, kept: b.kept}, err
}

func (b *protoBinder) message(o *object, m *ProtoMessage, prefix string) (reads []protoRead, err error) {
	for i := range o.members {
		name := o.members[i].name
		f := m.named(name)
		for j := range o.members[i].targets {
			t := &o.members[i].targets[j]
			read := protoRead{name: name, target: t}
			switch {
			case f != nil:
				if read, err = b.bind(t, f, false, prefix+name); err != nil {
					return nil, err
				}
				read.name, read.cell, read.index = f.name, f.cell, f.index
				read.zeroIfUnset, read.zeroIsNone = !f.presence && !f.zeroIsNoneFor(t), !f.presence && f.zeroIsNoneFor(t)
			case b.needs(t, prefix+name):
				return nil, noProtoField(m, t.option(), name)
			}
			reads = append(reads, read)
		}
	}
	return reads, nil
}

// zeroIsNoneFor reports whether f's zero is no value that t can take.
func (f *protoField) zeroIsNoneFor(t *target) bool {
	switch {
	case t.kind == keepKind || t.kind == schema.Struct:
		return false
	case f.repeated || t.kind == schema.Array:
		return t.count == nil
	}
	return t.kind == schema.Time || f.kind == protoreflect.StringKind && !t.takesText()
}

// needs reports whether the message must have a field for t. Otherwise a misspelt path would always give a default.
func (b *protoBinder) needs(t *target, path string) bool {
	switch {
	case t.isIntermediate():
		return slices.ContainsFunc(t.object.members, func(m member) bool {
			return slices.ContainsFunc(m.targets, func(t target) bool { return b.needs(&t, path+"."+m.name) })
		})
	case t.inherits > 0 && b.fromEnvelope != nil && b.fromEnvelope[t.inherits-1] != nil:
		return false
	}
	return t.required || slices.Contains(b.placed, path)
}

func noProtoField(m *ProtoMessage, option, name string) error {
	if option == "fields" {
		option = "proto"
	}
	if meant, near := suggest.Closest(name, m.fieldNames()); near && (option == "key" || option == "event_time") {
		return badSpec(option, name, "%s has no field %q; did you mean %s?", m, name, meant)
	}
	return badSpec(option, name, "%s has no field %q, only %s; add it to the message, or give its place under fields", m, name, listNames(m.fieldNames()))
}

func protoMismatch(path, declared string, f *protoField) error {
	return badSpec("proto", "", "field %q is %s, but %s; change one of the types, or give the field another place under fields", path, declared, f.declaration())
}

// bind returns the read of t from f, or from one element of f.
func (b *protoBinder) bind(t *target, f *protoField, element bool, path string) (read protoRead, err error) {
	read = protoRead{target: t, field: f, element: element}
	if t.anyOf {
		b.matched[t.slot] = true
	}
	switch list := f.repeated && !element; {
	case t.kind == keepKind:
		read.shape, b.kept[t.offset] = shapeKept, protoKept{f, element}
	case list && t.kind == schema.Struct:
		read.shape = shapeEntries
		err = b.entries(&read, path)
	case list && t.elem != nil:
		read.shape, read.inner = shapeList, new(protoRead)
		*read.inner, err = b.bind(t.elem, f, true, path)
	case list:
		err = protoMismatch(path, t.declared(), f)
	case f.message != nil && t.kind == schema.Struct:
		read.shape = shapeMessage
		read.members, err = b.message(t.object, f.message, path+".")
	case f.message != nil && f.message.form == wrapperMessage:
		read.shape, read.inner = shapeWrapper, new(protoRead)
		if *read.inner, err = b.bind(t, &f.message.fields[0], false, path); err != nil {
			err = protoMismatch(path, t.declared(), f)
		}
	case f.holdsTimeOf(t.kind):
		read.shape = shapeTime
	case f.kind == protoreflect.BytesKind && t.holdsBytes():
		read.shape = shapeBytes
	case !f.converts(t):
		err = protoMismatch(path, t.declared(), f)
	}
	return read, err
}

// entries binds the members of an object to the keys of a map, or to the indexes of another repeated field.
func (b *protoBinder) entries(read *protoRead, path string) error {
	f, o := read.field, read.target.object
	value := f
	if f.isMap {
		value = &f.message.fields[1]
	}
	read.keys = map[string]int{}
	for i := range o.members {
		m := &o.members[i]
		if f.isMap && !f.message.fields[0].takesKey(m.name) || !f.isMap && !isIndex(m.name) {
			return protoMismatch(path, "an object with the field "+strconv.Quote(m.name), f)
		}
		read.keys[m.name] = i
		for j := range m.targets {
			inner, err := b.bind(&m.targets[j], value, true, path+"."+m.name)
			if err != nil {
				return err
			}
			inner.name, inner.cell, inner.index = m.name, i, i
			read.members = append(read.members, inner)
		}
	}
	return nil
}

// takesKey reports whether a member's name can be a value of f, the key of a map.
func (f *protoField) takesKey(name string) bool {
	return f.kind == protoreflect.StringKind || f.kind != protoreflect.BoolKind && isDecimal(name)
}

func isDecimal(name string) bool {
	n, err := strconv.ParseInt(name, 10, 64)
	return err == nil && strconv.FormatInt(n, 10) == name
}

func (f *protoField) holdsTimeOf(k schema.Kind) bool {
	return f.message != nil && (f.message.form == timestampMessage && k == schema.Time || f.message.form == durationMessage && k == schema.Duration)
}

// converts reports whether some values of the scalar f suit t, as they would in JSON.
func (f *protoField) converts(t *target) bool {
	switch {
	case f.message != nil || t.kind == schema.Array || t.kind == schema.Struct:
		return false
	case f.kind == protoreflect.StringKind:
		return true
	case f.kind == protoreflect.BytesKind:
		return t.takesText()
	case f.kind == protoreflect.BoolKind:
		return t.kind == schema.Bool || t.tensor
	case f.kind == protoreflect.EnumKind:
		return t.takesText() || t.kind.Numeric()
	case t.kind == schema.Bool:
		return !f.scalar.kind.Float()
	}
	return t.kind != schema.Text
}

// declared describes t's type, for errors.
func (t *target) declared() string {
	if t.typ == nil || t.eventTime {
		return t.wanted()
	}
	return "declared as " + t.typ.String()
}

// fieldAt returns the field at a path, or the repeated one that the path leads into, or nil.
func (m *ProtoMessage) fieldAt(path []string) *protoField {
	switch f := m.named(path[0]); {
	case f == nil || len(path) == 1 || f.repeated:
		return f
	case f.message != nil:
		return f.message.fieldAt(path[1:])
	}
	return nil
}

// Has reports whether the message can have a value at a dotted path.
func (m *ProtoMessage) Has(path string) bool { return m.fieldAt(strings.Split(path, ".")) != nil }

// Proto returns the type of the input's payloads, or nil unless they are protobuf.
func (in *Input) Proto() *ProtoMessage { return in.proto }
