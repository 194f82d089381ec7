package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// tapBatches is how many batches of lines may wait to be printed. Each worker sends one at a time.
const tapBatches = 64

func tapCommand(c *ctl) *cobra.Command {
	var key string
	var limit int
	command := &cobra.Command{
		Use: "tap TOPIC", Short: "Show a topic's records as they pass, private topics too",
		Long: "Prints a line of JSON for each record of a topic, from all the workers, until it is interrupted.\n" +
			"The pipeline never waits for it: records that come too fast are left out, and counted on standard error.",
		Example: "  worker ctl tap features --key card42\n  worker ctl tap readings --limit 10 | jq .payload",
		Args:    arguments(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.Flags().StringVar(&key, "key", "", "only the records of this `KEY`")
	command.Flags().IntVar(&limit, "limit", 0, "end after `N` records")
	command.PreRunE = func(*cobra.Command, []string) error {
		switch c.nameIsEnough = true; {
		case len(key) > ring.MaxKey:
			return fmt.Errorf("--key has %d bytes, but no key has more than %d", len(key), ring.MaxKey)
		case command.Flags().Changed("limit") && limit < 1:
			return errors.New("--limit must be at least 1")
		}
		return nil
	}
	command.RunE = c.byName(func(ctx context.Context, t *target, args []string) error {
		client := &control.TapClient{
			Conn: t.conn, Pipeline: t.name, Topic: args[0],
			Ready: func() { fmt.Fprintf(c.out.stderr, "Tapping topic %s of pipeline %s.\n", args[0], t.name) },
			Warn:  func(message string) { fmt.Fprintln(c.out.stderr, "worker:", message) },
		}
		if command.Flags().Changed("key") {
			client.Key = new([]byte(key))
		}
		return printTap(ctx, c.out, client, limit)
	})
	return command
}

// printTap prints on a goroutine of its own, so that the tap lasts, and counts what it drops, while standard output is blocked.
func printTap(ctx context.Context, out *output, client *control.TapClient, limit int) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	batches, printed := make(chan []byte, tapBatches), make(chan error)
	var shown int
	go func() {
		var err error
		for batch := range batches {
			if err == nil {
				shown, err = printLines(out.stdout, batch, shown, limit)
			}
			if err != nil || shown == limit {
				stop()
			}
		}
		printed <- err
	}()
	client.Lines = batches
	dropped, err := client.Run(ctx)
	close(batches)
	if err = cmp.Or(<-printed, err); err != nil {
		return err
	}
	summary := "Showed " + counted(shown, "record")
	if dropped > 0 && shown != limit {
		summary += fmt.Sprintf(", and dropped %d", dropped)
	}
	fmt.Fprintln(out.stderr, summary+".")
	return nil
}

// printLines prints a batch's lines until a count has reached its limit, and returns the count. A limit of 0 is none.
func printLines(w io.Writer, batch []byte, count, limit int) (int, error) {
	end := 0
	for line := range bytes.Lines(batch) {
		if limit == 0 || count < limit {
			end, count = end+len(line), count+1
		}
	}
	_, err := w.Write(batch[:end])
	return count, err
}
