package codec

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// ProtoMessage is a protobuf message type, as the tables that its readers and writers use. It is immutable.
type ProtoMessage struct {
	name     string
	form     protoForm
	fields   []protoField  // in the order of their numbers
	byNumber []*protoField // those with numbers below denseNumbers
}

const denseNumbers = 2048 // their tags have at most two bytes

// protoForm tells the well-known types that stand for one value from other messages.
type protoForm uint8

const (
	plainMessage protoForm = iota
	timestampMessage
	durationMessage
	wrapperMessage
)

// protoField is one field of a message. A map is a repeated message of two fields, the key and the value.
type protoField struct {
	desc   protoreflect.FieldDescriptor
	name   string
	number protowire.Number
	kind   protoreflect.Kind
	wire   protowire.Type // of one value
	tag    uint64         // that a writer puts before one value, or before all if they are packed
	index  int            // in its message's fields
	cell   int            // where a scan stores it; the members of a oneof share a cell

	repeated, packed, isMap bool
	presence                bool   // it can be told from zero that it is not set
	fallback                []byte // the value of its default, if it declares one

	message *ProtoMessage
	enum    *protoEnum
	scalar  target // the Go type of one value, unless that is a message
}

type protoEnum struct {
	name    string
	names   map[int32][]byte
	numbers map[string]int32
	closed  bool
}

// protoScalars gives each kind its wire type and its Go type.
var protoScalars = map[protoreflect.Kind]struct {
	wire protowire.Type
	kind schema.Kind
}{
	protoreflect.BoolKind:     {protowire.VarintType, schema.Bool},
	protoreflect.EnumKind:     {protowire.VarintType, schema.Int32},
	protoreflect.Int32Kind:    {protowire.VarintType, schema.Int32},
	protoreflect.Sint32Kind:   {protowire.VarintType, schema.Int32},
	protoreflect.Uint32Kind:   {protowire.VarintType, schema.Uint32},
	protoreflect.Int64Kind:    {protowire.VarintType, schema.Int64},
	protoreflect.Sint64Kind:   {protowire.VarintType, schema.Int64},
	protoreflect.Uint64Kind:   {protowire.VarintType, schema.Uint64},
	protoreflect.Sfixed32Kind: {protowire.Fixed32Type, schema.Int32},
	protoreflect.Fixed32Kind:  {protowire.Fixed32Type, schema.Uint32},
	protoreflect.FloatKind:    {protowire.Fixed32Type, schema.Float32},
	protoreflect.Sfixed64Kind: {protowire.Fixed64Type, schema.Int64},
	protoreflect.Fixed64Kind:  {protowire.Fixed64Type, schema.Uint64},
	protoreflect.DoubleKind:   {protowire.Fixed64Type, schema.Float64},
	protoreflect.StringKind:   {protowire.BytesType, schema.Text},
	protoreflect.BytesKind:    {protowire.BytesType, schema.Text},
	protoreflect.MessageKind:  {protowire.BytesType, 0},
	protoreflect.GroupKind:    {protowire.StartGroupType, 0},
}

// NewProtoMessage compiles a message type and all that it refers to.
func NewProtoMessage(desc protoreflect.MessageDescriptor) *ProtoMessage {
	return protoTypes{}.message(desc)
}

// String returns the message's full name.
func (m *ProtoMessage) String() string { return m.name }

// protoTypes holds the messages that are compiled or under way, since one may contain itself.
type protoTypes map[protoreflect.FullName]*ProtoMessage

func (types protoTypes) message(desc protoreflect.MessageDescriptor) *ProtoMessage {
	if m := types[desc.FullName()]; m != nil {
		return m
	}
	m := &ProtoMessage{name: string(desc.FullName()), form: formOf(desc), fields: make([]protoField, desc.Fields().Len())}
	types[desc.FullName()] = m
	for i := range m.fields {
		m.fields[i] = types.field(desc.Fields().Get(i))
	}
	slices.SortFunc(m.fields, func(a, b protoField) int { return cmp.Compare(a.number, b.number) })
	for i := range m.fields {
		f := &m.fields[i]
		if f.index, f.cell = i, i; f.desc.ContainingOneof() != nil {
			f.cell = slices.IndexFunc(m.fields, func(g protoField) bool { return g.desc.ContainingOneof() == f.desc.ContainingOneof() })
		}
		if f.number < denseNumbers {
			m.byNumber = append(append(m.byNumber, make([]*protoField, int(f.number)-len(m.byNumber))...), f)
		}
	}
	return m
}

