package file

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
)

// wholeSubject is the label of an input whose key is the subject itself, where a wildcard leaves that open.
const wholeSubject = "subject"

// subjectMaker gives each record of a topic the subject on which a client would publish it.
type subjectMaker struct {
	topic  string
	labels []string // the fields that it needs
	fixed  []string // the text before each label's value, and then that after the last
	filter string   // set if the one label is the whole subject
}

func newSubjectMaker(in *plan.Input) subjectMaker {
	m := subjectMaker{topic: in.Name(), labels: in.Subject.Names(), fixed: []string{in.Subject.Filter()}}
	switch {
	case in.KeyInPayload: // nothing reads the subject
		m.labels = nil
	case len(m.labels) == 0 && strings.ContainsAny(in.Subject.Filter(), "*>"):
		m.labels, m.filter = []string{wholeSubject}, in.Subject.Filter()
	default:
		m.fixed = nil
		rest := in.Subject.String()
		for _, name := range m.labels {
			before, after, _ := strings.Cut(rest, "{"+name+"}")
			m.fixed, rest = append(m.fixed, before), after
		}
		m.fixed = append(m.fixed, rest)
	}
	return m
}

// append refuses a value that is not one token, since it would stand for another key or another subject.
func (m *subjectMaker) append(dst []byte, values []string) ([]byte, error) {
	if m.filter != "" {
		if !plan.Matches(m.filter, values[0]) || slices.ContainsFunc(strings.Split(values[0], "."), func(token string) bool { return !isToken(token) }) {
			return dst, fmt.Errorf("%s: the key of topic %s is its whole subject, so the field %q must match %s, and it is %.80q; add that, or give the topic a named token such as {key}",
				deadletter.BadKey, m.topic, wholeSubject, m.filter, values[0])
		}
		return append(dst, values[0]...), nil
	}
	for i, value := range values {
		if !isToken(value) {
			return dst, m.refuse(m.labels[i], value)
		}
		dst = append(append(dst, m.fixed[i]...), value...)
	}
	return append(dst, m.fixed[len(values)]...), nil
}

func (m *subjectMaker) refuse(name, value string) error {
	if value == "" {
		return fmt.Errorf("%s: field %q is missing or empty, and the subject of topic %s needs it for {%[2]s}", codec.MissingField, name, m.topic)
	}
	return fmt.Errorf("%s: field %q is %.80q, which cannot be the token {%[2]s} of a subject; a token is UTF-8 with no dot, white space, * or >", deadletter.BadKey, name, value)
}

func isToken(text string) bool {
	for _, r := range text {
		if r == '.' || r == '*' || r == '>' || (r <= ' ' || r > '~') && (unicode.IsSpace(r) || unicode.IsControl(r) || r == utf8.RuneError) {
			return false
		}
	}
	return text != ""
}
