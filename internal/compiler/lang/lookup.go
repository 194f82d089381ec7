package lang

import (
	"cmp"
	"go/ast"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Lookup is a map from keys to rows that a pipeline supplies. In Go source it is a ring.Lookup field, of 8 bytes.
type Lookup struct {
	Name   string // no table of the kernel has it
	Offset int    // of the field in the kernel's struct
	Row    *schema.Type
	Update *schema.Type // the record that puts or deletes its key's row: Row's fields, and then a Deleted one at offset Row.Size

	// These are set only for the vectors of search, whose Row is an array with a count. The table keeps just the elements in use.
	LeastLength, MostLength int
}

// HoldsVectors reports whether l is the vectors of search.
func (l *Lookup) HoldsVectors() bool { return l.MostLength != 0 }

// NewLookup returns a lookup whose rows are of a struct type.
func NewLookup(name string, offset int, row *schema.Type) Lookup {
	deleted := schema.Field{GoName: "_", Offset: row.Size, Type: schema.Scalar(schema.Bool), Deleted: true}
	update := &schema.Type{Kind: schema.Struct, Name: row.Name, Size: (row.Size + 8) &^ 7, Fields: append(slices.Clone(row.Fields), deleted)}
	return Lookup{Name: name, Offset: offset, Row: row, Update: update}
}

func (c *checker) describeLookup(m member) Lookup {
	t := TypeArgument(m.Type())
	row := c.layout(t)
	switch {
	case row.Kind != schema.Struct:
		c.errorf(m.Pos(), "a lookup's row is a struct, not %s; declare one like struct{ Value %[1]s `json:\"value\"` }", c.typeString(t))
	case row.Size > maxRecordBytes:
		c.errorf(m.Pos(), "the row %s takes %d bytes, over the limit of %s; divide it among several keys", row, row.Size, mebibytes(maxRecordBytes))
	case row.HasDeleted():
		c.errorf(m.Pos(), "the row %s has a field tagged %s, but a delete removes a row; use the second result of Get", row, deletedTag)
	}
	return NewLookup(cmp.Or(m.tags.name, snakeCase(m.Name())), m.offset, row)
}

// Probe is a guess that a handler calls Get with a key that is known before it runs. It only lets a backend fetch the row early.
type Probe struct {
	Lookup int // an index into Lookups
	KeyAt  int // the offset of the key in the handler's message, or MessageKey
}

// MessageKey is the [Probe.KeyAt] of c.Key().
const MessageKey = -1

// findProbes notes, for each of k's handlers, the calls of Get that it can reach whose key is c.Key() or a field of its message's type.
func (c *checker) findProbes(k *Kernel) {
	fields := membersOf(k.Type.Underlying().(*types.Struct))
	for i := range k.Handlers {
		h := &k.Handlers[i]
		params := Parameters(h.Method)
		for _, f := range reachable([]*function{c.functions[h.Method]}) {
			for _, get := range f.gets {
				field := slices.IndexFunc(fields, func(m member) bool { return m.Var == c.receiverField(get) })
				if at, ok := c.keyOffset(get.Args[0], pointee(params[len(params)-1].Type())); ok && field >= 0 {
					probe := Probe{slices.IndexFunc(k.Lookups, func(l Lookup) bool { return l.Offset == fields[field].offset }), at}
					if !slices.Contains(h.Probes, probe) {
						h.Probes = append(h.Probes, probe)
					}
				}
			}
		}
	}
}

// keyOffset returns where e lies in a message, if it is a variable of that type or a field of one.
func (c *checker) keyOffset(e ast.Expr, message types.Type) (offset int, ok bool) {
	switch e := ast.Unparen(e).(type) {
	case *ast.CallExpr:
		return MessageKey, RingFunc(c.Callee(e)) == "Context.Key"
	case *ast.Ident:
		return 0, types.Identical(Indirect(c.Info.TypeOf(e)), message)
	case *ast.SelectorExpr:
		if offset, ok = c.keyOffset(e.X, message); ok {
			fields := membersOf(Indirect(c.Info.TypeOf(e.X)).Underlying().(*types.Struct))
			return offset + fields[c.Info.Selections[e].Index()[0]].offset, true
		}
	}
	return 0, false
}
