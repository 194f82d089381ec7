package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Variables are expanded after parsing, so that their text can never become YAML.
// But the parser would take the braces of an unquoted ${VAR} for a map. So the punctuation
// in each reference is masked during parsing: replaced, one for one, by Unicode noncharacters.
const (
	punctuation = "{}[],:# "
	firstMask   = '\ufdd0'
)

// maxValueBytes bounds a value with its variables expanded.
const maxValueBytes = 4096

var referenceStart = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(\}|:-)`)

// reference is ${name} or ${name:-fallback}.
type reference struct {
	name, fallback string
	hasFallback    bool
	length         int
}

// cutReference reads the reference that text starts with.
// Braces in a fallback nest, as in ${SUBJECT:-sensors.{key}}.
func cutReference(text string) (ref reference, ok bool) {
	text = text[:min(len(text), maxValueBytes)]
	m := referenceStart.FindStringSubmatch(text)
	if m == nil {
		return ref, false
	}
	if m[2] == "}" {
		return reference{name: m[1], length: len(m[0])}, true
	}
	for i, depth := len(m[0]), 1; i < len(text); i++ {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return reference{m[1], text[len(m[0]):i], true, i + 1}, true
			}
		}
	}
	return ref, false
}

// mask hides the punctuation of the references in a line.
func mask(line string) string {
	var out strings.Builder
	for start := strings.Index(line, "${"); start >= 0; start = strings.Index(line, "${") {
		ref, ok := cutReference(line[start:])
		if !ok {
			break
		}
		out.WriteString(line[:start])
		out.WriteString(strings.Map(maskRune, line[start:start+ref.length]))
		line = line[start+ref.length:]
	}
	return out.String() + line
}

func maskRune(c rune) rune {
	if i := strings.IndexRune(punctuation, c); i >= 0 {
		return firstMask + rune(i)
	}
	return c
}

func isMask(c rune) bool { return firstMask <= c && c < firstMask+rune(len(punctuation)) }

func unmask(text string) string {
	return strings.Map(func(c rune) rune {
		if isMask(c) {
			return rune(punctuation[c-firstMask])
		}
		return c
	}, text)
}

// expand replaces the references in a value, and $${ with ${. A variable's own text is not expanded again.
func (r *reader) expand(text string) (string, error) {
	var out strings.Builder
	for {
		start := strings.Index(text, "${")
		switch {
		case start < 0 && out.Len()+len(text) > maxValueBytes, out.Len() > maxValueBytes:
			return "", fmt.Errorf("this value is longer than %d bytes, the most for one", maxValueBytes)
		case start < 0:
			return out.String() + text, nil
		case start > 0 && text[start-1] == '$':
			out.WriteString(text[:start] + "{")
			text = text[start+2:]
			continue
		}
		ref, ok := cutReference(text[start:])
		if !ok {
			return "", errors.New("this is not a variable; write ${NAME} or ${NAME:-default}, or $${ for the text ${")
		}
		value, err := r.resolve(ref)
		if err != nil {
			return "", err
		}
		out.WriteString(text[:start] + value)
		text = text[start+ref.length:]
	}
}

func (r *reader) resolve(ref reference) (string, error) {
	value, set := "", false
	if r.lookupEnv != nil {
		value, set = r.lookupEnv(ref.name)
	}
	switch {
	case value == "" && ref.hasFallback:
		return r.expand(ref.fallback)
	case !set:
		return "", fmt.Errorf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", ref.name)
	}
	return value, nil
}
