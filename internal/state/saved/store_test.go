package saved

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
)

// stateless turns means into a pipeline whose kernel keeps nothing.
var stateless = []string{"use: ewma", "use: ./testdata/pass.go:Pass", "max_keys: 8, ", "", ", params: {alpha: 0.5}", ""}

func TestTheNextOwnerGoesOnFromTheLastCleanStop(t *testing.T) {
	r := newRig(t, "", "")
	first := r.claim(r.open(), 1)
	if state := r.want(first, "[] map[]"); state.Crashed || !state.SavedAt.IsZero() {
		t.Errorf("a first start loads %+v", state)
	}
	must(t, first.Save(t.Context(), checkpoint(first.stage, "a", "bb"), r.at(5), nil))

	second := r.claim(r.open(), 1)
	saved := r.want(second, "[a bb] map[values:5]")
	if saved.Crashed || saved.SavedAt.IsZero() || saved.Checkpoint.Now != 7 || saved.Checkpoint.Clock != 8 {
		t.Errorf("after a clean stop it loads %+v", saved)
	}
	third := r.claim(r.open(), 1)
	for range 2 {
		if state := r.want(third, "[a bb] map[values:5]"); !state.Crashed || !state.SavedAt.Equal(saved.SavedAt) {
			t.Errorf("after a crash it loads %+v", state)
		}
	}
	if err := second.Save(t.Context(), checkpoint(first.stage, "stale"), r.at(6), nil); !errors.Is(err, ErrSuperseded) {
		t.Errorf("an earlier owner's Save returned %v", err)
	}
	if _, err := r.open().Claim(t.Context(), first.stage, 1, r.incarnation-1); !errors.Is(err, ErrSuperseded) {
		t.Errorf("a Claim under an earlier lease returned %v", err)
	}
	must(t, third.Save(t.Context(), checkpoint(first.stage, "ccc"), nil, nil))
	r.want(r.claim(r.open(), 1), "[ccc] map[values:5]")
	if messages := r.bucket().CachedInfo().State.Msgs; messages != 3 {
		t.Errorf("the object store has %d messages, want the record and the two of one snapshot", messages)
	}
}

func TestWorkersClaimAndSaveEveryPartitionAtOnce(t *testing.T) {
	const partitions, workers = 256, 4
	r := newRig(t, "", "")
	opts, at := r.options("partitions: 2", "partitions: 256"), r.at(1)
	var all errgroup.Group
	for worker := range workers {
		opts.Bus = r.connect("worker", "w")
		opts := opts
		all.Go(func() error {
			s, err := Open(t.Context(), opts)
			for index := worker; index < partitions && err == nil; index += workers {
				all.Go(func() error {
					p, err := s.Claim(t.Context(), opts.Plan.Stages[0], index, 1)
					if err != nil {
						return err
					}
					return p.Save(t.Context(), checkpoint(p.stage, fmt.Sprint("k", index)), at, nil)
				})
			}
			return err
		})
	}
	must(t, all.Wait())
	a := r.admin()
	for index := range partitions {
		snap, status, err := a.State(t.Context(), "main", index)
		must(t, err)
		if status.Running || !strings.Contains(string(snap.Kernels[0].State.Entries), fmt.Sprint("k", index, "\x00")) {
			t.Fatalf("partition %d has not saved its own key: %+v", index, status)
		}
	}
	if size := len(a.record.encode()); size > 150*partitions {
		t.Errorf("the record takes %d bytes a partition", size/partitions)
	}
}

func TestASaveOutlastsAnOutage(t *testing.T) {
	r := newRig(t, "", "")
	p, at := r.claim(r.open(), 0), r.at(3)
	r.server.Shutdown()
	r.server.WaitForShutdown()
	eventually.True(t, "the connection is down", func() bool { return !r.conn.Connected() })
	var saving errgroup.Group
	saving.Go(func() error { return p.Save(t.Context(), checkpoint(p.stage, "a"), at, nil) })
	r.serve()
	must(t, saving.Wait())
	r.want(r.claim(r.open(), 0), "[a] map[values:3]")
}

