package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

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
		found, err := readKey(ctx, t, request)
		if err != nil {
			return err
		}
		return printResult(c.out, found.withLive(), func(w io.Writer) {
			fmt.Fprintf(w, "%s\n", found.line)
			fmt.Fprintln(c.out.stderr, found.note)
		})
	})
	return command
}

// keyState is a key's line, as an export has it, and a sentence that says where it is from.
type keyState struct {
	line json.RawMessage
	note string
	live bool
}

// withLive returns the line with one more member, since a script does not read the note.
func (s keyState) withLive() json.RawMessage {
	return fmt.Appendf(nil, `%s,"live":%t}`, s.line[:len(s.line)-1], s.live)
}

// readKey returns a key's live state or else its stored one.
func readKey(ctx context.Context, t *target, request control.Request) (keyState, error) {
	t.conn.Optional(func(subject string) bool {
		return subject == names.Control(t.name, string(control.VerbState)) || strings.HasPrefix(subject, names.InspectPrefix(t.name))
	})
	live, noLive := control.ReadState(ctx, t.conn, t.name, request)
	_, unanswered := errors.AsType[control.UnansweredError](noLive)
	switch {
	case noLive == nil:
		return liveKey(live, request)
	case !unanswered && !errors.Is(noLive, control.ErrNoLiveState) && !errors.Is(noLive, nats.ErrPermissionViolation):
		return keyState{}, noLive
	}
	var line json.RawMessage
	var source admin.SnapshotInfo
	stored, err := admin.Open(ctx, t.conn, t.name)
	if err == nil {
		line, source, err = stored.Key(ctx, request.Kernel, request.Key)
	}
	switch {
	case source.Durable() || errors.Is(noLive, control.ErrNoLiveState) && !errors.Is(err, admin.ErrNotStored):
		return keyState{line: line, note: describeSource(source)}, err
	case unanswered && source.Stage != "" && !source.Stopped: // what it saved before this run is not its state
		if live.Stage == "" {
			noLive = fmt.Errorf("%s/%d has the key, but %w", source.Stage, source.Partition, noLive)
		}
		return keyState{}, fmt.Errorf("%w; try again, or see the state of its last clean stop with worker ctl export", noLive)
	case err != nil:
		return keyState{}, fmt.Errorf("%w, and %w", noLive, err)
	}
	return keyState{line: line, note: fmt.Sprintf("%s It is not live, since %v.", describeSource(source), noLive)}, nil
}

func liveKey(live control.KeyState, request control.Request) (keyState, error) {
	source := admin.SnapshotInfo{
		Stage: live.Stage, Partition: live.Partition, AsOf: uint64(live.ReadAt.UnixMicro()), SavedAt: live.ReadAt, Held: live.Held, Time: live.Time,
	}
	line, err := admin.LiveKey(live.Snapshot, request.Kernel, request.Key, source)
	note := fmt.Sprintf("The state of %s/%d is live: it is %s on %s.%s", live.Stage, live.Partition, live.Mode, live.Owner, describeSorting(source))
	return keyState{line: line, note: note, live: true}, err
}
