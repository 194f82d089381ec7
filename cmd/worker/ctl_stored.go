package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/worker"
)

func describeSource(s admin.SnapshotInfo) string {
	since := "where it stopped"
	if !s.SavedAt.IsZero() {
		since = "when it stopped"
	}
	if s.Backlog {
		since += ", with input left that the next worker handles, and that is not exported"
	}
	if !s.Stopped {
		since = "and later inputs may have changed it: it is running, or was not stopped cleanly"
	}
	return fmt.Sprintf("The state of %s/%d is as of %s, %s.%s", s.Stage, s.Partition, s.Age(), since, describeSorting(s))
}

func describeSorting(s admin.SnapshotInfo) (text string) {
	if !s.Time.IsZero() {
		text += fmt.Sprintf(" Its event time is %s.", s.Time.Format(time.RFC3339Nano))
	}
	if s.Held > 0 {
		text += fmt.Sprintf(" It holds %s for sorting, which no kernel has seen.", counted(s.Held, "record"))
	}
	return text
}

func exportCommand(c *ctl) *cobra.Command {
	var kernels []string
	command := &cobra.Command{
		Use: "export [FILE]", Short: "Write the stored state as JSON Lines", Args: arguments(0, 1),
		Long: "Writes one line for each key, to a new file or to standard output.\nIt reads by the layout that is stored, so it works whatever the code now says.",
	}
	command.Flags().StringSliceVar(&kernels, "kernel", nil, "only the kernel of this `NAME` (repeatable)")
	command.RunE = c.byName(func(ctx context.Context, t *target, args []string) error {
		toFile := len(args) > 0 && args[0] != "-"
		if c.out.json && !toFile {
			return errors.New("--json prints one value, so the lines need a file; write worker ctl export FILE")
		}
		stored, err := admin.Open(ctx, t.conn, t.name)
		if err != nil {
			return err
		}
		var done admin.Exported
		export := func(w io.Writer) (err error) { done, err = stored.Export(ctx, w, kernels); return err }
		if toFile {
			err = createAtomically(args[0], export)
		} else {
			err = export(c.out.stdout)
		}
		if err != nil {
			return err
		}
		return printResult(c.out, done, func(io.Writer) { printExported(c.out.stderr, done) })
	})
	return command
}

func printExported(w io.Writer, done admin.Exported) {
	keys := 0
	for _, n := range done.Keys {
		keys += n
	}
	fmt.Fprintf(w, "Exported %s of %s.\n", counted(keys, "key"), counted(len(done.Keys), "kernel"))
	held := 0
	for _, source := range done.Partitions {
		held += source.Held
	}
	if held > 0 {
		fmt.Fprintf(w, "Not exported: %s held for sorting. An import keeps those.\n", counted(held, "record"))
	}
	var oldest *admin.SnapshotInfo // of a core pipeline's stopped partitions
	for _, source := range done.Partitions {
		if !source.Stopped || source.Backlog {
			fmt.Fprintln(w, describeSource(source))
		} else if !source.SavedAt.IsZero() && (oldest == nil || source.SavedAt.Before(oldest.SavedAt)) {
			oldest = &source
		}
	}
	if oldest != nil {
		fmt.Fprintln(w, describeSource(*oldest))
	}
}

