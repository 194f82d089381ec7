// Package suggest writes the advice that ends an error about an unknown name, such as "did you mean ewma?".
package suggest

import "strings"

// maxListed bounds the names that one message lists.
const maxListed = 16

// Instead says what to write in place of name: the closest of known if one is
// close, or else all of them. known must not be empty.
func Instead(name string, known []string) string {
	if closest, ok := Closest(name, known); ok {
		return "did you mean " + closest + "?"
	}
	return "write " + Or(known)
}

// Or lists names as alternatives: "a, b or c".
func Or(names []string) string {
	switch n := len(names); {
	case n > maxListed:
		return strings.Join(names[:maxListed], ", ") + " or another"
	case n > 1:
		return strings.Join(names[:n-1], ", ") + " or " + names[n-1]
	}
	return strings.Join(names, "")
}

// Closest returns the first of known that takes the fewest edits to reach from
// name, if that is about one for every three letters at most. Case is ignored.
func Closest(name string, known []string) (closest string, ok bool) {
	name = strings.ToLower(name)
	limit := min((len(name)+1)/3, 3)
	for _, candidate := range known {
		if max(len(name)-len(candidate), len(candidate)-len(name)) > limit {
			continue
		}
		if d := distance(name, strings.ToLower(candidate)); d <= limit {
			closest, ok, limit = candidate, true, d-1
		}
	}
	return closest, ok
}

// Edits returns how many edits turn one name into another. Case is ignored.
func Edits(a, b string) int { return distance(strings.ToLower(a), strings.ToLower(b)) }

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			substitute := old[j]
			if a[i] != b[j] {
				substitute++
			}
			row[j+1] = min(substitute, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
