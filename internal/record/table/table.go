// Package table loads the NumPy and CSV files behind ring.Table fields, and the CSV and JSON Lines files behind ring.Lookup fields.
//
// A table holds only finite numbers, and its bytes and norms are the same on every machine, since plan digests cover them.
package table

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// maxBytes is the most memory that one table's cells and norms may take.
const maxBytes = 4 << 30

var errTooLarge = fmt.Errorf("the table takes more than the limit of %d GiB", maxBytes>>30)

// Table is a loaded matrix with at least one row and column. It is immutable.
type Table struct {
	Elem       schema.Kind
	Rows, Cols int
	Cells      []byte    // row after row, little-endian, aligned to 8 bytes
	Norms      []float64 // each row's Euclidean length

	flat bool // it is an array of one dimension, read as a column
}

// AsVectors returns t for a kernel that takes each row as a vector. There an array of one dimension is one row.
func (t *Table) AsVectors() *Table {
	if !t.flat {
		return t
	}
	row := &Table{Elem: t.Elem, Rows: 1, Cols: t.Rows, Cells: t.Cells}
	_ = row.computeNorms() // the cells have passed its check
	return row
}

// Read loads a table of finite numbers of the kind elem from a NumPy or CSV
// file, as the path's extension says. Its errors name the path.
func Read(file fs.File, path string, elem schema.Kind, header Header) (*Table, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var t *Table
	switch strings.ToLower(filepath.Ext(path)) {
	case ".npy":
		if header == HeaderPresent {
			return nil, fmt.Errorf("%s: a NumPy file has no line of names; remove header: true", path)
		}
		t, err = readNPY(&io.LimitedReader{R: file, N: info.Size()}, elem)
	case ".csv", ".tsv", ".txt":
		t, err = readCSV(file, elem, header)
	case ".npz":
		err = errors.New("an .npz file is an archive of arrays; save the one that you want with numpy.save")
	default:
		err = errors.New("a table's file name must end in .npy, .csv, .tsv or .txt")
	}
	if err == nil {
		err = t.computeNorms()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// fits reports whether a table of this shape stays within maxBytes.
func fits(rows, cols int, elem schema.Kind) bool {
	const normBytes = 8
	return float64(rows)*(float64(cols)*float64(schema.Scalar(elem).Size)+normBytes) <= maxBytes
}

// computeNorms sets Norms, and refuses a cell that is not finite.
func (t *Table) computeNorms() error {
	cell := schema.Scalar(t.Elem)
	t.Norms = make([]float64, t.Rows)
	values := make([]float64, t.Cols)
	for row := range t.Rows {
		for col := range values {
			v := schema.Number(cell, t.Cells[(row*t.Cols+col)*cell.Size:])
			if math.IsNaN(v) || math.IsInf(v, 0) {
				return fmt.Errorf("element [%d, %d] is %v; a table holds only finite numbers", row, col, v)
			}
			values[col] = v
		}
		t.Norms[row] = norm(values)
	}
	return nil
}

// norm returns the Euclidean length of values. It scales them by a power of two, which is exact, so that no square overflows or underflows.
func norm(values []float64) float64 {
	largest := 0.0
	for _, v := range values {
		largest = max(largest, math.Abs(v))
	}
	_, exponent := math.Frexp(largest)
	scale := math.Ldexp(1, -min(max(exponent, -1000), 1000))
	squares := 0.0
	for _, v := range values {
		v *= scale
		squares += float64(v * v) // the conversion forbids a fused multiply-add, so all machines agree
	}
	return math.Sqrt(squares) / scale
}
