// Package textfile has what the readers of tables, lookups and input files share: a file's encoding, and the dialect of a CSV file.
package textfile

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// SampleBytes is how much of a file's start is searched for its separator.
	SampleBytes = 1 << 16
	// MaxLineBytes bounds a line, or a row of several.
	MaxLineBytes = 64 << 20
)

var quotedCell = regexp.MustCompile(`"[^"]*"`)

// Decode drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// NewCSVReader returns a reader with the file's own separator, and the start of the text.
func NewCSVReader(r io.Reader) (_ *csv.Reader, start string) {
	text := bufio.NewReaderSize(Decode(r), SampleBytes)
	sample, _ := text.Peek(SampleBytes) // a short file is no fault, and any other comes back in Read
	return CSVReaderFor(text, string(sample)), string(sample)
}

// CSVReaderFor returns a reader of decoded text that starts with sample.
func CSVReaderFor(text io.Reader, sample string) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma = findSeparator(sample)
	reader.TrimLeadingSpace = reader.Comma != '\t'
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	return reader
}

// findSeparator returns what stands between the cells of the first line that has any.
func findSeparator(sample string) rune {
	for line := range strings.Lines(sample) {
		switch line = quotedCell.ReplaceAllLiteralString(strings.TrimSpace(line), `""`); {
		case line == "sep=|":
			return '|'
		case line == "" || IsComment(line):
		case strings.Contains(line, ";"):
			return ';'
		case strings.Contains(line, "\t") && !strings.Contains(line, ",\t"):
			return '\t'
		case strings.Contains(line, ","):
			return ','
		case strings.Contains(line, " "):
			return ' '
		}
	}
	return ','
}

// IsComment matches what numpy.savetxt and Excel put above a table, but not a cell such as #N/A.
func IsComment(start string) bool {
	return start == "#" || strings.HasPrefix(start, "# ") || strings.HasPrefix(start, "sep=")
}

// TrimCells removes the white space around a row's cells, and returns their number without the empty ones at the end.
func TrimCells(row []string) (used int) {
	for i := range row {
		if row[i] = strings.TrimSpace(row[i]); row[i] != "" {
			used = i + 1
		}
	}
	return used
}

// CheckText refuses what another encoding, or a binary format, leaves in a line.
func CheckText(text string, line int) error {
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return fmt.Errorf(`line %d is not text in UTF-8; save the file so, as Excel's "CSV UTF-8" does`, line)
	}
	return nil
}
