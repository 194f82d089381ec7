package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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
			switch {
			case len(args) == 0 && cuda:
				return errors.New("--cuda needs a kernel; write --cuda FILE:NAME, or a stock kernel's name")
			case len(args) == 0:
				return listKernels(out)
			case cuda:
				return printCode(out, args[0])
			}
			return describeKernels(out, args[0])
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
	return printResult(out, kernels, func(w io.Writer) { printList(w, kernels) })
}

func describeKernels(out *output, selector string) error {
	s, err := selectKernels(selector)
	if err != nil {
		return err
	}
	return printResult(out, s.kernels, func(w io.Writer) {
		for i, k := range s.kernels {
			if i > 0 {
				fmt.Fprintln(w)
			}
			printDetails(w, k)
		}
	})
}

func printCode(out *output, selector string) error {
	s, err := selectKernels(selector)
	if err != nil {
		return err
	}
	k, err := s.only()
	if err != nil {
		return err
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
	for i, k := range s.kernels {
		if k.Name == name {
			s.kernels = s.kernels[i : i+1]
			return s, nil
		}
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
