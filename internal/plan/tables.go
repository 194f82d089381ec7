package plan

import (
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
)

// tableKey identifies a loaded table. Kernels share one if they read the same file as the same type of cell.
type tableKey struct {
	path string
	elem schema.Kind
}

// loadTables returns a table for each of a kernel's table fields.
func (b *builder) loadTables(k *kernelNode) []*table.Table {
	names := namesOf(k.signature.Tables, func(t lang.Table) string { return t.Name })
	tables, named := make([]*table.Table, len(names)), make([]bool, len(names))
	misspelt := false
	for _, p := range k.Tables.V {
		if i := slices.Index(names, p.Key.V); i >= 0 {
			tables[i], named[i] = b.loadTable(k.signature, k.signature.Tables[i], p.Value), true
		} else {
			b.unknownMember(k.signature.Name, "table", p.Key, names)
			misspelt = true
		}
	}
	for i, name := range names {
		if !named[i] && !misspelt && !k.Faulty {
			b.errorf(k.Name.Pos, "%s needs the table %s; add tables: {%[2]s: FILE}, with a .npy or CSV file", k.signature.Name, name)
		}
	}
	return tables
}

func (b *builder) loadTable(def *lang.Signature, field lang.Table, file config.Value[string]) *table.Table {
	key := tableKey{locate(b.dir, file.V), field.Elem}
	loaded, tried := b.tables[key]
	if !tried {
		var err error
		if loaded, err = b.opts.readTable(key); err != nil {
			b.errorf(file.Pos, "table %s: %v", field.Name, err)
		}
		b.tables[key] = loaded
	}
	if loaded != nil && field.MaxCols > 0 && loaded.Cols > field.MaxCols {
		b.errorf(file.Pos, "table %s has shape (%d, %d), but %s takes rows of at most %d values; give it shorter rows, with one vector in each",
			field.Name, loaded.Rows, loaded.Cols, def.Name, field.MaxCols)
	}
	return loaded
}

func (o Options) readTable(key tableKey) (*table.Table, error) {
	f, err := o.open(key.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return table.Read(f, key.path, key.elem)
}
