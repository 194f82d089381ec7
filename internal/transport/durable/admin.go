package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Admin reads what a pipeline has stored, and rewrites the state of stopped stages. It needs no plan and no running worker.
type Admin struct {
	reader      *logReader
	writer      *batchWriter
	provisioner *provisioner
	snapshots   snapshot.CheckpointStore
}

// Attach opens what a pipeline has stored, and changes nothing.
func Attach(ctx context.Context, conn *bus.Conn, pipeline string) (*Admin, error) {
	r, err := newLogReader(conn, pipeline, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	a := &Admin{reader: r, provisioner: &provisioner{api: r.api, reader: r}}
	a.writer = &batchWriter{conn: conn, api: r.api, reader: r, makeRoom: func(_ context.Context, refusal error, _ time.Duration) error {
		if provision.NoStorage(refusal) {
			return keepsRefusing(r.stream, refusal)
		}
		return noRoomForResults(r.stream, 0, maxAgeAdvice)
	}}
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

	LagUnknown bool `json:"lag_unknown,omitempty"` // more may wait in a user's stream, which only a worker counts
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
			status.LagUnknown = slices.ContainsFunc(m.Stages[c.Stage].Inputs, func(filter string) bool { return strings.HasPrefix(filter, names.ImportRoot(a.reader.pipeline)) })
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

// Rewrite replaces the state of some stages that were stopped cleanly, all or none: their commits are stored in one batch.
// A stage that has never run has no snapshots to give to change, and its first worker decides where in the log it starts.
func (a *Admin) Rewrite(ctx context.Context, stages []*plan.Stage, change saved.Change) error {
	ctx, release := a.reader.cancelOnDenial(ctx)
	defer release()
	fenced, err := a.fenceSenders(ctx, stages) // first, so that a frame which the next step misses breaks a guard
	if err != nil {
		return err
	}
	var rewritten []storedCommit
	for _, st := range stages {
		commits, err := a.rewriteStage(ctx, st, change)
		if err != nil {
			return err
		}
		rewritten = append(rewritten, commits...)
	}
	all := slices.Clone(rewritten)
	for _, sender := range fenced {
		if i := slices.IndexFunc(rewritten, func(c storedCommit) bool { return c.Partition == sender.Partition }); i >= 0 {
			all[i].seq = sender.seq // the earlier guard
		} else {
			all = append(all, sender)
		}
	}
	if len(all) > maxBatchMessages+1 {
		return fmt.Errorf("this changes %d partitions, and at most %d can change at once; import the kernels of fewer stages at a time", len(all), maxBatchMessages+1)
	}
	if err := a.writer.replaceCommits(ctx, all); errors.Is(err, ErrSuperseded) {
		return errStartedMeanwhile
	} else if err != nil {
		return err
	}
	for _, c := range rewritten {
		a.snapshots.Prune(ctx, c.snapshotID(), c.Snapshot)
	}
	for _, st := range stages {
		if err := a.addRoutes(ctx, st); err != nil {
			return err
		}
	}
	return nil
}

// rewriteStage stores a stage's new snapshots, and returns the commits that would put them into effect.
func (a *Admin) rewriteStage(ctx context.Context, st *plan.Stage, change saved.Change) ([]storedCommit, error) {
	m, err := a.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	commits, stoppedAt, err := a.stoppedStage(ctx, m, st)
	if err != nil {
		return nil, err
	}
	var old []*snapshot.Snapshot
	common := Commit{Partitions: st.Partitions, Stopped: true} // what all the new commits have in common
	for _, c := range commits {
		snap, err := a.snapshots.Load(ctx, c.Snapshot)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.Partition, err)
		}
		old, common.Shape = append(old, snap), c.Shape
		common.Epoch, common.Stamp, common.AcceptedLoss = max(common.Epoch, c.Epoch+1), max(common.Stamp, c.Stamp), max(common.AcceptedLoss, c.AcceptedLoss)
	}
	snaps, err := change(st, old)
	if err != nil {
		return nil, err
	}
	if len(old) > 0 {
		common.Readers = storedReaders(a.reader.pipeline, st, m.Stages[st.Name], &commits[0], old[0])
	}
	common.Readers = common.Readers.Rewritten(st, old, snaps)
	for index := len(commits); index < st.Partitions; index++ {
		c, err := a.reader.commit(ctx, Partition{st.Name, index}, false) // an added partition may once have been retired
		if err != nil {
			return nil, err
		}
		if len(old) == 0 && !c.missing() {
			return nil, errStartedMeanwhile
		}
		commits, common.Epoch = append(commits, storedCommit{Partition: c.Partition, seq: c.seq}), max(common.Epoch, c.Epoch+1)
	}
	for i := range commits {
		c, base := &commits[i], max(commits[i].Base, stoppedAt)
		c.Commit = common
		if c.restartAt(base); i >= st.Partitions {
			c.Retired = true
		} else if c.Snapshot, err = saveSnapshot(ctx, a.snapshots, a.reader.pipeline, c, snaps[i]); err != nil {
			return nil, err
		}
	}
	return commits, nil
}

