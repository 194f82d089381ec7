package inputfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// cells writes a CSV file's cells as JSON values. It leaves all else about a value to the topic's decoder.
type cells struct {
	separator    rune
	comma, point bool // some number has had it where it can only be a decimal mark
	trying       bool // the rows are read only to find the decimal mark

	line  int // of the row in hand
	guess guess
}

// guess is the first number such as 1.234 whose mark was taken for a decimal one while no other number had shown that it is.
type guess struct {
	cell    string
	line    int
	isComma bool
}

var errMisread = errors.New("write one decimal mark throughout, and no thousands separator")

// nonFinite gives the cells that pandas and NumPy write for such floats their names in JSON.
var nonFinite = map[string]string{"nan": "NaN", "inf": "Infinity", "infinity": "Infinity", "-inf": "-Infinity", "-infinity": "-Infinity"}

// appendCell appends nothing for a value that is absent.
func (c *cells) appendCell(dst []byte, f *codec.Field, cell string) ([]byte, error) {
	switch {
	case cell == "" && (f.NullIsNaN || f.ZeroIfLeftOut && f.Kind != schema.Text):
		return append(dst, "null"...), nil
	case cell == "" && (f.Kind != schema.Text || !f.Required):
		return dst, nil
	case f.Kind == schema.Text:
	case strings.EqualFold(cell, "true"):
		return append(dst, "true"...), nil
	case strings.EqualFold(cell, "false"):
		return append(dst, "false"...), nil
	case f.Kind == schema.Array && cell[0] == '[' && json.Valid([]byte(cell)):
		return append(dst, bytes.Map(withoutLineBreaks, []byte(cell))...), nil
	default:
		if f.Kind.Numeric() && len(cell) > 1 && cell[0] == '+' && cell[1] != '-' {
			cell = cell[1:]
		}
		mark, isNumber := scanNumber(cell)
		if isNumber && (mark < 0 || f.Kind != 0 || cell[mark] == '.' || c.separator != ',') { // a kept "1,2" is otherwise a list
			return c.appendNumber(dst, f, cell, mark)
		}
		if f.Kind.Float() && nonFinite[strings.ToLower(cell)] != "" {
			return append(dst, nonFinite[strings.ToLower(cell)]...), nil
		}
	}
	if !utf8.ValidString(cell) {
		return dst, fmt.Errorf(`%s: column %q is %.40q, which is not UTF-8; save the file so, as Excel's "CSV UTF-8" does`, codec.Malformed, f.Name, cell)
	}
	return codec.AppendJSONText(dst, []byte(cell)), nil
}

func withoutLineBreaks(r rune) rune {
	if r == '\n' {
		return ' '
	}
	return r
}

// scanNumber reports whether a cell is a number in JSON's grammar, but for a comma in place of the point. So 007 is none. mark is where either is, or -1.
func scanNumber(cell string) (mark int, ok bool) {
	i, mark := 0, -1
	digits := func() bool {
		start := i
		for i < len(cell) && cell[i]-'0' <= 9 {
			i++
		}
		return i > start
	}
	if cell[0] == '-' {
		i++
	}
	if start := i; !digits() || cell[start] == '0' && i > start+1 {
		return -1, false
	}
	if i < len(cell) && (cell[i] == '.' || cell[i] == ',') {
		if mark, i = i, i+1; !digits() {
			return -1, false
		}
	}
	if i+1 < len(cell) && cell[i]|0x20 == 'e' {
		if i++; cell[i] == '+' || cell[i] == '-' {
			i++
		}
		if !digits() {
			return -1, false
		}
	}
	return mark, i == len(cell)
}

// appendNumber refuses a mark that may separate thousands, as in 1,234, unless it is the file's decimal mark.
// Until a number shows which that is, the separator tells. If that turns out wrong, the error is errMisread, since rows have gone on.
func (c *cells) appendNumber(dst []byte, f *codec.Field, cell string, mark int) ([]byte, error) {
	if mark < 0 {
		return append(dst, cell...), nil
	}
	whole, isComma := strings.TrimPrefix(cell[:mark], "-"), cell[mark] == ','
	mayGroup := len(cell) == mark+4 && len(whole) <= 3 && whole != "0" && cell[mark+2]-'0' <= 9 // and no exponent
	shown, otherShown := c.point, c.comma
	if isComma {
		shown, otherShown = c.comma, c.point
	}
	// Spreadsheets write semicolons where the decimal mark is a comma. But an integer's 1,000 or 1.000 is more likely a thousand.
	semicolons, integer := c.separator == ';', f.Kind.Signed() || f.Kind.Unsigned()
	likely := semicolons && !integer || !semicolons && !isComma
	switch {
	case !mayGroup && !f.Kind.Numeric(): // it may be a version or a date, so it shows nothing
	case !mayGroup && c.guess.line > 0 && c.guess.isComma != isComma && !shown && !otherShown && !c.trying:
		return dst, fmt.Errorf("line %d has the number %q, so the %q of line %d, which was read with a decimal mark, may have a thousands separator; %w",
			c.line, cell, c.guess.cell, c.guess.line, errMisread)
	case !mayGroup:
		c.comma, c.point = c.comma || isComma, c.point || !isComma
	case c.trying && !isComma, shown && !otherShown: // a trial guesses only the comma, which semicolons make likelier
	case otherShown || !likely || c.guess.line > 0 && c.guess.isComma != isComma:
		return dst, fmt.Errorf("%s: column %q is %q, whose %q may be a decimal mark or a thousands separator; write decimal points throughout, and no thousands separator",
			codec.WrongType, f.Name, cell, cell[mark])
	case c.guess.line == 0:
		c.guess = guess{strings.Clone(cell), c.line, isComma}
	}
	dst = append(dst, cell...)
	dst[len(dst)-len(cell)+mark] = '.'
	return dst, nil
}
