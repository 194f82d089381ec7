package lang

import (
	"cmp"
	"fmt"
	"go/token"
	"slices"
	"strings"
)

// maxErrors is the most faults reported for one file.
const maxErrors = 50

// Error is one fault in a kernel file.
type Error struct {
	Pos     token.Position
	Message string
}

func (e Error) Error() string { return e.Pos.String() + ": " + e.Message }

// Errors is a file's faults in the order of their positions. It prints one to a line.
type Errors []Error

func (list Errors) Error() string {
	lines := make([]string, len(list))
	for i, e := range list {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

// normalize sorts the list, drops messages that repeat on a line, and cuts it to maxErrors.
func (list Errors) normalize() Errors {
	slices.SortStableFunc(list, func(a, b Error) int { return cmp.Compare(a.Pos.Offset, b.Pos.Offset) })
	var kept Errors
	for i, e := range list {
		if slices.ContainsFunc(kept, func(k Error) bool { return k.Pos.Line == e.Pos.Line && k.Message == e.Message }) {
			continue
		}
		if len(kept) == maxErrors {
			return append(kept, Error{e.Pos, fmt.Sprintf("too many errors; up to %d more start here", len(list)-i)})
		}
		kept = append(kept, e)
	}
	return kept
}
