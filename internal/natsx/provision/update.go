package provision

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// Keys of a stream's metadata. Each holds a value that Ringbus set, and means nothing once the stream has another.
const (
	replicasKey = "ringbus.provisional_replicas" // the cluster could not place more
	growableKey = "ringbus.growable_max_bytes"   // the account requires a limit
)

// WithEntry returns a copy of metadata with one entry set, or removed if the value is empty.
func WithEntry(metadata map[string]string, key, value string) map[string]string {
	with := map[string]string{}
	maps.Copy(with, metadata)
	if with[key] = value; value == "" {
		delete(with, key)
	}
	return with
}

// UnderReplicated reports that a stream has one replica only because its cluster could not place three when it was created.
func UnderReplicated(c jetstream.StreamConfig) bool {
	return c.Metadata[replicasKey] == strconv.Itoa(c.Replicas)
}

// WithReplicas returns c with a number of replicas that is final.
func WithReplicas(c jetstream.StreamConfig, replicas int) jetstream.StreamConfig {
	if c.Replicas = replicas; c.Metadata[replicasKey] != "" {
		c.Metadata = WithEntry(c.Metadata, replicasKey, "")
	}
	return c
}

// ReplicateInterval is the pause between two calls of [Replicate] for one stream.
const ReplicateInterval = 5 * time.Second

// Replicate tries once to give three replicas to a stream that is [UnderReplicated], and reports whether it did.
func Replicate(ctx context.Context, js jetstream.JetStream, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, jsapi.ConfirmFor)
	defer cancel()
	found, err := js.Stream(ctx, name)
	if err != nil || !UnderReplicated(found.CachedInfo().Config) {
		return false, err
	}
	_, err = js.UpdateStream(ctx, WithReplicas(found.CachedInfo().Config, ClusterReplicas))
	return err == nil, err
}

// growing keeps this process from writing a limit that it worked out before a higher one.
var growing sync.Mutex

// grow makes room for so many more bytes in a stream that is [AtMaxBytes], if its limit is the one that Ringbus gave it.
// It tries once. It doubles the limit, so that processes which do this at the same time write the same value.
func grow(ctx context.Context, js jetstream.JetStream, name string, bytes int) error {
	growing.Lock()
	defer growing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, jsapi.ConfirmFor) // the server meets a stale, lower limit by deleting messages
	defer cancel()
	found, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	const headroom = 4 << 10 // for a message's subject and headers
	c, needed := found.CachedInfo().Config, int64(found.CachedInfo().State.Bytes)+int64(bytes)+headroom
	limit := c.MaxBytes
	if limit <= 0 || needed <= limit {
		return nil
	}
	if c.Metadata[growableKey] != strconv.FormatInt(limit, 10) {
		return fmt.Errorf("stream %s has reached its max_bytes of %s; raise that with nats stream edit %[1]s --max-bytes", name, quantity.FormatBytes(limit))
	}
	for c.MaxBytes = 2 * max(limit, int64(bytes)+headroom); ; c.MaxBytes = limit + (c.MaxBytes-limit)/2 {
		c.Metadata = WithEntry(c.Metadata, growableKey, strconv.FormatInt(c.MaxBytes, 10))
		if _, err = js.UpdateStream(ctx, c); err == nil {
			return nil
		}
		if !CannotReserve(err) || limit+(c.MaxBytes-limit)/2 < needed {
			return fmt.Errorf("cannot raise the max_bytes of stream %s above %s: %w", name, quantity.FormatBytes(limit), err)
		}
	}
}

// Growing calls a function that stores so many bytes in a stream, and calls it again each time that it has raised a limit that was too low.
func Growing[T any](ctx context.Context, js jetstream.JetStream, name string, bytes int, store func() (T, error)) (T, error) {
	const maxAttempts = 20 // other writers may take the room first
	for attempt := 1; ; attempt++ {
		answer, err := store()
		if !AtMaxBytes(err) || attempt == maxAttempts {
			return answer, err
		}
		if err := grow(ctx, js, name, bytes); err != nil {
			return answer, err
		}
	}
}
