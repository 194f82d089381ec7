package codec

import (
	"fmt"
	"strconv"
	"strings"
)

// Code is the stable part of a dead letter's reason.
type Code string

// Why a record is refused.
const (
	Malformed     Code = "malformed"      // not valid in the topic's codec
	MissingField  Code = "missing_field"  // a required field is absent or null
	RepeatedField Code = "repeated_field" // a field that the pipeline uses appears twice
	WrongType     Code = "wrong_type"     // a value is not of the sort that its field holds
	OutOfRange    Code = "out_of_range"   // a number or time does not fit its field
	WrongLength   Code = "wrong_length"   // a text, key or array does not fit its field
	OverLimit     Code = "over_limit"     // beyond maxDepth or maxRecords
)

// Error says why one record was refused. Its text is one line of bounded
// length, with whatever came from the payload quoted, so it can stand in a header.
type Error struct {
	Code      Code
	Field     string // a path in the payload, like data.samples[3]; empty if no one field is at fault
	problem   string
	predicate bool // problem continues a sentence that starts with the field's name, as in "is missing"
}

// Cause returns the reason in words, without the code.
func (e *Error) Cause() string {
	switch {
	case e.Field == "" && e.predicate:
		return "the value " + e.problem
	case e.Field == "":
		return e.problem
	case e.predicate:
		return "field " + strconv.Quote(e.Field) + " " + e.problem
	}
	return "field " + strconv.Quote(e.Field) + ": " + e.problem
}

// Error returns the code, a colon and the cause.
func (e *Error) Error() string { return string(e.Code) + ": " + e.Cause() }

func refuse(code Code, format string, args ...any) *Error {
	return &Error{Code: code, problem: fmt.Sprintf(format, args...)}
}

// refuseField is like refuse, for a text that continues "field NAME", such as "is missing".
func refuseField(code Code, format string, args ...any) *Error {
	err := refuse(code, format, args...)
	err.predicate = true
	return err
}

// in prefixes the error's path with a field's name. Paths are built as a failure returns, so a success pays nothing for them.
func (e *Error) in(name string) *Error {
	if name != "" && e.Field != "" && !strings.HasPrefix(e.Field, "[") {
		name += "."
	}
	e.Field = name + e.Field
	return e
}

// at prefixes the error's path with an array index.
func (e *Error) at(index int) *Error { return e.in("[" + strconv.Itoa(index) + "]") }

// excerpt quotes the start of some text from a payload.
func excerpt(text []byte) string {
	const most = 40
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "..."
	}
	return strconv.Quote(string(text))
}

func tooDeep() *Error {
	return refuse(OverLimit, "values are nested more than %d deep", maxDepth)
}

// SpecError says which part of a topic's settings cannot work.
type SpecError struct {
	Option string // "codec", "fields", "key", "event_time", "keep" or "rename"
	Name   string // the entry of fields, keep or rename that is at fault, if one is
	Cause  string
}

func (e *SpecError) Error() string { return e.Cause }

func badSpec(option, name, format string, args ...any) error {
	return &SpecError{Option: option, Name: name, Cause: fmt.Sprintf(format, args...)}
}
