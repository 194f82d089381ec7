package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// output prints results on stdout, and the log and errors on stderr. With
// --json, stdout gets exactly one value: the result or the errors.
type output struct {
	stdout, stderr *os.File
	json           bool
}

// printResult prints value as JSON, or else calls text to print it for people.
func printResult[Result any](out *output, value Result, text func(io.Writer)) error {
	if !out.json {
		text(out.stdout)
		return nil
	}
	encoder := json.NewEncoder(out.stdout)
	encoder.SetEscapeHTML(false) // subjects hold >
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// progress returns where a command writes while it runs.
func (out *output) progress() io.Writer {
	if out.json {
		return io.Discard
	}
	return out.stdout
}

func (out *output) logger() *slog.Logger {
	if out.json {
		return slog.New(slog.NewJSONHandler(out.stderr, nil))
	}
	return slog.New(slog.NewTextHandler(out.stderr, nil))
}

// problem is an error or a warning, with its place if it has one.
type problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
}

func problemsOf(list []config.Error) []problem {
	return each(list, func(e config.Error) problem { return problem{e.File, e.Line, e.Column, e.Message} })
}

func (out *output) failure(err error) {
	message := redact(err.Error(), os.Args[1:])
	report := struct {
		OK     bool      `json:"ok"`
		Errors []problem `json:"errors"`
	}{Errors: []problem{{Message: message}}}
	text := "worker: " + message
	if list, ok := errors.AsType[config.Errors](err); ok {
		report.Errors, text = problemsOf(list), list.Error()
	} else if list, ok := errors.AsType[lang.Errors](err); ok {
		report.Errors = each(list, func(e lang.Error) problem {
			return problem{e.Pos.Filename, e.Pos.Line, e.Pos.Column, e.Message}
		})
		text = list.Error()
	}
	if !out.json || printResult(out, report, nil) != nil {
		fmt.Fprintln(out.stderr, text)
	}
}
