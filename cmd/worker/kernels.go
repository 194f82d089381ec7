package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/ringkernel"
)

func kernelsCommand(out *output) *cobra.Command {
	var cuda bool
	command := &cobra.Command{
		Use:   "kernels [NAME|FILE|FILE:NAME]",
		Short: "List the stock kernels, or describe some",
		Example: "  worker kernels                          list the stock kernels\n" +
			"  worker kernels gaussian                 its parameters, ports and state\n" +
			"  worker kernels rising.go                the same for each kernel in a file\n" +
			"  worker kernels --cuda rising.go:Rising  the code that runs on cuda and native",
		Args: arguments(0, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && cuda {
				return errors.New("--cuda needs a kernel; write --cuda FILE:NAME, or a stock kernel's name")
			} else if len(args) == 0 {
				return listKernels(out)
			}
			s, err := selectKernels(args[0])
			if err != nil {
				return err
			}
			if cuda {
				return printCode(out, s)
			}
			return printResult(out, s.kernels, s.printDetails)
		},
	}
	command.Flags().BoolVar(&cuda, "cuda", false, "print the kernel's generated CUDA C++")
	return command
}

func listKernels(out *output) error {
	kernels, err := ringkernel.Registered()
	if err != nil {
		return err
	}
	return printResult(out, kernels, func(w io.Writer) {
		printColumns(w, "", each(kernels, func(k ringkernel.Descriptor) string {
			summary, _, _ := strings.Cut(k.Doc, "\n\n")
			return k.Name + "\t" + oneLine(summary)
		}))
		fmt.Fprintln(w, "\nFor parameters and ports: worker kernels NAME")
	})
}

func printCode(out *output, s selection) error {
	k, err := s.only()
	if err != nil {
		return err
	}
	if catalog.IsTemplate(k) {
		return fmt.Errorf("%s has no code of its own: it is compiled as a model is, for the table that a pipeline gives it", k.Name)
	}
	code, err := cppgen.Kernel(k)
	if err != nil {
		return err
	}
	result := struct {
		Name   string `json:"name"`
		Source string `json:"source"`
	}{k.Name, code.Source}
	return printResult(out, result, func(w io.Writer) { fmt.Fprint(w, code.Source) })
}

// selection is the kernels that NAME, FILE or FILE:NAME stands for: at least one.
type selection struct {
	kernels []ringkernel.Descriptor
	path    string // empty for a stock kernel
	source  []byte
}

func selectKernels(selector string) (selection, error) {
	if !strings.ContainsAny(selector, `./\:`) {
		stock, err := ringkernel.Registered()
		if err != nil {
			return selection{}, err
		}
		return selection{kernels: stock}.named(selector)
	}
	path, name := selector, ""
	if colon := strings.LastIndexByte(selector, ':'); colon >= len(filepath.VolumeName(selector)) {
		path, name = selector[:colon], selector[colon+1:]
	}
	s, err := selectFile(path)
	if err != nil || name == "" {
		return s, err
	}
	return s.named(name)
}

func selectFile(path string) (selection, error) {
	if filepath.Ext(path) != ".go" {
		return selection{}, fmt.Errorf("%s is not a kernel file, whose name ends in .go; for a pipeline, use worker lint", path)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		return selection{}, err
	}
	kernels, err := ringkernel.Discover(path, source)
	if err == nil && len(kernels) == 0 {
		err = fmt.Errorf("%s has no kernel; write //ring:kernel above a struct type", path)
	}
	return selection{kernels, path, source}, err
}

func (s selection) named(name string) (selection, error) {
	if i := slices.Index(s.names(), name); i >= 0 {
		s.kernels = s.kernels[i : i+1]
		return s, nil
	}
	closest, isClose := suggest.Closest(name, s.names())
	switch {
	case isClose:
		return s, fmt.Errorf("unknown kernel %q; did you mean %s?", name, closest)
	case s.path == "":
		return s, fmt.Errorf("unknown kernel %q; write one of %s, or a file such as ./%[1]s.go", name, s.list())
	}
	return s, fmt.Errorf("%s has no kernel %q; it has %s", s.path, name, s.list())
}

func (s selection) names() []string {
	return each(s.kernels, func(k ringkernel.Descriptor) string { return k.Name })
}

func (s selection) list() string { return strings.Join(s.names(), ", ") }

// only returns the one selected kernel in the form that package cppgen takes.
func (s selection) only() (*lang.Kernel, error) {
	if len(s.kernels) > 1 {
		return nil, fmt.Errorf("--cuda prints one kernel; write %s:NAME, where NAME is one of %s", s.path, s.list())
	}
	if s.path == "" {
		return catalog.Lookup(s.kernels[0].Name)
	}
	file, err := lang.Load(s.path, s.source)
	if err != nil {
		return nil, err
	}
	return file.Kernel(s.kernels[0].Name), nil
}

func (s selection) printDetails(w io.Writer) {
	section := func(title string, rows []string) {
		fmt.Fprintf(w, "\n%s\n", title)
		printColumns(w, "  ", rows)
	}
	for i, k := range s.kernels {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s: %s\n", k.Name, traits(k))
		if doc := strings.TrimSpace(k.Doc); doc != "" {
			fmt.Fprintf(w, "\n%s\n", doc)
		}
		if rows := optionRows(k.Options); len(rows) > 0 {
			section("options", rows)
		}
		if len(k.Params) > 0 {
			section("params", each(k.Params, paramRow))
		}
		if len(k.Tables) > 0 {
			section("tables", each(k.Tables, tableRow))
		}
		for _, lookup := range k.Lookups {
			section("lookup "+lookup.Name+", under tables", fieldRows(lookup.Fields))
		}
		for _, in := range k.Inputs {
			section("input port "+in.Name, fieldRows(in.Fields))
		}
		for _, out := range k.Outputs {
			section(fmt.Sprintf("output port %s, at most %d for each message", out.Name, out.MaxEmits), fieldRows(out.Fields))
		}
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
