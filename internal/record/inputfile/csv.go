package inputfile

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/textfile"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// csvRecords turns the rows of a CSV file into JSON objects. Those have only the columns that the topic uses.
type csvRecords struct {
	Spec
	cells
	header     []string // nil until it is read
	headerLine int
	root       member
	labels     []int // the column of each
	record     Record
	row        []string
}

// member is one name in the objects that rows become: a column, or an object of further members.
type member struct {
	codec.Field
	name    string
	token   []byte // its name in JSON, and a colon
	column  int
	members []*member
}

func readCSVRecords(text io.Reader, sample string, spec Spec) error {
	if end := strings.IndexAny(sample, "\r\n"); end >= 0 && end+1 < len(sample) && sample[end] == '\r' && !strings.HasPrefix(strings.TrimLeft(sample[end:], "\r"), "\n") {
		text, sample = macLines{text}, strings.ReplaceAll(sample, "\r", "\n")
	}
	// A trial on the first rows finds the decimal mark, so that 1,234 can be read even if it comes before 0,5.
	trial := &csvRecords{Spec: spec, cells: cells{trying: true}}
	trial.Add = func(*Record) {}
	_ = trial.read(strings.NewReader(sample[:strings.LastIndexByte(sample, '\n')+1]), sample) // the real pass meets the same error
	c := &csvRecords{Spec: spec, cells: trial.cells}
	c.trying = false
	return c.read(text, sample)
}

// macLines reads a file whose lines end in a carriage return alone, as Excel's "CSV (Macintosh)" has them.
type macLines struct{ io.Reader }

func (m macLines) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

// rowLimit ends a row that an open quote would extend to the end of the file.
type rowLimit struct{ io.LimitedReader }

var errLongRow = fmt.Errorf("is longer than %d MiB; close its quotes", textfile.MaxLineBytes>>20)

func (l *rowLimit) Read(p []byte) (int, error) {
	if l.N <= 0 {
		return 0, errLongRow
	}
	return l.LimitedReader.Read(p)
}

func (c *csvRecords) read(text io.Reader, sample string) error {
	limit := &rowLimit{io.LimitedReader{R: text}}
	lines := bufio.NewReaderSize(limit, textfile.SampleBytes)
	reader := textfile.CSVReaderFor(lines, sample) // it keeps no buffer beside that one
	if reader.Comma == ' ' {                       // one column, whose text may have spaces
		reader.Comma = ','
	}
	c.separator = reader.Comma
	for unseen := 0; ; { // the lines that reader has not counted
		limit.N = textfile.MaxLineBytes
		row, err := reader.Read()
		if err == nil {
			first, _ := reader.FieldPos(0)
			last, _ := reader.FieldPos(len(row) - 1)
			last += strings.Count(row[len(row)-1], "\n")
			if err := c.addRow(row, first+unseen); err != nil {
				return err
			}
			taken, err := c.addPlainRows(lines, last+unseen)
			if unseen += taken; err != nil {
				return err
			}
			continue
		}
		switch broken, ok := errors.AsType[*csv.ParseError](err); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errLongRow):
			return fmt.Errorf("the row after line %d %w", max(c.record.Line, c.headerLine), err)
		case !ok:
			return err
		case c.header == nil:
			return fmt.Errorf("line %d is not the header of a CSV file: %w; if the file is JSON Lines, name it .jsonl", broken.StartLine, broken.Err)
		default:
			c.record.Line = broken.StartLine + unseen
			c.record.Payload, c.record.Err = nil, fmt.Errorf(`%s: %w, at line %d, character %d; put a cell that has a quote in quotes, and write that one as ""`,
				codec.Malformed, broken.Err, broken.Line+unseen, broken.Column)
			c.Add(&c.record)
		}
	}
}

// addPlainRows takes the buffered lines after one, up to the first that has a quote, and returns their number.
// Such a line is only its cells with separators between, so this saves the string that a csv.Reader allocates for each row.
func (c *csvRecords) addPlainRows(lines *bufio.Reader, after int) (taken int, err error) {
	if c.header == nil {
		return 0, nil
	}
	buffered, _ := lines.Peek(lines.Buffered())
	text, _, _ := strings.Cut(nocopy.String(buffered), `"`)
	text = text[:strings.LastIndexByte(text, '\n')+1]
	for line := range strings.Lines(text) {
		c.row = c.row[:0]
		for end := strings.IndexByte(line, byte(c.separator)); end >= 0; end = strings.IndexByte(line, byte(c.separator)) {
			c.row, line = append(c.row, line[:end]), line[end+1:]
		}
		c.row, taken = append(c.row, line), taken+1
		if err := c.addRow(c.row, after+taken); err != nil {
			return taken, err
		}
	}
	_, _ = lines.Discard(len(text)) // it is buffered
	return taken, nil
}

