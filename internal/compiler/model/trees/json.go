package trees

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// decoder reads the values of a JSON or UBJSON document in order, and keeps none of them.
type decoder interface {
	// peek returns '{', '[' or '"' if the next value is an object, an array or a string.
	peek() byte
	// object and array call a function for each member, which must read or skip one value.
	object(member func(key string))
	array(element func())
	string() string
	// number rounds decimal digits to a float of so many bits. A bool is 0 or 1, and null is NaN.
	number(bits int) float64
	skipNumber()
	// end fails if anything is left.
	end()
}

// XGBoost's files are nested 8 deep.
const maxNesting = 64

func skip(d decoder) { skipNested(d, 0) }

func skipNested(d decoder, depth int) {
	if depth > maxNesting {
		program.Failf("its values are nested more than %d deep", maxNesting)
	}
	switch d.peek() {
	case '{':
		d.object(func(string) { skipNested(d, depth+1) })
	case '[':
		d.array(func() { skipNested(d, depth+1) })
	case '"':
		d.string()
	default:
		d.skipNumber()
	}
}

// members reads an object's members with the function for each key, and skips the others.
func members(d decoder, read map[string]func()) {
	d.object(func(key string) {
		if member := read[key]; member != nil {
			member()
		} else {
			skip(d)
		}
	})
}

// numbers reads an array into the memory of another.
func numbers(d decoder, bits int, list []float64) []float64 {
	list = list[:0]
	d.array(func() {
		if len(list) == 4*maxNodes {
			program.Failf("it has an array of more than %d numbers", len(list))
		}
		list = append(list, d.number(bits))
	})
	return list
}

// jsonDecoder stands in for encoding/json, which refuses the NaN and Infinity that XGBoost and Python write.
type jsonDecoder struct {
	text string
	at   int
}

func (d *jsonDecoder) fail(expected string) {
	if d.at >= len(d.text) {
		program.Failf("it is cut short: its JSON ends where %s belongs", expected)
	}
	program.Failf("its JSON has %.12q at byte %d, where %s belongs", d.text[d.at:], d.at, expected)
}

func (d *jsonDecoder) peek() byte {
	for ; d.at < len(d.text); d.at++ {
		if c := d.text[d.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (d *jsonDecoder) take(c byte) bool {
	if d.peek() != c {
		return false
	}
	d.at++
	return true
}

func (d *jsonDecoder) expect(c byte) {
	if !d.take(c) {
		d.fail(strconv.Quote(string(c)))
	}
}

func (d *jsonDecoder) list(first, last byte, item func()) {
	if d.expect(first); d.take(last) {
		return
	}
	for item(); d.take(','); {
		item()
	}
	d.expect(last)
}

func (d *jsonDecoder) array(element func()) { d.list('[', ']', element) }

func (d *jsonDecoder) object(member func(key string)) {
	d.list('{', '}', func() {
		key := d.string()
		d.expect(':')
		member(key)
	})
}

func (d *jsonDecoder) string() string {
	d.expect('"')
	first := d.at
	for ; d.at < len(d.text) && d.text[d.at] != '"'; d.at++ {
		if d.text[d.at] == '\\' {
			d.at++
		}
	}
	d.expect('"')
	if text := d.text[first : d.at-1]; !strings.Contains(text, `\`) {
		return text
	}
	var text string
	if json.Unmarshal([]byte(d.text[first-1:d.at]), &text) != nil {
		d.at = first - 1
		d.fail("a string")
	}
	return text
}

// word returns the characters of a number or a literal.
func (d *jsonDecoder) word() string {
	d.peek()
	first := d.at
	for ; d.at < len(d.text); d.at++ {
		if c := d.text[d.at]; (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z') && c != '-' && c != '+' && c != '.' {
			break
		}
	}
	if d.at == first {
		d.fail("a number")
	}
	return d.text[first:d.at]
}

func (d *jsonDecoder) skipNumber() { d.word() }

func (d *jsonDecoder) number(bits int) float64 {
	word := d.word()
	switch word {
	case "0", "false":
		return 0
	case "1", "true":
		return 1
	case "null":
		return math.NaN()
	}
	x, err := strconv.ParseFloat(word, bits)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		if d.at < len(d.text) {
			d.at -= len(word)
		}
		d.fail("a number")
	}
	return x
}

func (d *jsonDecoder) end() {
	if d.peek(); d.at < len(d.text) {
		d.fail("the end of the file")
	}
}
