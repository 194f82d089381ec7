package admin

import (
	"bytes"
	"encoding/json"
	"strings"
)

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
func (t token) String() (text string) {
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
