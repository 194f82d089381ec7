package plan

import (
	"slices"
	"strings"
)

// Matches reports whether a NATS filter matches a subject. It does not allocate.
// The subject may be a filter too: it then matches if every subject that it matches does.
func Matches(filter, subject string) bool {
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, ".")
		have, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != have && (want != "*" || have == ">"):
			return false
		case !filterGoesOn || !subjectGoesOn:
			return filterGoesOn == subjectGoesOn
		}
		filter, subject = filterRest, subjectRest
	}
}

// Cover returns the filters that no other one covers, sorted and each once. Together they match the same subjects as all of filters.
// In a durable pipeline, lint has made sure that no two of those for one stage's captured inputs overlap.
func Cover(filters []string) []string {
	all := slices.Compact(slices.Sorted(slices.Values(filters)))
	return slices.DeleteFunc(slices.Clone(all), func(filter string) bool {
		return slices.ContainsFunc(all, func(other string) bool { return other != filter && Matches(other, filter) })
	})
}

// overlaps reports whether some subject matches both filters.
func overlaps(x, y string) bool {
	xs, ys := strings.Split(x, "."), strings.Split(y, ".")
	for i := range min(len(xs), len(ys)) {
		switch {
		case xs[i] == ">" || ys[i] == ">":
			return true
		case xs[i] != ys[i] && xs[i] != "*" && ys[i] != "*":
			return false
		}
	}
	return len(xs) == len(ys)
}

// streamFilters returns filters that match all that an input reads or an output can publish. They are
// exact, unless a key of any number of tokens stands before another token, which no filter can say.
func (t *topic) streamFilters() []string {
	switch {
	case t.role == roleInput && t.template != nil:
		return []string{t.template.Filter()}
	case t.output == nil:
		return nil
	}
	var filters []string
	for _, in := range t.inputs {
		if in.template != nil {
			filters = append(filters, t.filterFrom(in))
		}
	}
	return Cover(filters)
}

// filterFrom returns the filter of what an output publishes for the keys of one input.
func (t *topic) filterFrom(in *topic) string {
	key := in.template.Filter()
	switch {
	case t.usesKeyParts():
		if slices.Contains(in.keyParts(), wholeKey) {
			return t.template.Filter()
		}
		key = anyTokens(len(in.keyParts()))
	case t.rekeyed || in.Key.Set():
		key = ">"
	case len(in.template.Names()) > 0:
		key = anyTokens(len(in.template.Names()))
	}
	tokens := strings.Split(strings.Replace(t.template.String(), "{"+wholeKey+"}", key, 1), ".")
	open := false
	for i, token := range tokens {
		if open = open || token == ">"; open || token[0] == '{' {
			tokens[i] = "*"
		}
	}
	if open {
		tokens[len(tokens)-1] = ">"
	}
	return strings.Join(tokens, ".")
}

func anyTokens(count int) string { return "*" + strings.Repeat(".*", count-1) }
