package table

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/ringbus/ringbus/internal/record/schema"
)

const (
	npyMagic     = "\x93NUMPY"
	maxNPYHeader = 1 << 16
)

// An .npy header is a Python dictionary with these three keys, in any order.
var (
	descrEntry = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*(\([^)]*\))`)
)

var errCutHeader = errors.New("the file ends inside its header")

// dtypeNames gives NumPy's name for a type code. Those of the types that a table can hold are also Go's.
var dtypeNames = map[string]string{
	"i1": "int8", "i2": "int16", "i4": "int32", "i8": "int64",
	"u1": "uint8", "u2": "uint16", "u4": "uint32", "u8": "uint64",
	"f2": "float16", "f4": "float32", "f8": "float64",
	"b1": "bool", "c8": "complex64", "c16": "complex128", "O": "object",
	"": "structured records",
}

// readNPY reads a NumPy file. r.N says how much of the file is left, so that a wrong shape is refused before any allocation.
func readNPY(r *io.LimitedReader, elem schema.Kind) (*Table, error) {
	header, err := readNPYHeader(r)
	if err != nil {
		return nil, err
	}
	descr, order, lengths := descrEntry.FindStringSubmatch(header), orderEntry.FindStringSubmatch(header), shapeEntry.FindStringSubmatch(header)
	if descr == nil || order == nil || lengths == nil {
		return nil, fmt.Errorf("the header %.120q lacks descr, fortran_order or shape", strings.TrimSpace(header))
	}
	byteOrder, typeCode, columnMajor, shape := descr[1], descr[2], order[1] == "True", lengths[1]

	cell := schema.Scalar(elem)
	if dtype := cmp.Or(dtypeNames[typeCode], fmt.Sprintf("dtype %.20q", byteOrder+typeCode)); dtype != cell.Name {
		return nil, fmt.Errorf("the array holds %s with shape %s, but the kernel wants %s; save array.astype(numpy.%[3]s)", dtype, shape, cell)
	}
	rows, cols, err := parseShape(shape)
	if err != nil {
		return nil, err
	}
	if !fits(rows, cols, elem) {
		return nil, fmt.Errorf("the array has shape %s: %w", shape, errTooLarge)
	}
	size := rows * cols * cell.Size
	if int64(size) != r.N {
		return nil, fmt.Errorf("%s with shape %s takes %d bytes, but the file has %d; it is cut short or holds more than one array",
			cell, shape, size, r.N)
	}
	cells := alignedBytes(size)
	if _, err := io.ReadFull(r, cells); err != nil {
		return nil, err
	}
	if byteOrder == ">" {
		for bytes := range slices.Chunk(cells, cell.Size) {
			slices.Reverse(bytes)
		}
	}
	if columnMajor {
		cells = transpose(cells, rows, cols, cell.Size)
	}
	return &Table{Elem: elem, Rows: rows, Cols: cols, Cells: cells}, nil
}

// readNPYHeader returns the text of the dictionary that describes the array.
func readNPYHeader(r io.Reader) (string, error) {
	var start [len(npyMagic) + 2]byte
	if _, err := io.ReadFull(r, start[:]); err != nil || string(start[:len(npyMagic)]) != npyMagic {
		return "", errors.New("this is not a NumPy file; write one with numpy.save")
	}
	var length [4]byte
	lengthBytes := len(length)
	switch major, minor := start[6], start[7]; {
	case major < 1 || major > 3:
		return "", fmt.Errorf("the file has format version %d.%d; versions 1 to 3 can be read", major, minor)
	case major == 1:
		lengthBytes = 2
	}
	if _, err := io.ReadFull(r, length[:lengthBytes]); err != nil {
		return "", errCutHeader
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxNPYHeader {
		return "", fmt.Errorf("the header takes %d bytes, more than the limit of %d", size, maxNPYHeader)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return "", errCutHeader
	}
	return string(text), nil
}

func parseShape(shape string) (rows, cols int, err error) {
	var lengths []int
	// Python 2 wrote an L after a long integer.
	for _, text := range strings.FieldsFunc(shape, func(r rune) bool { return strings.ContainsRune("(), L", r) }) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return 0, 0, fmt.Errorf("the header's shape %.60q is not a list of lengths", shape)
		}
		lengths = append(lengths, n)
	}
	switch {
	case len(lengths) != 2:
		return 0, 0, fmt.Errorf("the array has shape %s, but a table has shape (rows, columns); reshape it to two dimensions", shape)
	case slices.Contains(lengths, 0):
		return 0, 0, fmt.Errorf("the array has shape %s, but a table has at least one row and one column", shape)
	}
	return lengths[0], lengths[1], nil
}

// transpose turns cells that lie column after column into rows.
func transpose(cells []byte, rows, cols, size int) []byte {
	turned := alignedBytes(len(cells))
	for row := range rows {
		for col := range cols {
			copy(turned[(row*cols+col)*size:][:size], cells[(col*rows+row)*size:])
		}
	}
	return turned
}

// alignedBytes allocates n > 0 bytes at a multiple of 8.
func alignedBytes(n int) []byte {
	words := make([]uint64, (n+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), n)
}
