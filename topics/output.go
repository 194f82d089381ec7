package topics

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// allParts stands for all of the key where an index names one of its parts.
const allParts = -1

// Output makes subjects from keys. It is immutable.
type Output struct {
	template     *Template
	placeholders []placeholder
	suffix       string
	parts        []string // the names of a key's parts, if one is placed by name
}

// placeholder is the fixed text up to a named token, and the part of the key that fills that token.
type placeholder struct {
	prefix string
	part   int
}

// Output prepares t for publishing. parts names the tokens of a key in order, as
// [Template.Names] of an input does; it may be nil if t names nothing but {key}.
//
// {key} is the whole key, unless a part has that name and t places another part too.
func (t *Template) Output(parts []string) (*Output, error) {
	o := &Output{template: t}
	for i, tok := range t.tokens {
		if i > 0 {
			o.suffix += "."
		}
		switch tok.kind {
		case literal:
			o.suffix += tok.text
		case anyOne, anyMany:
			return nil, fmt.Errorf("nothing can be published to the wildcard %s; write {key} or a fixed token", tok)
		case partition:
			return nil, errors.New("{partition} is for inputs; remove it, and let the server's mapping put it in")
		case named:
			part := slices.Index(parts, tok.text)
			switch {
			case tok.text == wholeKey && (part < 0 || len(t.names) == 1):
				part = allParts
			case part < 0:
				return nil, fmt.Errorf("no part of the key is named %s; write {key} for the whole of it", tok)
			default:
				o.parts = slices.Clone(parts)
			}
			o.placeholders = append(o.placeholders, placeholder{o.suffix, part})
			o.suffix = ""
		}
	}
	return o, nil
}

// String returns the template as it was written.
func (o *Output) String() string { return o.template.String() }

// Keyed reports whether the subject depends on the key.
func (o *Output) Keyed() bool { return len(o.placeholders) > 0 }

// AppendSubject appends the subject for a key. A key that cannot stand in it is an
// error, and dst is returned as it was; a fixed subject takes any key.
// It allocates only to grow dst.
func (o *Output) AppendSubject(dst, key []byte) ([]byte, error) {
	if !o.Keyed() {
		return append(dst, o.suffix...), nil
	}
	switch tokens, reason := countTokens(key); {
	case reason != "":
		return dst, keyError(key, fmt.Sprintf("%s, so it cannot stand in the subject %s", reason, o))
	case o.parts != nil && tokens != len(o.parts):
		return dst, keyError(key, fmt.Sprintf("does not have the form {%s}, which the subject %s needs", strings.Join(o.parts, "}.{"), o))
	}
	for _, p := range o.placeholders {
		dst = append(dst, p.prefix...)
		if p.part == allParts {
			dst = append(dst, key...)
		} else {
			dst = append(dst, keyPart(key, p.part)...)
		}
	}
	return append(dst, o.suffix...), nil
}

// Reaches reports whether o can make a subject that input matches, from a key that
// source gives. A nil source stands for any key, as from a payload or from EmitKey.
func (o *Output) Reaches(input, source *Template) bool {
	key := []token{{kind: anyMany}}
	switch {
	case o.parts != nil:
		key = slices.Repeat([]token{{kind: anyOne}}, len(o.parts))
	case source != nil && len(source.names) > 0:
		key = slices.Repeat([]token{{kind: anyOne}}, len(source.names))
	case source != nil:
		key = source.tokens
	}
	var subjects []token
	places := o.placeholders
	for _, tok := range o.template.tokens {
		if tok.kind == named && places[0].part == allParts {
			subjects = append(subjects, key...)
		} else {
			subjects = append(subjects, tok)
		}
		if tok.kind == named {
			places = places[1:]
		}
	}
	return overlap(subjects, input.tokens)
}

// maxKey is the most bytes that a key has.
const maxKey = 255

// quotedKeyBytes is the most of a key that an error shows, so that its reason is not cut off.
const quotedKeyBytes = 80

// keyError quotes the key, so the text is safe in a header or a log.
func keyError(key []byte, reason string) error {
	if len(key) > quotedKeyBytes {
		return fmt.Errorf("key %q... %s", string(key[:quotedKeyBytes]), reason)
	}
	return fmt.Errorf("key %q %s", string(key), reason)
}

// plain marks the bytes that can stand in a token with no closer look.
var plain = func() (table [256]bool) {
	for c := '!'; c <= '~'; c++ {
		table[c] = c != '.' && c != '*' && c != '>'
	}
	return table
}()

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

// countTokens returns how many subject tokens key makes, or why it makes none.
func countTokens(key []byte) (tokens int, reason string) {
	if len(key) == 0 {
		return 0, "is empty"
	}
	tokens = 1
	for i, c := range key {
		switch {
		case plain[c]:
		case c == '.':
			if i == 0 || i == len(key)-1 || key[i-1] == '.' {
				return 0, "has an empty token"
			}
			tokens++
		case c == '*' || c == '>':
			return 0, "has a wildcard"
		default:
			if r, _ := utf8.DecodeRune(key[i:]); isBlank(r) {
				return 0, "has white space or a control character"
			}
		}
	}
	return tokens, ""
}

// keyPart returns the token of key at an index.
func keyPart(key []byte, index int) []byte {
	for range index {
		key = key[bytes.IndexByte(key, '.')+1:]
	}
	part, _, _ := bytes.Cut(key, []byte{'.'})
	return part
}