var errStartedMeanwhile = errors.New("a worker has started meanwhile, so nothing was changed; stop it, and try again")

func checkStopped(commits []storedCommit) error {
	for _, c := range commits {
		if !c.Stopped || !c.Clean() {
			return fmt.Errorf("%s is running, or was not stopped cleanly; stop its worker with SIGTERM, after starting one if there is none", c.Partition)
		}
	}
	return nil
}

// fenceSenders returns the commits of every listed stage at their next epochs, if one of stages is to change its number of partitions.
// Stored together with that number, they prove that no stage was addressing frames to the old partitions.
func (a *Admin) fenceSenders(ctx context.Context, stages []*plan.Stage) ([]storedCommit, error) {
	resized := false
	for _, st := range stages {
		own, err := a.reader.stageCommits(ctx, st.Name, false)
		if err != nil {
			return nil, err
		}
		resized = resized || len(own) > 0 && len(own) != st.Partitions
	}
	if !resized {
		return nil, nil
	}
	m, err := a.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	senders, err := a.listedCommits(ctx, m)
	for i := range senders {
		senders[i].Epoch++
	}
	return senders, cmp.Or(err, checkStopped(senders))
}

// addRoutes gives the manifest and the stream a stage's new routes. A stage that
// has never run is listed as one that reads nothing yet, so that its state cannot be overlooked.
func (a *Admin) addRoutes(ctx context.Context, st *plan.Stage) error {
	m, err := a.reader.manifest(ctx)
	l := m.Stages[st.Name]
	if err != nil || l.Routes >= st.Partitions {
		return err
	}
	l.Routes = st.Partitions
	m.Stages[st.Name] = l
	if err := a.provisioner.writeManifest(ctx, m); err != nil {
		return err
	}
	return a.provisioner.addRoutes(ctx, l)
}

// stoppedStage returns a stopped stage's commits. If its number of partitions
// is to change, they must all have read up to one sequence, which is stoppedAt.
func (a *Admin) stoppedStage(ctx context.Context, m manifest, st *plan.Stage) (commits []storedCommit, stoppedAt uint64, err error) {
	l, listed := m.Stages[st.Name]
	switch {
	case len(m.Stages) == 0:
		err = fmt.Errorf("pipeline %s has never run; start it once, stop it with SIGTERM, and try again", a.reader.pipeline)
	case listed:
		commits, err = a.reader.requireCommits(ctx, st.Name)
	default:
		commits, err = a.reader.stageCommits(ctx, st.Name, false)
	}
	if err = cmp.Or(err, checkStopped(commits)); err != nil || len(commits) == st.Partitions {
		return commits, 0, err
	}
	for _, c := range commits {
		stoppedAt = max(stoppedAt, c.Base)
	}
	for _, c := range commits {
		err := checkAllRead(ctx, a.reader, &c, l, stoppedAt, l.exclusiveFilters(a.reader.pipeline, c.Partition))
		if _, unread := errors.AsType[unreadError](err); unread {
			return nil, 0, fmt.Errorf("the keys of stage %s cannot move, because %w. First %s", st.Name, err, stopAdvice)
		} else if err != nil {
			return nil, 0, err
		}
	}
	return commits, stoppedAt, nil
}
