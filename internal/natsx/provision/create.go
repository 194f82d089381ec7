// Package provision creates the streams and buckets of a pipeline, with replicas and a size limit that suit the servers.
//
// Defaults apply only at creation, so whatever an operator sets later stays. Where a setting is not final,
// the stream's metadata records the value that Ringbus set, and Ringbus changes it only while it still has that value.
//
// A stream's max_bytes is reserved against its account and its servers, though nothing is stored yet. So a bucket
// whose contents are bounded anyway gets no limit, unless the account requires one.
package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

const (
	// ClusterReplicas is the default number of replicas in a cluster.
	ClusterReplicas = 3

	// NoLimit is the max_bytes of a stream that has none.
	NoLimit = -1

	minBucketBytes, maxBucketBytes = 256 << 10, 64 << 20
)

// Error codes of JetStream.
const (
	codeAccountFull      jetstream.ErrorCode = 10002
	codeServerFull       jetstream.ErrorCode = 10023
	codeCannotReserve    jetstream.ErrorCode = 10047
	codeMaxBytesRequired jetstream.ErrorCode = 10113
	codeNoTier           jetstream.ErrorCode = 10120 // the account has no limits for that number of replicas
	codeAboveStreamLimit jetstream.ErrorCode = 10122
)

// Settings are the parts of a new stream's configuration that [Create] chooses.
type Settings struct {
	Replicas int
	MaxBytes int64
	Metadata map[string]string
}

// Request describes a stream or a bucket to create.
type Request struct {
	Retry jsapi.Policy

	// Replicas is the number that the user stated, or zero for the default: three, if the servers can place them.
	Replicas int
	// Wait is how long too few servers are waited for. After that the default is one replica, until [Replicate] adds the others.
	Wait time.Duration

	// Limits returns the first max_bytes to try, and the least that will do. A limit that the account or the servers
	// have no room for is halved. If the first is NoLimit and the account requires one, it is called again with required set.
	Limits func(ctx context.Context, replicas int, required bool) (first, least int64, err error)

	// Create makes one attempt.
	Create func(context.Context, Settings) error
}

// Create creates a stream or a bucket. It succeeds also if another process was first. The error is the server's last refusal.
func Create(ctx context.Context, r Request) error {
	replicas, metadata := cmp.Or(r.Replicas, ClusterReplicas), map[string]string{}
	for began := time.Now(); ; {
		err := r.createLargest(ctx, replicas, metadata)
		switch code := jsapi.Code(err); {
		case code == jsapi.CodeNoPeers && time.Since(began) < r.Wait:
			if err := jsapi.Sleep(ctx, jsapi.RetryDelay); err != nil {
				return err
			}
		case r.Replicas > 0 || replicas == 1:
			return err
		case code == jsapi.CodeNotClustered, code == codeNoTier:
			replicas = 1
		case code == jsapi.CodeNoPeers, code == codeServerFull, CannotReserve(err):
			replicas, metadata[replicasKey] = 1, "1"
		default:
			return err
		}
	}
}

// createLargest creates the stream with the largest limit that there is room for.
func (r Request) createLargest(ctx context.Context, replicas int, metadata map[string]string) error {
	limit, least, err := r.Limits(ctx, replicas, false)
	for err == nil {
		err = jsapi.Run(ctx, r.Retry, func(ctx context.Context) error {
			return r.Create(ctx, Settings{Replicas: replicas, MaxBytes: limit, Metadata: metadata})
		})
		switch {
		case err == nil, errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
			return nil
		case jsapi.Code(err) == codeMaxBytesRequired && limit == NoLimit:
			limit, least, err = r.Limits(ctx, replicas, true)
		case CannotReserve(err) && limit > least:
			limit, err = max(limit/2, least), nil
		}
	}
	return err
}

// CannotReserve reports that the account or the servers have no room for a stream's max_bytes.
func CannotReserve(err error) bool {
	code := jsapi.Code(err)
	return code == codeCannotReserve || code == codeAboveStreamLimit ||
		code == jsapi.CodeNoPeers && strings.Contains(err.Error(), "insufficient storage")
}

// NoStorage reports that a message was refused because the account or the server is full.
// Either then refuses every message, also one that would replace another, but still purges and reconfigures streams.
func NoStorage(err error) bool {
	code := jsapi.Code(err)
	return code == codeAccountFull || code == codeServerFull
}

// AtMaxBytes reports that a message was refused because its stream has reached its own limit.
func AtMaxBytes(err error) bool {
	return jsapi.Code(err) == jsapi.CodeStoreFailed && strings.Contains(err.Error(), "maximum bytes")
}

// BucketLimits returns the first max_bytes to try for a bucket, which is about wanted, and the least that will do.
func BucketLimits(wanted int64) (first, least int64) {
	return min(max(wanted, minBucketBytes), maxBucketBytes), minBucketBytes
}

// Growable returns the metadata of a new stream, with the entry that lets [Growing] raise its limit.
func (s Settings) Growable() map[string]string {
	if s.MaxBytes == NoLimit {
		return s.Metadata
	}
	return WithEntry(s.Metadata, growableKey, strconv.FormatInt(s.MaxBytes, 10))
}

// Snapshots returns the stream behind a pipeline's object store, which it creates if there is none, and [Check]s.
// A replicas of zero is the default.
func Snapshots(ctx context.Context, js jetstream.JetStream, retry jsapi.Policy, pipeline string, replicas int, wait time.Duration) (*jetstream.StreamInfo, error) {
	bucket := names.SnapshotBucket(pipeline)
	find := func(ctx context.Context) (jetstream.Stream, error) {
		return js.Stream(ctx, names.ObjectStreamPrefix+bucket)
	}
	found, err := jsapi.Do(ctx, retry, find)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err := Create(ctx, Request{
			Retry: retry, Replicas: replicas, Wait: wait,
			Limits: func(ctx context.Context, replicas int, required bool) (first, least int64, err error) {
				if !required {
					return NoLimit, NoLimit, nil
				}
				room, err := RoomFor(ctx, js, retry, replicas)
				first, least = BucketLimits(room.BucketShare())
				return first, least, err
			},
			Create: func(ctx context.Context, s Settings) error {
				_, err := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
					Bucket: bucket, Description: "The state of a Ringbus pipeline", Replicas: s.Replicas, MaxBytes: s.MaxBytes, Metadata: s.Growable(),
				})
				return err
			},
		}); err != nil {
			return nil, fmt.Errorf("cannot create the object store %s: %w", bucket, err)
		}
		retry.Confirm = jsapi.ConfirmFor
		found, err = jsapi.Do(ctx, retry, find)
	}
	if err != nil {
		return nil, err
	}
	return found.CachedInfo(), Check(found.CachedInfo().Config)
}
