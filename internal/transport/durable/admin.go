package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Admin reads what a pipeline has stored, and rewrites the state of stopped stages. It needs no plan and no running worker.
type Admin struct {
	reader      *logReader
	writer      *batchWriter
	provisioner *provisioner
	snapshots   *snapshot.Store
}

// Attach opens what a pipeline has stored, and changes nothing.
func Attach(ctx context.Context, conn *bus.Conn, pipeline string) (*Admin, error) {
	r, err := newLogReader(conn, pipeline, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	a := &Admin{reader: r, provisioner: &provisioner{api: r.api, reader: r}}
	a.writer = &batchWriter{conn: conn, api: r.api, reader: r, makeRoom: func(context.Context, time.Duration) error { return noRoomForResults(r.stream, 0) }}
	ctx, release := r.cancelOnDenial(ctx)
	defer release()
	if _, err = r.api.Stream(ctx, r.stream); err == nil {
		a.snapshots, err = snapshot.Open(ctx, conn, names.SnapshotBucket(pipeline), nil)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || jsapi.Transient(err) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("pipeline %s has %w on this server: %w", pipeline, ErrNothingStored, err)
	}
	return a, cmp.Or(context.Cause(ctx), err)
}

// Status is one partition's latest commit.
type Status struct {
	Partition
	Progress
	Commit Commit
}

// Progress is how far a partition has got in the log, as `worker ctl status` shows it.
type Progress struct {
	Position uint64 `json:"position"` // of the last entry whose results are all stored
	Lag      uint64 `json:"lag"`      // the inputs and frames above that; where partitions share a subject, those of the others' keys too
	Snapshot uint64 `json:"snapshot"` // the position that a replay would start from
}

// Partitions returns every partition's status, ordered by stage name and index.
func (a *Admin) Partitions(ctx context.Context) ([]Status, error) { return a.statuses(ctx, true) }

// Commits is Partitions without Lag, which takes a consumer to count.
func (a *Admin) Commits(ctx context.Context) ([]Status, error) { return a.statuses(ctx, false) }

func (a *Admin) statuses(ctx context.Context, withLag bool) (all []Status, _ error) {
	ctx, release := a.reader.cancelOnDenial(ctx)
	defer release()
	m, err := a.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	commits, err := a.listedCommits(ctx, m)
	if err != nil {
		return nil, err
	}
	for _, c := range commits {
		status := Status{Partition: c.Partition, Progress: Progress{Position: c.Position.Seq, Snapshot: c.Base}, Commit: c.Commit}
		if withLag {
			if status.Lag, err = a.reader.count(ctx, m.Stages[c.Stage].readBy(a.reader.pipeline, c.Partition, c.Partitions), c.Position.Seq); err != nil {
				return nil, err
			}
		}
		all = append(all, status)
	}
	return all, nil
}

// listedCommits returns the commits of every stage in a manifest, ordered by stage name and index.
func (a *Admin) listedCommits(ctx context.Context, m manifest) (all []storedCommit, _ error) {
	for _, stage := range slices.Sorted(maps.Keys(m.Stages)) {
		commits, err := a.reader.requireCommits(ctx, stage)
		if err != nil {
			return nil, err
		}
		all = append(all, commits...)
	}
	return all, nil
}

// State returns a partition's latest snapshot, which is as of the commit's Base. It has no kernels if there is none.
func (a *Admin) State(ctx context.Context, p Partition) (*snapshot.Snapshot, Commit, error) {
	ctx, release := a.reader.cancelOnDenial(ctx)
	defer release()
	for tried := uint64(0); ; {
		c, err := a.reader.commit(ctx, p, false)
		if err != nil {
			return nil, Commit{}, err
		}
		if c.missing() {
			return nil, Commit{}, fmt.Errorf("pipeline %s has stored nothing for %s", a.reader.pipeline, p)
		}
		snap, err := a.snapshots.Load(ctx, c.Snapshot)
		if !errors.Is(err, snapshot.ErrMissing) || c.seq == tried { // its owner may have just replaced it
			return snap, c.Commit, err
		}
		tried = c.seq
	}
}
