// Package topics maps between NATS subjects and keys.
//
// A [Template] is a topic's subject as a pipeline file gives it. On an input it
// says what to subscribe to and which tokens make the key. On an output,
// through an [Output], it says where the key goes.
package topics

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// wholeKey is the name of the token that stands for the whole key.
const wholeKey = "key"

// Bounds on a template. They keep a filled subject far below a server's limit on a control line.
const (
	maxTemplateBytes = 255
	maxTokens        = 32
)

// Template is a subject that may hold *, > and named tokens such as {key}. It is immutable.
type Template struct {
	tokens []token
	names  []string
}

type token struct {
	kind tokenKind
	text string // as written, but a name has no braces
}

type tokenKind uint8

const (
	literal   tokenKind = iota
	anyOne              // *
	named               // {name}
	anyMany             // >: one token or more
	partition           // {partition}: one token, and no part of the key
)

func (t token) String() string {
	if t.kind == named || t.kind == partition {
		return "{" + t.text + "}"
	}
	return t.text
}

// Parse reads a subject template. Its error says what to write instead.
func Parse(subject string) (*Template, error) {
	parts := strings.Split(subject, ".")
	switch {
	case subject == "":
		return nil, errors.New("it is empty; write one such as sensors.{key}")
	case len(subject) > maxTemplateBytes:
		return nil, fmt.Errorf("it has %d bytes; the most is %d", len(subject), maxTemplateBytes)
	case len(parts) > maxTokens:
		return nil, fmt.Errorf("it has %d tokens; the most is %d", len(parts), maxTokens)
	}
	t := &Template{}
	for i, part := range parts {
		tok, err := parseToken(part)
		switch {
		case err != nil:
			return nil, err
		case tok.kind == anyMany && i < len(parts)-1:
			return nil, errors.New("> can only be the last token; write * to match one token")
		case (tok.kind == named || tok.kind == partition) && slices.Contains(t.tokens, tok):
			return nil, fmt.Errorf("%s stands twice; give each token a name of its own", tok)
		case tok.kind == named:
			t.names = append(t.names, tok.text)
		}
		t.tokens = append(t.tokens, tok)
	}
	return t, nil
}

func parseToken(text string) (token, error) {
	switch text {
	case "":
		return token{}, errors.New("it has an empty token; remove the extra dot")
	case "*":
		return token{anyOne, text}, nil
	case ">":
		return token{anyMany, text}, nil
	case "{partition}":
		return token{partition, "partition"}, nil
	}
	if strings.ContainsFunc(text, isBlank) {
		return token{}, fmt.Errorf("token %q has white space or a control character; remove it", text)
	}
	if i := strings.IndexFunc(text, isPasted); i >= 0 {
		r, _ := utf8.DecodeRuneInString(text[i:])
		return token{}, fmt.Errorf(`it has the invisible character or curly quote %U; remove it, and quote a subject with "`, r)
	}
	if len(text) >= 2 && text[0] == '{' && text[len(text)-1] == '}' && isName(text[1:len(text)-1]) {
		return token{named, text[1 : len(text)-1]}, nil
	}
	switch {
	case strings.ContainsAny(text, "{}"):
		return token{}, fmt.Errorf("%q is not a named token; write letters, digits, _ or - in braces, alone between dots, as in sensors.{key}", text)
	case strings.ContainsAny(text, "*>"):
		return token{}, fmt.Errorf("token %q has a wildcard in it; write * or > alone between dots", text)
	}
	return token{literal, text}, nil
}

// isPasted reports whether r is of the sort that comes along unseen from a web page or a word processor.
func isPasted(r rune) bool { return unicode.In(r, unicode.Cf, unicode.Pi, unicode.Pf) }

func isName(text string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	return text != "" && strings.Trim(text, allowed) == ""
}

// String returns the template as it was written.
func (t *Template) String() string { return t.join(token.String) }

