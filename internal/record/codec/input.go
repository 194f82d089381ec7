package codec

import (
	"maps"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// View is the record that some subscriber makes of an input topic's payloads.
type View struct {
	Type   *schema.Type      // a struct
	Rename map[string]string // from a declared field to the topic's field that feeds it
}

// nameOf returns what the topic calls a top-level field of the view.
func (v View) nameOf(f *schema.Field) string {
	if name, renamed := v.Rename[f.Name]; renamed {
		return name
	}
	return f.Name
}

// InputSpec is what a pipeline says about reading a topic.
type InputSpec struct {
	Format Format
	Views  []View
	Fields map[string]string // from a field of the topic to its dotted path in the payload
	Key    string            // the field that holds the key; empty if the key is not in the payload
	Time   string            // the field that holds each record's event time; empty for none
	Keep   []string          // every field that an output fed by this topic keeps; repeats are harmless

	Times   TimeFormat
	Proto   *ProtoMessage // of a payload, for Protobuf or for JSON that stands for it
	Records string        // the dotted path of the records in each envelope; empty if messages hold records directly
}

// Input is a compiled InputSpec. It is immutable.
type Input struct {
	format Format
	proto  *ProtoMessage
	reader reader
	sizes  []int    // of each view's record
	keep   []string // distinct
	times  TimeFormat

	extraSize int        // of the slot after the views', which holds the key and then the time, if there is one
	timeField *timeField // set if a view declares the time

	deletions [][]byte // the record for a delete, of each view that has a Deleted field

	// The members that are read from a payload, if the format calls compileFields.
	root    *object
	members int     // of all objects together
	bare    *member // what a record that is a lone value fills; nil if it must be an object
	fill    fillFunc

	records *recordsSpec // nil without InputSpec.Records
	locates bool         // it reads envelopes: it only keeps values, and a path that leads nowhere is no fault

	anyOf [][]string // the paths of each view's AnyOf fields; nil if there are none

	missingValues bool // some view has a NullIsNaN field
}

// NewInput compiles spec. Its errors are of type [*SpecError].
func NewInput(spec InputSpec) (*Input, error) {
	in := &Input{format: spec.Format, proto: spec.Proto, keep: distinct(spec.Keep), times: spec.Times, extraSize: keySize}
	if spec.Time != "" {
		in.extraSize += timeSize
	}
	for _, view := range spec.Views {
		for _, name := range slices.Sorted(maps.Keys(view.Rename)) {
			if view.Type.Field(name) == nil {
				return nil, badSpec("rename", name, "rename names %q, which %s does not declare; it has %s", name, view.Type, listNames(view.Type.WireNames()))
			}
		}
		in.sizes = append(in.sizes, view.Type.Size)
		if view.Type.HasDeleted() {
			in.deletions = append(in.deletions, markDeleted(make([]byte, view.Type.Size), view.Type))
		}
	}
	var err error
	if in.reader, err = formats[spec.Format].codec.newReader(in, spec); err != nil {
		return nil, err
	}
	if spec.Format == JSON && spec.Proto != nil {
		if err = in.followMessage(spec.Proto, spec.Records); err != nil {
			return nil, err
		}
	}
	if err = in.frame(spec); err != nil {
		return nil, err
	}
	if in.timeField != nil {
		in.reader = &timeCopier{in.reader, *in.timeField}
	}
	if in.anyOf != nil {
		in.reader = &anyOfChecker{in.reader}
	}
	return in, nil
}

// markDeleted turns a zero record into the one that stands for a delete.
func markDeleted(record []byte, t *schema.Type) []byte {
	for _, f := range t.Fields {
		if f.Deleted {
			record[f.Offset] = 1
		} else if f.Type.Kind == schema.Struct {
			markDeleted(record[f.Offset:], f.Type)
		}
	}
	return record
}

// fieldUse is one reason to read a path in the payload: a view's field, the key, the time or a kept field.
type fieldUse struct {
	field  string
	path   []string
	target target
}

// compileFields builds the tree of the payload's members that spec uses, for a format whose payloads name their fields.
func (in *Input) compileFields(spec InputSpec, fill fillFunc) (err error) {
	fields := paths{moved: spec.Fields, enveloped: spec.Records != ""}
	var uses []fieldUse
	for slot, view := range spec.Views {
		for _, f := range view.Type.WireFields() {
			uses = append(uses, fieldUse{field: view.nameOf(f), target: fieldTarget(f, slot)})
			fields.declared = append(fields.declared, view.nameOf(f))
			in.missingValues = in.missingValues || f.NullIsNaN
		}
	}
	if spec.Time != "" {
		uses = append(uses, fieldUse{field: spec.Time, target: timeTarget(len(spec.Views))})
	}
	if spec.Key == "" {
		in.bare = bareMember(uses)
	} else {
		uses = append(uses, fieldUse{field: spec.Key, target: target{kind: keyKind, slot: len(spec.Views), required: true}})
	}
	for i, field := range in.keep {
		uses = append(uses, fieldUse{field: field, target: target{kind: keepKind, slot: keptSlot, offset: i}})
	}
	byFirstName := map[string][]fieldUse{}
	for i := range uses {
		use := &uses[i]
		if use.path, err = fields.of(use.target.option(), use.field); err != nil {
			return err
		}
		byFirstName[use.path[0]] = append(byFirstName[use.path[0]], *use)
	}

	in.root, in.fill = &object{}, fill
	in.timeField, in.anyOf = findDeclaredTime(uses), anyOfPaths(uses, len(spec.Views))
	if spec.Records != "" {
		if err := in.compileRecords(spec, uses); err != nil {
			return err
		}
	}
	var known []string
	for _, use := range uses {
		for _, other := range byFirstName[use.path[0]] {
			if err := checkPair(fields, use, other); err != nil {
				return err
			}
		}
		if !use.target.eventTime || in.timeField == nil {
			in.root.add(use.path, use.target)
		}
		known = append(known, use.field)
	}
	in.members = in.root.finish(0)
	return fields.check(known)
}

// checkPair refuses two uses, one at or inside the other's path, that no payload could satisfy together.
func checkPair(fields paths, outer, inner fieldUse) error {
	if len(outer.path) > len(inner.path) || !slices.Equal(outer.path, inner.path[:len(outer.path)]) {
		return nil
	}
	kind, nested := outer.target.kind, len(outer.path) < len(inner.path)
	switch {
	case nested && kind == schema.Array && isIndex(inner.path[len(outer.path)]):
	case nested && kind != schema.Struct && kind != keepKind:
		option := "fields"
		if _, moved := fields.moved[inner.field]; !moved {
			option = inner.target.option()
		}
		return badSpec(option, inner.field, "%q is read from inside %q, but field %q needs that to be %s",
			inner.field, strings.Join(outer.path, "."), outer.field, outer.target.wanted())
	case !nested && inner.target.kind == keyKind && (kind == schema.Bool || kind == schema.Array || kind == schema.Struct):
		return badSpec("key", inner.field, "a key is a string or an integer, but field %q is declared as %s", inner.field, outer.target.typ)
	case !nested && inner.target.eventTime && (kind == schema.Bool || kind == schema.Duration || kind == schema.Array || kind == schema.Struct):
		return badSpec("event_time", inner.field, "an event time is RFC 3339 or a Unix number, but field %q is declared as %s", inner.field, outer.target.typ)
	}
	return nil
}

// bareMember returns the only field that the views declare, if there is just one and it is a scalar.
func bareMember(declared []fieldUse) *member {
	if len(declared) == 0 {
		return nil
	}
	bare := &member{name: declared[0].field}
	for _, use := range declared {
		if use.field != bare.name || use.target.kind == schema.Array || use.target.kind == schema.Struct {
			return nil
		}
		bare.targets = append(bare.targets, use.target)
	}
	return bare
}
