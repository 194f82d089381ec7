package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"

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

// printOutcome is printResult for a result that says itself whether the command has failed.
func printOutcome[Result any](out *output, ok bool, value Result, text func(io.Writer)) error {
	if err := printResult(out, value, text); err != nil || ok {
		return err
	}
	return errReported
}

// printAligned aligns in columns the tab-separated cells that rows prints.
func printAligned(w io.Writer, rows func(table io.Writer)) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	rows(table)
	_ = table.Flush() // there is nowhere left to report a failure to print
}

// printColumns aligns tab-separated cells, and leaves no padding at the ends of lines.
func printColumns(w io.Writer, indent string, rows []string) {
	var aligned bytes.Buffer
	printAligned(&aligned, func(table io.Writer) { fmt.Fprint(table, strings.Join(rows, "\n")) })
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, indent+strings.TrimRight(line, " \n"))
	}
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

// plural returns a noun in the form that goes with a count.
func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

func counted(count int, noun string) string { return fmt.Sprint(count, " ", plural(count, noun)) }

// each maps a slice. The result is never nil, which JSON would write as null.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// misplacedSecret finds the credentials of a URL, of USER:PASSWORD@HOST or of TOKEN@HOST:PORT.
var misplacedSecret = regexp.MustCompile(`(?s)://(.+@)|^(?:--[\w-]+=)?(?:([^:/\\]*:[^\\].*@)|(.+@)[^@/]*:\d+$)`)

// redact takes out of a message the secrets in arguments, which are repeated when they stand in the wrong place.
func redact(message string, args []string) string {
	for _, arg := range args {
		if _, rest, isURL := strings.Cut(arg, "://"); isURL {
			arg = "://" + rest // or its scheme would pass for a user
		}
		if match := misplacedSecret.FindStringSubmatch(arg); match != nil {
			secret := strings.Join(match[1:], "")
			quoted := strconv.Quote(secret)
			asPort := secret[strings.LastIndexByte(secret, ':')+1:] // what package net repeats of USER:PASSWORD@HOST
			message = strings.NewReplacer(secret, "", quoted[1:len(quoted)-1], "", asPort, "").Replace(message)
		}
	}
	return message
}
