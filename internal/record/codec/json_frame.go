package codec

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A JSON message is a sequence of records and of arrays of records.
// This file finds where each record starts and ends, even one that is broken.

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
	bracketed := b[d.start] == '{' || b[d.start] == '['
	switch c := peek(b, next); {
	case next == len(b), c == '\n', c == '\r', bracketed && (c == '{' || c == '[' || hasToken(b, next, utf8BOM)):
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

// The rest of this file guesses where a malformed JSON record ends. Ending it too soon would decode its inner objects
// as records, and ending it too late puts good records in its dead letter. The first is worse, since it is silent.

// recoverJSON moves past the broken record at d.start.
func (d *Decoder) recoverJSON() {
	opening := d.start
	if d.inArray {
		if d.skipElement() {
			d.trimRecord()
			return
		}
		if opening = d.arrayStart; d.first {
			d.start, d.batched = opening, d.records > 1
		}
	}
	d.end = d.endOfLines(opening, d.start)
	d.seekJSON(d.end)
	d.trimRecord()
}

func (d *Decoder) trimRecord() {
	for d.end > d.start && isSpace(d.buf[d.end-1]) {
		d.end--
	}
}

// skipElement moves to the array's next object or past its end, if its brackets can be trusted.
func (d *Decoder) skipElement() bool {
	b := d.buf
	if d.unbalanced || d.first && peek(b, d.start) != '{' {
		return false
	}
	if array := d.bracketAt(d.arrayStart); array.end == 0 || array.inner {
		return false
	}
	end := endOfElement(b, d.start)
	for peek(b, end) == ',' && peek(b, skipSpace(b, end+1)) != '{' {
		end = endOfElement(b, end+1)
	}
	d.unbalanced = end < 0 || d.leaveJSON(end) != nil // stop searching after one failure in a message, to keep the work linear
	return !d.unbalanced
}

// endOfElement returns the position of the comma or bracket that ends the element at i, or -1.
func endOfElement(b []byte, i int) int {
	for depth := 0; i < len(b); i++ {
		switch c := b[i]; c {
		case '"':
			if i = closingQuote(b, i); i < 0 {
				return -1
			}
		case '{', '[':
			depth++
		case '}', ']', ',':
			if depth == 0 {
				return i
			}
			if c != ',' {
				depth--
			}
		}
	}
	return -1
}

// closingQuote returns where the string that opens at b[i] closes, or -1 if not on that line.
func closingQuote(b []byte, i int) int {
	for i = skipPlain(b, i+1); i < len(b) && !isOneOf(b[i], "\r\n"); i = skipPlain(b, i+1) {
		if b[i] == '"' {
			return i
		}
		if b[i] == '\\' && isOneOf(peek(b, i+1), `"\`) {
			i++
		}
	}
	return -1
}

// bracket is an object or array, as far as counting brackets can tell.
type bracket struct {
	start, end int32 // end is 0 if it never closes
	inner      bool  // a comma or a closing bracket follows it, so it is a part of a larger value
}

// bracketAt returns the object or array that opens at i. Brackets are matched once for each message, to keep the work linear.
func (d *Decoder) bracketAt(i int) bracket {
	if d.brackets == nil {
		d.brackets = matchBrackets(d.buf)
	}
	at, found := slices.BinarySearchFunc(d.brackets, i, func(b bracket, i int) int { return cmp.Compare(int(b.start), i) })
	if !found {
		return bracket{}
	}
	return d.brackets[at]
}

// matchBrackets pairs all the brackets in b. It ends every string with its line, so a stray quote spoils only that line.
func matchBrackets(b []byte) []bracket {
	all, open, quotesFrom := []bracket{}, []int32{}, 0
	for i := 0; i < len(b); i++ {
		switch c := b[i]; {
		case c == '"' && i >= quotesFrom:
			if end := closingQuote(b, i); end >= 0 {
				i = end
			} else {
				quotesFrom = endOfLine(b, i)
			}
		case c == '{', c == '[':
			open, all = append(open, int32(len(all))), append(all, bracket{start: int32(i)})
		case (c == '}' || c == ']') && len(open) > 0:
			closed := &all[open[len(open)-1]]
			closed.end, closed.inner, open = int32(i+1), continuesContainer(b, i+1), open[:len(open)-1]
		}
	}
	return all
}

// continuesContainer reports whether the text at i can only be more of an object or array.
func continuesContainer(b []byte, i int) bool { return isOneOf(peek(b, skipSpace(b, i)), ",]}") }

// structureLine matches a line of an object or of an unfinished array, but not text like "[INFO] started".
var structureLine = regexp.MustCompile(`^(?:[{}\],]|"[^"]*"\s*:|\[[^\]]*$|\[\s*[{\[])`)

// endOfLines returns the end of the last line of a malformed value that opens at opening and has its error at or after from.
// That is no sooner than where its brackets close. A bracket may be missing, so the punctuation and indentation of the next lines count too.
func (d *Decoder) endOfLines(opening, from int) int {
	b := d.buf
	firstEnd := endOfLine(b, opening)
	second := skipGap(b, firstEnd)
	if second == len(b) {
		return max(firstEnd, from) // from is beyond it in an array that breaks off after a comma and a line break
	}
	end := endOfLine(b, max(from, int(d.bracketAt(opening).end)))
	indent, structured := indentAt(b, opening), structureLine.Match(b[opening:firstEnd])
	indented := indentAt(b, second) > indent
	for next := skipGap(b, end); next < len(b); next = skipGap(b, end) {
		lineEnd, last := endOfLine(b, next), lastByte(b[opening:end])
		wrapped, awaitsValue := end > firstEnd, isOneOf(last, "[,:")
		var continues bool
		switch {
		case !structured && !wrapped:
			continues = awaitsValue && (isOneOf(lastByte(b[next:lineEnd]), ",]") && !opensRecord(b, next, '[') ||
				continuesContainer(b, lineEnd) || d.bracketAt(next).inner)
		case !opensRecord(b, next, b[opening]), d.bracketAt(next).inner:
			continues = true
		case indented:
			continues = indentAt(b, next) > indent && (wrapped || awaitsValue)
		default: // a single line that awaits a value is one of JSON Lines that was cut short
			continues = wrapped && awaitsValue
		}
		if !continues {
			break
		}
		end = lineEnd
	}
	return end
}

// opensRecord reports whether reading may go on at i after a broken record that began with opener.
// It never does at a bare value, nor at an array of them unless that record was an array too.
func opensRecord(b []byte, i int, opener byte) bool {
	return b[i] == '{' || b[i] == '[' && (opener == '[' || peek(b, skipSpace(b, i+1)) == '{')
}

func isOneOf(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

func indentAt(b []byte, i int) int { return i - len(bytes.TrimRight(b[:i], " \t")) }

func lastByte(text []byte) byte { return peek(text, len(bytes.TrimRight(text, " \t"))-1) }

func endOfLine(b []byte, i int) int {
	if n := bytes.IndexAny(b[i:], "\r\n"); n >= 0 {
		return i + n
	}
	return len(b)
}
