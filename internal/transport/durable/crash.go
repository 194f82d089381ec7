package durable

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ringbus/ringbus/internal/transport"
)

const (
	maxSkips      = 100 // between two snapshots, since every commit lists them
	maxCauseBytes = 200
)

// crashTracker finds the record that crashes a partition's executor, and commits that it is skipped.
type crashTracker struct {
	commits *committer
	log     *slog.Logger

	suspect                   transport.RecordID // alone in flight at the last crash
	firstSuspect, lastSuspect uint64             // the entries that a replay sends one record at a time
}

// record notes which records an executor held when it failed, and whether results of the first are stored.
// A record is skipped only once it has been alone in flight at two crashes in a row, so one that an executor
// merely happened to hold when it was killed is not. An error ends the run.
func (t *crashTracker) record(ctx context.Context, held []transport.RecordID, stored bool, cause error) error {
	if len(held) == 0 {
		return nil
	}
	t.firstSuspect, t.lastSuspect = held[0].Seq, max(t.lastSuspect, held[len(held)-1].Seq)
	again := len(held) == 1 && held[0] == t.suspect
	if t.suspect = (transport.RecordID{}); len(held) == 1 {
		t.suspect = held[0]
	}
	if !again {
		return nil
	}
	if err := t.commits.flush(ctx); err != nil {
		return err
	}
	switch {
	case stored:
		return fmt.Errorf("the executor fails on message %d of the log, whose results are stored already, so it cannot be skipped; run the code and backend that made them: %w", t.suspect.Seq, cause)
	case len(t.commits.latest().Skipped) >= maxSkips:
		return fmt.Errorf("%d inputs in a row have each killed the executor; mend the kernel, and run with --accept-replay: %w", maxSkips, cause)
	}
	t.log.Error("skipping an input that kills the executor; it becomes a dead letter", "seq", t.suspect.Seq, "origin", t.suspect.Index)
	skip := transport.Skip{RecordID: t.suspect, Cause: fmt.Sprintf("%.*s", maxCauseBytes, cause.Error())}
	return t.commits.amend(ctx, func(next *Commit) { next.Skipped = append(slices.Clip(next.Skipped), skip) })
}