func TestWithoutPermissionTheStoreIsUnavailableAndTheConnectionHealthy(t *testing.T) {
	for _, subject := range []string{"$JS.API.STREAM.INFO.OBJ_RING_means", "$JS.API.STREAM.CREATE.OBJ_RING_means", "$JS.API.STREAM.MSG.GET.OBJ_RING_means", "$O.>"} {
		t.Run(subject, func(t *testing.T) {
			r := newRig(t, "", fmt.Sprintf("publish {deny: [%q]}", subject))
			if _, err := Open(t.Context(), r.options()); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), strings.TrimSuffix(subject, ">")) {
				t.Errorf("Open returned %v", err)
			}
			r.open(append(stateless, ", stream: VALUES, start: all", "")...)
			must(t, r.conn.Health())
		})
	}
}

func TestUpkeepNeedsNoPermission(t *testing.T) {
	r := newRig(t, "", `publish {deny: ["$JS.API.STREAM.PURGE.>"]}`)
	r.run(r.open(), 0, 1, "a")
	r.run(r.open(), 0, 2, "bb")
	r.want(r.claim(r.open(), 0), "[bb] map[values:2]")
}

func TestAFullAccountStillGivesTheSavedState(t *testing.T) {
	r := newRig(t, "max_file: 64KB", "")
	r.run(r.open(), 0, 1, "a")
	for size := 8 << 10; size > 0; size /= 8 {
		for err := error(nil); err == nil; {
			_, err = r.js.Publish(t.Context(), "values.filler", make([]byte, size))
		}
	}
	if _, err := Open(t.Context(), r.options("values:", "renamed:", "[values]", "[renamed]")); err == nil || errors.Is(err, ErrUnavailable) {
		t.Errorf("an upgrade that cannot be stored returned %v, and would run without the state", err)
	}
	s := r.open()
	p, err := s.Claim(t.Context(), s.opts.Plan.Stages[0], 0, 9)
	if !errors.Is(err, ErrUnavailable) {
		t.Fatalf("Claim returned %v", err)
	}
	r.want(p, "[a] map[values:1]")
	values, err := r.js.Stream(t.Context(), "VALUES")
	must(t, err)
	must(t, values.Purge(t.Context()))
	must(t, p.Save(t.Context(), checkpoint(p.stage, "bb"), r.at(2), nil))
	r.want(r.claim(s, 0), "[bb] map[values:2]")
}

func TestAPipelineWithNothingToSaveMakesNoStore(t *testing.T) {
	r := newRig(t, "", "")
	p := r.claim(r.open(append(stateless, ", stream: VALUES, start: all", "")...), 0)
	must(t, p.Save(t.Context(), snapshot.Checkpoint{}, nil, nil))
	r.want(p, "[] map[]")
	if _, err := r.js.Stream(t.Context(), "OBJ_RING_means"); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("looking for the object store gives %v", err)
	}
}

func TestAnUpgradeThatWouldLoseStateIsRefused(t *testing.T) {
	r := newRig(t, "", "")
	r.run(r.open(), 0, 0, "a", "bb")
	r.run(r.open(), 1, 0)
	r.refuse(stateless, "kernel mean is now stateless", "worker ctl export", "worker ctl discard")
	r.refuse([]string{"mean:", "average:"}, "kernel mean is no longer in this stage")
	r.refuse([]string{"max_keys: 8", "max_keys: 1"}, "max_keys is now 1")
	r.refuse([]string{"partitions: 2", "partitions: 3"}, "worker ctl partitions")
	r.want(r.claim(r.open("max_keys: 8", "max_keys: 2, ttl: 1h"), 0), "[a bb] map[values:0]")

	renamed := []string{"main", "other"}
	accepting := r.refuse(renamed, "no longer has stage main", "--accept-loss")
	s, err := Open(t.Context(), accepting)
	must(t, err)
	r.want(r.claim(s, 0), "[] map[values:0]")
	r.run(r.open(), 0, 0, "ccc")
	_, err = Open(t.Context(), accepting)
	wantError(t, err, "no longer has stage main")
}

func TestAStageWithNoKeysMayChangeInAnyWayAndKeepsItsPosition(t *testing.T) {
	r := newRig(t, "", "")
	r.publish("values.a", "values.a", "values.other.subject")
	r.run(r.open(), 0, 2)
	r.run(r.open(), 1, 3)
	r.want(r.claim(r.open("main", "moved"), 0), "[] map[values:2]")
	r.want(r.claim(r.open(append(stateless, "values:", "readings:", "[values]", "[readings]")...), 1), "[] map[readings:3]")
	r.open(", stream: VALUES, start: all", "")
	r.want(r.claim(r.open("partitions: 2", "partitions: 3"), 2), "[] map[values:3]")
	r.want(r.claim(r.open("VALUES", "OTHER"), 0), "[] map[]")
}

