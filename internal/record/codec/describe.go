package codec

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Field is a value that an [Input] reads from its payloads. It lets a caller make payloads of another form of data, such as CSV.
type Field struct {
	Name          string      // its dotted path in a record, or in the envelope
	Path          []string    // in the payload
	Kind          schema.Kind // Text for the key, and zero for a field that is only kept; never Struct
	Required      bool
	NullIsNaN     bool
	ZeroIfLeftOut bool // as in protobuf; only null is then absent
}

// Fields lists each use of a value, so a path may come more than once. It is for a format whose payloads name their fields.
func (in *Input) Fields() []Field {
	fields := in.root.appendFields(nil, nil, true)
	records, _ := splitPath("records", "", in.Records()) // it is nil if there is none
	for i := range fields {
		f, parent := &fields[i], records
		if records != nil && f.Path[0] == envelopeRoot && len(f.Path) > 1 {
			f.Path, parent = f.Path[1:], nil
		}
		f.Name, f.Path = strings.Join(f.Path, "."), slices.Concat(parent, f.Path)
	}
	return fields
}

// Records returns InputSpec.Records.
func (in *Input) Records() string {
	if in.records == nil {
		return ""
	}
	return in.records.path
}

func (o *object) appendFields(fields []Field, parent []string, required bool) []Field {
	for i := range o.members {
		path := append(slices.Clip(parent), o.members[i].name)
		for _, t := range o.members[i].targets {
			f := Field{Path: path, Kind: t.kind, Required: required && t.required, NullIsNaN: t.nullIsNaN, ZeroIfLeftOut: o.members[i].unset != nil}
			switch {
			case t.object != nil:
				fields = t.object.appendFields(fields, path, f.Required || required && t.isIntermediate())
				continue
			case t.kind == keyKind:
				f.Kind = schema.Text
			case t.kind == keepKind:
				f.Kind = 0
			}
			fields = append(fields, f)
		}
	}
	return fields
}

// KeptValue returns the last good record's value for the i'th distinct name of InputSpec.Keep, as the payload has it, or nil.
func (d *Decoder) KeptValue(i int) []byte { return d.kept[i] }
