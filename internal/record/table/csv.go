package table

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/textfile"
)

var thousands = regexp.MustCompile(`^[+-]?[1-9]\d{0,2},\d{3}$`)

// csvTable gathers the rows of a CSV file. Rows are found by their index, so
// whatever might be a row but cannot be read as one is an error, never skipped.
type csvTable struct {
	Table
	separator      rune
	decimalMark    byte  // of the first cell that had one
	ambiguousComma error // names the first cell whose comma may separate thousands
	commaIsDecimal bool  // a cell has a comma that can only be a decimal mark
	firstLine      int   // the line that set Cols
	emptyLine      int   // the first line of empty cells; only more of them may follow it
	lastLine       int   // the last line that was not blank

	header     Header
	start      string // of the file's text
	commented  bool   // a comment stands above the first line
	series     series // of the first line
	decimals   int    // how many cells below the first row are more than digits
	labelled   bool   // the first column numbers the rows. It counts in Cols, but is not in Cells.
	firstLabel int
}

func readCSV(r io.Reader, elem schema.Kind, header Header) (*Table, error) {
	reader, start := textfile.NewCSVReader(r)
	t := csvTable{Table: Table{Elem: elem}, separator: reader.Comma, header: header, start: start}
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		if err := t.addLine(record, line); err != nil {
			return nil, err
		}
	}
	if t.Rows == 0 {
		return nil, errors.New("the file has no rows of numbers")
	}
	if t.ambiguousComma != nil && !t.commaIsDecimal {
		return nil, t.ambiguousComma
	}
	if err := t.checkFirstRow(); err != nil {
		return nil, err
	}
	if t.labelled {
		t.Cols--
	}
	cells := alignedBytes(len(t.Cells))
	copy(cells, t.Cells)
	return &Table{Elem: elem, Rows: t.Rows, Cols: t.Cols, Cells: cells}, nil
}

func (t *csvTable) addLine(record []string, line int) error {
	if t.Cols == 1 && t.emptyLine == 0 && line > t.lastLine+1 { // the reader skips blank lines, but here one is an empty cell
		t.emptyLine = t.lastLine + 1
	}
	t.lastLine = line
	for i := range record {
		record[i] = strings.TrimSpace(record[i])
	}
	if !slices.ContainsFunc(record, func(cell string) bool { return cell != "" }) {
		if t.emptyLine == 0 && (len(record) > 1 || t.Cols == 1) { // more than a blank line
			t.emptyLine = line
		}
		return nil
	}
	if last := len(record) - 1; record[last] == "" && (t.Cols == 0 || t.Cols == last) {
		record = record[:last] // the line ends with a separator
	}
	switch {
	case t.Cols == 0 && textfile.IsComment(record[0]):
		t.commented = t.commented || record[0][0] == '#'
		return nil
	case t.Cols == 0:
		return t.addFirst(record, line)
	case len(record) == t.Cols+1 && t.Rows == 0 && record[0] == "1":
		return fmt.Errorf("line %d has one column more than the header, as if rows had labels; save the file without them (row.names=FALSE in R)", line)
	case len(record) != t.Cols:
		return fmt.Errorf("line %d has %d columns, but line %d has %d; write at most one line of names, then rows of equal length",
			line, len(record), t.firstLine, t.Cols)
	}
	return t.addRow(record, line)
}

func (t *csvTable) addRow(record []string, line int) error {
	if t.emptyLine != 0 {
		return fmt.Errorf("line %d has only empty cells; fill it in or delete it", t.emptyLine)
	}
	first := 0
	if t.labelled {
		if err := t.checkLabel(record[0], line); err != nil {
			return err
		}
		first = 1
	}
	if t.Rows++; !fits(t.Rows, t.Cols, t.Elem) {
		return fmt.Errorf("line %d: %w", line, errTooLarge)
	}
	size := schema.Scalar(t.Elem).Size
	for i := first; i < len(record); i++ {
		text := record[i]
		if t.series != noSeries && t.Rows > 1 && !isDigits(text) {
			t.decimals++
		}
		t.noteComma(text, line, i+1)
		bits, err := t.parse(text)
		if err != nil {
			return fmt.Errorf("line %d, column %d: %.40q %w", line, i+1, text, err)
		}
		t.Cells = binary.LittleEndian.AppendUint64(t.Cells, bits)[:len(t.Cells)+size]
	}
	return nil
}

