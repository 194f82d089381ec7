package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Header is what a table's entry says of the first line of its CSV file.
type Header uint8

// The values of the key header.
const (
	HeaderUnstated Header = iota // a line of names is a header, and a line of numbers that may be one is refused
	HeaderPresent
	HeaderAbsent
)

// missingValues are words that stand for a number, so they cannot be taken for a column's name.
var missingValues = []string{"na", "n/a", "nan", "null", "none", "inf", "infinity", "true", "false"}

// addFirst takes the header, or else the first row.
func (t *csvTable) addFirst(record []string, line int) error {
	t.Cols, t.firstLine = len(record), line
	t.series = seriesOf(record)
	hasNames := slices.ContainsFunc(record, isName)
	switch all := strings.Join(record, ""); {
	case strings.Contains(all, "\x00"):
		return fmt.Errorf("line %d is not text; save the file as CSV in UTF-8", line)
	case strings.Contains(all, "\r"):
		return fmt.Errorf("line %d holds a bare carriage return; save the file with LF or CRLF line endings", line)
	case t.header == HeaderAbsent:
	case t.header == HeaderPresent && t.commented && !hasNames && t.series == noSeries:
		return fmt.Errorf("line %d looks like a row, and the comment above it like the header; remove header: true, or delete the comment", line)
	case t.header == HeaderPresent:
		t.labelled, t.emptyLine = len(record) > 1 && (record[0] == "" || record[0] == "Unnamed: 0"), 0
		return nil
	case record[0] == "" && (isDigits(record[1]) || isName(record[1])):
		return fmt.Errorf("line %d, column 1 is empty, as above a column of row labels. Is that line a header? If so, write {file: FILE, header: true}; "+
			"that leaves the labels out, or save the file with index=False and header=False in pandas", line)
	case !slices.ContainsFunc(record, func(cell string) bool { return cell != "" && !isName(cell) }):
		t.emptyLine = 0
		return nil
	case t.series == fromZero:
		return t.askForHeader("counts from 0, as the header that pandas writes without header=False does")
	case !hasNames && t.startsWithQuote(line) && !t.startsWithQuote(line+1):
		t.series = quoted
	}
	return t.addRow(record, line)
}

// series is a pattern by which a first line of numbers may be the names of columns.
type series uint8

const (
	noSeries    series = iota
	fromZero           // 0, 1, 2, or 0 alone
	consecutive        // 1, 2, 3 or 2021, 2022, 2023
	ascending          // 1, 2 or 0, 2, 3 or 400, 410, 420
	quoted             // as R writes names, and not numbers
)

func seriesOf(record []string) series {
	numbers := make([]int, len(record))
	for i, cell := range record {
		n, err := strconv.Atoi(cell)
		if err != nil || n < 0 || i > 0 && n <= numbers[i-1] {
			return noSeries
		}
		numbers[i] = n
	}
	switch first, last, count := numbers[0], numbers[len(numbers)-1], len(numbers); {
	case last == count-1:
		return fromZero
	case last-first == count-1 && count > 2:
		return consecutive
	case count > 2 || count == 2 && last == 2:
		return ascending
	}
	return noSeries
}

// checkFirstRow refuses a first row that looks more like a header than like the rows below it.
func (t *csvTable) checkFirstRow() error {
	switch below := (t.Rows - 1) * t.Cols; {
	case t.header != HeaderUnstated || below == 0:
	case t.series == quoted:
		return t.askForHeader("has quotes and the next has none")
	case t.series == consecutive && t.decimals > 0, t.series == ascending && t.decimals == below:
		return t.askForHeader("has ascending whole numbers above decimals")
	}
	return nil
}

func (t *csvTable) askForHeader(sign string) error {
	return fmt.Errorf("line %d %s. Is that line a header? Say which in the table's entry; write {file: FILE, header: true}, or header: false if it is row 0", t.firstLine, sign)
}

// startsWithQuote looks at a line near the file's start, since package csv does not say which cells had quotes.
func (t *csvTable) startsWithQuote(line int) bool {
	lines := strings.SplitN(t.start, "\n", line+1)
	return line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[line-1]), `"`)
}

// checkLabel requires the labels to number the rows, from 0 as pandas does or from 1 as R does.
// Any others would be lost, and a row's index would be mistaken for its label.
func (t *csvTable) checkLabel(label string, line int) error {
	if t.Rows == 0 && label == "1" {
		t.firstLabel = 1
	}
	if label != strconv.Itoa(t.firstLabel+t.Rows) {
		return fmt.Errorf("line %d has the label %.40q, but a table's rows are known only by their position; save the file without labels (index=False in pandas)", line, label)
	}
	return nil
}

// isName reports whether a cell can only be a column's name, and not a damaged or missing number.
func isName(cell string) bool {
	word := strings.TrimLeftFunc(cell, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return strings.IndexFunc(word, unicode.IsLetter) == 0 && cell[0] != '#' && !slices.Contains(missingValues, strings.ToLower(word))
}

func isDigits(cell string) bool { return strings.TrimLeft(cell, "+-0123456789") == "" }
