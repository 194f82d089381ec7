package snapshot

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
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
	return once(ctx, func(ctx context.Context) (*jetstream.PubAck, error) { return b.js.PublishMsg(ctx, m, opts...) })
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
