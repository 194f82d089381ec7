package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// upgrader gives every partition of a plan a commit to go on from, and retires the stages that the plan no longer has.
// It checks every stage before it changes any. Where a changed stage goes on is decided in cutover.go.
type upgrader struct {
	Options
	reader    *logReader
	writer    *batchWriter
	snapshots *snapshot.Store
	namer     *lossNamer
	replays   *replayChecker
	opened    *jetstream.StreamInfo // the stream as this worker found it

	running func(stage string, index int) bool // set only by Check
}

// stageChange is how one stage's stored commits differ from the plan.
type stageChange struct {
	planned *plan.Stage // nil if the stage was removed
	inputs  []string    // the planned stage's filters
	stored  stageLayout
	commits []storedCommit // one for each partition

	isNew   bool   // the stage has never run, though it may have been given state
	rewired bool   // it reads other things than it did, or nothing
	rebuilt bool   // a commit was made again, or changed, to go on after a loss
	running bool   // some of its partitions have yet to stop, so their positions will change
	start   uint64 // if it is new or rewired, no partition goes on from below this sequence

	readers reference.Readers // what its commits are to list

	losses []string // what the change would discard or pass over
	unread bool     // they include messages

	held       []held.Summary // of the partitions whose code has changed
	heldMisfit bool           // the losses include those records
}

// run starts again whenever another worker's upgrade gets in between.
func (u *upgrader) run(ctx context.Context) error {
	for {
		if err := u.try(ctx); !errors.Is(err, ErrSuperseded) {
			return err
		}
	}
}

func (u *upgrader) try(ctx context.Context) error {
	changes, err := u.decide(ctx)
	if err != nil {
		return err
	}
	slices.SortStableFunc(changes, func(a, b *stageChange) int { return a.order() - b.order() })
	for _, change := range changes {
		if err := u.apply(ctx, change); err != nil {
			return err
		}
	}
	return nil
}