func formOf(desc protoreflect.MessageDescriptor) protoForm {
	switch desc.ParentFile().Path() {
	case "google/protobuf/timestamp.proto":
		return timestampMessage
	case "google/protobuf/duration.proto":
		return durationMessage
	case "google/protobuf/wrappers.proto":
		return wrapperMessage
	}
	return plainMessage
}

func (types protoTypes) field(desc protoreflect.FieldDescriptor) protoField {
	f := protoField{
		desc: desc, name: string(desc.Name()), number: desc.Number(), kind: desc.Kind(), wire: protoScalars[desc.Kind()].wire,
		repeated: desc.Cardinality() == protoreflect.Repeated, isMap: desc.IsMap(),
		presence: desc.HasPresence() && !desc.ContainingMessage().IsMapEntry(),
	}
	f.tag = protowire.EncodeTag(f.number, f.wire)
	if f.packed = desc.IsPacked() && f.packable(); f.packed {
		f.tag = protowire.EncodeTag(f.number, protowire.BytesType)
	}
	if desc.Message() != nil {
		f.message = types.message(desc.Message())
		return f
	}
	kind := protoScalars[f.kind].kind
	f.scalar = target{kind: kind, typ: schema.Scalar(kind), required: true}
	if e := desc.Enum(); e != nil {
		f.enum = &protoEnum{string(e.FullName()), map[int32][]byte{}, map[string]int32{}, e.IsClosed()}
		for i := e.Values().Len() - 1; i >= 0; i-- { // the first of several names for a number wins
			name, number := string(e.Values().Get(i).Name()), int32(e.Values().Get(i).Number())
			f.enum.names[number], f.enum.numbers[name] = []byte(name), number
		}
	}
	if desc.HasDefault() {
		f.fallback = f.encodeDefault()
	}
	return f
}

func (f *protoField) encodeDefault() []byte {
	switch v := f.desc.Default(); {
	case f.kind == protoreflect.StringKind:
		return []byte(v.String())
	case f.kind == protoreflect.BytesKind:
		return append([]byte{}, v.Bytes()...)
	case f.kind == protoreflect.BoolKind:
		return f.appendBits(nil, protowire.EncodeBool(v.Bool()))
	case f.kind == protoreflect.EnumKind:
		return f.appendBits(nil, uint64(v.Enum()))
	case f.kind == protoreflect.FloatKind:
		return f.appendBits(nil, uint64(math.Float32bits(float32(v.Float()))))
	case f.kind == protoreflect.DoubleKind:
		return f.appendBits(nil, math.Float64bits(v.Float()))
	case f.scalar.kind.Signed():
		return f.appendBits(nil, uint64(v.Int()))
	default:
		return f.appendBits(nil, v.Uint())
	}
}

func (f *protoField) packable() bool {
	return f.repeated && f.wire != protowire.BytesType && f.wire != protowire.StartGroupType
}

// withNumber returns the field that has a number, or nil.
func (m *ProtoMessage) withNumber(number protowire.Number) *protoField {
	if int(number) < len(m.byNumber) {
		return m.byNumber[number]
	}
	for i := len(m.fields) - 1; i >= 0 && m.fields[i].number >= number; i-- {
		if m.fields[i].number == number {
			return &m.fields[i]
		}
	}
	return nil
}

// named returns the field that has a name in the .proto file or in JSON, or nil. As in JSON, an exact name wins.
// Otherwise a name of several letters may differ in letter case, or be the snake_case of a camelCase one, if it fits only one field.
func (m *ProtoMessage) named(name string) (found *protoField) {
	for i := range m.fields {
		if f := &m.fields[i]; f.name == name || f.desc.JSONName() == name {
			return f
		}
	}
	joined := strings.ReplaceAll(name, "_", "")
	for i := range m.fields {
		if f := &m.fields[i]; SameName(f.name, name) || SameName(f.desc.JSONName(), name) || SameName(f.name, joined) {
			if found != nil {
				return nil
			}
			found = f
		}
	}
	return found
}

func (m *ProtoMessage) fieldNames() (names []string) {
	for i := range m.fields {
		names = append(names, m.fields[i].name)
	}
	return names
}

// typeName returns the type of one value, as a .proto file writes it.
func (f *protoField) typeName() string {
	switch {
	case f.isMap:
		return "map<" + f.message.fields[0].typeName() + ", " + f.message.fields[1].typeName() + ">"
	case f.message != nil:
		return f.message.name
	case f.enum != nil:
		return f.enum.name
	}
	return f.kind.String()
}

// declaration returns the field's full name and its type, for errors.
func (f *protoField) declaration() string {
	if f.repeated && !f.isMap {
		return string(f.desc.FullName()) + " is repeated " + f.typeName()
	}
	return string(f.desc.FullName()) + " is " + f.typeName()
}