// Filter returns the subject to subscribe to: the template with * for each token in braces.
func (t *Template) Filter() string {
	return t.join(func(tok token) string {
		if tok.kind == named || tok.kind == partition {
			return "*"
		}
		return tok.text
	})
}

func (t *Template) join(text func(token) string) string {
	parts := make([]string, len(t.tokens))
	for i, tok := range t.tokens {
		parts[i] = text(tok)
	}
	return strings.Join(parts, ".")
}

// Names returns the names of the tokens that make the key, in order. {partition} is not among them.
func (t *Template) Names() []string { return slices.Clone(t.names) }

// AppendKey appends the key of a subject that [Template.Filter] matches: the values of
// the named tokens joined by dots or, if there are none, the subject itself.
// A key of more than 255 bytes is an error, and dst is returned as it was.
// It allocates only to grow dst.
func (t *Template) AppendKey(dst []byte, subject string) ([]byte, error) {
	start := len(dst)
	if len(t.names) == 0 {
		dst = append(dst, subject...)
	}
	for i, found := 0, 0; found < len(t.names); i++ {
		end := 0
		for end < len(subject) && subject[end] != '.' {
			end++
		}
		if t.tokens[i].kind == named {
			if found++; found > 1 {
				dst = append(dst, '.')
			}
			dst = append(dst, subject[:end]...)
		}
		subject = subject[min(end+1, len(subject)):]
	}
	if key := dst[start:]; len(key) > maxKey {
		return dst[:start], keyError(key, fmt.Sprintf("has %d bytes; the most is %d", len(key), maxKey))
	}
	return dst, nil
}

// Overlaps reports whether some subject matches both t and u.
func (t *Template) Overlaps(u *Template) bool { return overlap(t.tokens, u.tokens) }

// overlap walks both patterns in step. An anyMany may stand anywhere in either,
// because a key of any number of tokens may.
func overlap(a, b []token) bool {
	// reached[i][j]: some run of tokens leads to a[i] and b[j].
	reached := make([][]bool, len(a)+1)
	for i := range reached {
		reached[i] = make([]bool, len(b)+1)
	}
	reached[0][0] = true
	for i, x := range a {
		for j, y := range b {
			if !reached[i][j] || x.kind == literal && y.kind == literal && x.text != y.text {
				continue
			}
			reached[i+1][j+1] = true
			reached[i][j+1] = reached[i][j+1] || x.kind == anyMany
			reached[i+1][j] = reached[i+1][j] || y.kind == anyMany
		}
	}
	return reached[len(a)][len(b)]
}

// Partitioned reports whether t has the token {partition}.
func (t *Template) Partitioned() bool { return slices.ContainsFunc(t.tokens, token.isPartition) }

func (t token) isPartition() bool { return t.kind == partition }

// InPartition returns t with a partition's number in place of {partition}.
func (t *Template) InPartition(number int) *Template {
	tokens := slices.Clone(t.tokens)
	if i := slices.IndexFunc(tokens, token.isPartition); i >= 0 {
		tokens[i] = token{literal, strconv.Itoa(number)}
	}
	return &Template{tokens, t.names}
}

// Mapping returns the subject mapping by which a server fills in {partition}. Clients
// publish to from, which is t without that token; to is in the server's notation.
func (t *Template) Mapping(partitions int) (from *Template, to string) {
	from = &Template{slices.DeleteFunc(slices.Clone(t.tokens), token.isPartition), t.names}
	arguments, wildcards := strconv.Itoa(partitions), 0
	to = t.join(func(tok token) string {
		if tok.kind != named && tok.kind != anyOne {
			return tok.String()
		}
		if wildcards++; tok.kind == named {
			arguments += "," + strconv.Itoa(wildcards)
		}
		return fmt.Sprintf("{{wildcard(%d)}}", wildcards)
	})
	return from, strings.Replace(to, "{partition}", "{{partition("+arguments+")}}", 1)
}
