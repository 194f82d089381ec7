package codec

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

func (*jsonCodec) appendBatchHeader(dst []byte, _ int) []byte { return append(dst, '[') }

type jsonWriter struct{ root source }

func (*jsonCodec) newWriter(spec OutputSpec) (writer, error) {
	root, err := compileSources(spec)
	return &jsonWriter{root}, err
}

func (w *jsonWriter) write(_ *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error) {
	return appendJSONObject(dst, &w.root, record, kept)
}

// appendJSONObject writes the struct that starts at record[0].
func appendJSONObject(dst []byte, s *source, record []byte, kept *Kept) (_ []byte, err *Error) {
	start := len(dst)
	for i := range s.entries {
		e := &s.entries[i]
		if e.kind != keepKind {
			dst, err = appendJSONValue(append(dst, e.jsonToken...), &e.source, record, kept)
		} else if k := kept.find(e.field); k >= 0 {
			dst, err = kept.append(nil, append(dst, e.jsonToken...), k, JSON)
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
func appendJSONValue(dst []byte, s *source, parent []byte, kept *Kept) ([]byte, *Error) {
	switch src := parent[s.offset:]; s.kind {
	case schema.Float64:
		return appendJSONFloat(dst, math.Float64frombits(le.Uint64(src)), 64), nil
	case schema.Float32:
		return appendJSONFloat(dst, float64(math.Float32frombits(le.Uint32(src))), 32), nil
	case schema.Bool:
		return strconv.AppendBool(dst, src[0] != 0), nil
	case schema.Text:
		return appendJSONText(dst, textIn(src)), nil
	case schema.Time:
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

func appendJSONArray(dst []byte, s *source, parent []byte) ([]byte, *Error) {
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

// appendJSONText writes a string. JSON cannot hold a byte that is not UTF-8, so that becomes U+FFFD.
func appendJSONText(dst, text []byte) []byte {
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