func TestPartitionsThatStoppedApartCannotBeMerged(t *testing.T) {
	r := newRig(t, "", "")
	r.publish("values.a", "values.b", "values.c")
	r.run(r.open(), 0, 1)
	one := []string{"partitions: 2", "partitions: 1"}
	r.refuse(one, "stopped at sequence 0")
	r.run(r.open(), 1, 2)
	s, err := Open(t.Context(), r.refuse(one, "stopped at sequence 1 of stream VALUES and another at 2", "stop the publishers"))
	must(t, err)
	r.want(r.claim(s, 0), "[] map[values:2]")
}

func TestALostSnapshotHaltsUntilThatLossIsAccepted(t *testing.T) {
	r := newRig(t, "", "")
	r.run(r.open(), 0, 1, "a")
	r.run(r.open(), 1, 1, "b")
	r.purge("$O.RING_means.C.>")
	_, err := r.claim(r.open(), 0).Load(t.Context())
	wantError(t, err, "is lost", "--accept-loss", "worker ctl discard")
	s := r.open()
	s.opts.AcceptLoss = halttest.NamedIn(err.Error())
	r.want(r.claim(s, 1), "[] map[values:1]")
	r.run(s, 0, 2, "ccc")
	r.purge("$O.RING_means.C.>")
	_, err = r.claim(s, 0).Load(t.Context())
	wantError(t, err, "is lost")
}

func TestARecordThatCannotBeReadIsRefusedUntilItIsDiscarded(t *testing.T) {
	r := newRig(t, "", "")
	s := r.open()
	r.run(s, 0, 1, "a")
	_, err := s.snapshots.WriteRecord(t.Context(), recordName, "garbage", s.seen.Load())
	must(t, err)
	r.refuse(nil, "is corrupt", "worker ctl discard")
	must(t, r.admin().Discard(t.Context()))
	if messages := r.bucket().CachedInfo().State.Msgs; messages != 1 {
		t.Errorf("the object store has %d messages, want only the record", messages)
	}
	r.want(r.claim(r.open(), 0), "[] map[]")
}

func TestARewriteFencesOwnersAndYieldsToAWorkerThatStarts(t *testing.T) {
	r := newRig(t, "", "")
	r.run(r.open(), 0, 1, "a")
	frozen := r.claim(r.open(), 0)
	swap := func(_ *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		return []*snapshot.Snapshot{old[1], old[0]}, nil
	}
	must(t, r.admin().Rewrite(t.Context(), []*plan.Stage{frozen.stage}, swap))
	if err := frozen.Save(t.Context(), checkpoint(frozen.stage, "stale"), nil, nil); !errors.Is(err, ErrSuperseded) {
		t.Errorf("Save returned %v", err)
	}
	a := r.admin()
	started := r.claim(r.open(), 1)
	wantError(t, a.Rewrite(t.Context(), []*plan.Stage{frozen.stage}, swap), "meanwhile")
	r.want(started, "[a] map[]")
}

func TestASealFencesOwnersAndASpentRecordIsNeverUsed(t *testing.T) {
	r := newRig(t, "", "")
	r.run(r.open(), 0, 0, "a")
	r.run(r.open(), 1, 0)
	frozen := r.claim(r.open(), 0)
	adoptable, err := ForDurable(t.Context(), r.options())
	must(t, err)
	for _, seq := range []uint64{3, 9} { // a second worker gets the first one's seal
		sealed, err := adoptable.Seal(t.Context(), Seal{Log: "log", Seq: seq})
		if must(t, err); sealed.Seq != 3 || sealed.Snapshots["main"][0] == nil {
			t.Errorf("Seal returned %+v", sealed)
		}
	}
	if err := frozen.Save(t.Context(), checkpoint(frozen.stage, "stale"), nil, nil); !errors.Is(err, ErrSuperseded) {
		t.Errorf("Save returned %v", err)
	}
	r.want(r.claim(r.open(), 0), "[a] map[values:0]") // the change was cut short
	must(t, adoptable.Spend(t.Context()))
	r.refuse(nil, "has run with durable: true")
}