// decide works out every stage's change, and stores nothing. A refusal for what they would lose comes with the changes.
func (u *upgrader) decide(ctx context.Context) ([]*stageChange, error) {
	m, err := u.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	stages := slices.Collect(maps.Keys(m.Stages))
	for _, st := range u.Plan.Stages {
		stages = append(stages, st.Name)
	}
	slices.Sort(stages)
	var changes []*stageChange
	for _, name := range slices.Compact(stages) {
		change, err := u.compare(ctx, m, name)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	if err := u.dropLostSnapshots(ctx, changes); err != nil {
		return nil, err
	}
	cut := &cutover{upgrader: u, changes: changes}
	for _, change := range changes {
		if err := cut.setStart(ctx, change); err != nil {
			return nil, err
		}
		if err := u.checkReference(ctx, change); err != nil {
			return nil, err
		}
	}
	return changes, u.checkLosses(changes)
}

// order puts new stages first and removed ones last: if an upgrade is cut short, those still say where the new ones start.
func (c *stageChange) order() int {
	switch {
	case c.isNew:
		return 0
	case c.planned != nil:
		return 1
	}
	return 2
}

// compare reads a stage's commits, and refuses those that the plan cannot go on from.
func (u *upgrader) compare(ctx context.Context, m manifest, name string) (change *stageChange, err error) {
	stored, listed := m.Stages[name]
	st := u.Plan.Stage(name)
	change = &stageChange{planned: st, stored: stored}
	if change.commits, err = u.reader.stageCommits(ctx, name, listed && st != nil); err != nil {
		return nil, err
	}
	if u.assumeStopped(change); st == nil {
		change.rewired = len(change.commits) > 0
		err := u.checkRemoval(ctx, change)
		change.checkHeld(name)
		return change, err
	}
	change.inputs = layoutOf(u.Plan.Name, st).Inputs
	if len(change.commits) == 0 {
		for index := range st.Partitions {
			c, err := u.reader.commit(ctx, Partition{name, index}, false)
			if err != nil {
				return nil, err
			}
			change.commits = append(change.commits, c)
		}
		if !change.commits[0].missing() { // another worker has just made them
			return nil, ErrSuperseded
		}
		if change.isNew = !listed; change.isNew {
			return change, nil
		}
	}
	if len(change.commits) != st.Partitions {
		return nil, fmt.Errorf("stage %s is stored with %s, and the pipeline asks for %d; stop all workers, and move its state with worker ctl partitions --pipeline FILE (for an embedded server, add its --data DIR)",
			name, quantity.Count(len(change.commits), "partition"), st.Partitions)
	}
	for i := range change.commits {
		c := &change.commits[i]
		if c.missing() {
			change.rebuilt, err = true, u.rebuild(ctx, c, st, m.Stream == idOf(u.opened))
		} else if c.Behaviour != st.Behaviour {
			err = u.checkNewCode(ctx, c, change)
		}
		if err != nil {
			return nil, err
		}
		change.rewired = change.rewired || c.Shape != shapeOf(u.Plan.Name, st)
	}
	if !change.rebuilt && change.commits[0].Shape == "" { // only a rewrite has stored it
		change.isNew, change.rewired = true, false
	} else {
		change.checkHeld(name)
	}
	return change, u.checkUnevenStop(ctx, change)
}

// checkHeld notes as a loss the held records that the plan cannot handle.
func (c *stageChange) checkHeld(stage string) {
	if err := held.Check(stage, c.planned, c.held...); err != nil {
		c.heldMisfit, c.losses = true, append(c.losses, err.Error())
	}
}

// rebuild makes a commit from the latest snapshot of a partition that has lost its own, if the loss is accepted.
// The snapshot's sequence means something only in the stream that it was taken from.
func (u *upgrader) rebuild(ctx context.Context, c *storedCommit, st *plan.Stage, sameStream bool) error {
	if err := u.namer.requireAccepted(ctx, commitLost(u.reader.pipeline, c.Partition)); err != nil {
		return err
	}
	ref, id, err := u.snapshots.Latest(ctx, c.Stage, c.Index)
	if err != nil {
		return err
	}
	info, err := u.reader.describe(ctx)
	if err != nil {
		return err
	}
	gap, err := u.namer.losses.highestGap(ctx, info)
	if err != nil {
		return err
	}
	c.Commit = Commit{Epoch: id.Epoch, Snapshot: ref, Partitions: st.Partitions, Shape: shapeOf(u.Plan.Name, st), Stopped: true}
	if sameStream {
		c.Base = min(id.Seq, info.State.LastSeq)
	}
	c.acceptLoss(info, gap)
	u.Log.Warn("accepting the loss of a commit; inputs that remain above the snapshot are handled again", "stage", c.Stage, "partition", c.Index,
		"has_snapshot", ref != nil, "from", c.Base+1)
	return nil
}

// dropLostSnapshots takes the lost snapshots out of their commits, if just that loss is accepted.
// It deals with all partitions at once, since the ID of a smaller set would be another.
func (u *upgrader) dropLostSnapshots(ctx context.Context, changes []*stageChange) error {
	if !u.AcceptLoss.HasKind(haltSnapshots) {
		return nil
	}
	var commits []*storedCommit
	changeOf := map[string]*stageChange{}
	for _, change := range changes {
		for i := 0; change.planned != nil && i < len(change.commits); i++ {
			commits, changeOf[change.planned.Name] = append(commits, &change.commits[i]), change
		}
	}
	lost, id, err := u.namer.lostSnapshots(ctx, commits)
	if err != nil || !u.AcceptLoss.Covers(id) {
		return err
	}
	for _, c := range lost {
		u.Log.Warn("accepting the loss of a snapshot; the partition's kernels start with empty state", "stage", c.Stage, "partition", c.Index)
		c.Snapshot, c.Base, changeOf[c.Stage].rebuilt = nil, c.Position.Seq, true
	}
	return nil
}

// checkLosses refuses an upgrade that would lose something, unless that is accepted. The error lists every loss, under one ID.
// Its bound is the latest commit of the stages concerned, so the same change has another ID once they have run again.
func (u *upgrader) checkLosses(changes []*stageChange) error {
	var losses, shapes []string
	var latest uint64
	for _, change := range changes {
		losses = append(losses, change.losses...)
		for i := 0; len(change.losses) > 0 && i < len(change.commits); i++ {
			latest = max(latest, change.commits[i].seq)
		}
	}
	for _, st := range u.Plan.Stages {
		shapes = append(shapes, st.Name, shapeOf(u.Plan.Name, st))
	}
	if id := logHalt(haltUpgrade, u.opened, shapes...).UpTo(latest); len(losses) > 0 && !u.AcceptLoss.Covers(id) {
		return fmt.Errorf("%s. Or add %s, which gives all of that up", strings.Join(losses, ". Also, "), id.LossFlag())
	}
	for _, loss := range losses {
		u.Log.Warn("accepting a loss", "cause", loss)
	}
	return nil
}

// checkNewCode refuses kernels that would have to replay what other code has handled, or that cannot take a partition's state.
func (u *upgrader) checkNewCode(ctx context.Context, c *storedCommit, change *stageChange) error {
	if err := u.replays.check(ctx, c, change.planned, ""); err != nil {
		return err
	}
	return u.checkMigration(ctx, c, change.planned.Graph, change)
}

// checkMigration also adds what the partition holds to change.held.
func (u *upgrader) checkMigration(ctx context.Context, c *storedCommit, g *executor.Graph, change *stageChange) error {
	snap, err := u.snapshots.Load(ctx, c.Snapshot)
	if snapshot.Lost(err) {
		return nil // its owner may have replaced it just now; if not, the partition's own start halts
	}
	if err == nil {
		change.held = append(change.held, held.Summarize(snap.Sorter))
		_, err = snap.Migrate(g)
	}
	if _, misfit := errors.AsType[*snapshot.RefusedError](err); misfit && c.Pipeline != "" {
		return fmt.Errorf("%s: %w. Version %s of the pipeline ran last", c.Partition, err, c.Pipeline)
	} else if err != nil {
		return fmt.Errorf("%s: %w", c.Partition, err)
	}
	return nil
}

// checkRemoval notes as a loss the removal of a stage that holds state, or has something to replay.
func (u *upgrader) checkRemoval(ctx context.Context, change *stageChange) error {
	var loss string
	for _, c := range change.commits {
		err := u.checkMigration(ctx, &c, &executor.Graph{}, change)
		switch _, hasKeys := errors.AsType[*snapshot.RefusedError](err); {
		case hasKeys:
			loss = cmp.Or(loss, fmt.Sprintf("the pipeline no longer has stage %s, whose kernels hold state. "+
				"Give the stage its name back, or move the state with worker ctl export and worker ctl import", c.Stage))
		case err != nil:
			return err
		case !c.Clean():
			loss = cmp.Or(loss, fmt.Sprintf("the pipeline no longer has stage %s, which was not stopped cleanly, and so may hold state. "+
				"Run the earlier version and stop it with SIGTERM", c.Stage))
		}
	}
	if loss != "" {
		change.losses = append(change.losses, loss)
	}
	return nil
}

// apply stores the commits of a changed stage, all or none.
func (u *upgrader) apply(ctx context.Context, change *stageChange) error {
	otherReaders := slices.ContainsFunc(change.commits, func(c storedCommit) bool { return !c.Readers.Equal(change.readers) })
	if !change.isNew && !change.rewired && !change.rebuilt && !change.heldMisfit && !otherReaders {
		return nil
	}
	for i := range change.commits {
		c := &change.commits[i]
		if change.isNew {
			c.Commit = Commit{Epoch: c.Epoch, Snapshot: c.Snapshot, Partitions: len(change.commits), Behaviour: change.planned.Behaviour, Stopped: true}
		}
		if change.isNew || change.rewired {
			c.restartAt(max(change.start, c.Position.Seq))
		}
		if change.heldMisfit && change.planned != nil && c.Clean() { // so that the next worker to start needs no flag
			c.Behaviour = change.planned.Behaviour
		}
		c.Readers = change.readers
		if c.Epoch++; change.planned == nil {
			c.Retired, c.Snapshot = true, nil
		} else {
			c.Shape = shapeOf(u.Plan.Name, change.planned)
		}
	}
	if err := u.writer.replaceCommits(ctx, change.commits); err != nil {
		return err
	}
	for _, c := range change.commits {
		if c.Retired {
			u.snapshots.Prune(ctx, c.snapshotID(), nil)
		}
	}
	return nil
}
