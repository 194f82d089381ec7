package lease

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// A full account or server refuses every write, even one that replaces a larger value. It still answers reads, and purges.
// Leases go on in two ways:
//
// The bucket holds padding, which a worker purges to make room for the table. That is enough unless
// another stream keeps taking the room, so half of the padding is kept for writes that change the table's owners or members.
//
// And while nobody can write the table, nobody can take a partition, so an owner that finds it unchanged may go on. See [renewer.hold].
const (
	paddingKey   = "padding."
	paddingKeys  = 8
	paddingBytes = 8 << 10 // of each

	// An account with less room than this may be refusing the writes of other workers, and gets no new padding.
	nearlyFullBytes = 4 * paddingKeys * paddingBytes

	paddingInterval = 30 * time.Second // between checks of the padding, and between attempts to purge without permission

	purgeAPI = "STREAM.PURGE."
)

// writeHistory is what a worker remembers in order to renew in a full account.
type writeHistory struct {
	began time.Time // when its latest successful renewal began

	revision uint64    // the latest that it has written or read,
	seenAt   time.Time // and a time by which that was stored

	announced  uint64    // the revision that it wrote to make the workers of another version show themselves
	padded     time.Time // when the bucket's padding was last checked
	replicated time.Time // when the bucket was last asked to take three replicas
	denied     time.Time // when it was last refused the permission to purge
}

// NoStorage reports that the latest renewal was refused because the account or the server is full.
func (m *Manager) NoStorage() bool { return m.noStorage.Load() }

// write stores the outcome of a renewal that began at some time. If there is no room for it, the leases may still be extended.
func (r *renewer) write(ctx context.Context, read storedTable, out outcome, began time.Time) error {
	h := &r.store.history
	if read.revision != h.revision {
		h.revision, h.seenAt = read.revision, time.Now()
	}
	next, announce := out.table, r.mustAnnounce(ctx, read)
	if announce {
		next = read.table
	}
	span := r.holdSpan()
	revision, err := r.writeWithPadding(ctx, next, read.revision, announce || span <= r.period() || !sameOwners(read.table, next))
	r.noStorage.Store(provision.NoStorage(err))
	switch {
	case err == nil && announce:
		h.announced, r.detector.seen = revision, nil
		return errConflict
	case err == nil:
		h.began, h.revision, h.seenAt = began, revision, began
	case provision.NoStorage(err):
		r.warned = r.warnings.Warn("the account or the server has no JetStream storage left, so no partition can change hands; raise its limit, or remove data",
			"bucket", r.store.bucket, "cause", err) || r.warned
		r.hold(ctx, read, began.Add(span))
	}
	return err
}

func sameOwners(a, b table) bool {
	return a.Latest == b.Latest && maps.Equal(a.Partitions, b.Partitions) && maps.EqualFunc(a.Workers, b.Workers, func(x, y member) bool { return x.Leaving == y.Leaving })
}

// mustAnnounce reports that this worker is about to replace workers of another version, whose silence may only mean that they [renewer.hold].
// It has waited without writing, so it first writes the table back as it is, which ends their hold, and then waits again.
func (r *renewer) mustAnnounce(ctx context.Context, read storedTable) bool {
	if len(read.Workers) == 0 || maps.Equal(read.Version, r.version) || read.revision == r.store.history.announced {
		return false
	}
	roomy, err := r.store.hasRoom(ctx)
	return err == nil && !roomy
}

// holdSpan returns how long no other worker can take this one's partitions, from a time at which the latest revision was still the table's last.
//
// A worker whose write fails lets nobody expire until a grace after its next success. One that has not tried since that revision had by then
// counted no more silence than the time from this worker's renewal to that revision, and adds at most two periods at its next read.
func (r *renewer) holdSpan() time.Duration {
	h := &r.store.history
	if h.began.IsZero() {
		return 0
	}
	return min(r.opts.Duration-2*r.period()-h.seenAt.Sub(h.began), r.grace())
}