// noteComma notes whether a cell shows that the file's commas are decimal marks, or leaves that in doubt.
func (t *csvTable) noteComma(text string, line, column int) {
	switch {
	case t.commaIsDecimal || !strings.Contains(text, ","):
	case !thousands.MatchString(text):
		t.commaIsDecimal = true
	case t.ambiguousComma == nil:
		t.ambiguousComma = fmt.Errorf("line %d, column %d: the comma in %q may be a decimal mark or a thousands separator, "+
			"and no other cell tells which; write decimal points and no thousands separator", line, column, text)
	}
}

// parse is parseCell with the file's decimal mark, and with the likely cause of a failure.
func (t *csvTable) parse(text string) (uint64, error) {
	if at := strings.IndexAny(text, ".,"); at >= 0 && t.separator == ';' {
		if t.decimalMark == 0 {
			t.decimalMark = text[at]
		}
		if text[at] != t.decimalMark {
			return 0, fmt.Errorf("has %q where an earlier cell has %q; use one decimal mark and no thousands separator", text[at], t.decimalMark)
		}
		text = strings.Replace(text, ",", ".", 1)
	}
	bits, err := parseCell(text, t.Elem)
	switch {
	case !errors.Is(err, errNotNumber):
		return bits, err
	case text == "":
		return 0, errors.New("is empty; every cell needs a number")
	case strings.Contains(text, ",") || strings.Count(text, ".") > 1:
		return 0, fmt.Errorf("%w; write a decimal point, not a comma, and no thousands separator", err)
	case t.Rows == 1 && isName(text):
		return 0, fmt.Errorf("%w; a table has no title or labels, and a header is one line of names that start with letters unless the entry has header: true", err)
	}
	return 0, err
}

var errNotNumber = errors.New("is not a number")

// parseCell returns the bits of a written number. Its error continues a sentence about the text.
func parseCell(text string, elem schema.Kind) (uint64, error) {
	cell := schema.Scalar(elem)
	precision := 64
	if elem == schema.Float32 {
		precision = 32
	}
	v, err := strconv.ParseFloat(text, precision)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errNotNumber
	case err != nil:
		return 0, fmt.Errorf("does not fit %s", cell)
	case math.IsNaN(v) || math.IsInf(v, 0):
		return 0, errors.New("is not finite")
	case elem == schema.Float32:
		return uint64(math.Float32bits(float32(v))), nil
	case elem == schema.Float64:
		return math.Float64bits(v), nil
	case v != math.Trunc(v):
		return 0, fmt.Errorf("is not a whole number, and the table holds %s", cell)
	}
	// 3.0 and 3e+00 are how numpy.savetxt writes a 3. A larger number must be
	// plain digits, since a float64 could round it.
	if math.Abs(v) < 1<<53 {
		text = strconv.FormatInt(int64(v), 10)
	}
	bits, err := parseInteger(text, cell)
	if errors.Is(err, strconv.ErrSyntax) && strings.ContainsAny(text, ".eE") {
		return 0, errors.New("may have been rounded; write so large an integer in plain digits")
	}
	if err != nil {
		return 0, fmt.Errorf("does not fit %s", cell)
	}
	return bits, nil
}

func parseInteger(text string, cell *schema.Type) (uint64, error) {
	if cell.Kind.Signed() {
		n, err := strconv.ParseInt(text, 10, 8*cell.Size)
		return uint64(n), err
	}
	return strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 8*cell.Size)
}
