package snapshot

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
)

// requestTimeout is how long to wait for an answer that a change of leader may have lost. It is longer
// than [jsapi.FirstTimeout], since a request may carry a whole chunk, and a retry begins again at the first.
const requestTimeout = 5 * time.Second

// bucket reads and writes the stream behind an object store, in that store's own convention, so the nats CLI
// sees ordinary objects. The client in nats.go will not do: it reads from replicas that may lag, hangs
// when a server dies during a read, has no compare-and-set, and leaves a tombstone for each delete.
// Each request is tried once, and every operation may be repeated.
type bucket struct {
	conn   *bus.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
}

// object is the metadata message that names an object's chunks. One that is Deleted is a claim: a put is under way, or was killed.
type object struct {
	jetstream.ObjectInfo
	sequence uint64 // of that message
}

func (b *bucket) chunkSubject(id string) string {
	return names.ObjectSubjectPrefix + b.name + ".C." + id
}
func (b *bucket) metaPrefix() string { return names.ObjectSubjectPrefix + b.name + ".M." }

func (b *bucket) metaSubject(name string) string {
	return b.metaPrefix() + base64.URLEncoding.EncodeToString([]byte(name))
}

// once makes one request, within requestTimeout.
func once[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return interruptible(ctx, request)
}

// interruptible gives a request its own goroutine, since a write to a frozen server heeds no context.
func interruptible[T any](ctx context.Context, request func(context.Context) (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	var answer T
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = request(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return answer, err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}

func (b *bucket) publish(ctx context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return provision.Growing(ctx, b.js, names.ObjectStreamPrefix+b.name, len(m.Data), func() (*jetstream.PubAck, error) {
		ack, err := once(ctx, func(ctx context.Context) (*jetstream.PubAck, error) { return b.js.PublishMsg(ctx, m, opts...) })
		return ack, jsapi.PublishError(err)
	})
}

// replace stores o with a compare-and-set: the latest message for its name must still have o's sequence, or be absent if that is 0.
func (b *bucket) replace(ctx context.Context, o *object) error {
	o.Bucket = b.name
	data, err := json.Marshal(o.ObjectInfo)
	if err != nil {
		return err
	}
	m := &nats.Msg{Subject: b.metaSubject(o.Name), Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}, Data: data}
	ack, err := b.publish(ctx, m, jetstream.WithExpectLastSequencePerSubject(o.sequence))
	if err == nil {
		o.sequence = ack.Sequence
	}
	return err
}

// purge removes a subject's messages: those below a sequence, or all if that is 0.
func (b *bucket) purge(ctx context.Context, subject string, below uint64) error {
	_, err := once(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, b.stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(below))
	})
	return err
}

// list returns the subjects that begin with a prefix, and the server's time.
func (b *bucket) list(ctx context.Context, prefix string) (*jetstream.StreamInfo, error) {
	return once(ctx, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return b.stream.Info(ctx, jetstream.WithSubjectFilter(prefix+">"))
	})
}

// next asks the stream's leader for the first message on a subject from a sequence on. It returns nil if there is none.
func (b *bucket) next(ctx context.Context, subject string, from uint64) (*jsapi.StoredMessage, error) {
	m, err := interruptible(ctx, func(ctx context.Context) (*jsapi.StoredMessage, error) {
		return jsapi.GetMessage(ctx, b.conn, names.ObjectStreamPrefix+b.name, jsapi.Query{NextOn: subject, From: from}, requestTimeout)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return m, err
}

// object returns what is stored under a name, or nil.
func (b *bucket) object(ctx context.Context, name string) (*object, error) {
	m, err := b.next(ctx, b.metaSubject(name), 1)
	if m == nil {
		return nil, err
	}
	o := &object{sequence: m.Sequence}
	if json.Unmarshal(m.Data, &o.ObjectInfo) != nil {
		o.ObjectInfo = jetstream.ObjectInfo{} // it then matches no Ref, and can still be deleted
	}
	o.Name, o.ModTime = name, m.Time
	return o, nil
}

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
	if err != nil {
		return Ref{}, fmt.Errorf("cannot store the snapshot %s in %s: %w", name, b.name, err)
	}
	return b.putBytes(ctx, name, data)
}

func (b *bucket) putBytes(ctx context.Context, name string, data []byte) (Ref, error) {
	ref := Ref{Name: name, Sum: digest(data), Bytes: int64(len(data))}
	if err := b.write(ctx, ref, data); err != nil {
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
	data, err := b.getBytes(ctx, ref)
	if err == nil {
		snap, err = decode(data)
	}
	return snap, b.readError(ref, err)
}

func (b *bucket) getBytes(ctx context.Context, ref Ref) ([]byte, error) {
	data, err := b.read(ctx, ref)
	if Lost(err) {
		_ = jsapi.Sleep(ctx, recheckDelay) // if ctx has ended, the read says so
		data, err = b.read(ctx, ref)
	}
	return data, err
}

func (b *bucket) readError(ref Ref, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read %s from the object store %s: %w", ref.Name, b.name, err)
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
