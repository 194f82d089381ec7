package plan

import (
	"errors"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// resolve returns the kernel that an entry uses, or nil after an error.
func (b *builder) resolve(entry *config.Kernel) *lang.Kernel {
	use := entry.Use
	switch colon := strings.LastIndexByte(use.V, ':'); {
	case !use.Set():
		if !entry.Faulty {
			b.errorf(entry.Name.Pos, "kernel %q does not say what it runs; add use: NAME for a stock kernel, or use: ./FILE.go:Type for your own", entry.Name.V)
		}
		return nil
	case strings.HasSuffix(use.V, ".go"):
		return b.fromFile(use, use.V, "")
	case colon >= 0 && strings.HasSuffix(use.V[:colon], ".go"):
		return b.fromFile(use, use.V[:colon], use.V[colon+1:])
	}
	def, err := catalog.Lookup(use.V)
	if errors.Is(err, catalog.ErrUnknown) {
		advice := suggest.Instead(use.V, catalog.Names())
		if _, near := suggest.Closest(use.V, catalog.Names()); !near {
			advice += ", or ./FILE.go:Type for a kernel of your own"
		}
		b.errorf(use.Pos, "there is no kernel %q; %s", use.V, advice)
	} else if err != nil {
		b.kernelError(use.Pos, err)
	}
	return def
}

func (b *builder) fromFile(use config.Value[string], name, typeName string) *lang.Kernel {
	file := b.kernelFile(use.Pos, b.locate(name))
	if file == nil {
		return nil
	}
	def := file.Kernel(typeName)
	switch names := namesOf(file.Kernels, func(k *lang.Kernel) string { return k.Name }); {
	case def != nil:
	case len(names) == 0:
		b.errorf(use.Pos, "%s has no kernel; put the line //ring:kernel above the kernel's type", name)
	case typeName == "":
		b.errorf(use.Pos, "use names a file but no kernel in it; write %s:%s", name, suggest.Or(names))
	default:
		b.errorf(use.Pos, "%s has no kernel %q; %s", name, typeName, suggest.Instead(typeName, names))
	}
	return def
}

// kernelFile loads a file once, so that its kernels share their types and its errors show once.
func (b *builder) kernelFile(pos config.Pos, path string) *lang.File {
	file, tried := b.kernelFiles[path]
	if tried {
		return file
	}
	if src, err := b.opts.readFile(path, lang.MaxSourceBytes+1); err != nil {
		b.errorf(pos, "cannot read the kernel file: %v; its path is relative to the pipeline file", err)
	} else if file, err = lang.Load(path, src); err != nil {
		b.kernelError(pos, err)
	} else {
		catalog.Attach(file, src)
	}
	b.kernelFiles[path] = file
	return file
}

// kernelError reports a kernel's faults at their own places in its file.
func (b *builder) kernelError(use config.Pos, err error) {
	faults, ok := errors.AsType[lang.Errors](err)
	if !ok {
		b.errorf(use, "%v", err)
	}
	for _, f := range faults {
		b.errorf(config.Pos{File: f.Pos.Filename, Line: max(f.Pos.Line, 1), Column: max(f.Pos.Column, 1)}, "%s", f.Message)
	}
}

// tableKey tells apart the tables that cannot share their memory.
type tableKey struct {
	path string
	elem schema.Kind
}

// loadTables returns a table for each of a kernel's table fields.
func (b *builder) loadTables(u *unit) []*table.Table {
	names := namesOf(u.def.Tables, func(t lang.Table) string { return t.Name })
	tables, named := make([]*table.Table, len(names)), make([]bool, len(names))
	misspelt := false
	for _, p := range u.Tables.V {
		if i := slices.Index(names, p.Key.V); i >= 0 {
			tables[i], named[i] = b.loadTable(u.def, u.def.Tables[i], p.Value), true
		} else {
			b.unknownMember(u.def.Name, "table", p.Key, names)
			misspelt = true
		}
	}
	for i, name := range names {
		if !named[i] && !misspelt && !u.Faulty {
			b.errorf(u.Name.Pos, "%s needs the table %s; add tables: {%[2]s: FILE}, with a .npy or CSV file", u.def.Name, name)
		}
	}
	return tables
}

func (b *builder) loadTable(def *lang.Kernel, field lang.Table, file config.Value[string]) *table.Table {
	key := tableKey{b.locate(file.V), field.Elem}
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