// createAtomically makes a new file that is never seen half written, since half an export would import as a whole one.
func createAtomically(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fmt.Errorf("%s exists already; name a new file, or none for standard output. The pipeline's file goes after --pipeline", path))
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _ = os.Remove(file.Name()) }() // gone already, unless something failed
	if err := cmp.Or(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func importCommand(c *ctl) *cobra.Command {
	var edit admin.Edit
	command := &cobra.Command{
		Use: "import [FILE]", Short: "Replace a stopped pipeline's state with a file's", Args: arguments(0, 1),
		Long: "Reads JSON Lines, as export writes them, by the layout of the pipeline's present code; - is standard input.\n" +
			"Each kernel that the file names gets exactly its keys. Nothing is changed unless all of it fits.",
	}
	command.Flags().StringSliceVar(&edit.Drop, "drop", nil, "discard the stored state of this `KERNEL` (repeatable)")
	command.Flags().BoolVar(&edit.AllowStale, "stale", false, "load the file although the pipeline has run since it was exported")
	addRewriteFlags(command, &edit)
	command.RunE = c.byFile(func(ctx context.Context, t *target, args []string) (err error) {
		if len(args) > 0 {
			if edit.File, err = readState(t, args[0]); err != nil {
				return err
			}
		}
		if len(edit.Drop) == 0 && (edit.File == nil || edit.File.Empty()) {
			return errors.New("there is nothing to import; name a file that has some keys or, to discard a kernel's state, write --drop KERNEL")
		}
		return rewriteState(ctx, c.out, t, edit)
	})
	return command
}

func readState(t *target, path string) (*admin.File, error) {
	if path == "-" {
		return admin.ReadFile(t.plan, "standard input", os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return admin.ReadFile(t.plan, path, file)
}

func partitionsCommand(c *ctl) *cobra.Command {
	var edit admin.Edit
	command := &cobra.Command{
		Use: "partitions", Short: "Move a stopped pipeline's state to the numbers of partitions in its file", Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: c.byFile(func(ctx context.Context, t *target, _ []string) error { return rewriteState(ctx, c.out, t, edit) }),
	}
	addRewriteFlags(command, &edit)
	return command
}

func addRewriteFlags(command *cobra.Command, edit *admin.Edit) {
	command.Flags().BoolVar(&edit.DropHeld, "drop-held", false, "discard a stage's held records if the pipeline's file cannot handle them")
	command.Flags().BoolVar(&edit.AllowUneven, "uneven", false, "move keys and held records although they stopped at different times")
	command.Flags().BoolVar(&edit.DryRun, "check", false, "check everything, and change nothing")
}

func discardCommand(c *ctl) *cobra.Command {
	return &cobra.Command{
		Use: "discard", Short: "Make a stopped core pipeline start afresh", Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Discards the state, the held records and the stream positions that the pipeline has saved.\nIts kernels then start empty, and it reads each stream from that topic's start.",
		RunE: c.byName(func(ctx context.Context, t *target, _ []string) error {
			changed, held, err := admin.Discard(ctx, t.conn, t.name)
			if err != nil {
				return err
			}
			result := struct {
				OK      bool `json:"ok"`
				Changed bool `json:"changed"`
				Held    int  `json:"held,omitempty"`
			}{true, changed, held}
			return printResult(c.out, result, func(w io.Writer) {
				if changed {
					fmt.Fprintf(w, "Discarded the saved state and stream positions of pipeline %s.\n", t.name)
				} else {
					fmt.Fprintf(w, "Pipeline %s has saved nothing on this server.\n", t.name)
				}
				if held > 0 {
					fmt.Fprintf(w, "That included %s held for sorting.\n", counted(held, "record"))
				}
			})
		}),
	}
}

func rewriteState(ctx context.Context, out *output, t *target, edit admin.Edit) error {
	stored, err := admin.OpenFor(ctx, t.conn, t.plan)
	if errors.Is(err, admin.ErrNotStored) && edit.File != nil && t.plan.Storage != nil {
		return fmt.Errorf("%w; start it once, stop it with SIGTERM, and import with --stale", err)
	} else if err != nil {
		return err
	}
	stages, err := stored.Rewrite(ctx, t.plan, edit)
	if err != nil {
		return err
	}
	result := struct {
		OK      bool              `json:"ok"`
		Changed bool              `json:"changed"`
		Stages  []admin.Rewritten `json:"stages"`
	}{true, len(stages) > 0 && !edit.DryRun, stages}
	return printResult(out, result, func(w io.Writer) {
		for _, s := range stages {
			printRewritten(w, s)
		}
		if slices.ContainsFunc(stages, func(s admin.Rewritten) bool { return s.Was != s.Now }) {
			printMappings(w, t.plan.Mappings())
		}
		if !result.Changed {
			fmt.Fprintln(w, "The state fits the pipeline's file. Nothing was changed.")
		}
	})
}

func printRewritten(w io.Writer, s admin.Rewritten) {
	fmt.Fprintf(w, "stage %s: %s, from %d\n", s.Stage, counted(s.Now, "partition"), s.Was)
	for _, k := range s.Kernels {
		fmt.Fprintf(w, "  %s: %s", k.Name, counted(k.Now, "key"))
		switch {
		case k.Imported:
			fmt.Fprintf(w, " imported, in place of %d", k.Was)
		case k.Now == k.Was:
			fmt.Fprint(w, " kept")
		default:
			fmt.Fprintf(w, " kept, of %d", k.Was)
		}
		if k.Expired > 0 {
			fmt.Fprintf(w, "; %d in the file had expired", k.Expired)
		}
		fmt.Fprintln(w)
	}
	if s.Held > 0 {
		fmt.Fprintf(w, "  held for sorting: %s kept\n", counted(s.Held, "record"))
	} else if s.HeldWas > 0 {
		fmt.Fprintf(w, "  held for sorting: %s discarded\n", counted(s.HeldWas, "record"))
	}
}

// withData lets a command serve the folder of a worker's embedded server, which has stopped with its worker.
func (c *ctl) withData(command *cobra.Command) {
	var folder string
	command.Flags().StringVar(&folder, "data", "", "work on the `DIR` of an embedded server that is not running")
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if folder == "" {
			return run(command, args)
		}
		server, token, err := c.serveData(folder)
		if err != nil {
			return err
		}
		defer server.Close()
		// No variable or context may lead elsewhere, or add credentials that are meant for another server.
		settings := map[string]string{"server": server.URL(), "token": token}
		for _, f := range c.server.table() {
			if err := command.Flags().Set(f.name, settings[f.name]); err != nil {
				return err
			}
		}
		c.server.settings.NoContext = true
		return run(command, args)
	}
	for _, sub := range command.Commands() {
		c.withData(sub)
	}
}

func (c *ctl) serveData(folder string) (_ *bus.Server, token string, _ error) {
	switch _, err := os.Stat(filepath.Join(folder, "jetstream")); {
	case c.server.namesServer():
		return nil, "", errDataWithServer
	case c.pipeline == "":
		return nil, "", errors.New("with --data no worker can name the pipeline; add --pipeline")
	case err != nil:
		return nil, "", fmt.Errorf("%s is not the --data folder of a worker: %w", folder, err)
	}
	opts := &bus.ServerOptions{Data: folder, Token: rand.Text()}
	if c.hasFile() {
		p, err := loadPlan(c.pipeline)
		if err != nil {
			return nil, "", err
		}
		opts.Mappings = worker.ServerMappings(p)
	}
	server, err := bus.Serve("127.0.0.1:0", opts)
	return server, opts.Token, err
}
