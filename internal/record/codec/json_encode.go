package codec

import (
	"math"
	"math/bits"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

func (*jsonCodec) appendBatchHeader(dst []byte, _ int) []byte { return append(dst, '[') }

type jsonWriter struct{ root outputField }

func (*jsonCodec) newWriter(spec OutputSpec) (writer, error) {
	root, err := compileOutputFields(spec)
	return &jsonWriter{root}, err
}

func (w *jsonWriter) write(_ *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error) {
	return appendJSONObject(dst, &w.root, record, kept)
}

// appendJSONObject writes the struct that starts at record[0].
func appendJSONObject(dst []byte, s *outputField, record []byte, kept *Kept) (_ []byte, err *Error) {
	start := len(dst)
	for i := range s.entries {
		e := &s.entries[i]
		if e.absentIn(record) {
			continue
		}
		if e.kind != keepKind {
			dst, err = appendJSONValue(append(dst, e.jsonToken...), &e.outputField, record, kept)
		} else if k := kept.find(e.field); k >= 0 {
			dst, err = kept.append(nil, append(dst, e.jsonToken...), k, JSON, e.verbatim)
		}
		if err != nil {
			return nil, err.in(e.name)
		}
	}
	return enclose(dst, start, '{', '}'), nil
}

// enclose puts brackets around the items from dst[start] on, each of which has a comma before it.
func enclose(dst []byte, start int, opener, closer byte) []byte {
	if len(dst) == start {
		return append(dst, opener, closer)
	}
	dst[start] = opener
	return append(dst, closer)
}

// appendJSONValue writes s, of the struct or element that starts at parent[0].
func appendJSONValue(dst []byte, s *outputField, parent []byte, kept *Kept) ([]byte, *Error) {
	switch src := parent[s.offset:]; s.kind {
	case schema.Float64:
		return appendJSONFloat(dst, math.Float64frombits(le.Uint64(src)), 64), nil
	case schema.Float32:
		return appendJSONFloat(dst, float64(math.Float32frombits(le.Uint32(src))), 32), nil
	case schema.Bool:
		return strconv.AppendBool(dst, src[0] != 0), nil
	case schema.Text:
		return AppendJSONText(dst, textIn(src)), nil
	case schema.Time:
		if s.times != nil {
			return s.times.appendJSON(dst, src), nil
		}
		return appendJSONTime(dst, timeIn(src)), nil
	case schema.Struct:
		return appendJSONObject(dst, s, src, kept)
	case schema.Array:
		return appendJSONArray(dst, s, parent)
	default:
		v, negative := integerIn(src, s.typ)
		return appendInteger(dst, v, negative), nil
	}
}

func appendJSONArray(dst []byte, s *outputField, parent []byte) ([]byte, *Error) {
	data, length, err := s.elements(parent)
	if err != nil {
		return nil, err
	}
	start := len(dst)
	for n := range length {
		if dst, err = appendJSONValue(append(dst, ','), s.elem, data[n*s.elem.typ.Size:], nil); err != nil {
			return nil, err.at(n)
		}
	}
	return enclose(dst, start, '[', ']'), nil
}

func appendJSONTime(dst []byte, t time.Time) []byte {
	return append(t.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
}

// AppendJSONText writes a string. JSON cannot hold a byte that is not UTF-8, so that becomes U+FFFD.
func AppendJSONText(dst, text []byte) []byte {
	dst = append(dst, '"')
	for len(text) > 0 {
		n := skipPlain(text, 0)
		dst, text = appendValidUTF8(dst, text[:n]), text[n:]
		if len(text) > 0 {
			dst, text = appendEscape(dst, text[0]), text[1:]
		}
	}
	return append(dst, '"')
}

func appendValidUTF8(dst, text []byte) []byte {
	if utf8.Valid(text) {
		return append(dst, text...)
	}
	for _, r := range nocopy.String(text) {
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

func appendEscape(dst []byte, c byte) []byte {
	if i := strings.IndexByte(escapedBytes, c); i >= 0 {
		return append(dst, '\\', escapeLetters[i])
	}
	const hex = "0123456789abcdef"
	return append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
}

// appendJSONFloat writes what encoding/json does for a float of that many bits, and null where that refuses.
func appendJSONFloat(dst []byte, f float64, width int) []byte {
	size, small, large := math.Abs(f), 1e-6, 1e21
	if width == 32 {
		small, large = float64(float32(small)), float64(float32(large))
	}
	switch {
	case width == 64 && size >= small && size < 1<<52: // nearly every measurement, at twice strconv's speed or more
		if f < 0 {
			dst = append(dst, '-')
		}
		return appendPlainFloat(dst, size)
	case size >= small && size < large || size == 0:
		return strconv.AppendFloat(dst, f, 'f', -1, width)
	case math.IsNaN(f) || math.IsInf(f, 0):
		return append(dst, "null"...)
	}
	dst = strconv.AppendFloat(dst, f, 'e', -1, width)
	if n := len(dst); string(dst[n-4:n-1]) == "e-0" {
		dst = append(dst[:n-2], dst[n-1])
	}
	return dst
}

// appendPlainFloat writes a number from 1e-6 up to 2^52.
func appendPlainFloat(dst []byte, f float64) []byte {
	whole := uint64(int64(f))
	if dst = strconv.AppendUint(dst, whole, 10); float64(int64(whole)) == f {
		return dst
	}
	dst = append(dst, '.')
	// A decimal of up to 15 digits that gives f is the shortest that does.
	if millionths := int64(f*1e6 + 0.5); f < 1e9 && float64(millionths)/1e6 == f {
		return appendDigits(dst, digitBytes((uint64(millionths)-whole*1e6)*100))
	}
	fraction, places := shortestDecimal(f)
	if places <= 16 {
		fraction = (fraction - whole*fives[places]<<places) * fives[16-places] << (16 - places)
	} else { // f is below 1, and has zeros and at most one digit before the last 16
		dst = append(dst, "00000"[:places-17]...)
		dst, fraction = append(dst, '0'+byte(fraction/1e16)), fraction%1e16
	}
	upper, lower := digitBytes(fraction/1e8), digitBytes(fraction%1e8)
	if lower == 0 {
		return appendDigits(dst, upper)
	}
	return appendDigits(le.AppendUint64(dst, upper|'0'*eachByte), lower)
}

// shortestDecimal returns the shortest digits ÷ 10^places that reads as f, with zeros after it to make 16 or 17 digits.
// f must be from 1e-6 up to 2^52, where all of the arithmetic is exact.
//
// At that many places, the numbers that read as f span from 1 to 10 units of the last digit. So they hold
// the nearest integer, and at most one multiple of ten, which is then shorter than any other.
// A power of two has a narrower span below it, but in this range it is such a multiple itself.
func shortestDecimal(f float64) (digits uint64, places int) {
	const log10Of2 = 78913 // in units of 2^-18
	word := math.Float64bits(f)
	mantissa, halvings := word&(1<<52-1)|1<<52, 1075-int(word>>52) // f = mantissa ÷ 2^halvings
	places = halvings*log10Of2>>18 + 1

	// Fractions of a unit are counted in 2^-shift, of which the span reaches 5^places to each side.
	shift, reach := uint(halvings-places+1)&63, fives[places]
	high, low := bits.Mul64(2*mantissa, reach)
	digits, fraction := high<<(-shift&63)|low>>shift, low&(1<<shift-1)

	last := digits % 10
	switch aboveTen := last<<shift + fraction; {
	case aboveTen < reach:
		return digits - last, places
	case 10<<shift-aboveTen < reach:
		return digits - last + 10, places
	}
	return digits + (fraction+1<<shift/2-1+digits&1)>>shift, places // a tie goes to the even one
}

// appendDigits appends the digits in a word's bytes, without the zeros at their end.
func appendDigits(dst []byte, word uint64) []byte {
	dst = le.AppendUint64(dst, word|'0'*eachByte)
	return dst[:len(dst)-bits.LeadingZeros64(word)/8]
}

// digitBytes undoes eightDigits: it splits n into fours, then pairs, then digits. Each product and shift divides.
func digitBytes(n uint64) uint64 {
	fours := n/10000 | n%10000<<32
	hundreds := fours * 5243 >> 19 & 0x7f0000007f
	pairs := hundreds | (fours-100*hundreds)<<16
	tens := pairs * 103 >> 10 & 0x000f000f000f000f
	return tens | (pairs-10*tens)<<8
}
