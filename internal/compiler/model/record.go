package model

import (
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// record lays out a struct as Go would, a field at a time.
type record struct {
	fields []schema.Field
	size   int // without padding at the end
}

// add appends a field, followed by its count and its mark of presence if it has them, and returns its offset.
func (r *record) add(f schema.Field) int {
	f.GoName, f.Offset = f.Name, roundUp(r.size, alignment(f.Type))
	r.size = f.Offset + f.Type.Size
	r.fields = append(r.fields, f)
	last := len(r.fields) - 1
	if f.Count != nil {
		r.add(schema.Field{Type: f.Count.Type})
		r.fields[last].Count = new(r.fields[last+1])
	}
	if f.Present != nil {
		r.add(schema.Field{Type: f.Present.Type})
		r.fields[last].Present = new(r.fields[len(r.fields)-1])
	}
	return f.Offset
}

func (r *record) has(name string) bool {
	return slices.ContainsFunc(r.fields, func(f schema.Field) bool { return f.Name == name })
}

// clone returns a record that can grow without changing r.
func (r *record) clone() *record { return &record{slices.Clone(r.fields), r.size} }

// named returns the struct. Messages call it name.
func (r *record) named(name string) *schema.Type {
	t := &schema.Type{Kind: schema.Struct, Name: name, Fields: r.fields}
	t.Size = roundUp(r.size, alignment(t))
	return t
}

func alignment(t *schema.Type) int {
	switch t.Kind {
	case schema.Array:
		return alignment(t.Elem)
	case schema.Struct:
		most := 1
		for _, f := range t.Fields {
			most = max(most, alignment(f.Type))
		}
		return most
	}
	return min(t.Size, 8)
}

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// typeOf returns the type of a tensor's field: a flat array, or a scalar if it has one element.
func typeOf(kind schema.Kind, elements int) *schema.Type {
	if elements == 1 {
		return schema.Scalar(kind)
	}
	return arrayOf(kind, elements)
}

func arrayOf(kind schema.Kind, length int) *schema.Type {
	return &schema.Type{Kind: schema.Array, Elem: schema.Scalar(kind), Len: length, Size: length * schema.Scalar(kind).Size}
}