// hold extends the leases without a write, if the bucket's leader confirms that the table which was read is still the last.
func (r *renewer) hold(ctx context.Context, read storedTable, until time.Time) {
	info, err := infoOf(ctx, r.store.kv)
	if err != nil || info.State.LastSeq != read.revision || info.Cluster != nil && info.Cluster.Name != "" && info.Cluster.Leader == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for p, l := range r.held {
		if g := read.Partitions[p.String()]; g.Free || g.Incarnation != l.Incarnation {
			return
		}
	}
	if until.After(r.validity.Load().until) {
		close(r.validity.Swap(&validity{until: until, renewed: make(chan struct{})}).renewed)
	}
}

// writeWithPadding writes the table, and purges padding while there is no room for it. Only an urgent write may purge more than half.
func (r *renewer) writeWithPadding(ctx context.Context, t table, over uint64, urgent bool) (uint64, error) {
	keep := paddingKeys / 2
	if urgent {
		keep = 0
	}
	for purged := 0; ; purged++ {
		revision, err := r.store.write(ctx, t, over)
		if !provision.NoStorage(err) || purged == paddingKeys || !r.purgePadding(ctx, keep) {
			return revision, err
		}
	}
}

// purgePadding purges one key of padding if there are more than keep, and reports whether it did.
func (r *renewer) purgePadding(ctx context.Context, keep int) bool {
	if time.Since(r.store.history.denied) < paddingInterval {
		return false
	}
	if !r.opts.Bus.IsOptional(r.opts.Bus.JetStreamSubject(purgeAPI + r.store.streamName())) {
		r.opts.Bus.Optional(r.store.purges)
	}
	ctx, release := r.opts.Bus.Guard(ctx, r.store.purges)
	defer release()
	stream, present, err := r.store.padding(ctx)
	if err != nil || len(present) <= keep {
		return false
	}
	for subject := range present {
		err = stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
		break
	}
	if errors.Is(context.Cause(ctx), nats.ErrPermissionViolation) {
		r.store.history.denied = time.Now()
	}
	if err == nil && r.store.replicas > 1 { // the other servers report their use of the account with a delay
		_ = jsapi.Sleep(ctx, jsapi.RetryDelay)
	}
	return err == nil
}

// maintain gives the bucket the replicas and the padding that it lacks, from time to time. What fails waits for the next time.
func (r *renewer) maintain(ctx context.Context) {
	h := &r.store.history
	if r.store.kv == nil || h.began.IsZero() {
		return
	}
	if time.Since(h.padded) > paddingInterval {
		h.padded = time.Now()
		_ = r.request(ctx, r.pad)
	}
	if r.store.underReplicated && time.Since(h.replicated) > provision.ReplicateInterval {
		if h.replicated = time.Now(); r.request(ctx, r.store.replicate) == nil {
			r.opts.Log.Info("the leases now have three replicas", "bucket", r.store.bucket)
		}
	}
}

func (r *renewer) pad(ctx context.Context) error {
	_, present, err := r.store.padding(ctx)
	if err != nil || len(present) == paddingKeys {
		return err
	}
	if roomy, err := r.store.hasRoom(ctx); !roomy {
		return err
	}
	defer lifecycle.Signal(r.renewNow) // a hold needs the table to be the bucket's last message
	for i := range paddingKeys {
		if key := paddingKey + strconv.Itoa(i); present[r.store.subject(key)] == 0 {
			if _, err := r.store.kv.Put(ctx, key, make([]byte, paddingBytes)); err != nil {
				return err
			}
		}
	}
	return nil
}

// purges reports that a subject is the one for purging the bucket, which a worker can do without.
func (s *store) purges(subject string) bool {
	return strings.HasSuffix(subject, purgeAPI+s.streamName())
}

func (s *store) subject(key string) string { return names.KVSubjectPrefix + s.bucket + "." + key }

// padding returns the bucket's stream, and the subjects of the padding that it holds.
func (s *store) padding(ctx context.Context) (jetstream.Stream, map[string]uint64, error) {
	stream, err := s.js.Stream(ctx, s.streamName())
	if err != nil {
		return nil, nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.subject(paddingKey+"*")))
	if err != nil {
		return nil, nil, err
	}
	return stream, info.State.Subjects, nil
}

// hasRoom reports that the account is not nearly full.
func (s *store) hasRoom(ctx context.Context) (bool, error) {
	room, err := provision.RoomFor(ctx, s.js, tryOnce, s.replicas)
	return room.Unused >= nearlyFullBytes, err
}
