package durable

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// adoption lets a pipeline that has become durable go on from what it saved as a core pipeline.
//
// It seals the saved state, and stores it as the commits of stages that have never run, as an import does. Nothing is
// handled until the manifest is written, so an adoption that is cut short is repeated, or undone by a core worker.
type adoption struct {
	store  *Store
	saved  *saved.Adoptable // nil if there is nothing to adopt
	sealed *saved.Sealed
}

// check refuses saved state that does not fit the plan. It runs before the log is created, which would capture a core pipeline's results.
func (a *adoption) check(ctx context.Context) (err error) {
	opts := a.store.opts
	a.saved, err = saved.ForDurable(ctx, saved.Options{Bus: opts.Bus, Plan: opts.Plan, Log: opts.Log, AcceptLoss: opts.AcceptLoss})
	return err
}

// begin runs before the upgrader.
func (a *adoption) begin(ctx context.Context) error {
	if a.saved == nil {
		return nil
	}
	log, err := a.store.reader.describe(ctx)
	if err == nil {
		a.sealed, err = a.saved.Seal(ctx, saved.Seal{Log: idOf(log), Seq: log.State.LastSeq})
	}
	if a.sealed == nil {
		return err
	}
	counts, err := a.partitionCounts(ctx)
	if err != nil {
		return err
	}
	for stage, count := range counts {
		if err := a.storeCommits(ctx, stage, count); err != nil && !errors.Is(err, ErrSuperseded) { // or another worker has stored them
			return err
		}
	}
	for in := range a.store.imports.all {
		c, err := a.store.reader.importCommit(ctx, in.Topic, false)
		if position := a.sealed.Streams[in.Topic]; err == nil && c.seq <= a.sealed.Seq && (c.seq > 0 || position != stream.Position{}) {
			err = (&importer{imports: a.store.imports, in: in, checkLease: noLease, stored: c}).commit(ctx, &batch{}, importCommit{Position: position})
		}
		if err != nil && !errors.Is(err, ErrSuperseded) {
			return err
		}
	}
	return nil
}

// finish runs after the manifest is written.
func (a *adoption) finish(ctx context.Context) error {
	if a.sealed == nil {
		return nil
	}
	return a.saved.Spend(ctx)
}

// partitionCounts returns, by stage, how many partitions the plan has or an earlier durable run has left commits for.
func (a *adoption) partitionCounts(ctx context.Context) (map[string]int, error) {
	r, counts := a.store.reader, map[string]int{}
	for _, st := range a.store.opts.Plan.Stages {
		counts[st.Name] = st.Partitions
	}
	prefix := strings.TrimSuffix(names.Commit(r.pipeline, "*", 0), "*.0")
	info, err := jsapi.Do(ctx, r.api.retry, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		log, err := r.api.Stream(ctx, r.stream)
		if err != nil {
			return nil, err
		}
		return log.Info(ctx, jetstream.WithSubjectFilter(prefix+"*.*"))
	})
	if err != nil {
		return nil, err
	}
	for subject := range info.State.Subjects {
		stage, number, _ := strings.Cut(strings.TrimPrefix(subject, prefix), ".")
		if index, err := strconv.ParseUint(number, 10, 8); err == nil {
			counts[stage] = max(counts[stage], int(index)+1)
		}
	}
	return counts, nil
}

// storeCommits gives a stage's planned partitions their saved state, and retires the others, all or none.
func (a *adoption) storeCommits(ctx context.Context, stage string, count int) error {
	planned := 0
	if st := a.store.opts.Plan.Stage(stage); st != nil {
		planned = st.Partitions
	}
	var commits []storedCommit
	for index := range count {
		c, err := a.store.reader.commit(ctx, Partition{stage, index}, false)
		if err != nil || c.seq > a.sealed.Seq { // it follows the seal, so the stage has been adopted
			return err
		}
		c.Commit = Commit{Epoch: max(c.Epoch, a.sealed.Epoch) + 1, Partitions: planned, Stopped: true, Retired: index >= planned, Readers: a.sealed.Readers[stage]}
		if c.restartAt(a.sealed.Seq); index < len(a.sealed.Snapshots[stage]) {
			c.Snapshot = a.sealed.Snapshots[stage][index]
		}
		commits = append(commits, c)
	}
	return a.store.writer.replaceCommits(ctx, commits)
}
