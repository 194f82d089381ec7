package table

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// defaultKey names the column that holds the keys, if a file has it and the pipeline names no other.
const defaultKey = "key"

// LookupSpec says how to read a file as a lookup.
type LookupSpec struct {
	Row     *schema.Type // a struct
	Key     string       // the column that holds the keys; empty leaves that to the file
	MaxRows int
	Times   codec.TimeFormat

	Add func(key []byte) (row []byte) // is called for each row, in the file's order, and returns where it goes
}

// ReadLookup loads a lookup from a CSV or JSON Lines file, as the path's extension says. Its errors name the path.
func ReadLookup(file io.Reader, path string, spec LookupSpec) (err error) {
	f := &lookupFile{LookupSpec: spec, lines: map[string]int{}}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".csv", ".tsv", ".txt":
		err = f.readCSV(file)
	case ".jsonl", ".ndjson", ".json":
		err = f.readJSONLines(file)
	default:
		err = errors.New("a lookup's file name must end in .csv, .tsv, .txt, .jsonl or .ndjson")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// lookupFile gathers the rows of a file.
type lookupFile struct {
	LookupSpec
	lines map[string]int // by key
}

// keyColumn returns which of a file's columns holds the keys. The first is no safe guess if the row has it as a field, while another is spare.
func (f *lookupFile) keyColumn(columns []string, line int) (int, error) {
	const advice = "name the column that holds the keys, as in {file: FILE, key: %s}"
	if f.Key != "" {
		if i := indexFold(columns, f.Key); i >= 0 {
			return i, nil
		}
		return 0, fmt.Errorf("line %d has no column %q for the keys; it has %.200q", line, f.Key, columns)
	}
	if i := indexFold(columns, defaultKey); i >= 0 {
		return i, nil
	}
	spare := slices.IndexFunc(columns, func(column string) bool {
		field, _, _ := strings.Cut(column, ".")
		return column != "" && indexFold(f.Row.WireNames(), field) < 0 && indexFold(f.Row.WireNames(), column) < 0
	})
	candidates := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return !f.mayHoldKeys(column) })
	switch {
	case len(candidates) == 1 && candidates[0] != "":
		return slices.Index(columns, candidates[0]), nil
	case len(columns) == 0 || columns[0] == "":
		return 0, fmt.Errorf("line %d: the first column has no name, as above row numbers; remove it (index=False in pandas), or "+advice, line, "COLUMN")
	case spare > 0:
		return 0, fmt.Errorf("line %d: the keys could be in the first column, %.40q, which is a field of %s, or in %.40q, which is not; "+advice, line, columns[0], f.Row, columns[spare], "COLUMN")
	}
	return 0, nil
}

// mayHoldKeys reports that a column is no field of the row, or one that holds text or whole numbers.
func (f *lookupFile) mayHoldKeys(column string) bool {
	i := indexFold(f.Row.WireNames(), column)
	if i < 0 {
		return true
	}
	kind := f.Row.WireFields()[i].Type.Kind
	return kind == schema.Text || kind.Signed() || kind.Unsigned()
}

// indexFold finds a name as a payload's member is found: as it is or, failing that and unless it is one letter, in any case.
func indexFold(names []string, name string) int {
	if i := slices.Index(names, name); i >= 0 {
		return i
	}
	return slices.IndexFunc(names, func(other string) bool { return codec.SameName(other, name) })
}

func (f *lookupFile) add(key, row []byte, line int) error {
	switch earlier := f.lines[string(key)]; {
	case len(key) == 0:
		return fmt.Errorf("line %d has an empty key; fill it in or delete the line", line)
	case len(key) > ring.MaxText:
		return fmt.Errorf("line %d has a key of %d bytes; a key has at most %d", line, len(key), ring.MaxText)
	case earlier > 0:
		return fmt.Errorf("line %d repeats the key %q of line %d; keep one of the two or, if the keys are in another column, write {file: FILE, key: COLUMN}", line, key, earlier)
	case len(f.lines) == f.MaxRows:
		return fmt.Errorf("line %d is beyond the max_rows of %d; raise that, as in {file: FILE, max_rows: %d}", line, f.MaxRows, 2*f.MaxRows)
	case int64(len(f.lines))*int64(len(row)) > maxBytes:
		return fmt.Errorf("line %d: %w", line, errTooLarge)
	}
	copy(f.Add(key), row)
	f.lines[string(key)] = line
	return nil
}
