package saved

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// ManifestKey is the metadata of the object store that holds a durable pipeline's manifest.
const ManifestKey = "ringbus.manifest"

const maxConflictPause = 20 * time.Millisecond

// bucket is a pipeline's object store: its snapshots, and the record that names them. It is safe for concurrent use.
type bucket struct {
	conn      *bus.Conn
	js        jetstream.JetStream
	pipeline  string
	log       *slog.Logger
	warnings  *jsapi.Throttle
	snapshots *snapshot.Store // nil until open has found the store

	seen atomic.Uint64 // a revision of the record that was lately read or written

	// The changes of a worker's partitions wait here, and whichever holds writing stores them all in one write.
	writing *semaphore.Weighted
	mu      sync.Mutex
	waiting []*change
}

// change is an edit of the record. It may be applied again to a record that already has it, since an answer can be lost.
type change struct {
	apply func(*record) error // leaves the record as it is if it fails
	err   error
	done  bool
}

func newBucket(conn *bus.Conn, pipeline string, log *slog.Logger) (*bucket, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	js, err := conn.JetStream()
	return &bucket{conn: conn, js: js, pipeline: pipeline, log: log, warnings: &jsapi.Throttle{Log: log}, writing: semaphore.NewWeighted(1)}, err
}

func (b *bucket) name() string   { return names.SnapshotBucket(b.pipeline) }
func (b *bucket) stream() string { return names.ObjectStreamPrefix + b.name() }

// owns reports whether a subject is one of the object store's.
func (b *bucket) owns(subject string) bool {
	return strings.HasPrefix(subject, names.ObjectSubjectPrefix+b.name()+".") ||
		strings.HasPrefix(subject, b.conn.JetStreamSubject("STREAM.")) && strings.HasSuffix(subject, "."+b.stream())
}

// guard returns a context that ends when the server refuses a subject that reading or saving needs. Upkeep is not among those.
func (b *bucket) guard(ctx context.Context) (context.Context, context.CancelFunc) {
	return b.conn.Guard(ctx, func(subject string) bool {
		isAnswer := b.conn.ServesJetStream(subject) && strings.HasSuffix(subject, ".*")
		return isAnswer || b.owns(subject) && !strings.Contains(subject, ".STREAM.PURGE.") && !strings.Contains(subject, ".STREAM.UPDATE.")
	})
}

// upkeepTimeout bounds work that a later start repeats if it fails.
const upkeepTimeout = 2 * time.Second

// upkeep does work whose failure loses nothing.
func (b *bucket) upkeep(ctx context.Context, work func(context.Context)) {
	ctx, release := b.conn.Guard(ctx, b.owns)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	work(ctx)
}

