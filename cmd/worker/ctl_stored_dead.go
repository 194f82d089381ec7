package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/state/admin"
)

// shownBytes is how much of a payload a list for people shows.
const shownBytes = 200

// deadList counts all the letters that were selected, and holds the latest.
type deadList struct {
	Pipeline string             `json:"pipeline"`
	Total    int                `json:"total"`
	Codes    map[string]int     `json:"codes"`
	Missed   int                `json:"missed,omitempty"`
	Letters  []admin.DeadLetter `json:"letters"`

	limit int
}

func deadCommand(c *ctl) *cobra.Command {
	var selection admin.Selection
	var follow bool
	list := &deadList{Codes: map[string]int{}, Letters: []admin.DeadLetter{}}
	command := &cobra.Command{
		Use: "dead [SEQUENCE...]", Short: "List a pipeline's dead letters, or send them in again",
		Example: "  worker ctl dead --pipeline plant --code too_many_keys\n  worker ctl dead resend --pipeline plant.yaml --code too_many_keys",
		Args:    sequences(&selection), ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.PersistentFlags().StringSliceVar(&selection.Codes, "code", nil, "only those with this `CODE` (repeatable)")
	command.Flags().IntVar(&list.limit, "limit", 100, "show the latest `N`; with --follow, end after that many, if it is given")
	command.Flags().BoolVar(&follow, "follow", false, "show them as they are published, also on core NATS")
	command.RunE = c.byName(func(ctx context.Context, t *target, _ []string) error {
		switch list.Pipeline = t.name; {
		case list.limit < 1:
			return errors.New("--limit must be at least 1")
		case follow && selection.Sequences != nil:
			return errors.New("only stored letters have a sequence; leave out either those or --follow")
		case follow:
			return list.follow(ctx, c.out, t, selection, command.Flags().Changed("limit"))
		}
		err := admin.ListDeadLetters(ctx, t.conn, t.name, selection, list.add)
		if errors.Is(err, admin.ErrNotStored) {
			return fmt.Errorf("%w; --follow shows dead letters as they are published", err)
		} else if err != nil {
			return err
		}
		return printResult(c.out, list, func(w io.Writer) {
			for _, l := range list.Letters {
				printLetter(w, l)
			}
			list.printTotal(w, len(list.Letters))
		})
	})
	command.AddCommand(resendCommand(c, &selection))
	return command
}

func sequences(selection *admin.Selection) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			sequence, err := strconv.ParseUint(arg, 10, 64)
			if err != nil {
				return fmt.Errorf("%q is not the sequence of a dead letter; write worker ctl dead [resend] [SEQUENCE...]", arg)
			}
			selection.Sequences = append(selection.Sequences, sequence)
		}
		return nil
	}
}

func (d *deadList) add(l admin.DeadLetter) {
	d.Total++
	d.Codes[l.Code]++
	if d.Letters = append(d.Letters, l); len(d.Letters) > d.limit {
		d.Letters = d.Letters[1:]
	}
}

func (d *deadList) follow(ctx context.Context, out *output, t *target, selection admin.Selection, bounded bool) (err error) {
	listening := func() { fmt.Fprintf(out.stderr, "Following the dead letters of pipeline %s.\n", t.name) }
	d.Missed, err = admin.FollowDeadLetters(ctx, t.conn, t.name, selection, listening, func(l admin.DeadLetter) bool {
		d.add(l)
		printLetter(out.progress(), l)
		return !bounded || d.Total < d.limit
	})
	if err != nil {
		return err
	}
	return printResult(out, d, func(w io.Writer) { d.printTotal(w, d.Total) })
}

func (d *deadList) printTotal(w io.Writer, shown int) {
	text := counted(d.Total, "dead letter")
	if d.Total > 0 {
		text += ": " + strings.Join(each(slices.Sorted(maps.Keys(d.Codes)), func(code string) string {
			return fmt.Sprintf("%d %s", d.Codes[code], printable(code))
		}), ", ")
	}
	if shown < d.Total {
		text += fmt.Sprintf("; these are the latest %d, and --limit shows more", shown)
	}
	if d.Missed > 0 {
		text += fmt.Sprintf("; %d more came too fast to be shown", d.Missed)
	}
	fmt.Fprintln(w, text)
}

func printLetter(w io.Writer, l admin.DeadLetter) {
	head := l.Time.Format(time.RFC3339) + "  " + printable(l.Subject)
	if l.Sequence != 0 {
		head = fmt.Sprintf("%d  %s", l.Sequence, head)
	}
	if l.Resent {
		head += "  (sent in again)"
	}
	payload := l.Payload + string(l.Binary)
	shown := printable(payload[:min(len(payload), shownBytes)])
	if len(payload) > shownBytes {
		shown += fmt.Sprintf("... (%d bytes; --json shows them all)", len(payload))
	}
	fmt.Fprintf(w, "%s\n  %s\n  %s\n", head, printable(l.Code+": "+l.Cause), shown)
}

// printable quotes a text that could hold a terminal's escape codes.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r == unicode.ReplacementChar || !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func resendCommand(c *ctl, selection *admin.Selection) *cobra.Command {
	var opts admin.ResendOptions
	command := &cobra.Command{
		Use: "resend [SEQUENCE...]", Short: "Send stored dead letters in again, once each",
		Long: "Publishes dead letters on the subjects that they came on: all of them, unless sequences or --code pick some.\n" +
			"It is safe to repeat, also after it was killed. It fails if a letter cannot be sent,\n" +
			"or a kernel may have handled it already, and says why.",
		Args: sequences(selection), ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.Flags().BoolVar(&opts.Again, "again", false, "send also those that were sent before")
	command.Flags().StringSliceVar(&opts.Rerun, "rerun", nil, "let this `KERNEL` handle a record a second time (repeatable)")
	command.RunE = c.byFile(func(ctx context.Context, t *target, _ []string) error {
		resent, err := admin.Resend(ctx, t.conn, t.plan, *selection, opts)
		if err != nil {
			return err
		}
		result := struct {
			OK bool `json:"ok"`
			admin.Resent
		}{len(resent.Skipped) == 0, resent}
		return printOutcome(c.out, result.OK, result, func(w io.Writer) {
			fmt.Fprintf(w, "Sent %s in again; %d had been sent before.\n", counted(resent.Sent, "dead letter"), resent.SentBefore)
			for _, s := range resent.Skipped {
				named := strings.Join(each(s.Sequences, func(n uint64) string { return strconv.FormatUint(n, 10) }), ", ")
				if more := s.Letters - len(s.Sequences); more > 0 {
					named += fmt.Sprintf(" and %d more", more)
				}
				fmt.Fprintf(c.out.stderr, "worker: did not send %s: %s\n", named, s.Reason)
			}
		})
	})
	return command
}
