package snapshot

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// ErrMissing says that a snapshot is not in the store.
var ErrMissing = errors.New("the snapshot is missing")

// Lost reports whether err says that a snapshot is certainly missing or corrupt, so that no retry can help.
func Lost(err error) bool { return errors.Is(err, ErrMissing) || errors.Is(err, ErrCorrupt) }

// Ref names a stored snapshot, with the checksum of its bytes.
type Ref struct {
	Name  string `json:"name"`
	Sum   string `json:"sum"` // as an object store writes a digest
	Bytes int64  `json:"bytes"`
}

// ID says which partition a snapshot is of, and orders the snapshots of that partition.
type ID struct {
	Stage string
	Index int
	Epoch uint64 // rises with each owner of the partition
	Seq   uint64 // of the last log entry that the snapshot reflects
}

func namePrefix(stage string, index int) string { return fmt.Sprintf("%s/%d/", stage, index) }

// newName returns an object name that sorts by age, and is never returned twice.
func (id ID) newName() string {
	return fmt.Sprintf("%s%08x-%012x-%s", namePrefix(id.Stage, id.Index), id.Epoch, id.Seq, rand.Text()[:6])
}

// parseName returns zeros for an object that no worker stored, which so counts as the oldest.
func parseName(name string) (epoch, seq uint64) {
	_, _ = fmt.Sscanf(path.Base(name), "%x-%x-", &epoch, &seq)
	return epoch, seq
}

// idOf is the inverse of newName. It reports false for an object that is no snapshot.
func idOf(name string) (id ID, ok bool) {
	id.Stage, name, _ = strings.Cut(name, "/")
	_, err := fmt.Sscanf(name, "%d/%x-%x-", &id.Index, &id.Epoch, &id.Seq)
	return id, err == nil
}

// CheckpointStore is all that a running partition needs to save and load its state, whatever its transport.
// [Store] implements it, and describes the methods.
type CheckpointStore interface {
	Save(ctx context.Context, id ID, snap *Snapshot) (Ref, error)
	Load(ctx context.Context, ref *Ref) (*Snapshot, error)
	Has(ctx context.Context, ref Ref) (bool, error)
	Prune(ctx context.Context, id ID, keep *Ref)
}

// Store saves and loads a pipeline's snapshots, in a JetStream object store. It is safe for concurrent use,
// by any number of processes. Save, Load, Has and Latest outlast an outage. Prune and Sweep
// try once, since the next call removes what they leave.
type Store struct {
	bucket
	policy jsapi.Policy
}

// Open opens an object store that exists. It tries once. Later outages and failures to prune are reported to warnings, which may be nil.
func Open(ctx context.Context, conn *bus.Conn, name string, warnings *jsapi.Throttle) (*Store, error) {
	js, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	stream, err := once(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		return js.Stream(ctx, names.ObjectStreamPrefix+name)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open the object store %s: %w", name, err)
	}
	policy := jsapi.Policy{Confirm: jsapi.ConfirmFor, Classify: classify, Warnings: warnings}
	return &Store{bucket{conn: conn, js: js, stream: stream, name: name}, policy}, nil
}

func classify(err error) jsapi.Class {
	if Lost(err) {
		return jsapi.Final
	}
	return jsapi.Classify(err)
}

// retry repeats an operation on the bucket. That makes many requests, and so has a timeout for each and none for the whole.
func retry[T any](ctx context.Context, s *Store, operation func() (T, error)) (T, error) {
	return jsapi.DoTimed(ctx, s.policy, func(time.Duration) (T, error) { return operation() })
}

// Save stores a snapshot. If the object store has been deleted, the error matches [jetstream.ErrStreamNotFound].
func (s *Store) Save(ctx context.Context, id ID, snap *Snapshot) (Ref, error) {
	return s.save(ctx, id, func(name string) (Ref, error) { return s.put(ctx, name, snap) })
}

// SaveBytes is [Store.Save] for other data that belongs with a snapshot.
func (s *Store) SaveBytes(ctx context.Context, id ID, data []byte) (Ref, error) {
	return s.save(ctx, id, func(name string) (Ref, error) { return s.putBytes(ctx, name, data) })
}

// LoadBytes returns what [Store.SaveBytes] has stored. See [Lost] for its errors.
func (s *Store) LoadBytes(ctx context.Context, ref Ref) ([]byte, error) {
	data, err := retry(ctx, s, func() ([]byte, error) { return s.getBytes(ctx, ref) })
	return data, s.readError(ref, err)
}

func (s *Store) save(ctx context.Context, id ID, put func(name string) (Ref, error)) (Ref, error) {
	return retry(ctx, s, func() (Ref, error) {
		name := id.newName()
		ref, err := put(name)
		if jsapi.Code(err) != 0 && !jsapi.Transient(err) {
			_ = s.remove(ctx, name) // its chunks would keep a full account full; or else Sweep removes them
		}
		return ref, err
	})
}

