package inputfile

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/codec"
)

// These know a file of another kind by its start, so that it gets one message and not a dead letter for each line.

// isBinary reports whether a line has a control character that is no white space, as the first of an archive or a workbook does.
func isBinary(line string) bool {
	line, _, _ = strings.Cut(line, "\r")
	return strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' })
}

// spansLines reports whether the JSON value that starts in a file's first line goes on below it. One that is only cut short does not,
// since the line after it can at most be its missing value.
func spansLines(first, sample string) bool {
	if first != "" && strings.Trim(first, "[{ \t\r") == "" {
		return true
	}
	var value json.RawMessage
	err := json.NewDecoder(strings.NewReader(sample)).Decode(&value)
	return len(value) > len(first) || errors.Is(err, io.ErrUnexpectedEOF) && strings.Count(sample, "\n") > 2
}

// checkNotPrinted refuses what worker run and worker ctl tap print, unless the topic looks for its fields in their "payload".
func checkNotPrinted(line string, fields []codec.Field) error {
	var members map[string]json.RawMessage
	_ = json.Unmarshal([]byte(line), &members) // other lines have none
	switch {
	case members["payload"] == nil || slices.ContainsFunc(fields, func(f codec.Field) bool { return codec.SameName(f.Path[0], "payload") }):
	case members["topic"] != nil && members["stage"] != nil && members["partition"] != nil:
		return errors.New("its lines are those of worker ctl tap; take the records out of them, as jq -c '{key, time} + .payload' does")
	case members["subject"] != nil && len(members) == 2:
		return errors.New(`its lines are results of worker run; take the records out of them, as jq -c '{key: (.subject | split(".")[-1])} + .payload' does`)
	}
	return nil
}
