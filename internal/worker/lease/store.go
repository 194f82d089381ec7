package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	tableKey        = "table"
	bucketBytes     = 8 << 20 // some accounts refuse a bucket with no bound
	clusterReplicas = 3
	askAgainStep    = 50 * time.Millisecond // each wait for an answer to a read is longer by this

	// Error codes of JetStream that nats.go does not name.
	unavailable       jetstream.ErrorCode = 10008
	wrongSequenceSoon jetstream.ErrorCode = 10164 // another write to the key is on its way
)

// errRaced says that another worker wrote the table first.
var errRaced = errors.New("other workers kept writing the table first")

// store keeps a table in a JetStream KV bucket, which it creates when there is none.
type store struct {
	js     jetstream.JetStream
	bucket string

	kv    jetstream.KeyValue // nil until opened, and after a failed read
	small bool               // the bucket has one replica in a cluster
}

// snapshot is a table as it was read, perhaps from a replica that lags. Writing on top of it proves it current.
type snapshot struct {
	table
	revision uint64 // 0 if there is no table; Latest is then the server's time
}

func (s *store) config(replicas int) jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{
		Bucket: s.bucket, Description: "Which Ringbus worker runs which partition", MaxBytes: bucketBytes, Replicas: replicas,
	}
}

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
	s.kv, s.small = kv, info.Config.Replicas == 1 && info.Cluster != nil && info.Cluster.Name != ""
	return nil
}

// create asks for three replicas and settles for one: only the servers know how many they can place.
// Creating what exists with the same settings succeeds, so workers may all do this at once.
func (s *store) create(ctx context.Context) (jetstream.KeyValue, error) {
	kv, err := s.js.CreateKeyValue(ctx, s.config(clusterReplicas))
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode != unavailable && !errors.Is(err, jetstream.ErrBucketExists) {
		kv, err = s.js.CreateKeyValue(ctx, s.config(1))
	}
	if errors.Is(err, jetstream.ErrBucketExists) {
		return s.js.KeyValue(ctx, s.bucket)
	}
	return kv, err
}

// replicate gives three replicas to a bucket that was made before its cluster was whole.
func (s *store) replicate(ctx context.Context) error {
	_, err := s.js.UpdateKeyValue(ctx, s.config(clusterReplicas))
	s.small = err != nil
	return err
}

func infoOf(ctx context.Context, kv jetstream.KeyValue) (*jetstream.StreamInfo, error) {
	status, err := kv.Status(ctx)
	if err != nil {
		return nil, err
	}
	return status.(*jetstream.KeyValueBucketStatus).StreamInfo(), nil
}

// get asks until a replica answers. Each request goes to any one of them, even one that has
// frozen unnoticed. Earlier requests stay open, since the link may only be slow.
func get(ctx context.Context, kv jetstream.KeyValue) (jetstream.KeyValueEntry, error) {
	type answer struct {
		entry jetstream.KeyValueEntry
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := make(chan answer, 1)
	for wait := askAgainStep; ; wait += askAgainStep {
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

func (s *store) read(ctx context.Context) (_ snapshot, err error) {
	if s.kv == nil {
		if err := s.open(ctx); err != nil {
			return snapshot{}, err
		}
	}
	defer func() {
		if err != nil { // the bucket may have gone
			s.kv = nil
		}
	}()
	entry, err := get(ctx, s.kv)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return s.blank(ctx)
	}
	if err != nil {
		return snapshot{}, err
	}
	read := snapshot{revision: entry.Revision()}
	if err := json.Unmarshal(entry.Value(), &read.table); err != nil {
		return snapshot{}, fmt.Errorf("its key %s was not written by a worker (%w); delete that key", tableKey, err)
	}
	return read, nil
}

// blank starts incarnations at the server's time in nanoseconds. They rise by one for
// each acquisition, so that is above all those of a table that was lost.
func (s *store) blank(ctx context.Context) (snapshot, error) {
	info, err := infoOf(ctx, s.kv)
	if err != nil {
		return snapshot{}, err
	}
	now := info.TimeStamp
	if now.IsZero() { // before NATS 2.10
		now = info.Created
	}
	return snapshot{table: table{Latest: uint64(now.UnixNano())}}, nil
}

func (s *store) write(ctx context.Context, t table, over uint64) error {
	value, err := json.Marshal(t)
	if err != nil {
		return err
	}
	if over == 0 {
		_, err = s.kv.Create(ctx, tableKey, value)
	} else {
		_, err = s.kv.Update(ctx, tableKey, value, over)
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok &&
		(refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || refusal.ErrorCode == wrongSequenceSoon) {
		return errRaced
	}
	return err
}

// expected reports whether there must be JetStream: the server runs it, or the user has said where it is.
func (s *store) expected() bool {
	here, _ := s.js.Conn().ConnectedServerJetStream()
	return here || s.js.Options().Domain != "" || s.js.Options().APIPrefix != "" || !s.js.Conn().IsConnected()
}

// worthAsking is false for a lone server without JetStream, so a worker there needs no permission for it.
func (s *store) worthAsking() bool { return s.js.Conn().ConnectedClusterName() != "" || s.expected() }

// absent reports whether the first request's failure means that there is no JetStream, rather than one that is starting.
func (s *store) absent(err error) bool {
	// A subscriber to > turns the lack of responders into a timeout.
	unanswered := errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, context.DeadlineExceeded)
	return unanswered && !s.expected() || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}