// Load returns a stored snapshot, or one with no kernels if ref is nil. See [Lost] for its errors.
func (s *Store) Load(ctx context.Context, ref *Ref) (*Snapshot, error) {
	if ref == nil {
		return &Snapshot{}, nil
	}
	return retry(ctx, s, func() (*Snapshot, error) { return s.get(ctx, *ref) })
}

// Has reports whether a snapshot is still listed. It does not read it.
func (s *Store) Has(ctx context.Context, ref Ref) (bool, error) {
	found, err := retry(ctx, s, func() ([]string, error) { return s.objectNames(ctx, ref.Name) })
	return len(found) > 0, err
}

// Latest finds a partition's newest complete snapshot, for when the commit that named it is lost. The Ref is nil
// if there is none. The ID has that snapshot's Seq, and the greatest Epoch in which a Save was so much as begun.
func (s *Store) Latest(ctx context.Context, stage string, index int) (*Ref, ID, error) {
	id := ID{Stage: stage, Index: index}
	found, err := retry(ctx, s, func() ([]string, error) { return s.objectNames(ctx, namePrefix(stage, index)) })
	for _, name := range slices.Backward(found) {
		epoch, seq := parseName(name)
		id.Epoch = max(id.Epoch, epoch)
		o, err := retry(ctx, s, func() (*object, error) { return s.object(ctx, name) })
		if err != nil {
			return nil, id, err
		}
		if o != nil && !o.Deleted {
			id.Seq = seq
			return &Ref{Name: name, Sum: o.Digest, Bytes: int64(o.Size)}, id, nil
		}
	}
	return nil, id, err
}

// Prune removes a partition's snapshots that are older than keep or, if that is nil, are from before id's Epoch.
// Those of a later owner are newer, and so stay. A failure is only a warning.
func (s *Store) Prune(ctx context.Context, id ID, keep *Ref) {
	found, err := s.objectNames(ctx, namePrefix(id.Stage, id.Index))
	for _, name := range found {
		if epoch, _ := parseName(name); keep == nil && epoch < id.Epoch || keep != nil && name < keep.Name {
			err = errors.Join(err, s.remove(ctx, name))
		}
	}
	s.warnOfLeftovers(ctx, err)
}

// Remove removes one snapshot. A failure is only a warning.
func (s *Store) Remove(ctx context.Context, ref Ref) { s.warnOfLeftovers(ctx, s.remove(ctx, ref.Name)) }

// RemoveAll removes the snapshots, complete or not, for which unused is true. A failure is only a warning.
func (s *Store) RemoveAll(ctx context.Context, unused func(name string, id ID) bool) {
	found, err := s.objectNames(ctx, "")
	for _, name := range found {
		if id, ok := idOf(name); ok && err == nil && unused(name, id) {
			err = s.remove(ctx, name)
		}
	}
	s.warnOfLeftovers(ctx, err)
}

func (s *Store) warnOfLeftovers(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.policy.Warnings.Warn("cannot remove an old snapshot; the next one will", "cause", err)
	}
}

// Sweep removes what is left of each save or removal that did not finish, once it is older than
// a span on the server's clock. A save that has been under way for longer fails.
func (s *Store) Sweep(ctx context.Context, olderThan time.Duration) error {
	if err := s.sweep(ctx, olderThan); err != nil {
		return fmt.Errorf("cannot sweep the object store %s: %w", s.name, err)
	}
	return nil
}

func (s *Store) sweep(ctx context.Context, olderThan time.Duration) error {
	info, err := s.list(ctx, s.chunkSubject("")) // before the claims, since a claim precedes its chunks
	if err != nil {
		return err
	}
	orphans, cutoff := info.State.Subjects, info.TimeStamp.Add(-olderThan)
	// A claim that is completed meanwhile moves to the stream's end, so this pass still comes to it.
	// The second pass is for a server that was stopping during the first, and so found nothing.
	for range 2 {
		if err := s.expireClaims(ctx, orphans, cutoff); err != nil || len(orphans) == 0 {
			return err
		}
	}
	for subject := range orphans {
		first, err := s.next(ctx, subject, 1)
		if first != nil && first.Time.Before(cutoff) {
			err = s.purge(ctx, subject, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// expireClaims removes the claims that are too old, and takes the chunks of all other objects out of orphans.
func (s *Store) expireClaims(ctx context.Context, orphans map[string]uint64, cutoff time.Time) error {
	for from := uint64(1); ; {
		m, err := s.next(ctx, s.metaPrefix()+">", from)
		if m == nil {
			return err
		}
		from = m.Sequence + 1
		var o jetstream.ObjectInfo
		if json.Unmarshal(m.Data, &o) != nil || !o.Deleted || !m.Time.Before(cutoff) {
			delete(orphans, s.chunkSubject(o.NUID))
		} else if err := s.purge(ctx, m.Subject, from); err != nil {
			return err
		}
	}
}
