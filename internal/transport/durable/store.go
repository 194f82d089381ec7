package durable

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// Options says which pipeline a worker runs, and what it may overlook.
type Options struct {
	Bus  *bus.Conn
	Plan *plan.Plan
	Log  *slog.Logger // nil discards

	Intake *Intake // the worker's; only a plan with no requests can do without

	// Current reports that no other version of the pipeline can be running, so this worker may reconfigure the stream.
	Current func() bool
	// Version returns the digest of the version that the worker runs, which a reload changes. Commits name it, unless this is nil.
	Version func() string

	Waits *stream.Waits // may be nil

	AcceptReplay halt.Accepted // these replays go ahead, although other code or another backend made the stored results
	AcceptLoss   halt.Accepted // after these losses, the pipeline goes on from what remains
}

// Store is a durable pipeline's stream and snapshots, as one worker uses them. It holds the parts
// that the worker's partitions share, and makes a [Journal] of them for each. It is safe for concurrent use.
type Store struct {
	opts        Options
	routing     *routing
	reader      *logReader
	writer      *batchWriter
	provisioner *provisioner
	snapshots   *snapshot.Store
	losses      *lossDetector
	namer       *lossNamer
	replays     *replayChecker
	imports     *imports
	progress    *importProgress
	stops       stopSequences

	stopTrimming func()
}

// Open creates a pipeline's stream and object store, or upgrades them to the plan. Whatever would
// keep any partition from running under this plan is refused before anything is changed.
// Workers may all call it at once, but none of another version may be running.
func Open(ctx context.Context, opts Options) (*Store, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	reader, err := newLogReader(opts.Bus, opts.Plan.Name, opts.Plan.Storage.Results, opts.Log)
	if err != nil {
		return nil, err
	}
	storage := opts.Plan.Storage
	s := &Store{opts: opts, reader: reader, provisioner: &provisioner{api: reader.api, reader: reader, log: opts.Log, storage: *storage}}
	ctx, release := reader.cancelOnDenial(ctx)
	defer release()
	s.losses = &lossDetector{api: reader.api, reader: reader}
	s.namer = &lossNamer{Options: opts, reader: reader, losses: s.losses}
	adopt := &adoption{store: s}
	if err := adopt.check(ctx); err != nil {
		return nil, err
	}
	logStream, err := s.provision(ctx)
	if err != nil {
		return nil, s.namer.withFlag(ctx, err)
	}
	streamID := idOf(logStream.CachedInfo())
	trim := newTrimmer(s, logStream)
	s.writer = trim.newWriter()
	s.losses.streamID, s.namer.snapshots = streamID, s.snapshots
	s.replays = &replayChecker{Options: opts, reader: reader, snapshots: s.snapshots, routing: s.routing}
	s.imports = &imports{Options: opts, reader: reader, writer: s.writer, namer: s.namer, newPacer: s.newImportPacer}
	s.progress, s.stops.byStage = newImportProgress(s.imports), map[string]*stopSequence{}
	upgrade := &upgrader{Options: opts, reader: reader, writer: s.writer, snapshots: s.snapshots, namer: s.namer, replays: s.replays, opened: logStream.CachedInfo()}
	writeManifest := func(ctx context.Context) error {
		return s.provisioner.writeManifest(ctx, manifest{Version: formatVersion, Stream: streamID, Stages: s.routing.layouts})
	}
	// The manifest says that every stage has commits, so it is written after them. Inputs are let in last.
	for _, step := range []func(context.Context) error{adopt.begin, upgrade.run, s.imports.prepare, writeManifest, adopt.finish, s.letInputsIn} {
		if err := step(ctx); err != nil {
			return nil, s.namer.withFlag(ctx, err)
		}
	}
	trimming, cancel := reader.cancelOnDenial(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { trim.run(trimming) })
	s.stopTrimming = func() { cancel(); running.Wait() }
	return s, nil
}

// letInputsIn has the stream take its inputs, and an intake the requests.
func (s *Store) letInputsIn(ctx context.Context) error {
	if err := s.opts.Intake.SetPlan(ctx, s.opts.Plan); err != nil {
		return err
	}
	s.provisioner.requests = s.routing.requestSubjects()
	if err := s.provisioner.endRequests(ctx); err != nil {
		return err
	}
	if err := s.provisioner.reconfigure(ctx); err != nil {
		return err
	}
	return s.opts.Intake.opened(ctx, s.provisioner.requests)
}

// provision makes sure that the object store and the stream exist, and returns the stream.
func (s *Store) provision(ctx context.Context) (_ jetstream.Stream, err error) {
	if err := s.provisioner.checkServer(ctx); err != nil {
		return nil, err
	}
	if err := s.provisioner.ensureBucket(ctx); err != nil {
		return nil, err
	}
	if s.snapshots, err = jsapi.Do(ctx, s.reader.api.confirm, func(ctx context.Context) (*snapshot.Store, error) {
		return snapshot.Open(ctx, s.opts.Bus, names.SnapshotBucket(s.opts.Plan.Name), s.reader.api.warnings)
	}); err != nil {
		return nil, err
	}
	m, err := s.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	s.routing = newRouting(s.opts.Plan, m)
	s.provisioner.inputs = s.routing.inputSubjects()
	return s.provisioner.ensureStream(ctx, len(m.Stages) > 0, s.opts.AcceptLoss.Covers(streamLoss(m)))
}

// Close stops trimming the stream. Every journal must have ended.
func (s *Store) Close() { s.stopTrimming() }

// Full reports that the stream refuses inputs for want of room.
func (s *Store) Full() bool { return s.provisioner.full.Load() }
