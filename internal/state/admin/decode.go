package admin

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// stateLine is one key of a file, with its state still in JSON.
type stateLine struct {
	kernel  string
	key     []byte
	state   []byte
	expires ring.Time
	time    ring.Time // the event time of its partition; zero for none
	asOf    *uint64
}

var lineMembers = []string{"kernel", "key", "state", "expires", "time", "as_of"}

func parseLine(text []byte) (l stateLine, err error) {
	switch {
	case !utf8.Valid(text):
		return l, errors.New("the line is not UTF-8; save the file in that encoding")
	case !json.Valid(text):
		return l, fmt.Errorf("the line is not JSON (%w); write one whole object on each line, as jq -c does, with NaN and Infinity in quotes", json.Unmarshal(text, new(json.RawMessage)))
	}
	l.expires = snapshot.Never
	r := &jsonReader{text}
	seen, err := r.object("the line", func(name string) error { return r.lineMember(&l, name) })
	for _, name := range lineMembers[:3] {
		if err == nil && !slices.Contains(seen, name) {
			err = fmt.Errorf("the line has no %q; each needs kernel, key and state", name)
		}
	}
	return l, err
}

func (r *jsonReader) lineMember(l *stateLine, name string) (err error) {
	var word [8]byte
	switch name {
	case "kernel":
		var text []byte
		text, err = r.text(name, ring.MaxText)
		l.kernel = string(text)
	case "key":
		l.key, err = r.text(name, ring.MaxKey)
	case "state":
		l.state = r.rawValue()
	case "expires":
		err = r.scalar(name, schema.Scalar(schema.Time), word[:])
		l.expires = ring.Time(binary.LittleEndian.Uint64(word[:]))
	case "time":
		err = r.scalar(name, schema.Scalar(schema.Time), word[:])
		l.time = ring.Time(binary.LittleEndian.Uint64(word[:]))
	case "as_of":
		err = r.scalar(name, schema.Scalar(schema.Uint64), word[:])
		l.asOf = new(binary.LittleEndian.Uint64(word[:]))
	case "live": // from worker ctl state --json
		r.rawValue()
	default:
		err = fmt.Errorf("unknown member %.60q; %s", name, suggest.Instead(name, lineMembers))
	}
	return err
}

// object calls a function to read each member's value, and returns their names.
func (r *jsonReader) object(path string, member func(name string) error) (names []string, _ error) {
	if t := r.next(); !t.is('{') {
		return nil, fmt.Errorf("%s must be an object, not %.60s", path, t)
	}
	for r.more() {
		name := r.next().String()
		if slices.Contains(names, name) {
			return nil, fmt.Errorf("%s has %q twice; keep one", path, name)
		}
		if err := member(name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	r.next()
	return names, nil
}

// value reads a value of some layout into dst, which must be zero. A field that is left out stays zero.
// path names the value in errors.
func (r *jsonReader) value(path string, l *snapshot.Layout, dst []byte) error {
	switch kind := l.SchemaKind(); kind {
	case schema.Struct:
		_, err := r.object(path, func(name string) error {
			f := l.Field(name)
			if f == nil {
				return unknownField(path, name, l)
			}
			return r.value(path+"."+name, f.Layout, dst[f.Offset:])
		})
		return err
	case schema.Array:
		return r.array(path, l, dst)
	case schema.Text:
		text, err := r.text(path, ring.MaxText)
		dst[0] = byte(copy(dst[1:l.Size], text))
		return err
	default:
		return r.scalar(path, schema.Scalar(kind), dst)
	}
}

func unknownField(path, name string, l *snapshot.Layout) error {
	var known []string
	for _, f := range l.Fields {
		known = append(known, f.Name)
	}
	if closest, ok := suggest.Closest(name, known); ok {
		return fmt.Errorf("%s has no field %.60q in this code; remove it, or did you mean %s?", path, name, closest)
	}
	return fmt.Errorf("%s has no field %.60q in this code; remove it, or give it its new name", path, name)
}

func (r *jsonReader) array(path string, l *snapshot.Layout, dst []byte) error {
	if t := r.next(); !t.is('[') {
		return fmt.Errorf("%s is a %s, so it must be an array, not %.60s", path, l, t)
	}
	count, each := 0, path+"[]"
	for ; r.more(); count++ {
		if count >= l.Len {
			r.rawValue()
		} else if err := r.value(each, l.Elem, dst[count*l.Elem.Size:]); err != nil {
			return err
		}
	}
	if count != l.Len {
		return fmt.Errorf("%s is a %s in this code, so it must have %d elements, not %d", path, l, l.Len, count)
	}
	r.next()
	return nil
}

func (r *jsonReader) text(path string, most int) (text []byte, err error) {
	var ok bool
	t := r.next()
	if t.is('"') {
		text = []byte(t.String())
	} else if text, ok = r.base64(t); !ok {
		return nil, fmt.Errorf(`%s must be a string, or {"base64": "..."} with valid base64, not %.60s`, path, t)
	}
	if len(text) > most {
		return nil, fmt.Errorf("%s has %d bytes, and can hold at most %d", path, len(text), most)
	}
	return text, nil
}

func (r *jsonReader) base64(first token) ([]byte, bool) {
	name, value, last := r.next(), r.next(), r.next()
	text, err := base64.StdEncoding.DecodeString(value.String())
	return text, first.is('{') && name.String() == "base64" && value.is('"') && last.is('}') && err == nil
}

// scalar reads a value with or without quotes, since large integers are quoted only so that other programs do not round them.
func (r *jsonReader) scalar(path string, t *schema.Type, dst []byte) error {
	literal := r.next()
	if literal.is('{') || literal.is('[') || literal.is('n') {
		return fmt.Errorf("%s must be of type %s, not %s", path, t, literal)
	}
	text := literal.String()
	bits, ok := parsePlainInteger(t, text)
	if !ok {
		bits, ok = parseNaN(t, text)
	}
	if ok {
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], bits)
		copy(dst, word[:t.Size])
		return nil
	}
	value, err := schema.Parse(t, text)
	if err != nil {
		return fmt.Errorf("%s, of type %s: %w", path, t, err)
	}
	copy(dst, value)
	return nil
}

