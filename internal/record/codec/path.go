package codec

import (
	"maps"
	"slices"
	"strings"
)

// paths says where a topic's fields lie in its payloads.
type paths struct {
	moved     map[string]string // the topic's option fields: from a field to its dotted path
	declared  []string          // the fields that kernels declare
	enveloped bool              // a path may start with envelopeRoot
}

// of returns the names that lead to a field, which option asks for. The name of a field
// that no kernel declares, so that only key, event_time or keep names it, may itself be a dotted path.
func (p paths) of(option, field string) ([]string, error) {
	path, moved := p.moved[field]
	switch {
	case moved:
		return p.split("fields", field, path)
	case slices.Contains(p.declared, field):
		return []string{field}, nil
	}
	return p.split(option, field, field)
}

func (p paths) split(option, field, path string) ([]string, error) {
	rest, fromEnvelope := strings.CutPrefix(path, envelopeRoot+".")
	if !fromEnvelope || !p.enveloped {
		return splitPath(option, field, path)
	}
	names, err := splitPath(option, field, rest)
	return append([]string{envelopeRoot}, names...), err
}

// check refuses an entry that moves none of the known fields.
func (p paths) check(known []string) error {
	for _, field := range slices.Sorted(maps.Keys(p.moved)) {
		if !slices.Contains(known, field) {
			return badSpec("fields", field, "fields names %q, which is not a field of this topic; it has %s", field, listNames(known))
		}
	}
	return nil
}

// splitPath splits at each dot that has no backslash before it.
func splitPath(option, field, path string) ([]string, error) {
	if rest, found := strings.CutPrefix(path, "$."); found {
		return nil, badSpec(option, field, "a path starts at the record itself: write %q instead of %q", rest, path)
	}
	var names []string
	for part := range strings.SplitSeq(path, ".") {
		if last := len(names) - 1; last >= 0 && strings.HasSuffix(names[last], `\`) {
			names[last] = strings.TrimSuffix(names[last], `\`) + "." + part
		} else {
			names = append(names, part)
		}
	}
	if slices.Contains(names, "") {
		return nil, badSpec(option, field, "the path %q has an empty name; write names joined by dots, like data.temp", path)
	}
	return names, nil
}

func listNames(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(distinct(names), ", ")
}

// distinct returns names in their order, without repeats.
func distinct(names []string) []string {
	var out []string
	for _, name := range names {
		if !slices.Contains(out, name) {
			out = append(out, name)
		}
	}
	return out
}
