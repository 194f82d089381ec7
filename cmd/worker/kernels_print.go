package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel"
)

func printList(w io.Writer, kernels []ringkernel.Descriptor) {
	printColumns(w, "", each(kernels, func(k ringkernel.Descriptor) string {
		summary, _, _ := strings.Cut(k.Doc, "\n\n")
		return k.Name + "\t" + oneLine(summary)
	}))
	fmt.Fprintln(w, "\nFor parameters and ports: worker kernels NAME")
}

func printDetails(w io.Writer, k ringkernel.Descriptor) {
	fmt.Fprintf(w, "%s: %s\n", k.Name, traits(k))
	if doc := strings.TrimSpace(k.Doc); doc != "" {
		fmt.Fprintf(w, "\n%s\n", doc)
	}
	if rows := optionRows(k.Options); len(rows) > 0 {
		printSection(w, "options", rows)
	}
	if len(k.Params) > 0 {
		printSection(w, "params", each(k.Params, paramRow))
	}
	if len(k.Tables) > 0 {
		printSection(w, "tables", each(k.Tables, tableRow))
	}
	for _, in := range k.Inputs {
		printSection(w, "input port "+in.Name, fieldRows(in.Fields))
	}
	for _, out := range k.Outputs {
		printSection(w, fmt.Sprintf("output port %s, at most %d for each message", out.Name, out.MaxEmits), fieldRows(out.Fields))
	}
}

func traits(k ringkernel.Descriptor) string {
	text := "stateless"
	if k.StateBytes > 0 {
		text = fmt.Sprintf("%d B of state for each key", k.StateBytes)
	}
	if k.Threads > 1 {
		text += fmt.Sprintf(", %d threads for each message", k.Threads)
	}
	if k.Ticks {
		text += ", needs a tick"
	}
	return text
}

// optionRows leaves out the options that have their defaults.
func optionRows(o ringkernel.Options) (rows []string) {
	list := func(items []string) string { return strings.Join(items, ", ") }
	for _, option := range [][3]string{
		{"domain", o.Domain, "general"},
		{"mode", o.Mode, "persistent"},
		{"max_iterations", strconv.Itoa(o.MaxIterations), "0"},
		{"processing", o.Processing, "adaptive"},
		{"max_batch", strconv.Itoa(o.MaxBatch), "0"},
		{"linger", o.Linger},
		{"input_queue", strconv.Itoa(o.InputQueue), "0"},
		{"output_queue", strconv.Itoa(o.OutputQueue), "0"},
		{"max_input_bytes", strconv.Itoa(o.MaxInputBytes), "0"},
		{"max_output_bytes", strconv.Itoa(o.MaxOutputBytes), "0"},
		{"backends", list(o.Backends), list(lang.Backends)},
		{"messaging", o.Messaging, "auto"},
		{"consistency", o.Consistency, "release_acquire"},
		{"timestamps", strconv.FormatBool(o.Timestamps), "false"},
		{"barriers", list(o.Barriers)},
		{"subscribes", list(o.Subscribes)},
		{"publishes", list(o.Publishes)},
		{"cuda", o.CUDA},
	} {
		if key, value, byDefault := option[0], option[1], option[2]; value != byDefault {
			rows = append(rows, key+"\t"+value)
		}
	}
	return rows
}

func paramRow(p ringkernel.Param) string {
	notes := []string{cmp.Or(presence(p.Field), "required")}
	for _, bound := range [][2]string{{"min", p.Min}, {"min", p.MinParam}, {"max", p.Max}, {"max", p.MaxParam}} {
		if bound[1] != "" {
			notes = append(notes, bound[0]+" "+bound[1])
		}
	}
	return p.Name + "\t" + p.Type + "\t" + strings.Join(notes, ", ") + "\t" + oneLine(p.Doc)
}

func tableRow(t ringkernel.Table) string {
	if t.MaxCols == 0 {
		return t.Name + "\t" + t.Type
	}
	return fmt.Sprintf("%s\t%s\tup to %d columns", t.Name, t.Type, t.MaxCols)
}

func fieldRows(fields []ringkernel.Field) (rows []string) {
	for _, f := range fields {
		if f.Varying {
			f.Type = strings.Replace(f.Type, "[", "[up to ", 1)
		}
		rows = append(rows, f.Name+"\t"+f.Type+"\t"+presence(f))
		for _, row := range fieldRows(f.Fields) {
			rows = append(rows, "  "+row)
		}
	}
	return rows
}

// presence says what happens if a field is left out; nothing, if it must not be.
func presence(f ringkernel.Field) string {
	switch {
	case f.Default != "":
		return "default " + f.Default
	case f.Optional:
		return "optional"
	}
	return ""
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func printSection(w io.Writer, title string, rows []string) {
	fmt.Fprintf(w, "\n%s\n", title)
	printColumns(w, "  ", rows)
}

// printColumns aligns tab-separated cells, and leaves no padding at the ends of lines.
func printColumns(w io.Writer, indent string, rows []string) {
	var aligned bytes.Buffer
	printAligned(&aligned, func(table io.Writer) { fmt.Fprint(table, strings.Join(rows, "\n")) })
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, indent+strings.TrimRight(line, " \n"))
	}
}
