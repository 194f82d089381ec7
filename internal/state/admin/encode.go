package admin

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The NaNs that are written as plain "NaN", without their bits: those of Go's math.NaN.
const (
	plainNaN64 = 0x7ff8000000000001
	plainNaN32 = 0x7fc00000
)

// maxExactInteger is the greatest integer that survives an editor which reads every number as a float64.
const maxExactInteger = 1<<53 - 1

// appendLine appends one key as a JSON object, from which parseLine gets the same bits.
func appendLine(dst []byte, k *snapshot.Kernel, e snapshot.Entry, position uint64) []byte {
	dst = appendText(append(dst, `{"kernel":`...), []byte(k.Name))
	dst = appendText(append(dst, `,"key":`...), e.Key())
	dst = appendValue(append(dst, `,"state":`...), k.Layout, e.State())
	if expires := e.Expires(); expires != snapshot.Never {
		dst = append(time.Unix(0, int64(expires)).UTC().AppendFormat(append(dst, `,"expires":"`...), time.RFC3339Nano), '"')
	}
	return append(strconv.AppendUint(append(dst, `,"as_of":`...), position, 10), '}')
}

func appendValue(dst []byte, l *snapshot.Layout, value []byte) []byte {
	switch kind := l.SchemaKind(); kind {
	case schema.Struct:
		dst = append(dst, '{')
		for i, f := range l.Fields {
			dst = append(appendText(appendComma(dst, i), []byte(f.Name)), ':')
			dst = appendValue(dst, f.Layout, value[f.Offset:])
		}
		return append(dst, '}')
	case schema.Array:
		dst = append(dst, '[')
		for i := range l.Len {
			dst = appendValue(appendComma(dst, i), l.Elem, value[i*l.Elem.Size:])
		}
		return append(dst, ']')
	case schema.Text:
		return appendText(dst, value[1:][:min(value[0], ring.MaxText)])
	default:
		text, bare := formatScalar(schema.Scalar(kind), value)
		if bare {
			return append(dst, text...)
		}
		return appendText(dst, []byte(text))
	}
}

// appendComma appends a comma before every element but the first.
func appendComma(dst []byte, index int) []byte {
	if index > 0 {
		return append(dst, ',')
	}
	return dst
}

// formatScalar returns a scalar's text, and whether it is safe without quotes.
func formatScalar(t *schema.Type, value []byte) (text string, bare bool) {
	var word [8]byte
	copy(word[:], value[:t.Size])
	bits := binary.LittleEndian.Uint64(word[:])
	switch text = schema.Format(t, value); {
	case text == "NaN" && bits != plainNaN64 && bits != plainNaN32:
		return fmt.Sprintf("NaN(%x)", bits), false
	case t.Kind.Float():
		return text, text != "NaN" && text[1:] != "Inf"
	case t.Kind == schema.Int64:
		return text, -maxExactInteger <= int64(bits) && int64(bits) <= maxExactInteger
	}
	return text, t.Kind != schema.Time && t.Kind != schema.Duration && bits <= maxExactInteger
}

// appendText appends a string or, for bytes that are not UTF-8, an object that holds them in base64.
func appendText(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `{"base64":"`...), text), `"}`...)
	}
	if !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }) {
		return append(append(append(dst, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(string(text)) // a string cannot fail
	return append(dst, quoted...)
}
