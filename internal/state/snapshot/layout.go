package snapshot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Layout is the stored form of a state's type. It leaves out all that may change without
// changing what the bytes mean: the names of types, tags, and blank fields.
type Layout struct {
	Kind   string  `json:"kind"`
	Size   int     `json:"size"`
	Len    int     `json:"len,omitempty"`
	Elem   *Layout `json:"elem,omitempty"`
	Fields []Field `json:"fields,omitempty"`
}

// Field is one member of a struct.
type Field struct {
	Name   string  `json:"name"` // in Go
	Offset int     `json:"offset"`
	Layout *Layout `json:"layout"`
}

// kinds is part of the format, unlike the numbers of package schema.
var kinds = [...]string{
	schema.Bool: "bool", schema.Float32: "float32", schema.Float64: "float64",
	schema.Int8: "int8", schema.Int16: "int16", schema.Int32: "int32", schema.Int64: "int64",
	schema.Uint8: "uint8", schema.Uint16: "uint16", schema.Uint32: "uint32", schema.Uint64: "uint64",
	schema.Text: "ring.Text", schema.Time: "ring.Time", schema.Duration: "ring.Duration",
	schema.Array: "array", schema.Struct: "struct",
}

// maxStateBytes keeps the arithmetic on a stored layout from overflowing.
const maxStateBytes = 1<<31 - 1

func layoutOf(t *schema.Type) *Layout {
	if t == nil {
		return nil
	}
	l := &Layout{Kind: kinds[t.Kind], Size: t.Size, Len: t.Len, Elem: layoutOf(t.Elem)}
	for _, f := range t.Fields {
		if f.GoName != "_" {
			l.Fields = append(l.Fields, Field{Name: f.GoName, Offset: f.Offset, Layout: layoutOf(f.Type)})
		}
	}
	return l
}

// SchemaKind returns l's kind, or 0 if it has none that is known.
func (l *Layout) SchemaKind() schema.Kind { return schema.Kind(max(slices.Index(kinds[:], l.Kind), 0)) }

// String returns the type as a kernel's author would write it.
func (l *Layout) String() string {
	if l.Elem != nil {
		return fmt.Sprintf("[%d]%s", l.Len, l.Elem)
	}
	return l.Kind
}

// Field returns the field of a struct that has a Go name, or nil.
func (l *Layout) Field(name string) *Field {
	if i := slices.IndexFunc(l.Fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return &l.Fields[i]
	}
	return nil
}

// check makes sure that every part of a layout that was read lies within the whole.
func (l *Layout) check() error {
	if l == nil || l.Size < 0 || l.Size > maxStateBytes || l.Len < 0 || l.Len > maxStateBytes {
		return errors.New("a layout is missing, or of an impossible size")
	}
	switch kind := l.SchemaKind(); {
	case kind == 0:
		return fmt.Errorf("a layout is of the unknown kind %q", l.Kind)
	case kind == schema.Array && l.Fields == nil:
		if err := l.Elem.check(); err != nil || l.Size == l.Len*l.Elem.Size {
			return err
		}
	case kind == schema.Struct && l.Elem == nil:
		return l.checkFields()
	case kind < schema.Array && l.Elem == nil && l.Fields == nil && l.Size == schema.Scalar(kind).Size:
		return nil
	}
	return fmt.Errorf("a layout of kind %s contradicts itself", l.Kind)
}

func (l *Layout) checkFields() error {
	end := 0
	for _, f := range l.Fields {
		if err := f.Layout.check(); err != nil {
			return err
		}
		if f.Offset < end || f.Offset > l.Size-f.Layout.Size {
			return fmt.Errorf("field %q overlaps another, or lies outside its struct", f.Name)
		}
		end = f.Offset + f.Layout.Size
	}
	return nil
}
