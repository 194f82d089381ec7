package provision

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	minLogBytes, maxLogBytes = 256 << 10, 256 << 30 // of the default limit
	logsPerAccount           = 4                    // the default limit is at most this fraction of the account's room

	// A server tells no client how much room it has, but refuses a max_bytes that it has no room for.
	// So a log is created with this many times its limit, which is then lowered, to leave the rest to others.
	probeFactor = 3

	// Keys of a log's metadata while it is closed to inputs. Each holds a limit, and the higher one that stands in for it.
	closedBytesKey = "ringbus.closed_max_bytes"
	closedMsgsKey  = "ringbus.closed_max_msgs"
)

// Limits are a stream's max_bytes and max_msgs. Each is positive, or NoLimit.
type Limits struct{ Bytes, Msgs int64 }

// WithReserve returns the limits of a full log, which leave room for the results of the inputs that it holds.
func (l Limits) WithReserve() Limits {
	if l.Bytes > 0 {
		l.Bytes += l.Bytes/4 + 1<<20
	}
	if l.Msgs > 0 {
		l.Msgs += l.Msgs/4 + 1<<14
	}
	return l
}

// LimitsOf returns a log's limits without any reserve. A limit that was changed while the log was closed is the operator's, and counts as it is.
func LimitsOf(c jetstream.StreamConfig) Limits {
	own := func(key string, present int64) int64 {
		var limit, raised int64
		if _, err := fmt.Sscan(c.Metadata[key], &limit, &raised); err == nil && raised == present {
			return limit
		}
		return present
	}
	return Limits{Bytes: own(closedBytesKey, c.MaxBytes), Msgs: own(closedMsgsKey, c.MaxMsgs)}
}

// IsClosed reports that c is the result of [Closed].
func IsClosed(c jetstream.StreamConfig) bool { return c.Metadata[closedBytesKey] != "" }

// Closed returns c with raised limits, and a record of the limits to go back to.
func Closed(c jetstream.StreamConfig, own, raised Limits) jetstream.StreamConfig {
	c.MaxBytes, c.MaxMsgs = raised.Bytes, raised.Msgs
	c.Metadata = WithEntry(WithEntry(c.Metadata, closedBytesKey, fmt.Sprint(own.Bytes, raised.Bytes)), closedMsgsKey, fmt.Sprint(own.Msgs, raised.Msgs))
	return c
}

// Opened undoes [Closed].
func Opened(c jetstream.StreamConfig, own Limits) jetstream.StreamConfig {
	c.MaxBytes, c.MaxMsgs = own.Bytes, own.Msgs
	c.Metadata = WithEntry(WithEntry(c.Metadata, closedBytesKey, ""), closedMsgsKey, "")
	return c
}

// CreateLog creates the stream c as a [Closed] log, with c's MaxBytes or, if that is zero, a limit that fits the account and the servers.
// The new stream's MaxBytes may be well above its [LimitsOf], so the caller should lower it at once. r needs no Limits or Create.
func CreateLog(ctx context.Context, js jetstream.JetStream, r Request, c jetstream.StreamConfig) error {
	var room Room
	r.Limits = func(ctx context.Context, replicas int, _ bool) (first, least int64, err error) {
		if c.MaxBytes > 0 {
			return c.MaxBytes, c.MaxBytes, nil
		}
		room, err = RoomFor(ctx, js, r.Retry, replicas)
		return max(min(min(room.Unreserved/logsPerAccount, maxLogBytes)*probeFactor, room.PerStream), minLogBytes), minLogBytes, err
	}
	r.Create = func(ctx context.Context, s Settings) error {
		config, own := c, Limits{Bytes: c.MaxBytes, Msgs: NoLimit}
		config.Replicas, config.Metadata = s.Replicas, WithEntry(c.Metadata, replicasKey, s.Metadata[replicasKey])
		if own.Bytes == 0 {
			own.Bytes = defaultLimit(s.MaxBytes, room, UnderReplicated(config))
		}
		_, err := js.CreateStream(ctx, Closed(config, own, Limits{Bytes: s.MaxBytes, Msgs: NoLimit}))
		return err
	}
	return Create(ctx, r)
}

// defaultLimit returns the limit of a log that the servers have accepted with a max_bytes of probe.
func defaultLimit(probe int64, room Room, underReplicated bool) int64 {
	limit := probe / probeFactor
	if probe == room.PerStream { // the limit with its reserve must stay within that
		limit = max(limit, min((probe-1<<20)/5*4, room.Unreserved/logsPerAccount))
	}
	if underReplicated && room.Unreserved != Unbounded { // the account is to hold the other replicas too
		limit /= ClusterReplicas
	}
	unit := int64(minLogBytes)
	for unit < limit/32 { // round down, to a number that reads well
		unit *= 4
	}
	return max(limit/unit, 1) * unit
}

// Update changes a log's configuration. If there is no room for the whole reserve of a [Closed] one, it takes what there is, down to a max_bytes of least.
func Update(ctx context.Context, js jetstream.JetStream, retry jsapi.Policy, c jetstream.StreamConfig, least int64) error {
	for {
		_, err := jsapi.Do(ctx, retry, func(ctx context.Context) (jetstream.Stream, error) { return js.UpdateStream(ctx, c) })
		if !CannotReserve(err) || !IsClosed(c) || c.MaxBytes <= least {
			return err
		}
		extra := (c.MaxBytes - least) / 2
		if extra < 4<<10 {
			extra = 0
		}
		c = Closed(c, LimitsOf(c), Limits{Bytes: least + extra, Msgs: c.MaxMsgs})
	}
}
