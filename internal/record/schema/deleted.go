package schema

import "slices"

// HasDeleted reports whether a struct, or a struct inside it, has a Deleted field, and so can tell a delete from a value.
func (t *Type) HasDeleted() bool {
	return slices.ContainsFunc(t.Fields, func(f Field) bool { return f.Deleted || f.Type.HasDeleted() })
}
