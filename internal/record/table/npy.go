package table

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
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
	npyBlock     = 1 << 16 // bytes that are converted at a time
)

// An .npy header is a Python dictionary with these three keys, in any order.
var (
	descrEntry = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*(\([^)]*\))`)
)

var errCutHeader = errors.New("the file ends inside its header")

// dtypes gives the kind that holds each of NumPy's numeric type codes. A code ends with its width in bytes.
var dtypes = map[string]schema.Kind{
	"i1": schema.Int8, "i2": schema.Int16, "i4": schema.Int32, "i8": schema.Int64,
	"u1": schema.Uint8, "u2": schema.Uint16, "u4": schema.Uint32, "u8": schema.Uint64,
	"f2": schema.Float32, "f4": schema.Float32, "f8": schema.Float64,
}

var otherDtypes = map[string]string{"b1": "bool", "c8": "complex64", "c16": "complex128", "O": "object", "": "structured records"}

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
	stored, numeric := dtypes[typeCode]
	if !numeric {
		return nil, fmt.Errorf("the array holds %s with shape %s, but the kernel wants %s; save array.astype(numpy.%[3]s)",
			cmp.Or(otherDtypes[typeCode], fmt.Sprintf("dtype %.20q", byteOrder+typeCode)), shape, cell)
	}
	dims, err := parseShape(shape)
	if err != nil {
		return nil, err
	}
	rows, cols, flat := dims[0], 1, len(dims) == 1
	if !flat {
		cols = dims[1]
	}
	if !fits(rows, cols, elem) {
		return nil, fmt.Errorf("the array has shape %s: %w", shape, errTooLarge)
	}
	width := int(typeCode[1] - '0')
	if size := rows * cols * width; int64(size) != r.N {
		return nil, fmt.Errorf("dtype %s with shape %s takes %d bytes, but the file has %d; it is cut short or holds more than one array",
			typeCode, shape, size, r.N)
	}
	t := &Table{Elem: elem, Rows: rows, Cols: cols, Cells: alignedBytes(rows * cols * cell.Size), flat: flat}
	return t, npyCells{schema.Scalar(stored), width, byteOrder == ">", columnMajor}.read(r, t)
}

// npyCells is how a file stores its array's elements.
type npyCells struct {
	number                 *schema.Type
	width                  int // in bytes: less than number's for float16
	bigEndian, columnMajor bool
}

// read fills a table's cells. It converts them a block at a time, so a file of wider numbers takes no more memory.
func (n npyCells) read(r io.Reader, t *Table) error {
	cell, count := schema.Scalar(t.Elem), t.Rows*t.Cols
	if n.number == cell && n.width == cell.Size && !n.bigEndian && !n.columnMajor {
		_, err := io.ReadFull(r, t.Cells)
		return err
	}
	block, widened := make([]byte, npyBlock), make([]byte, n.number.Size)
	for i := 0; i < count; {
		block = block[:min(len(block), (count-i)*n.width)]
		if _, err := io.ReadFull(r, block); err != nil {
			return err
		}
		for number := range slices.Chunk(block, n.width) {
			if n.bigEndian {
				slices.Reverse(number)
			}
			if n.width < n.number.Size {
				number = binary.LittleEndian.AppendUint32(widened[:0], math.Float32bits(schema.FromFloat16(binary.LittleEndian.Uint16(number))))
			}
			at := i
			if i++; n.columnMajor {
				at = at%t.Rows*t.Cols + at/t.Rows
			}
			if problem := schema.ConvertNumber(t.Cells[at*cell.Size:], cell, number, n.number); problem != 0 {
				return fmt.Errorf("element [%d, %d] is %s, which %s %s", at/t.Cols, at%t.Cols, schema.Format(n.number, number), problems[problem], cell)
			}
		}
	}
	return nil
}

var problems = map[schema.Problem]string{schema.NotWhole: "is not a whole number, and the table holds", schema.OutOfRange: "does not fit"}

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

// parseShape returns one length or two.
func parseShape(shape string) (lengths []int, _ error) {
	// Python 2 wrote an L after a long integer.
	for _, text := range strings.FieldsFunc(shape, func(r rune) bool { return strings.ContainsRune("(), L", r) }) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return nil, fmt.Errorf("the header's shape %.60q is not a list of lengths", shape)
		}
		lengths = append(lengths, n)
	}
	switch {
	case len(lengths) != 1 && len(lengths) != 2:
		return nil, fmt.Errorf("the array has shape %s, but a table has shape (rows, columns); reshape it to two dimensions", shape)
	case slices.Contains(lengths, 0):
		return nil, fmt.Errorf("the array has shape %s, but a table has at least one row and one column", shape)
	}
	return lengths, nil
}

// alignedBytes allocates n > 0 bytes at a multiple of 8.
func alignedBytes(n int) []byte {
	words := make([]uint64, (n+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), n)
}
