package provision

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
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
