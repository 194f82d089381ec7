package trees

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// ubjsonDecoder reads Universal Binary JSON, in which a marker of one byte gives each value's type.
type ubjsonDecoder struct {
	data    []byte
	at      int
	implied byte // the marker of the elements of the typed array that is being read, which have none of their own
}

// isUBJSON reports whether data starts with an object whose first key has a length, or which has a count.
func isUBJSON(data []byte) bool {
	return len(data) > 1 && data[0] == '{' && strings.IndexByte("iUIlL#", data[1]) >= 0
}

func (d *ubjsonDecoder) fail(expected string) {
	program.Failf("its UBJSON is damaged before byte %d, where %s belongs", d.at, expected)
}

func (d *ubjsonDecoder) bytes(n int) []byte {
	if n > len(d.data)-d.at {
		program.Failf("it is cut short: its UBJSON ends in the middle of a value")
	}
	d.at += n
	return d.data[d.at-n : d.at]
}

func (d *ubjsonDecoder) marker() byte {
	if d.implied != 0 {
		return d.implied
	}
	return d.bytes(1)[0]
}

func (d *ubjsonDecoder) peek() byte {
	at := d.at
	marker := d.marker()
	if d.at = at; marker == 'S' {
		return '"'
	}
	return marker
}

func (d *ubjsonDecoder) take(marker byte) bool {
	return d.peek() == marker && d.marker() == marker
}

// length reads a count of things that each take at least one of the bytes that are left.
func (d *ubjsonDecoder) length() int {
	n := d.number(64)
	if !(n >= 0) || n != math.Floor(n) {
		d.fail("a length")
	}
	return int(min(n, float64(len(d.data))))
}

func (d *ubjsonDecoder) list(first, last byte, what string, item func()) {
	if !d.take(first) {
		d.fail(what)
	}
	var implied byte
	if d.take('$') {
		if implied = d.marker(); first != '[' || strings.IndexByte("iUIlLdD", implied) < 0 || d.peek() != '#' {
			d.fail("an array of numbers")
		}
	}
	if !d.take('#') {
		for !d.take(last) {
			item()
		}
		return
	}
	n := d.length()
	d.implied = implied
	for range n {
		item()
	}
	d.implied = 0
}

func (d *ubjsonDecoder) array(element func()) { d.list('[', ']', "an array", element) }

func (d *ubjsonDecoder) object(member func(key string)) {
	d.list('{', '}', "an object", func() { member(string(d.bytes(d.length()))) })
}

func (d *ubjsonDecoder) string() string {
	if d.marker() != 'S' {
		d.fail("a string")
	}
	return string(d.bytes(d.length()))
}

func (d *ubjsonDecoder) skipNumber() { d.number(64) }

func (d *ubjsonDecoder) number(int) float64 {
	switch d.marker() {
	case 'i':
		return float64(int8(d.bytes(1)[0]))
	case 'U':
		return float64(d.bytes(1)[0])
	case 'I':
		return float64(int16(binary.BigEndian.Uint16(d.bytes(2))))
	case 'l':
		return float64(int32(binary.BigEndian.Uint32(d.bytes(4))))
	case 'L':
		return float64(int64(binary.BigEndian.Uint64(d.bytes(8))))
	case 'd':
		return float64(math.Float32frombits(binary.BigEndian.Uint32(d.bytes(4))))
	case 'D':
		return math.Float64frombits(binary.BigEndian.Uint64(d.bytes(8)))
	case 'T':
		return 1
	case 'F':
		return 0
	case 'Z':
		return math.NaN()
	}
	d.fail("a number")
	return 0
}

func (d *ubjsonDecoder) end() {
	if d.at < len(d.data) {
		d.fail("the end of the file")
	}
}
