package codec

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A JSON message is a sequence of records and of arrays of records.
// This file finds where each record starts and ends; json_recover.go does so for one that is broken.

const utf8BOM = "\ufeff"

// jsonCodec is the JSON codec. It is its own reader.
type jsonCodec struct{}

func (c *jsonCodec) newReader(in *Input, spec InputSpec) (reader, error) {
	return c, in.compileFields(spec, (*Decoder).fillJSON)
}

func (*jsonCodec) start(d *Decoder) {
	b := d.buf
	if peek(b, 0) >= 0xfe { // only a UTF-16 mark starts so, and other text is not worth a copy
		if text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), b); err == nil {
			b = text
		}
	}
	for len(b) > 0 && b[len(b)-1] == 0 { // a C string's terminator
		b = b[:len(b)-1]
	}
	d.buf = b
	if d.pos = skipGap(b, 0); peek(b, d.pos) == '[' {
		d.seekJSON(d.pos)
	}
}

// skipGap skips white space and byte-order marks between records. Files that were joined have a mark each.
func skipGap(b []byte, i int) int {
	for i = skipSpace(b, i); hasToken(b, i, utf8BOM); {
		i = skipSpace(b, i+len(utf8BOM))
	}
	return i
}

// seekJSON moves to the first record at or after i, which is outside any array.
func (d *Decoder) seekJSON(i int) {
	b := d.buf
	d.inArray = false
	for i = skipGap(b, i); peek(b, i) == '['; i = skipGap(b, i) {
		d.arrayStart = i
		if i, d.inArray = enterContainer(b, i, ']'); d.inArray {
			break
		}
	}
	d.pos, d.first, d.more = i, true, d.inArray || i < len(b)
}

func (*jsonCodec) next(d *Decoder) *Error {
	if d.pos == len(d.buf) && !d.inArray {
		return d.refuseRest(emptyMessage())
	}
	if d.inArray && d.first && peek(d.buf, d.pos) != '{' {
		// Check an array of bare values whole: after a syntax error none of them can be trusted, as in [21,5 22,5].
		if _, broken := d.skipJSON(d.arrayStart, 0); broken != nil {
			d.recoverJSON()
			return broken
		}
	}
	end, err := d.jsonRecord(d.pos)
	if err != nil {
		// A refused record that is valid JSON can be skipped. Where a malformed one ends has to be guessed.
		var broken *Error
		if end, broken = d.skipJSON(d.pos, 0); broken != nil {
			if err.Code != broken.Code {
				err = broken
			}
			d.recoverJSON()
			return err
		}
	}
	if broken := d.leaveJSON(end); broken != nil {
		d.recoverJSON()
		return broken
	}
	return err
}

func emptyMessage() *Error { return refuse(Malformed, "the message is empty") }

// leaveJSON moves past a record that ends at end. It fails unless a separator or the end of the message follows,
// since the record may be only the start of what was meant: 21 of 21,5, or of a 215 in an array that was cut short.
func (d *Decoder) leaveJSON(end int) *Error {
	b := d.buf
	d.end = end
	if d.inArray {
		next, more, err := nextElement(b, end, ']')
		if more {
			d.pos, d.first = next, false
		} else if err == nil {
			d.seekJSON(next)
		}
		return err
	}
	if end == len(b) {
		d.more = false
		return nil
	}
	next := skipBlanks(b, end)
	isObject := b[d.start] == '{'
	switch c := peek(b, next); {
	case next == len(b), c == '\n', c == '\r', isObject && (c == '{' || c == '[' || hasToken(b, next, utf8BOM)):
		d.seekJSON(next)
		return nil
	case commaAt(b, next):
		return inMember(refuse(Malformed, decimalComma), d.in.bare)
	}
	return unexpected(b, next, "the end of the line")
}

func skipBlanks(b []byte, i int) int {
	for peek(b, i) == ' ' || peek(b, i) == '\t' {
		i++
	}
	return i
}
