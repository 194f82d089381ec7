package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Pos is a place in a file. Lines and columns count from 1, and columns count characters.
type Pos struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

// String returns file:line:column.
func (p Pos) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Error is one thing that is wrong, with its cause and what to write instead.
type Error struct {
	Pos
	Message string `json:"message"`
}

// Error returns file:line:column: message, on one line whatever text the message repeats.
func (e Error) Error() string {
	return controls.ReplaceAllStringFunc(fmt.Sprintf("%s: %s", e.Pos, e.Message), func(c string) string {
		return strings.Trim(strconv.Quote(c), `"`)
	})
}

var controls = regexp.MustCompile(`\p{Cc}`)

// Errors is all that is wrong with a pipeline.
type Errors []Error

// Error returns one line for each error.
func (list Errors) Error() string {
	lines := make([]string, len(list))
	for i, e := range list {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

// Err returns the list sorted by position and without repeats, or nil if it is empty.
func (list Errors) Err() error {
	if len(list) == 0 {
		return nil
	}
	return Errors(slices.Compact(slices.SortedFunc(slices.Values(list), func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	})))
}

func (r *reader) errorf(pos Pos, format string, args ...any) {
	r.errorCount++
	r.errs = append(r.errs, Error{pos, fmt.Sprintf(format, args...)})
}
