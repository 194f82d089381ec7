package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/worker/control"
)

func stateCommand(c *ctl) *cobra.Command {
	var request control.Request
	command := &cobra.Command{
		Use: "state KERNEL KEY", Short: "Show the state of one key", Args: arguments(2, 2), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Asks a running core pipeline for the key's live state. For a durable or a stopped one, it reads the stored state.",
	}
	secondsFlag(command, &request.Timeout, "timeout", control.DefaultTimeout, "give a core partition this `DURATION` to finish its records in flight")
	command.RunE = c.byName(func(ctx context.Context, t *target, args []string) error {
		request.Kernel, request.Key = args[0], []byte(args[1])
		line, note, err := readKey(ctx, t, request)
		if err != nil {
			return err
		}
		return printResult(c.out, line, func(w io.Writer) {
			fmt.Fprintf(w, "%s\n", line)
			fmt.Fprintln(c.out.stderr, note)
		})
	})
	return command
}

// readKey returns a key's live state or else its stored one, and a sentence that says which.
func readKey(ctx context.Context, t *target, request control.Request) (line json.RawMessage, note string, _ error) {
	t.conn.Optional(func(subject string) bool { return subject == names.Control(t.name, string(control.VerbState)) })
	live, noLive := control.ReadState(ctx, t.conn, t.name, request)
	_, unanswered := errors.AsType[control.UnansweredError](noLive)
	switch {
	case noLive == nil:
		return liveKey(live, request)
	case !unanswered && !errors.Is(noLive, control.ErrNoLiveState) && !errors.Is(noLive, nats.ErrPermissionViolation):
		return nil, "", noLive
	}
	var source admin.SnapshotInfo
	stored, err := admin.Open(ctx, t.conn, t.name)
	if err == nil {
		line, source, err = stored.Key(ctx, request.Kernel, request.Key)
	}
	switch {
	case source.Durable() || errors.Is(noLive, control.ErrNoLiveState) && !errors.Is(err, admin.ErrNotStored):
		return line, describeSource(source), err
	case unanswered && source.Stage != "" && !source.Stopped: // what it saved before this run is not its state
		if live.Stage == "" {
			noLive = fmt.Errorf("%s/%d has the key, but %w", source.Stage, source.Partition, noLive)
		}
		return nil, "", fmt.Errorf("%w; try again, or see the state of its last clean stop with worker ctl export", noLive)
	case err != nil:
		return nil, "", fmt.Errorf("%w, and %w", noLive, err)
	}
	return line, fmt.Sprintf("%s It is not live, since %v.", describeSource(source), noLive), nil
}

func liveKey(live control.KeyState, request control.Request) (line json.RawMessage, note string, _ error) {
	source := admin.SnapshotInfo{
		Stage: live.Stage, Partition: live.Partition, AsOf: uint64(live.ReadAt.UnixMicro()), SavedAt: live.ReadAt, Held: live.Held, Time: live.Time,
	}
	line, err := admin.LiveKey(live.Snapshot, request.Kernel, request.Key, source)
	return line, fmt.Sprintf("The state of %s/%d is live: it is %s on %s.%s", live.Stage, live.Partition, live.Mode, live.Owner, describeSorting(source)), err
}
