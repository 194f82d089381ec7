package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/tools/bench"
	"github.com/ringbus/ringbus/internal/worker"
)

// addCompletion gives the commands their shell completion, and a "did you mean" for each name that a user types.
func addCompletion(root *cobra.Command) {
	root.SetFlagErrorFunc(flagError)
	requireCommand(root, "command")

	yaml := cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt)
	folder := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	forArguments := map[string]cobra.CompletionFunc{
		"run": yaml, "lint": yaml, "test": yaml, "new": folder, "kernels": completeKernel, "demo": cobra.NoFileCompletions, "version": cobra.NoFileCompletions,
		"bench": cobra.NoFileCompletions, "devices": cobra.NoFileCompletions, "cache": cobra.NoFileCompletions,
	}
	forFlags := map[string]cobra.CompletionFunc{
		"backend": oneOf(worker.BackendNames), "backends": oneOf(bench.BackendNames), "rows": oneOf(bench.Names()), "http": oneOf([]string{"off"}),
		"stage": completeStage, "data": folder, "ringbus": folder,
	}
	for _, c := range root.Commands() {
		c.ValidArgsFunction = forArguments[c.Name()]
		for name, complete := range forFlags {
			_ = c.RegisterFlagCompletionFunc(name, complete) // fails if the command has no such flag
		}
	}
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		requireCommand(completion, "shell")
	}
}

func oneOf(words []string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// requireCommand makes a group of commands refuse any other word. Cobra would show its help, and succeed.
func requireCommand(group *cobra.Command, what string) {
	group.Args = func(c *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		available := slices.DeleteFunc(slices.Clone(c.Commands()), func(sub *cobra.Command) bool { return !sub.IsAvailableCommand() })
		return fmt.Errorf("unknown %s %q; %s", what, args[0], suggest.Instead(args[0], each(available, (*cobra.Command).Name)))
	}
	group.RunE = func(c *cobra.Command, _ []string) error { return c.Help() }
}

func flagError(c *cobra.Command, err error) error {
	// A misspelt command does not know its flags, so report the command and not the flag.
	if !c.HasParent() && c.Flags().NArg() > 0 {
		return c.ValidateArgs(c.Flags().Args())
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return unknownFlag(c, unknown)
	}
	if bare, ok := errors.AsType[*pflag.ValueRequiredError](err); ok && bare.GetFlag().Value.Type() == halt.FlagType {
		err = fmt.Errorf("--%s needs a value: %w", bare.GetFlag().Name, halt.ErrNoID)
	}
	if errors.As(err, new(*pflag.InvalidSyntaxError)) { // it would repeat the flag's value
		err = errors.New("bad flag syntax: write --NAME or --NAME=VALUE")
	}
	return fmt.Errorf("%w; see %s --help", err, c.CommandPath())
}

// unknownFlag repeats no more than a flag's name, since a secret may be joined to it, as in -pSECRET.
func unknownFlag(c *cobra.Command, unknown *pflag.NotExistError) error {
	var names []string
	c.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	typed := unknown.GetSpecifiedName()
	problem := "unknown flag: --" + typed
	if letters := unknown.GetSpecifiedShortnames(); letters != "" { // as in -backend
		problem = "unknown shorthand flag: -" + typed
		typed, _, _ = strings.Cut(letters, "=")
	} else if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(typed, name) }); i >= 0 {
		problem = "unknown flag that starts with --" + names[i]
	}
	if closest, ok := suggest.Closest(typed, names); ok {
		return fmt.Errorf("%s; did you mean --%s?", problem, closest)
	}
	return fmt.Errorf("%s; see %s --help", problem, c.CommandPath())
}

// completeStage offers the stages of the pipeline that the command line names.
func completeStage(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		if p, err := loadPlan(args[0]); err == nil {
			names = each(p.Stages, func(s *plan.Stage) string { return s.Name })
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeKernel offers the stock kernels, or the kernels of FILE after FILE:, or else leaves the shell to offer files.
func completeKernel(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	names := catalog.Names()
	if stem, _, ok := strings.Cut(typed, ".go:"); ok {
		source, _ := os.ReadFile(stem + ".go") // no source makes no kernels
		if file, err := lang.Load(stem+".go", source); err == nil {
			names = each(file.Kernels, func(k *lang.Kernel) string { return file.Path + ":" + k.Name })
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveDefault
}