// describe returns the stream behind the object store, or nil if there is none.
func (b *bucket) describe(ctx context.Context) (*jetstream.StreamInfo, error) {
	found, err := jsapi.Do(ctx, jsapi.Policy{Warnings: b.warnings}, func(ctx context.Context) (jetstream.Stream, error) { return b.js.Stream(ctx, b.stream()) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return found.CachedInfo(), nil
}

// create is describe for an object store that it creates if there is none.
func (b *bucket) create(ctx context.Context) (*jetstream.StreamInfo, error) {
	return provision.Snapshots(ctx, b.js, jsapi.Policy{Warnings: b.warnings}, b.pipeline, 0, jsapi.ConfirmFor)
}

// open finds the object store, and creates it if asked to. It returns nil if there is none.
func (b *bucket) open(ctx context.Context, create bool) (info *jetstream.StreamInfo, err error) {
	if create {
		info, err = b.create(ctx)
	} else {
		info, err = b.describe(ctx)
	}
	if err != nil || info == nil {
		return nil, err
	}
	b.snapshots, err = jsapi.Do(ctx, b.policy(), func(ctx context.Context) (*snapshot.Store, error) {
		return snapshot.Open(ctx, b.conn, b.name(), b.warnings)
	})
	return info, err
}

func hasManifest(info *jetstream.StreamInfo) bool {
	return info != nil && info.Config.Metadata[ManifestKey] != ""
}

func (b *bucket) policy() jsapi.Policy {
	return jsapi.Policy{Confirm: jsapi.ConfirmFor, Warnings: b.warnings, Classify: func(err error) jsapi.Class {
		if jsapi.Conflict(err) || provision.NoStorage(err) {
			return jsapi.Final
		}
		return jsapi.Classify(err)
	}}
}

var errStale = errors.New("the record is older than one that was seen")

// readValue returns the record as it is stored. A server that is stopping finds no message,
// so a revision that has gone back is believed only once that has lasted.
func (b *bucket) readValue(ctx context.Context) (value string, revision uint64, err error) {
	seen := b.seen.Load()
	value, err = jsapi.DoTimed(ctx, b.policy(), func(timeout time.Duration) (value string, err error) {
		if value, revision, err = b.snapshots.ReadRecord(ctx, recordName, timeout); err == nil && revision < seen {
			err = errStale
		}
		return value, err
	})
	if err != nil && !errors.Is(err, errStale) {
		return "", 0, err
	}
	b.seen.Store(revision)
	return value, revision, nil
}

// read returns the record, which is empty and has the revision zero if none is stored.
func (b *bucket) read(ctx context.Context) (r *record, revision uint64, _ error) {
	value, revision, err := b.readValue(ctx)
	if err != nil || revision == 0 {
		return &record{}, 0, err
	}
	r, err = decodeRecord(b.pipeline, value)
	return r, revision, err
}

// write stores the record if that still has a revision. If it reports false, another write has been stored, which may be an earlier attempt at this one.
func (b *bucket) write(ctx context.Context, r *record, revision uint64) (stored bool, _ error) {
	value := r.encode()
	revision, err := jsapi.Do(ctx, b.policy(), func(ctx context.Context) (uint64, error) {
		return b.snapshots.WriteRecord(ctx, recordName, value, revision)
	})
	if jsapi.Conflict(err) {
		return false, jsapi.Sleep(ctx, rand.N(maxConflictPause))
	}
	if err == nil {
		b.seen.Store(revision)
	}
	return err == nil, err
}

// update applies a change to the record, and stores it together with those that other goroutines have asked for meanwhile.
// If ctx ends first, the change may or may not be stored.
func (b *bucket) update(ctx context.Context, apply func(*record) error) error {
	own := &change{apply: apply}
	b.mu.Lock()
	b.waiting = append(b.waiting, own)
	b.mu.Unlock()
	if err := b.writing.Acquire(ctx, 1); err != nil {
		b.withdraw(own)
		return err
	}
	defer b.writing.Release(1)
	for !own.done {
		if err := b.writeWaiting(ctx); err != nil {
			b.withdraw(own)
			return err
		}
	}
	return own.err
}

func (b *bucket) withdraw(changes ...*change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(c *change) bool { return slices.Contains(changes, c) })
}

// writeWaiting makes one attempt to store the changes that wait. A failure that is not the end of ctx is theirs too.
func (b *bucket) writeWaiting(ctx context.Context) error {
	r, revision, err := b.read(ctx)
	b.mu.Lock()
	batch := slices.Clone(b.waiting)
	b.mu.Unlock()
	changed := false
	for _, c := range batch {
		if c.err = nil; err == nil {
			c.err = c.apply(r)
			changed = changed || c.err == nil
		}
	}
	if changed {
		var stored bool
		if stored, err = b.write(ctx, r, revision); err == nil && !stored {
			return nil
		}
	}
	if err != nil && ctx.Err() != nil {
		return err
	}
	for _, c := range batch {
		if c.done = true; c.err == nil {
			c.err = err
		}
	}
	b.withdraw(batch...)
	return nil
}

// load returns the state that an entry describes. It has no kernels if no snapshot was stored.
func (b *bucket) load(ctx context.Context, p *partitionRecord) (*snapshot.Snapshot, error) {
	if p.Snapshot == nil {
		return &snapshot.Snapshot{Now: p.Now, Clock: p.Clock, TickStamp: p.TickStamp}, nil
	}
	return b.snapshots.Load(ctx, p.Snapshot)
}

// worthStoring reports whether a snapshot has more than the clocks, which the record keeps.
func worthStoring(snap *snapshot.Snapshot) bool {
	return snap.KernelsWithKeys() != nil || !snap.Sorter.IsZero() || snap.HasRows() || snap.Requests != nil
}

// store stores a snapshot, if that is worth it.
func (b *bucket) store(ctx context.Context, id snapshot.ID, snap *snapshot.Snapshot) (*snapshot.Ref, error) {
	if !worthStoring(snap) {
		return nil, nil
	}
	ref, err := b.snapshots.Save(ctx, id, snap)
	return &ref, err
}

// removeUnused removes the snapshots that a record has made unused.
func (b *bucket) removeUnused(ctx context.Context, r *record) {
	b.upkeep(ctx, func(ctx context.Context) { b.snapshots.RemoveAll(ctx, r.unused) })
}

// readsOn reports whether reading needs a subject.
func (b *bucket) readsOn(subject string) bool {
	return subject == b.conn.JetStreamSubject("STREAM.MSG.GET."+b.stream())
}
