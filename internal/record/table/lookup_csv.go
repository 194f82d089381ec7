package table

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/textfile"
)

// csvLookup reads the lines of a CSV file into rows.
type csvLookup struct {
	*lookupFile
	numbers csvTable // for what the file's earlier cells say of its decimal mark
	times   *codec.TimeParser

	header     []string // nil until it is read
	headerLine int
	key        int
	fields     []csvField
	blank, row []byte // blank has the defaults
}

// csvField is a scalar of the row, and the column that fills it.
type csvField struct {
	*schema.Field
	offset, column int
	marks          []int // the offsets of the bools that say that it, and the structs around it, are present
}

func (f *lookupFile) readCSV(file io.Reader) error {
	reader, _ := textfile.NewCSVReader(file)
	if reader.Comma == ' ' { // one column, whose text may have spaces
		reader.Comma = ','
	}
	c := &csvLookup{lookupFile: f, times: f.Times.NewParser(), numbers: csvTable{separator: reader.Comma}, blank: make([]byte, f.Row.Size), row: make([]byte, f.Row.Size)}
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		line, _ := reader.FieldPos(0)
		if err := c.addLine(record, line); err != nil {
			return err
		}
	}
	switch {
	case c.header == nil:
		return errors.New("the file is empty; its first line must name the columns")
	case c.numbers.commaIsDecimal:
		return nil
	}
	return c.numbers.ambiguousComma
}

func (c *csvLookup) addLine(record []string, line int) error {
	for _, cell := range record {
		if err := textfile.CheckText(cell, line); err != nil {
			return err
		}
	}
	used := textfile.TrimCells(record)
	switch {
	case used == 0 || c.header == nil && textfile.IsComment(record[0]):
		return nil
	case c.header == nil:
		return c.readHeader(record[:used], line)
	case used > len(c.header) || len(record) < len(c.header):
		return fmt.Errorf("line %d has %d columns, but line %d names %d; put a cell that holds %q in quotes", line, len(record), c.headerLine, len(c.header), c.numbers.separator)
	case slices.Equal(record[:used], c.header):
		return fmt.Errorf("line %d repeats the names of line %d; delete it", line, c.headerLine)
	}
	copy(c.row, c.blank)
	for _, f := range c.fields {
		text := record[f.column]
		if text == "" && f.Optional {
			continue
		}
		switch err := c.parse(f, text, line); {
		case errors.Is(err, errZeroTime) && f.Optional:
		case err != nil:
			return fmt.Errorf("line %d, column %s: %w", line, c.header[f.column], err)
		default:
			for _, mark := range f.marks {
				c.row[mark] = 1
			}
		}
	}
	return c.add([]byte(record[c.key]), c.row, line)
}

func (c *csvLookup) readHeader(names []string, line int) (err error) {
	c.header, c.headerLine = slices.Clone(names), line
	if strings.Contains(strings.Join(names, ""), "\r") {
		return fmt.Errorf("line %d holds a bare carriage return; save the file with LF or CRLF line endings", line)
	}
	if err := c.findColumns(c.Row, "", 0, false, nil); err != nil {
		return err
	}
	if c.key, err = c.keyColumn(c.header, line); err != nil {
		return err
	}
	return c.checkNamedOnce(c.key)
}

// findColumns finds the column of each scalar in a struct. One in an inner struct is named by its path, as in address.city.
func (c *csvLookup) findColumns(t *schema.Type, prefix string, offset int, optional bool, outer []int) error {
	for _, f := range t.WireFields() {
		name, at := prefix+f.Name, offset+f.Offset
		copy(c.blank[at:], f.Default)
		marks := outer
		if f.Present != nil {
			marks = append(slices.Clip(outer), offset+f.Present.Offset)
		}
		var err error
		switch column := indexFold(c.header, name); {
		case f.Type.Kind == schema.Struct && column < 0:
			err = c.findColumns(f.Type, name+".", at, optional || f.Optional, marks)
		case column < 0 && (optional || f.Optional):
		case f.Type.Kind == schema.Array || f.Type.Kind == schema.Struct:
			err = fmt.Errorf("field %s is %s, which a CSV cell cannot hold; use a JSON Lines file", name, f.Type)
		case column < 0:
			err = fmt.Errorf("line %d has no column %q, which %s needs; the first line must name the columns, and it has %.200q", c.headerLine, name, c.Row, c.header)
		default:
			c.fields, err = append(c.fields, csvField{f, at, column, marks}), c.checkNamedOnce(column)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *csvLookup) checkNamedOnce(column int) error {
	for other, name := range c.header {
		if other != column && codec.SameName(name, c.header[column]) && (name == c.header[column] || c.Row.Field(name) == nil) {
			return fmt.Errorf("line %d names both column %d and column %d %q; rename one", c.headerLine, min(column, other)+1, max(column, other)+1, name)
		}
	}
	return nil
}

var errZeroTime = errors.New("it is Go's zero time, but a value is required")

func (c *csvLookup) parseTime(dst []byte, text string) error {
	switch refusal := c.times.Parse(dst, text); {
	case refusal == nil:
		return nil
	case refusal.Code == codec.MissingField:
		return errZeroTime
	default:
		return errors.New(refusal.Cause())
	}
}

// parse sets one field of c.row. Numbers are read as a table's are, and times and bools as a payload's.
func (c *csvLookup) parse(f csvField, text string, line int) error {
	if f.Type.Kind == schema.Time {
		return c.parseTime(c.row[f.offset:], text)
	}
	if v, ok := codec.ParseBool(text); ok && f.Type.Kind == schema.Bool {
		text = strconv.FormatBool(v)
	}
	if !f.Type.Kind.Numeric() {
		value, err := schema.Parse(f.Type, text)
		copy(c.row[f.offset:], value)
		return err
	}
	c.numbers.Elem = f.Type.Kind
	c.numbers.noteComma(text, line, f.column+1)
	bits, err := c.numbers.parse(text)
	if err != nil {
		return fmt.Errorf("%.40q %w", text, err)
	}
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(c.row[f.offset:], word[:f.Type.Size])
	return nil
}
