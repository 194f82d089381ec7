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

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	maxChunkBytes = 512 << 10

	// recheckDelay is the pause before a snapshot that seems lost is read again: a server that is stopping finds no message at all.
	recheckDelay = 300 * time.Millisecond
)

// errExists says that another snapshot has the name already.
var errExists = errors.New("another snapshot has that name")

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return "SHA-256=" + base64.URLEncoding.EncodeToString(sum[:])
}

// put stores a snapshot. A stored one never changes: under its name, an equal one is accepted and any other gets errExists.
func (b *bucket) put(ctx context.Context, name string, snap *Snapshot) (Ref, error) {
	data, err := snap.encode()
	ref := Ref{Name: name, Sum: digest(data), Bytes: int64(len(data))}
	if err == nil {
		err = b.write(ctx, ref, data)
	}
	if err != nil {
		return Ref{}, fmt.Errorf("cannot store the snapshot %s in %s: %w", name, b.name, err)
	}
	return ref, nil
}

// write claims the name before the first chunk, and completes the object only if the claim still stands.
// Whoever removes chunks removes their claim first, so a put that was frozen for any time cannot succeed without them.
func (b *bucket) write(ctx context.Context, ref Ref, data []byte) error {
	o := &object{ObjectInfo: jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: ref.Name}, NUID: rand.Text(), Deleted: true}}
	switch old, err := b.object(ctx, ref.Name); {
	case err != nil:
		return err
	case old == nil:
	case old.Deleted:
		o.sequence = old.sequence
	case old.Digest == ref.Sum:
		return nil
	default:
		return errExists
	}
	if err := b.replace(ctx, o); err != nil {
		return err
	}
	// A chunk comes back in base64, and should fit a message then too.
	for chunk := range slices.Chunk(data, int(min(max(b.js.Conn().MaxPayload()/2, 1), maxChunkBytes))) {
		if _, err := b.publish(ctx, &nats.Msg{Subject: b.chunkSubject(o.NUID), Data: chunk}); err != nil {
			return err
		}
		o.Chunks++
	}
	o.Deleted, o.Size, o.Digest = false, uint64(ref.Bytes), ref.Sum
	return b.replace(ctx, o)
}

// get returns a snapshot. Its error matches [ErrMissing] or [ErrCorrupt] only if that is certain; any other is worth a retry.
func (b *bucket) get(ctx context.Context, ref Ref) (snap *Snapshot, err error) {
	data, err := b.read(ctx, ref)
	if Lost(err) {
		_ = jsapi.Sleep(ctx, recheckDelay) // if ctx has ended, the read says so
		data, err = b.read(ctx, ref)
	}
	if err == nil {
		snap, err = decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s from the object store %s: %w", ref.Name, b.name, err)
	}
	return snap, nil
}

func (b *bucket) read(ctx context.Context, ref Ref) ([]byte, error) {
	o, err := b.object(ctx, ref.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("%w, with the whole store", ErrMissing)
	case err != nil:
		return nil, err
	case o == nil || o.Deleted:
		return nil, b.confirmMissing(ctx, ref.Name, o)
	case o.Digest != ref.Sum || int64(o.Size) != ref.Bytes:
		return nil, fmt.Errorf("%w: another object has taken its place", ErrCorrupt)
	}
	data := make([]byte, 0, min(o.Size, 1<<30))
	for from := uint64(1); int64(len(data)) < ref.Bytes; {
		chunk, err := b.next(ctx, b.chunkSubject(o.NUID), from)
		if err != nil {
			return nil, err
		}
		if chunk == nil {
			return nil, b.explainGap(ctx, ref, len(data))
		}
		data, from = append(data, chunk.Data...), chunk.Sequence+1
	}
	if digest(data) != ref.Sum {
		return nil, fmt.Errorf("%w: its digest is wrong", ErrCorrupt)
	}
	return data, nil
}

// explainGap tells chunks that are lost from those of an object that was deleted during the read.
func (b *bucket) explainGap(ctx context.Context, ref Ref, got int) error {
	switch o, err := b.object(ctx, ref.Name); {
	case err != nil:
		return err
	case o == nil || o.Deleted:
		return b.confirmMissing(ctx, ref.Name, o)
	}
	return fmt.Errorf("%w: only %d of its %d bytes are left", ErrCorrupt, got, ref.Bytes)
}

// confirmMissing writes to a name that was not found, so that a quorum confirms it, and then returns ErrMissing.
// A leader that was deposed answers reads for a while, but cannot store anything.
func (b *bucket) confirmMissing(ctx context.Context, name string, seen *object) error {
	probe := &object{ObjectInfo: jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: name}, Deleted: true}}
	if seen != nil {
		probe.sequence = seen.sequence
	}
	if err := b.replace(ctx, probe); err != nil {
		return fmt.Errorf("it was not found, but the servers did not confirm that: %w", err)
	}
	_ = b.purge(ctx, b.metaSubject(name), probe.sequence+1) // or else Sweep does
	return ErrMissing
}

// objectNames returns the names that begin with a prefix, sorted. Those of a put that is under way, or was killed, are among them.
func (b *bucket) objectNames(ctx context.Context, prefix string) ([]string, error) {
	info, err := b.list(ctx, b.metaPrefix())
	if err != nil {
		return nil, fmt.Errorf("cannot list the object store %s: %w", b.name, err)
	}
	var found []string
	for subject := range info.State.Subjects {
		name, err := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, b.metaPrefix()))
		if err == nil && strings.HasPrefix(string(name), prefix) {
			found = append(found, string(name))
		}
	}
	slices.Sort(found)
	return found, nil
}

// remove removes a snapshot, if there is one, and leaves no trace of it.
func (b *bucket) remove(ctx context.Context, name string) error {
	o, err := b.object(ctx, name)
	if o != nil {
		if err = b.purge(ctx, b.metaSubject(name), 0); err == nil && o.NUID != "" {
			err = b.purge(ctx, b.chunkSubject(o.NUID), 0)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot delete %s from the object store %s: %w", name, b.name, err)
	}
	return nil
}
