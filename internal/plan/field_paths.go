package plan

import (
	"regexp"
	"strings"
)

// bracketedIndex is an index as JSONPath and jq write it, with the dot that may stand before it.
var bracketedIndex = regexp.MustCompile(`\.?\[(\d+)\]`)

// checkFieldPaths warns of an input's paths that are valid, but most likely find nothing. An optional field would then have its default, unnoticed.
func (b *builder) checkFieldPaths(t *topic) {
	for _, field := range t.Fields.V {
		path := field.Value
		if bracketedIndex.MatchString(path.V) {
			b.warnf(path.Pos, "brackets in a path are part of a name; for an element of an array, write %q", strings.TrimPrefix(bracketedIndex.ReplaceAllString(path.V, ".$1"), "."))
		} else if inner, found := strings.CutPrefix(path.V, t.Records.V+"."); found && strings.Trim(t.Records.V, "0123456789.") != "" {
			b.warnf(path.Pos, "a path starts at each record in %s, and not at the envelope; unless the records have a %[1]s of their own, write %q", t.Records.V, inner)
		}
	}
}