// parsePlainInteger spares most integers the exact arithmetic that 1e3 and 2.0 need.
func parsePlainInteger(t *schema.Type, text string) (bits uint64, ok bool) {
	if t.Kind.Signed() {
		n, err := strconv.ParseInt(text, 10, 8*t.Size)
		return uint64(n), err == nil
	}
	if t.Kind.Unsigned() {
		n, err := strconv.ParseUint(text, 10, 8*t.Size)
		return n, err == nil
	}
	return 0, false
}

// parseNaN reads what formatScalar writes. The bits of a float of the other size give the plain NaN.
func parseNaN(t *schema.Type, text string) (bits uint64, ok bool) {
	rest, isNaN := strings.CutPrefix(text, "NaN")
	if !isNaN || !t.Kind.Float() {
		return 0, false
	}
	bits, _ = strconv.ParseUint(strings.Trim(rest, "()"), 16, 64)
	is64, is32 := math.IsNaN(math.Float64frombits(bits)), bits <= math.MaxUint32 && math.IsNaN(float64(math.Float32frombits(uint32(bits))))
	switch {
	case t.Kind == schema.Float64 && !is64:
		bits = plainNaN64
	case t.Kind == schema.Float32 && !is32:
		bits = plainNaN32
	}
	return bits, rest == "" || is64 || is32
}

// jsonReader tokenizes JSON that is known to be valid. Unmarshal would let a repeated
// member or a misspelt one pass unseen, and the tokens of json.Decoder are several times slower.
type jsonReader struct{ rest []byte }

// token is a bracket, a brace or a literal, as it is written. It is empty at the end.
type token []byte

func (r *jsonReader) skipSeparators() {
	for len(r.rest) > 0 && (r.rest[0] <= ' ' || r.rest[0] == ',' || r.rest[0] == ':') {
		r.rest = r.rest[1:]
	}
}

// more reports whether the array or object being read has another element.
func (r *jsonReader) more() bool {
	r.skipSeparators()
	return len(r.rest) > 0 && r.rest[0] != ']' && r.rest[0] != '}'
}

func (r *jsonReader) next() token {
	if r.skipSeparators(); len(r.rest) == 0 {
		return nil
	}
	end := 1
	switch r.rest[0] {
	case '{', '}', '[', ']':
	case '"':
		for ; r.rest[end] != '"'; end++ {
			if r.rest[end] == '\\' {
				end++
			}
		}
		end++
	default:
		for end < len(r.rest) && r.rest[end] > ' ' && strings.IndexByte(",]}", r.rest[end]) < 0 {
			end++
		}
	}
	t := r.rest[:end]
	r.rest = r.rest[end:]
	return t
}

// rawValue returns the text of the next value, with all that it contains.
func (r *jsonReader) rawValue() []byte {
	r.skipSeparators()
	start := r.rest
	if t := r.next(); t.is('{') || t.is('[') {
		for r.more() {
			r.rawValue()
		}
		r.next()
	}
	return start[:len(start)-len(r.rest)]
}

func (t token) is(first byte) bool { return len(t) > 0 && t[0] == first }

// String returns a literal without its quotes, and otherwise says what the token begins.
func (t token) String() string {
	switch {
	case t.is('{'):
		return "an object"
	case t.is('['):
		return "an array"
	case !t.is('"'):
		return string(t)
	case bytes.IndexByte(t, '\\') < 0:
		return string(t[1 : len(t)-1])
	}
	var unquoted string
	_ = json.Unmarshal(t, &unquoted) // it is valid
	return unquoted
}
