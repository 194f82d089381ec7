package durable

import (
	"context"
	"fmt"

	"github.com/ringbus/ringbus/internal/partition"
)

const (
	maxSkips      = 100 // between two snapshots, since every commit lists them
	maxCauseBytes = 200
)

// RecordCrash implements [stage.Journal]. An origin is skipped only once it has been alone in flight at two failures
// in a row, so one that an executor merely happened to hold when it was killed is not.
func (j *Journal) RecordCrash(ctx context.Context, held []partition.RecordID, stored bool, cause error) error {
	if len(held) == 0 {
		return nil
	}
	j.firstSuspect, j.lastSuspect = held[0].Seq, max(j.lastSuspect, held[len(held)-1].Seq)
	again := len(held) == 1 && held[0] == j.suspect
	if j.suspect = (partition.RecordID{}); len(held) == 1 {
		j.suspect = held[0]
	}
	if !again {
		return nil
	}
	if err := j.Flush(ctx); err != nil {
		return err
	}
	switch {
	case stored:
		return fmt.Errorf("the executor fails on message %d of the log, whose results are stored already, so it cannot be skipped; run the code and backend that made them: %w", j.suspect.Seq, cause)
	case len(j.latest().Skipped) >= maxSkips:
		return fmt.Errorf("%d inputs in a row have each killed the executor; mend the kernel, and run with --accept-replay: %w", maxSkips, cause)
	}
	j.log.Error("skipping an input that kills the executor; it becomes a dead letter", "seq", j.suspect.Seq, "origin", j.suspect.Index)
	skip := partition.Skip{RecordID: j.suspect, Cause: fmt.Sprintf("%.*s", maxCauseBytes, cause.Error())}
	return j.amend(ctx, func(next *Commit) { next.Skipped = append(next.Skipped[:len(next.Skipped):len(next.Skipped)], skip) })
}
