package durable

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Check returns the refusal that [Open] would give, and changes nothing. Another version may be running.
//
// Each of its running partitions is taken to stop cleanly where its last commit is. Their state and held records are left to the caller,
// and what depends on where they will stop is left to a second call, once they have.
func Check(ctx context.Context, opts Options, running func(stage string, index int) bool) error {
	opts.Log = slog.New(slog.DiscardHandler)
	reader, err := newLogReader(opts.Bus, opts.Plan.Name, opts.Plan.Storage.Results, opts.Log)
	if err != nil {
		return err
	}
	unguarded := ctx
	ctx, release := reader.cancelOnDenial(ctx)
	defer release()
	m, err := reader.manifest(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && len(m.Stages) == 0 { // no partition has opened it yet
		return nil
	} else if err != nil {
		return err
	}
	info, err := reader.describe(ctx)
	if err != nil {
		return err
	}
	snapshots, err := snapshot.Open(ctx, opts.Bus, names.SnapshotBucket(opts.Plan.Name), reader.api.warnings)
	if err != nil {
		return err
	}
	losses := &lossDetector{api: reader.api, reader: reader, streamID: idOf(info)}
	u := &upgrader{
		Options: opts, reader: reader, snapshots: snapshots, opened: info, running: running,
		namer:   &lossNamer{Options: opts, reader: reader, losses: losses, snapshots: snapshots},
		replays: &replayChecker{Options: opts, reader: reader, snapshots: snapshots, routing: newRouting(opts.Plan, m)},
	}
	// A partition commits an input that has no result only with its next snapshot.
	for began := time.Now(); ; {
		changes, err := u.decide(ctx)
		lags := errors.Is(err, ErrSuperseded) || slices.ContainsFunc(changes, func(c *stageChange) bool { return c.unread && c.running })
		if err == nil {
			return u.checkSubjects(unguarded)
		}
		if !lags || time.Since(began) > maxSnapshotPeriod+time.Second || jsapi.Sleep(ctx, jsapi.RetryDelay) != nil {
			return err
		}
	}
}

// assumeStopped gives the commits of running partitions the form that a clean stop would, less their snapshots.
func (u *upgrader) assumeStopped(change *stageChange) {
	for i := range change.commits {
		if c := &change.commits[i]; u.running != nil && u.running(c.Stage, c.Index) {
			c.restartAt(c.Position.Seq)
			c.Snapshot, change.running = nil, true
		}
	}
}

// checkSubjects refuses a subject that the log is to gain, and that another stream has. Without the permission to ask, it finds none.
func (u *upgrader) checkSubjects(ctx context.Context) error {
	listsStreams := func(subject string) bool { return subject == u.Bus.JetStreamSubject("STREAM.NAMES") }
	u.Bus.Optional(listsStreams)
	ctx, release := u.Bus.Guard(ctx, listsStreams)
	defer release()
	for _, subject := range slices.Concat(newRouting(u.Plan, manifest{}).inputSubjects(), u.Plan.Storage.Results) {
		if plan.MatchesAny(u.opened.Config.Subjects, subject) {
			continue
		}
		if name := u.reader.otherStreamOn(ctx, subject); name != "" {
			return fmt.Errorf("cannot change stream %s: %w", u.reader.stream, overlapError(name, subject))
		}
	}
	return nil
}

// KeepInput has the next drain read no further, so that a pause holds for the partition's next owner.
func (j *Journal) KeepInput() { j.entries.limit.Store(j.entries.delivered.Load()) }
