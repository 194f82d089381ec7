package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// store is where a pipeline's state lies: in a durable pipeline's log, or in what a core pipeline has saved.
type store interface {
	// list describes the latest snapshot of every partition, ordered by stage name and index.
	list(ctx context.Context) ([]SnapshotInfo, error)
	// read returns the latest snapshot of a partition that list has described.
	read(ctx context.Context, p SnapshotInfo) (*snapshot.Snapshot, SnapshotInfo, error)
	// Rewrite replaces the state of some stopped stages, all or none. See [durable.Admin.Rewrite].
	Rewrite(ctx context.Context, stages []*plan.Stage, change saved.Change) error
}

// SnapshotInfo says which snapshot some state was read from.
type SnapshotInfo struct {
	Stage     string    `json:"stage"`
	Partition int       `json:"partition"`
	AsOf      uint64    `json:"as_of"`             // the position in the log or, for a core pipeline, SavedAt in Unix microseconds
	SavedAt   time.Time `json:"saved_at,omitzero"` // of a core pipeline's last clean stop
	Stopped   bool      `json:"stopped"`           // cleanly, so no input has changed the state since
	Backlog   bool      `json:"backlog,omitempty"` // input that the state does not reflect was saved with it
	Held      int       `json:"held,omitempty"`    // the records in the snapshot that wait for their time, and that the state does not reflect
	Time      time.Time `json:"time,omitzero"`     // the partition's event time, if it has one

	durable    bool
	partitions int      // how many the stage has
	committed  uint64   // a durable partition's position, which a later snapshot will cover
	kernels    []string // a core stage's kernels with state, which a snapshot with no keys does not name
}

// Durable reports whether the snapshot is a durable pipeline's.
func (s SnapshotInfo) Durable() bool { return s.durable }

// Age says how old the state is, in words that follow "as of".
func (s SnapshotInfo) Age() string {
	switch {
	case s.durable:
		return fmt.Sprintf("log position %d", s.AsOf)
	case s.SavedAt.IsZero():
		return "its first start, since nothing is saved before a clean stop"
	}
	return fmt.Sprintf("%s, %s ago", s.SavedAt.Format(time.RFC3339), time.Since(s.SavedAt).Round(time.Second))
}

// attach finds the store of the mode in which a pipeline last ran. If it has never run, that is an empty core store if orEmpty is set.
func attach(ctx context.Context, conn *bus.Conn, pipeline string, orEmpty bool) (store, error) {
	core, err := saved.Attach(ctx, conn, pipeline)
	switch {
	case err == nil && (core.Exists() || orEmpty):
		return &coreStore{Admin: core, conn: conn, pipeline: pipeline}, nil
	case errors.Is(err, saved.ErrUnavailable):
		return nil, fmt.Errorf("%w for pipeline %s: %w", ErrNotStored, pipeline, err)
	case err != nil && !errors.Is(err, saved.ErrDurable):
		return nil, err
	}
	log, err := durable.Attach(ctx, conn, pipeline)
	if errors.Is(err, durable.ErrNothingStored) {
		return nil, fmt.Errorf("%w for pipeline %s on this server, so it has no state or has never run here", ErrNotStored, pipeline)
	}
	return &durableStore{Admin: log, waitUntil: time.Now().Add(snapshotTimeout)}, err
}

// A read waits up to snapshotTimeout for running partitions to snapshot what they had committed when Open was called.
const snapshotTimeout, snapshotPoll = 5 * time.Second, 200 * time.Millisecond

type durableStore struct {
	*durable.Admin
	waitUntil time.Time // until when a snapshot is waited for
}

func commitInfo(p durable.Partition, c durable.Commit) SnapshotInfo {
	return SnapshotInfo{Stage: p.Stage, Partition: p.Index, AsOf: c.Base, Stopped: c.Stopped, durable: true, partitions: c.Partitions, committed: c.Position.Seq}
}

func (s *durableStore) list(ctx context.Context) (all []SnapshotInfo, _ error) {
	commits, err := s.Commits(ctx)
	for _, c := range commits {
		all = append(all, commitInfo(c.Partition, c.Commit))
	}
	return all, err
}

// read first waits for a snapshot that covers what p had committed.
func (s *durableStore) read(ctx context.Context, p SnapshotInfo) (*snapshot.Snapshot, SnapshotInfo, error) {
	partition := durable.Partition{Stage: p.Stage, Index: p.Partition}
	for base := p.AsOf; base < p.committed && time.Now().Before(s.waitUntil); {
		if err := jsapi.Sleep(ctx, snapshotPoll); err != nil {
			return nil, p, err
		}
		latest, err := s.Commits(ctx)
		if err != nil {
			return nil, p, err
		}
		if i := slices.IndexFunc(latest, func(l durable.Status) bool { return l.Partition == partition }); i >= 0 {
			base = latest[i].Commit.Base
		}
	}
	snap, commit, err := s.State(ctx, partition)
	return snap, commitInfo(partition, commit), err
}

type coreStore struct {
	*saved.Admin
	conn     *bus.Conn
	pipeline string
	stopped  bool // no worker ran when that was checked
}

func savedInfo(s saved.Status) SnapshotInfo {
	info := SnapshotInfo{Stage: s.Stage, Partition: s.Index, SavedAt: s.SavedAt, Stopped: !s.Running, Backlog: s.Backlog, partitions: s.Partitions, kernels: s.Kernels}
	if !s.SavedAt.IsZero() {
		info.AsOf = uint64(s.SavedAt.UnixMicro())
	}
	return info
}

func (s *coreStore) list(context.Context) (all []SnapshotInfo, _ error) {
	partitions, err := s.Partitions()
	for _, p := range partitions {
		all = append(all, savedInfo(p))
	}
	return all, err
}

func (s *coreStore) read(ctx context.Context, p SnapshotInfo) (*snapshot.Snapshot, SnapshotInfo, error) {
	snap, status, err := s.State(ctx, p.Stage, p.Partition)
	return snap, savedInfo(status), err
}

func (s *coreStore) Rewrite(ctx context.Context, stages []*plan.Stage, change saved.Change) error {
	if err := s.checkStopped(ctx); err != nil {
		return err
	}
	return s.Admin.Rewrite(ctx, stages, change)
}

// checkStopped refuses while a worker runs, since that would save its own state over any change.
func (s *coreStore) checkStopped(ctx context.Context) error {
	if s.stopped {
		return nil
	}
	worker, err := lease.Running(ctx, s.conn, s.pipeline)
	if worker != "" {
		return fmt.Errorf("pipeline %s is running on %s; stop all its workers with SIGTERM, standbys too, and try again", s.pipeline, worker)
	}
	s.stopped = err == nil
	return err
}

// Discard makes a stopped core pipeline start afresh. It reports whether anything was saved, and how many records were held.
func Discard(ctx context.Context, conn *bus.Conn, pipeline string) (changed bool, heldRecords int, _ error) {
	core, err := saved.Attach(ctx, conn, pipeline)
	if errors.Is(err, saved.ErrDurable) {
		return false, 0, fmt.Errorf("%w, so its log may hold inputs and results too. To start afresh, delete both the stream and the object store %s", err, names.Stream(pipeline))
	} else if err != nil {
		return false, 0, err
	}
	if err := (&coreStore{conn: conn, pipeline: pipeline}).checkStopped(ctx); err != nil || !core.Exists() {
		return false, 0, err
	}
	partitions, _ := core.Partitions() // a corrupt record lists none, and is discarded too
	for _, p := range partitions {
		heldRecords += p.Held
	}
	return true, heldRecords, core.Discard(ctx)
}
