package snapshot

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

const (
	mostChunkBytes = 512 << 10

	// secondLook is how long Get waits before it believes bad news: a server that is stopping finds no message at all.
	secondLook = 300 * time.Millisecond
)

var (
	// ErrMissing says that a snapshot is not in the store.
	ErrMissing = errors.New("the snapshot is missing")
	// ErrExists says that another snapshot has the name already.
	ErrExists = errors.New("another snapshot has that name")
)

// Ref names a stored snapshot, and vouches for its bytes.
type Ref struct {
	Name  string `json:"name"`
	Sum   string `json:"sum"` // as an object store writes a digest
	Bytes int64  `json:"bytes"`
}

// Store keeps snapshots in an object store. It is safe for concurrent use, by any number of processes.
// Each request to the server is tried once, with a timeout of a few seconds, and every call may be repeated.
type Store struct{ bucket }

// OpenStore opens an object store that exists.
func OpenStore(ctx context.Context, conn *bus.Conn, name string) (*Store, error) {
	js, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	stream, err := ask(ctx, func(ctx context.Context) (jetstream.Stream, error) { return js.Stream(ctx, "OBJ_"+name) })
	if err != nil {
		return nil, fmt.Errorf("cannot open the object store %s: %w", name, err)
	}
	return &Store{bucket{conn: conn, js: js, stream: stream, name: name}}, nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return "SHA-256=" + base64.URLEncoding.EncodeToString(sum[:])
}

// Put stores a snapshot. A stored one never changes: under its name, an equal one is accepted and any other gets [ErrExists].
func (s *Store) Put(ctx context.Context, name string, snap *Snapshot) (Ref, error) {
	data, err := snap.encode()
	ref := Ref{Name: name, Sum: digest(data), Bytes: int64(len(data))}
	if err == nil {
		err = s.put(ctx, ref, data)
	}
	if err != nil {
		return Ref{}, fmt.Errorf("cannot store the snapshot %s in %s: %w", name, s.name, err)
	}
	return ref, nil
}

// put claims the name before the first chunk, and completes the object only if the claim still stands.
// Whoever removes chunks removes their claim first, so a Put that was frozen for any time cannot succeed without them.
func (s *Store) put(ctx context.Context, ref Ref, data []byte) error {
	o := &object{ObjectInfo: jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: ref.Name}, NUID: rand.Text(), Deleted: true}}
	switch old, err := s.object(ctx, ref.Name); {
	case err != nil:
		return err
	case old == nil:
	case old.Deleted:
		o.sequence = old.sequence
	case old.Digest == ref.Sum:
		return nil
	default:
		return ErrExists
	}
	if err := s.replace(ctx, o); err != nil {
		return err
	}
	// A chunk comes back in base64, and should fit a message then too.
	for chunk := range slices.Chunk(data, int(min(max(s.js.Conn().MaxPayload()/2, 1), mostChunkBytes))) {
		if _, err := s.publish(ctx, &nats.Msg{Subject: s.chunkSubject(o.NUID), Data: chunk}); err != nil {
			return err
		}
		o.Chunks++
	}
	o.Deleted, o.Size, o.Digest = false, uint64(ref.Bytes), ref.Sum
	return s.replace(ctx, o)
}

// Get returns a snapshot. Its error matches [ErrMissing] or [ErrCorrupt] only if that is certain; any other is worth a retry.
func (s *Store) Get(ctx context.Context, ref Ref) (snap *Snapshot, err error) {
	data, err := s.get(ctx, ref)
	if errors.Is(err, ErrMissing) || errors.Is(err, ErrCorrupt) {
		select {
		case <-time.After(secondLook):
		case <-ctx.Done():
		}
		data, err = s.get(ctx, ref)
	}
	if err == nil {
		snap, err = decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s from the object store %s: %w", ref.Name, s.name, err)
	}
	return snap, nil
}

func (s *Store) get(ctx context.Context, ref Ref) ([]byte, error) {
	o, err := s.object(ctx, ref.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("%w, with the whole store", ErrMissing)
	case err != nil:
		return nil, err
	case o == nil || o.Deleted:
		return nil, s.proveMissing(ctx, ref.Name, o)
	case o.Digest != ref.Sum || int64(o.Size) != ref.Bytes:
		return nil, fmt.Errorf("%w: another object has taken its place", ErrCorrupt)
	}
	data := make([]byte, 0, min(o.Size, 1<<30))
	for from := uint64(1); int64(len(data)) < ref.Bytes; {
		chunk, err := s.next(ctx, s.chunkSubject(o.NUID), from)
		if err != nil {
			return nil, err
		}
		if chunk == nil {
			return nil, s.explainGap(ctx, ref, len(data))
		}
		data, from = append(data, chunk.Data...), chunk.Sequence+1
	}
	if digest(data) != ref.Sum {
		return nil, fmt.Errorf("%w: its digest is wrong", ErrCorrupt)
	}
	return data, nil
}

// explainGap tells chunks that are lost from those of an object that was deleted during the read.
func (s *Store) explainGap(ctx context.Context, ref Ref, got int) error {
	switch o, err := s.object(ctx, ref.Name); {
	case err != nil:
		return err
	case o == nil || o.Deleted:
		return s.proveMissing(ctx, ref.Name, o)
	}
	return fmt.Errorf("%w: only %d of its %d bytes are left", ErrCorrupt, got, ref.Bytes)
}

// proveMissing has a quorum agree that the name is as it was seen. A leader
// that was deposed answers reads for a while, but cannot store anything.
func (s *Store) proveMissing(ctx context.Context, name string, seen *object) error {
	probe := &object{ObjectInfo: jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: name}, Deleted: true}}
	if seen != nil {
		probe.sequence = seen.sequence
	}
	if err := s.replace(ctx, probe); err != nil {
		return fmt.Errorf("it was not found, but the servers did not confirm that: %w", err)
	}
	_ = s.purge(ctx, s.metaSubject(name), probe.sequence+1) // or else Sweep does
	return ErrMissing
}

// Names returns the names that begin with a prefix, sorted. Those of a Put that is under way, or was killed, are among them.
func (s *Store) Names(ctx context.Context, prefix string) ([]string, error) {
	info, err := s.list(ctx, s.metaPrefix())
	if err != nil {
		return nil, fmt.Errorf("cannot list the object store %s: %w", s.name, err)
	}
	var names []string
	for subject := range info.State.Subjects {
		name, err := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, s.metaPrefix()))
		if err == nil && strings.HasPrefix(string(name), prefix) {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names, nil
}

// Delete removes a snapshot, if there is one, and leaves no trace of it.
func (s *Store) Delete(ctx context.Context, name string) error {
	o, err := s.object(ctx, name)
	if o != nil {
		if err = s.purge(ctx, s.metaSubject(name), 0); err == nil && o.NUID != "" {
			err = s.purge(ctx, s.chunkSubject(o.NUID), 0)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot delete %s from the object store %s: %w", name, s.name, err)
	}
	return nil
}
