package codec

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// OutputSpec is what a pipeline says about writing a topic's records of one type.
type OutputSpec struct {
	Format Format
	Type   *schema.Type      // a struct
	Fields map[string]string // from a field, kept or not, to its dotted path in the payload
	Keep   []string          // fields to copy from the input record
	Times  TimeFormat

	Proto   *ProtoMessage // of a payload, for Protobuf
	Records string        // for Protobuf: the path of the repeated field that holds the records; empty if a payload is one

	// Verbatim is for kept fields that another stage will read: JSON then keeps NaN and Infinity.
	Verbatim bool
}

// Output is a compiled OutputSpec. It is immutable.
type Output struct{ writer writer }

// outputField says where in a record the encoder finds a value to write.
type outputField struct {
	kind   schema.Kind
	offset int          // from the enclosing struct or element
	typ    *schema.Type // nil for a kept field, or an object that paths merely pass through
	field  string       // the name of the topic's field that it was added for

	entries []entry       // of a Struct
	kept    []string      // of a Struct: the kept fields among its entries
	elem    *outputField  // of an Array
	count   *schema.Field // of an Array, if its length varies

	present  *schema.Field // see schema.Field
	optional bool          // of a Struct: some entry has a present
	verbatim bool          // of a kept field: see OutputSpec
	times    *TimeFormat   // nil if the topic declares none
}

// absentIn reports whether s is marked as absent in the struct that starts at parent[0].
func (s *outputField) absentIn(parent []byte) bool {
	return s.present != nil && parent[s.present.Offset] == 0
}

// entry is one member of an object that is written.
type entry struct {
	name                    string
	jsonToken, msgpackToken string // what goes before the value; in JSON it starts with a comma
	outputField
}

// NewOutput compiles spec. Its errors are of type [*SpecError].
func NewOutput(spec OutputSpec) (*Output, error) {
	w, err := formats[spec.Format].codec.newWriter(spec)
	if err != nil {
		return nil, err
	}
	return &Output{w}, nil
}

// compileOutputFields returns the tree of the members to write, for a format whose payloads name their fields.
func compileOutputFields(spec OutputSpec) (outputField, error) {
	root, fields, keep := outputField{kind: schema.Struct}, paths{moved: spec.Fields, declared: spec.Type.WireNames()}, distinct(spec.Keep)
	if err := fields.check(slices.Concat(fields.declared, keep)); err != nil {
		return root, err
	}
	for _, f := range spec.Type.WireFields() {
		if err := root.place(fields, outputFieldOf(f)); err != nil {
			return root, err
		}
	}
	for _, name := range keep {
		if spec.Type.Field(name) != nil {
			return root, badSpec("keep", name, "keep names %q, but %s has a field of that name; remove it from one of them", name, spec.Type)
		}
		if err := root.place(fields, outputField{kind: keepKind, field: name, verbatim: spec.Verbatim}); err != nil {
			return root, err
		}
	}
	if spec.Times != (TimeFormat{}) {
		root.formatTimes(&spec.Times)
	}
	return root, nil
}

// place puts value at its path below s, unless another field is there or on the way.
func (s *outputField) place(fields paths, value outputField) error {
	path, err := fields.of("keep", value.field)
	if err != nil {
		return err
	}
	parent := s
	for depth, name := range path {
		last := depth == len(path)-1
		i := slices.IndexFunc(parent.entries, func(e entry) bool { return e.name == name })
		switch {
		case i < 0 && last:
			parent.add(name, value)
		case i < 0:
			parent = parent.add(name, outputField{kind: schema.Struct, field: value.field})
		case last || parent.entries[i].typ != nil || parent.entries[i].kind == keepKind:
			return collision(fields, parent.entries[i].field, value.field, path[:depth+1])
		default:
			parent = &parent.entries[i].outputField
		}
	}
	return nil
}

func collision(fields paths, first, second string, path []string) error {
	option, name := "keep", second
	for _, field := range []string{first, second} {
		if _, moved := fields.moved[field]; moved {
			option, name = "fields", field
		}
	}
	return badSpec(option, name, "fields %q and %q would both be written at %q; give one another path", first, second, strings.Join(path, "."))
}

func (s *outputField) add(name string, value outputField) *outputField {
	if value.kind == keepKind {
		s.kept = append(s.kept, value.field)
	}
	s.optional = s.optional || value.present != nil
	s.entries = append(s.entries, entry{name: name, jsonToken: "," + jsonToken(name), msgpackToken: msgpackToken(name), outputField: value})
	return &s.entries[len(s.entries)-1].outputField
}

func jsonToken(name string) string    { return string(AppendJSONText(nil, []byte(name))) + ":" }
func msgpackToken(name string) string { return string(appendMsgPackText(nil, []byte(name))) }

// outputFieldOf describes f. An array's element is a field with no name at offset 0.
func outputFieldOf(f *schema.Field) outputField {
	s := outputField{kind: f.Type.Kind, offset: f.Offset, typ: f.Type, field: f.Name, count: f.Count, present: f.Present}
	if s.kind == schema.Array {
		s.elem = new(outputFieldOf(&schema.Field{Type: f.Type.Elem}))
	}
	for _, inner := range f.Type.WireFields() {
		s.add(inner.Name, outputFieldOf(inner))
	}
	return s
}

// elements returns the bytes in use of the array s, in the struct or element that starts at parent[0].
func (s *outputField) elements(parent []byte) (data []byte, length int, err *Error) {
	length = s.typ.Len
	if s.count != nil {
		length, err = lengthIn(parent[s.count.Offset:], s.count, length)
	}
	return parent[s.offset:][:length*s.elem.typ.Size], length, err
}
