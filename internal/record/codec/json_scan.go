package codec

import (
	"bytes"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The functions here check JSON's syntax. Each takes the position of
// something's first byte and returns the position after its last.

// peek returns b[i], or 0 beyond the end, which is valid nowhere in JSON.
func peek(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

func skipSpace(b []byte, i int) int {
	for uint(i) < uint(len(b)) && isSpace(b[i]) {
		i++
	}
	return i
}

// hasToken reports whether b continues with token at i.
func hasToken(b []byte, i int, token string) bool {
	return len(b)-i >= len(token) && string(b[i:i+len(token)]) == token
}

func unexpected(b []byte, i int, wanted string) *Error {
	if i >= len(b) {
		return refuse(Malformed, "the JSON ends where %s should be", wanted)
	}
	return refuse(Malformed, "invalid JSON at byte %d: found %s where %s should be", i, excerpt(b[i:]), wanted)
}

// scanString returns the end of the string that opens at b[i], and whether it has escapes.
func scanString(b []byte, i int) (end int, escaped bool, err *Error) {
	for i++; ; {
		i = skipPlain(b, i)
		switch peek(b, i) {
		case '"':
			return i + 1, escaped, nil
		case '\\':
			_, size := readEscape(b[i:])
			if size == 0 {
				return 0, false, unexpected(b, i, "a valid escape")
			}
			i, escaped = i+size, true
		default:
			return 0, false, unexpected(b, i, "a closing quote")
		}
	}
}

// skipPlain passes the bytes that stand for themselves in a string, eight at a time.
func skipPlain(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		word := le.Uint64(b[i:])
		// Subtracting borrows in the first byte that is a quote, a backslash or a control character.
		special := (word ^ '"'*eachByte - eachByte) | (word ^ '\\'*eachByte - eachByte) | (word - ' '*eachByte)
		if special &= ^word & (0x80 * eachByte); special != 0 {
			return i + bits.TrailingZeros64(special)>>3
		}
	}
	for i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\' {
		i++
	}
	return i
}

// The short escapes, and what each stands for.
const escapeLetters, escapedBytes = `"\bfnrt/`, "\"\\\b\f\n\r\t/"

// readEscape returns the UTF-16 unit that s starts with as an escape, and the escape's size, or 0 if it is invalid.
func readEscape(s []byte) (unit rune, size int) {
	if len(s) < 2 || s[0] != '\\' {
		return 0, 0
	}
	if i := strings.IndexByte(escapeLetters, s[1]); i >= 0 {
		return rune(escapedBytes[i]), 2
	}
	if len(s) < 6 || s[1] != 'u' {
		return 0, 0
	}
	for _, c := range s[2:6] {
		switch letter := c | 0x20 - 'a'; {
		case isDigit(c):
			unit = unit<<4 | rune(c-'0')
		case letter < 6:
			unit = unit<<4 | rune(letter+10)
		default:
			return 0, 0
		}
	}
	return unit, 6
}

// unescape appends the text of a checked string's inside to dst.
// It writes U+FFFD for half a surrogate pair, and reports whether there was none.
func unescape(dst, s []byte) (text []byte, paired bool) {
	paired = true
	for {
		i := bytes.IndexByte(s, '\\')
		if i < 0 {
			return append(dst, s...), paired
		}
		r, size := readEscape(s[i:])
		if utf16.IsSurrogate(r) {
			low, lowSize := readEscape(s[i+size:])
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				paired = false
			} else {
				size += lowSize
			}
		}
		dst, s = utf8.AppendRune(append(dst, s[:i]...), r), s[i+size:]
	}
}

// readString returns the text of the string that opens at b[i]: a part of b, or of *scratch if it has escapes.
func readString(b []byte, i int, scratch *[]byte) (text []byte, end int, paired bool, err *Error) {
	end, escaped, err := scanString(b, i)
	if err != nil {
		return nil, 0, false, err
	}
	if !escaped {
		return b[i+1 : end-1], end, true, nil
	}
	*scratch, paired = unescape((*scratch)[:0], b[i+1:end-1])
	return *scratch, end, paired, nil
}

// readName reads a member's name and its colon.
func readName(b []byte, i int, scratch *[]byte) (name []byte, end int, err *Error) {
	if peek(b, i) != '"' {
		if commaAt(b, i-1) {
			return nil, 0, refuse(Malformed, decimalComma)
		}
		return nil, 0, unexpected(b, i, "a field's name in double quotes")
	}
	if name, end, _, err = readString(b, i, scratch); err != nil {
		return nil, 0, err
	}
	if end = skipSpace(b, end); peek(b, end) != ':' {
		return nil, 0, unexpected(b, end, "a colon")
	}
	return name, end + 1, nil
}

// enterContainer passes the bracket at b[i], and the closing one if nothing lies between them.
func enterContainer(b []byte, i int, closer byte) (next int, more bool) {
	if i = skipSpace(b, i+1); peek(b, i) == closer {
		return i + 1, false
	}
	return i, true
}

// nextElement passes what follows an element or member: a comma and space, or the closing bracket.
func nextElement(b []byte, i int, closer byte) (next int, more bool, err *Error) {
	switch i = skipSpace(b, i); peek(b, i) {
	case ',':
		return skipSpace(b, i+1), true, nil
	case closer:
		return i + 1, false, nil
	}
	return 0, false, unexpected(b, i, "a comma or "+string(closer))
}

// skipJSON checks any value that lies inside depth objects and arrays.
func (d *Decoder) skipJSON(i, depth int) (end int, err *Error) {
	switch b := d.buf; peek(b, i) {
	case '"':
		end, _, err = scanString(b, i)
		return end, err
	case '{':
		return d.skipContainer(i, depth+1, '}')
	case '[':
		return d.skipContainer(i, depth+1, ']')
	case 't':
		return skipWord(b, i, "true")
	case 'f':
		return skipWord(b, i, "false")
	case 'n':
		return skipWord(b, i, "null")
	default:
		if _, end = scanDecimal(b, i); end >= 0 {
			return end, nil
		}
		if _, end = scanNonFinite(b, i); end < 0 {
			return 0, unexpected(b, i, "a value")
		}
		d.readsOtherwise = d.readsOtherwise || b[i] != 'N' || !d.in.missingValues
		return end, nil
	}
}

func skipWord(b []byte, i int, word string) (int, *Error) {
	if !hasToken(b, i, word) {
		return 0, unexpected(b, i, "a value")
	}
	return i + len(word), nil
}

func (d *Decoder) skipContainer(i, depth int, closer byte) (end int, err *Error) {
	if depth > maxDepth {
		return 0, tooDeep()
	}
	b := d.buf
	i, more := enterContainer(b, i, closer)
	for more {
		if closer == '}' {
			if _, i, err = readName(b, i, &d.scratch); err != nil {
				return 0, err
			}
			i = skipSpace(b, i)
		}
		if i, err = d.skipJSON(i, depth); err != nil {
			return 0, err
		}
		if i, more, err = nextElement(b, i, closer); err != nil {
			return 0, err
		}
	}
	return i, nil
}
