package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// atomicBatchLevel is the level of JetStream's API that came with NATS 2.12.
const atomicBatchLevel = 2

// Options says which pipeline a worker runs, and what it may overlook.
type Options struct {
	Bus  *bus.Conn
	Plan *plan.Plan
	Log  *slog.Logger // nil discards

	// Current reports that no other version of the pipeline can be running, so that this one's settings are the stream's.
	Current func() bool

	AcceptReplay bool // replay under other code or on another backend than made the results
	AcceptLoss   bool // go on from what remains
}

// Store is a durable pipeline's stream and snapshots. It is safe for concurrent use.
type Store struct {
	opts           Options // only Bus is set by Attach
	bus            *bus.Conn
	js             jetstream.JetStream
	log            *slog.Logger
	pipeline, name string // name is the stream's and the object store's
	storage        plan.Storage
	routes         map[string]int // by stage, the most partitions that it has had
	waiting        throttle

	stream    jetstream.Stream
	snapshots *snapshot.Store

	tidying sync.Mutex  // held while the stream is trimmed or reconfigured
	full    atomic.Bool // inputs are refused
	gaps    gaps
	close   func()

	mu         sync.Mutex
	lines      map[string]*finishLine // by stage
	watermarks map[string]*watermark
}

func newStore(conn *bus.Conn, pipeline string, log *slog.Logger) (*Store, error) {
	js, err := conn.JetStream()
	s := &Store{
		bus: conn, js: js, log: cmp.Or(log, slog.New(slog.DiscardHandler)), pipeline: pipeline, name: plan.StreamName(pipeline),
		close: func() {}, lines: map[string]*finishLine{}, watermarks: map[string]*watermark{},
	}
	s.waiting.log = s.log.With("stream", s.name)
	return s, err
}

// Open creates a pipeline's stream and object store, or fits them to the plan. Whatever would
// keep any partition from running under this plan is refused before anything is changed.
// Workers may all call it at once, but none of another version may be running.
func Open(ctx context.Context, opts Options) (*Store, error) {
	s, err := newStore(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return nil, err
	}
	s.opts, s.storage = opts, *opts.Plan.Storage
	ctx, release := s.guard(ctx)
	defer release()
	for _, step := range []func(context.Context) error{s.checkServer, s.createBucket, s.openStream, s.adopt, s.loadReferences, s.writeManifest, s.reconfigure} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var janitor sync.WaitGroup
	janitor.Go(func() { s.tidy(running) })
	s.close = func() { stop(); janitor.Wait() }
	return s, nil
}

// Attach opens what a pipeline has stored, and changes nothing.
func Attach(ctx context.Context, conn *bus.Conn, pipeline string) (*Store, error) {
	s, err := newStore(conn, pipeline, nil)
	if err != nil {
		return nil, err
	}
	ctx, release := s.guard(ctx)
	defer release()
	if s.stream, err = s.js.Stream(ctx, s.name); err == nil {
		s.snapshots, err = snapshot.OpenStore(ctx, s.bus, s.name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || passing(err) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("pipeline %s has %w on this server: %w", pipeline, ErrNothingStored, err)
	}
	return s, cmp.Or(context.Cause(ctx), err)
}

// ErrNothingStored is what Attach wraps for a pipeline that is not durable, or has never run.
var ErrNothingStored = errors.New("nothing stored")

// Close ends the trimming. Every journal must have ended.
func (s *Store) Close() { s.close() }

// Full reports that the stream refuses inputs for want of room.
func (s *Store) Full() bool { return s.full.Load() }

// guard returns a context that ends when the server refuses a permission that the log needs, since it would never answer.
func (s *Store) guard(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.bus.Guard(ctx, func(subject string) bool {
		return s.bus.ServesJetStream(subject) || strings.HasPrefix(subject, s.logPrefix()) ||
			slices.ContainsFunc(s.storage.Results, func(filter string) bool { return plan.Matches(filter, subject) })
	})
}

func (s *Store) logPrefix() string { return "ring." + s.pipeline + ".log." }

func (s *Store) checkServer(ctx context.Context) error {
	account, err := ask(ctx, s, s.js.AccountInfo)
	switch version := s.js.Conn().ConnectedServerVersion(); {
	case err != nil:
		return fmt.Errorf("a durable pipeline needs JetStream: %w", err)
	case account.API.Level < atomicBatchLevel, version == "2.12.0": // which refuses a guard inside a batch
		return fmt.Errorf("a durable pipeline needs the atomic batches of NATS 2.12.1 or later, and this JetStream is older (the server here is %s); upgrade it, or set durable: false", version)
	}
	return nil
}

// describe returns the stream as its leader knows it.
func (s *Store) describe(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := streamreader.Describe(ctx, s.bus, s.name, s.log)
	return info, s.explain(err)
}

// explain turns the absence of the stream into a halt.
func (s *Store) explain(err error) error {
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, streamreader.ErrGone), errors.Is(err, streamreader.ErrRecreated):
		return s.streamGone()
	case errors.Is(err, streamreader.ErrRewound):
		return lost(err.Error(), "the pipeline goes on from what remains")
	}
	return err
}
