package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
)

const (
	tableKey    = "table"
	bucketBytes = 4 << 20               // or less, in a small account; some refuse a bucket with no bound
	hedgeStep   = 50 * time.Millisecond // each wait before hedgedGet asks again is longer by this
)

// tryOnce leaves every failure to the next renewal.
var tryOnce = jsapi.Policy{Classify: func(error) jsapi.Class { return jsapi.Final }}

// errConflict says that another worker wrote the table first.
var errConflict = errors.New("other workers kept writing the table first")

// errVolatile refuses a bucket that loses its table in normal use. A worker that then starts would take partitions whose owners still trust their leases.
var errVolatile = errors.New("two workers could run one partition")

// store keeps a table in a JetStream KV bucket, which it creates when there is none.
type store struct {
	js     jetstream.JetStream
	bucket string

	kv              jetstream.KeyValue // nil until opened, and after a failed read
	replicas        int
	underReplicated bool // the bucket has one replica because its cluster could not place three
	history         writeHistory
}

// storedTable is a table as it was read, perhaps from a replica that lags. Writing on top of it proves it current.
type storedTable struct {
	table
	revision uint64 // 0 if there is no table; Latest is then the server's time
}

func (s *store) streamName() string { return names.KVStreamPrefix + s.bucket }

func (s *store) open(ctx context.Context) error {
	kv, err := s.js.KeyValue(ctx, s.bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		kv, err = s.create(ctx)
	}
	if err != nil {
		return err
	}
	info, err := infoOf(ctx, kv)
	if err != nil {
		return err
	}
	if info.Config.Storage != jetstream.FileStorage || info.Config.MaxAge > 0 {
		return fmt.Errorf("the lease bucket %s is kept in memory or has a TTL, so NATS can lose it, and then %w. "+
			"Stop the workers, delete the bucket (nats kv del %[1]s), and start again: Ringbus then creates it on disk", s.bucket, errVolatile)
	}
	s.kv, s.replicas, s.underReplicated = kv, info.Config.Replicas, provision.UnderReplicated(info.Config)
	return nil
}

// create creates the bucket. Workers may all do this at once. It does not wait for a cluster to be whole, since replicate makes up for that.
func (s *store) create(ctx context.Context) (jetstream.KeyValue, error) {
	if err := provision.Create(ctx, provision.Request{
		Retry: tryOnce,
		Limits: func(ctx context.Context, replicas int, _ bool) (first, least int64, _ error) {
			room, err := provision.RoomFor(ctx, s.js, tryOnce, replicas)
			first, least = provision.BucketLimits(min(room.BucketShare(), bucketBytes))
			return first, least, err
		},
		Create: func(ctx context.Context, with provision.Settings) error {
			_, err := s.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
				Bucket: s.bucket, Description: "Which Ringbus worker runs which partition", MaxBytes: with.MaxBytes, Replicas: with.Replicas, Metadata: with.Metadata,
			})
			return err
		},
	}); err != nil {
		return nil, err
	}
	return s.js.KeyValue(ctx, s.bucket)
}

// replicate gives three replicas to a bucket that was made before its cluster was whole.
func (s *store) replicate(ctx context.Context) error {
	done, err := provision.Replicate(ctx, s.js, s.streamName())
	if s.underReplicated = err != nil; done {
		s.replicas = provision.ClusterReplicas
	}
	return err
}

func infoOf(ctx context.Context, kv jetstream.KeyValue) (*jetstream.StreamInfo, error) {
	status, err := kv.Status(ctx)
	if err != nil {
		return nil, err
	}
	return status.(*jetstream.KeyValueBucketStatus).StreamInfo(), nil
}

// hedgedGet reads the table, and repeats the request until a replica answers. Each request goes to any
// one replica, even one that has frozen unnoticed. Earlier requests stay open, since the link may only be slow.
func hedgedGet(ctx context.Context, kv jetstream.KeyValue) (jetstream.KeyValueEntry, error) {
	type answer struct {
		entry jetstream.KeyValueEntry
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := make(chan answer, 1)
	for wait := hedgeStep; ; wait += hedgeStep {
		go func() {
			entry, err := kv.Get(ctx, tableKey)
			select {
			case first <- answer{entry, err}:
			default:
			}
		}()
		select {
		case a := <-first:
			return a.entry, a.err
		case <-time.After(wait):
		}
	}
}

func (s *store) read(ctx context.Context) (_ storedTable, err error) {
	if s.kv == nil {
		if err := s.open(ctx); err != nil {
			return storedTable{}, err
		}
	}
	defer func() {
		if err != nil { // the bucket may have gone
			s.kv = nil
		}
	}()
	entry, err := hedgedGet(ctx, s.kv)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return s.emptyTable(ctx)
	}
	if err != nil {
		return storedTable{}, err
	}
	read := storedTable{revision: entry.Revision()}
	if err := json.Unmarshal(entry.Value(), &read.table); err != nil {
		return storedTable{}, fmt.Errorf("its key %s was not written by a worker (%w); delete that key", tableKey, err)
	}
	return read, nil
}

// emptyTable starts incarnations at the server's time in nanoseconds. They rise by one for
// each acquisition, so that is above all those of a table that was lost.
func (s *store) emptyTable(ctx context.Context) (storedTable, error) {
	info, err := infoOf(ctx, s.kv)
	if err != nil {
		return storedTable{}, err
	}
	now := info.TimeStamp
	if now.IsZero() { // before NATS 2.10
		now = info.Created
	}
	return storedTable{table: table{Latest: uint64(now.UnixNano())}}, nil
}

// write stores a table if the stored one still has the revision over, and otherwise returns errConflict.
func (s *store) write(ctx context.Context, t table, over uint64) (revision uint64, _ error) {
	value, err := json.Marshal(t)
	if err != nil {
		return 0, err
	}
	if over == 0 {
		revision, err = s.kv.Create(ctx, tableKey, value)
	} else {
		revision, err = s.kv.Update(ctx, tableKey, value, over)
	}
	if jsapi.Conflict(err) {
		return 0, errConflict
	}
	return revision, jsapi.PublishError(err)
}

// mustHaveJetStream reports whether there must be JetStream: the server runs it, or the user has said where it is.
func (s *store) mustHaveJetStream() bool {
	here, _ := s.js.Conn().ConnectedServerJetStream()
	return here || s.js.Options().Domain != "" || s.js.Options().APIPrefix != "" || !s.js.Conn().IsConnected()
}

// meansNoJetStream reports whether the first request's failure means that there is no JetStream, rather than one that is starting.
func (s *store) meansNoJetStream(err error) bool {
	// A subscriber to > turns the lack of responders into a timeout.
	unanswered := errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, context.DeadlineExceeded)
	return unanswered && !s.mustHaveJetStream() || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}
