package plan

import (
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
)

// tableKey identifies a loaded table. Kernels share one if they read the same file in the same way.
type tableKey struct {
	path   string
	elem   schema.Kind
	header table.Header
}

func (b *builder) tableKey(field lang.Table, entry config.Lookup) tableKey {
	key := tableKey{path: locate(b.dir, entry.File.V), elem: field.Elem}
	if entry.Header.V {
		key.header = table.HeaderPresent
	} else if entry.Header.Set() {
		key.header = table.HeaderAbsent
	}
	return key
}

// loadTables returns a table for each of a kernel's table fields.
func (b *builder) loadTables(k *kernelNode) []*table.Table {
	tables := make([]*table.Table, len(k.signature.Tables))
	for i, entry := range b.tableFiles(k) {
		if !entry.File.Set() {
			continue
		}
		field := k.signature.Tables[i]
		key := b.tableKey(field, entry)
		if _, tried := b.tables[key]; !tried {
			b.tables[key] = b.readTable(field, entry)
		}
		tables[i] = b.fitTable(k.signature, field, entry.File, b.tables[key])
	}
	return tables
}

// isTableFile reports whether a map under tables has a file, and none of the keys that only a lookup takes.
func isTableFile(entry config.Lookup) bool {
	return entry.File.Set() && !entry.Topic.Set() && !entry.Key.Set() && !entry.MaxRows.Set() && !entry.Rename.Set() && !entry.TimeFormat.Set()
}

// tableFiles returns the entry of each of a kernel's table fields, if it has one that names a file.
func (b *builder) tableFiles(k *kernelNode) []config.Lookup {
	names := namesOf(k.signature.Tables, func(t lang.Table) string { return t.Name })
	files := make([]config.Lookup, len(names))
	misspelt := false
	for _, p := range k.Tables.V {
		if i := slices.Index(names, p.Key.V); i >= 0 {
			files[i].File = p.Value
		} else if lookups := lookupNames(k.signature); !slices.Contains(lookups, p.Key.V) {
			b.unknownMember(k.signature.Name, "table", p.Key, slices.Concat(names, lookups))
			misspelt = true
		}
	}
	for i, name := range names {
		switch at := slices.IndexFunc(k.Lookups, func(l config.Lookup) bool { return l.Name.V == name }); {
		case at >= 0 && isTableFile(k.Lookups[at]):
			files[i] = k.Lookups[at]
		case at < 0 && !files[i].File.Set() && !misspelt && !k.Faulty:
			b.errorf(k.Name.Pos, "%s needs the table %s; add tables: {%[2]s: FILE}, with a .npy or CSV file", k.signature.Name, name)
		}
	}
	return files
}

// readTable returns a table, or nil after an error.
func (b *builder) readTable(field lang.Table, entry config.Lookup) *table.Table {
	loaded, err := b.opts.readTable(b.tableKey(field, entry))
	if err != nil {
		b.errorf(entry.File.Pos, "table %s: %v", field.Name, err)
	}
	return loaded
}

// fitTable returns a table in the shape in which a kernel reads it, or nil after an error.
func (b *builder) fitTable(def *lang.Signature, field lang.Table, file config.Value[string], t *table.Table) *table.Table {
	if t == nil || field.MaxCols == 0 {
		return t
	}
	if t = t.AsVectors(); t.Cols > field.MaxCols {
		b.errorf(file.Pos, "table %s has shape (%d, %d), but %s takes rows of at most %d values; give it shorter rows, with one vector in each",
			field.Name, t.Rows, t.Cols, def.Name, field.MaxCols)
		return nil
	}
	return t
}

func (o Options) readTable(key tableKey) (*table.Table, error) {
	f, err := o.open(key.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return table.Read(f, key.path, key.elem, key.header)
}