func (c *csvRecords) addRow(row []string, line int) error {
	used := textfile.TrimCells(row)
	r := &c.record
	switch {
	case used == 0 || c.header == nil && textfile.IsComment(row[0]):
		return nil
	case c.header == nil:
		return c.readHeader(row[:used], line)
	case used > len(c.header) || len(row) < len(c.header):
		r.Payload, r.Err = r.Payload[:0], fmt.Errorf("%s: the row has %d cells, but line %d names %d columns; give each column a cell, and put one that holds %q in quotes",
			codec.Malformed, len(row), c.headerLine, len(c.header), c.separator)
	case strings.TrimPrefix(row[0], "\ufeff") == c.header[0] && slices.Equal(row[1:used], c.header[1:]): // of files that were joined
		return nil
	default:
		c.line = line
		if r.Payload, r.Err = c.appendObject(r.Payload[:0], &c.root, row); errors.Is(r.Err, errMisread) {
			return r.Err
		} else if r.Err != nil {
			r.Payload = r.Payload[:0]
		}
		for i, column := range c.labels {
			r.Labels[i] = row[column]
		}
	}
	r.Line = line
	c.Add(r)
	return nil
}

func (c *csvRecords) readHeader(names []string, line int) error {
	c.header, c.headerLine, c.record.Labels = slices.Clone(names), line, make([]string, len(c.Labels))
	for _, name := range c.Labels {
		column, err := c.findColumn(name, true, strings.EqualFold)
		if c.labels = append(c.labels, column); err != nil {
			return err
		}
	}
	for _, f := range c.Fields {
		column, err := c.findColumn(f.Name, f.Required, func(column, name string) bool { // as a payload's member is found
			if f.NullIsNaN {
				column = strings.ReplaceAll(column, " ", "_")
			}
			return codec.SameName(column, name)
		})
		if err != nil {
			return err
		}
		if column >= 0 {
			c.root.add(f.Path, f, column)
		}
	}
	return nil
}

// findColumn returns the one column that has a name or, failing that, one like it. It returns -1 if there is none.
func (c *csvRecords) findColumn(name string, required bool, alike func(column, name string) bool) (int, error) {
	matches := func(column string) bool { return alike(column, name) }
	if slices.Contains(c.header, name) {
		matches = func(column string) bool { return column == name }
	}
	i := slices.IndexFunc(c.header, matches)
	if i < 0 && len(name) != utf8.RuneCountInString(name) { // the column may be there, in another encoding
		if err := textfile.CheckText(strings.Join(c.header, ""), c.headerLine); err != nil {
			return i, err
		}
	}
	if i < 0 && required {
		return i, fmt.Errorf("line %d has no column %q; the first line must name the columns, with no title above it, and it has %.60q", c.headerLine, name, c.header[:min(len(c.header), 40)])
	}
	if other := slices.IndexFunc(c.header[i+1:], matches); other >= 0 {
		return i, fmt.Errorf("line %d names both column %d and column %d %q; rename one", c.headerLine, i+1, i+other+2, name)
	}
	return i, nil
}

// add has a column fill the member at a path below m.
func (m *member) add(path []string, f codec.Field, column int) {
	i := slices.IndexFunc(m.members, func(other *member) bool { return other.name == path[0] })
	if i < 0 {
		i = len(m.members)
		m.members = append(m.members, &member{name: path[0], token: append(codec.AppendJSONText(nil, []byte(path[0])), ':')})
	}
	if m = m.members[i]; len(path) > 1 {
		m.add(path[1:], f, column)
	} else if m.Kind == 0 || f.Kind == schema.Text { // any reader of a number takes it in quotes too
		m.Field, m.column = f, column
	}
}

// appendObject leaves out the empty cells, and the inner objects that have only those.
func (c *csvRecords) appendObject(dst []byte, object *member, row []string) (_ []byte, err error) {
	dst = append(dst, '{')
	empty := len(dst)
	for _, m := range object.members {
		before := len(dst)
		if before > empty {
			dst = append(dst, ',')
		}
		dst = append(dst, m.token...)
		start := len(dst)
		if m.members != nil {
			dst, err = c.appendObject(dst, m, row)
		} else {
			dst, err = c.appendCell(dst, &m.Field, row[m.column])
		}
		if err != nil {
			return dst, err
		}
		if len(dst) == start || m.members != nil && len(dst) == start+len("{}") {
			dst = dst[:before]
		}
	}
	return append(dst, '}'), nil
}
