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
