package durable_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker"
)

// accepting returns the options of a worker that has the flags which some errors print.
func accepting(halts ...error) worker.Options {
	named := halttest.NamedIn(errors.Join(halts...).Error())
	return worker.Options{AcceptLoss: named, AcceptReplay: named}
}

var (
	threePartitions = tallyPipeline("", "stages: {main: {partitions: 3}}")
	spreadKeys      = strings.Fields("a b c d e f g h")
)

func (r *rig) addToEach() {
	for _, key := range spreadKeys {
		r.add(key, 1)
	}
}

func TestOneFlagAcceptsALossInEveryPartitionAndNoLaterLoss(t *testing.T) {
	slow(t)
	t.Parallel()
	purge := func(opts ...jetstream.StreamPurgeOpt) func(*rig) {
		return func(r *rig) { r.check(r.stream().Purge(r.t.Context(), opts...)) }
	}
	for name, damage := range map[string]func(*rig){
		"purged":               purge(),
		"inputs purged":        purge(jetstream.WithPurgeSubject("in.*")),
		"deleted":              func(r *rig) { r.check(r.js.DeleteStream(r.t.Context(), "RING_test")) },
		"object store deleted": func(r *rig) { r.check(r.js.DeleteObjectStore(r.t.Context(), "RING_test")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var opts worker.Options
			for range 2 {
				w := r.start(threePartitions, opts)
				r.addToEach()
				w.quiesce()
				w.drain()
				r.addToEach()
				damage(r)
				refused := r.refusal(threePartitions, opts)
				r.wantText(refused, "--accept-loss ")
				opts = accepting(refused)
			}
		})
	}
}

func TestTheFlagForALostSnapshotDoesNotCoverAnother(t *testing.T) {
	slow(t)
	r := newRig(t)
	w := r.start(threePartitions)
	r.addToEach()
	w.quiesce()
	w.drain()
	partitions, objects := must(r.attach().Partitions(t.Context())), must(r.js.ObjectStore(t.Context(), "RING_test"))
	r.check(objects.Delete(t.Context(), partitions[0].Commit.Snapshot.Name))
	first := r.refusal(threePartitions)
	r.start(threePartitions, accepting(first)).drain()
	r.check(objects.Delete(t.Context(), partitions[1].Commit.Snapshot.Name)) // which is older than the first halt
	r.wantText(r.refusal(threePartitions, accepting(first)), "partition 1", "the snapshot is missing")
}

func TestARunningWorkerPrintsTheFlagThatTheNextStartNeeds(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, damage := range map[string]func(*rig){
		"purged":               func(r *rig) { r.check(r.stream().Purge(r.t.Context())) },
		"deleted":              func(r *rig) { r.check(r.js.DeleteStream(r.t.Context(), "RING_test")) },
		"object store deleted": func(r *rig) { r.check(r.js.DeleteObjectStore(r.t.Context(), "RING_test")); r.add("a", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r, pipeline := newRig(t), tallyPipeline("", "")
			w := r.start(pipeline)
			r.add("a", 1)
			eventually.True(t, "there is a snapshot", func() bool { return r.commit("main").Snapshot != nil })
			damage(r)
			r.start(pipeline, accepting(w.halt())).drain()
		})
	}
}

// crashUnclean kills a worker whose partitions all have results that no snapshot reflects.
func (r *rig) crashUnclean(pipeline string, opts worker.Options) {
	r.t.Helper()
	for unclean := false; !unclean; { // a periodic snapshot may come in between
		opts.DrainLimit = shortDrain.DrainLimit
		w := r.start(pipeline, opts)
		r.addToEach()
		w.quiesce()
		w.crash()
		_ = w.wait()
		unclean = !slices.ContainsFunc(must(r.attach().Partitions(r.t.Context())), func(p durable.Status) bool { return p.Commit.Clean() })
	}
}

func TestOneFlagAcceptsAReplayInEveryPartitionAndNoLaterReplay(t *testing.T) {
	slow(t)
	r := newRig(t)
	scaled := func(by int) string {
		return edited(threePartitions, "1024,", fmt.Sprintf("1024, params: {scale: %d}", by))
	}
	r.crashUnclean(scaled(1), worker.Options{})
	first := r.refusal(scaled(2))
	r.wantText(r.refusal(scaled(3), accepting(first)), "other code")
	r.start(scaled(2), accepting(first)).drain()
	r.crashUnclean(scaled(1), accepting(first))
	r.start(scaled(2), accepting(first, r.refusal(scaled(2), accepting(first)))).drain()
}

func TestAStageWithNoStateReplaysOnAnyBackend(t *testing.T) {
	slow(t)
	r := newRig(t)
	pipeline := edited(tallyPipeline("", ""), "use: tally", "use: spectrum", "max_keys: 1024,", "")
	r.start(pipeline).drain()
	r.send("in.a", `{"rate":8,"samples":[0,1,0,-1,0,1,0,-1,0,1,0,-1,0,1,0,-1]}`)
	r.crashUnclean(pipeline, worker.Options{})
	before := len(r.stored("out.*"))
	r.start(pipeline, worker.Options{Backend: worker.Native}).drain()
	if after := len(r.stored("out.*")); after != before || before == 0 {
		t.Errorf("%d results became %d", before, after)
	}
}

func TestTheFlagForARemovedStageDoesNotCoverItsNextRemoval(t *testing.T) {
	r := newRig(t)
	kept, renamed := tallyPipeline("stage: old", ""), tallyPipeline("stage: new", "")
	fill := func(pipeline string, opts worker.Options) {
		w := r.start(pipeline, opts)
		r.add("a", 1)
		w.quiesce()
		w.drain()
	}
	fill(kept, worker.Options{})
	first := r.refusal(renamed)
	fill(renamed, accepting(first))
	back := r.refusal(kept, accepting(first))
	fill(kept, accepting(first, back))
	r.wantText(r.refusal(renamed, accepting(first, back)), "no longer has stage old", "--accept-loss upgrade-")
}

func TestTheFlagForAStreamsLossDoesNotCoverItsNext(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, damage := range map[string]func(*rig){
		"purged": func(r *rig) { r.check(must(r.js.Stream(r.t.Context(), "IN")).Purge(r.t.Context())) },
		"message deleted": func(r *rig) {
			in := must(r.js.Stream(r.t.Context(), "IN"))
			r.check(in.DeleteMsg(r.t.Context(), in.CachedInfo().State.LastSeq))
		},
		"recreated": func(r *rig) { r.check(r.js.DeleteStream(r.t.Context(), "IN")); r.source() },
	} {
		t.Run(name, func(t *testing.T) {
			r, pipeline := newRig(t), importPipeline("all", "")
			must(r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*"}})) // so that any gap is a loss
			var halts []error
			for opts := (worker.Options{}); ; opts = accepting(halts...) {
				r.add("a", 1)
				w := r.start(pipeline, opts)
				w.quiesce()
				if w.drain(); len(halts) == 2 {
					return
				}
				r.add("a", 1)
				damage(r)
				r.add("a", 1)
				w, err := r.try(pipeline, opts)
				if err == nil {
					err = w.halt()
				}
				r.wantText(err, "--accept-loss ")
				halts = append(halts, err)
			}
		})
	}
}
