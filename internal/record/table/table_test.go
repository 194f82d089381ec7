package table

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func load(t *testing.T, name, content string, elem schema.Kind) (*Table, error) {
	t.Helper()
	return loadWith(t, name, content, elem, HeaderUnstated)
}

func loadWith(t *testing.T, name, content string, elem schema.Kind, header Header) (*Table, error) {
	t.Helper()
	file, err := fstest.MapFS{name: {Data: []byte(content)}}.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	return Read(file, name, elem, header)
}

func wantCells[T comparable](t *testing.T, table *Table, err error, cols int, want ...T) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	start := unsafe.Pointer(&table.Cells[0])
	got := unsafe.Slice((*T)(start), len(table.Cells)/int(unsafe.Sizeof(want[0])))
	if table.Cols != cols || table.Rows != len(want)/cols || !slices.Equal(got, want) {
		t.Errorf("got %d x %d %v, want %v in %d columns", table.Rows, table.Cols, got, want, cols)
	}
	if uintptr(start)%8 != 0 {
		t.Errorf("cells start at %p", start)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func TestNormsNeitherOverflowNorVanish(t *testing.T) {
	table, err := load(t, "t.csv", "3,-4\n0,0\n3e300,4e300\n3e-300,4e-300\n0,5e-324\n1.7e308,0", schema.Float64)
	if err != nil {
		t.Fatal(err)
	}
	for row, want := range []float64{5, 0, 5e300, 5e-300, 5e-324, 1.7e308} {
		if got := table.Norms[row]; !(math.Abs(got-want) <= 1e-15*want) {
			t.Errorf("row %d has norm %g, want %g", row, got, want)
		}
	}
}

func TestNormsOfIntegers(t *testing.T) {
	for elem, text := range map[schema.Kind]string{schema.Int8: "-96,-128", schema.Uint8: "96,128", schema.Int32: "-96,128"} {
		if table, err := load(t, "t.csv", text, elem); err != nil || table.Norms[0] != 160 {
			t.Errorf("%s: got %v, %v", schema.Scalar(elem), table, err)
		}
	}
}

func TestFileNames(t *testing.T) {
	table, err := load(t, "T.CSV", "1", schema.Int8)
	wantCells[int8](t, table, err, 1, 1)
	_, err = load(t, "t.npz", "PK", schema.Int8)
	wantError(t, err, "t.npz", "numpy.save")
	_, err = load(t, "t.xlsx", "PK", schema.Int8)
	wantError(t, err, "t.xlsx", ".npy, .csv")
}

func FuzzRead(f *testing.F) {
	f.Add("a;b\n1,5;2\n;\n", ".csv")
	f.Add(npy(1, "<f4", "True", "(1, 2)", "\x00\x00\x80?\x00\x00\x80?"), ".npy")
	f.Fuzz(func(t *testing.T, content, extension string) {
		table, err := load(t, "t"+extension, content, schema.Float32)
		if err == nil && (table.Rows < 1 || table.Cols < 1 || len(table.Cells) != 4*table.Rows*table.Cols) {
			t.Errorf("got %d bytes for %d x %d", len(table.Cells), table.Rows, table.Cols)
		}
	})
}
