package durable

import (
	"math"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/provision"
)

const (
	// accountMargin is the room in an account that inputs never get, since leases and commits need some.
	accountMargin = 128 << 10

	// messageOverhead bounds what a stream stores for a message besides its headers and its payload.
	messageOverhead = 5 << 10
)

// capacity says how much a log may hold before it stops taking inputs. It does no I/O.
type capacity struct {
	provision.Limits       // the file's max_bytes if it states one, and otherwise the stream's own limits
	account          int64 // what the log can hold and still leave its account room for a reserve; math.MaxInt64 if that has no limit
	largestInput     int64 // the most that one input can add to the log
	free             int64 // the most that the log's limit and its account let one more input add
}

// capacityOf returns a log's capacity, given storage.max_bytes, how much of the account is unused, and the server's max_payload.
func capacityOf(info *jetstream.StreamInfo, stated, unused, maxPayload int64) capacity {
	if info.Config.MaxMsgSize > 0 {
		maxPayload = min(maxPayload, int64(info.Config.MaxMsgSize))
	}
	c := capacity{Limits: provision.LimitsOf(info.Config), account: math.MaxInt64, largestInput: maxPayload + messageOverhead, free: unused}
	if stated > 0 {
		c.Bytes = stated
	}
	if c.Bytes > 0 {
		c.free = min(c.free, c.Bytes-int64(info.State.Bytes))
	}
	if unused != provision.Unbounded {
		c.account = max((int64(info.State.Bytes)+unused-accountMargin)/5*4, 1)
	}
	return c
}

// bytes returns the lower of the log's bounds, or math.MaxInt64 if it has none.
func (c capacity) bytes() int64 {
	if c.Bytes > 0 {
		return min(c.Bytes, c.account)
	}
	return c.account
}

// hasRoom reports that a log is far enough below its bounds to take inputs again.
func (c capacity) hasRoom(info *jetstream.StreamInfo) bool {
	return int64(info.State.Bytes) < c.bytes()/4*3 && (c.Msgs <= 0 || int64(info.State.Msgs) < c.Msgs-c.Msgs/4)
}

// fillsAccount reports that a log must stop taking inputs before it reaches its own limit, or its account would be full.
func (c capacity) fillsAccount(info *jetstream.StreamInfo) bool {
	return int64(info.State.Bytes) >= c.account
}

// atLimit reports that a log's own limits leave no room for the largest input. The server tells only the publisher when it refuses one.
// A small log would always lack that room, so an eighth of its limit will do.
func (c capacity) atLimit(info *jetstream.StreamInfo) bool {
	return c.Bytes > 0 && c.Bytes-int64(info.State.Bytes) < min(c.largestInput, c.Bytes/8) || c.Msgs > 0 && int64(info.State.Msgs) >= c.Msgs
}

// isClosed reports that some worker has closed a log to inputs. A release that recorded nothing shows it by a max_bytes above the file's.
func (c capacity) isClosed(info *jetstream.StreamInfo) bool {
	return provision.IsClosed(info.Config) || info.Config.MaxBytes != c.Bytes
}

// takesInputs reports whether a log should take inputs: it has room, or it has been taking them and has reached none of its bounds.
func (c capacity) takesInputs(info *jetstream.StreamInfo) bool {
	return c.hasRoom(info) || !c.isClosed(info) && !c.fillsAccount(info) && !c.atLimit(info)
}

// configure returns a log's configuration with the limits for taking inputs, or with the reserve of a closed log.
func (c capacity) configure(info *jetstream.StreamInfo, takeInputs bool) jetstream.StreamConfig {
	if takeInputs {
		return provision.Opened(info.Config, c.Limits)
	}
	raised, present := c.WithReserve(), info.Config.MaxBytes
	switch {
	case info.State.Bytes == 0:
		raised = c.Limits
	case c.Bytes > 0 && int64(info.State.Bytes) > c.Bytes && (present <= 0 || present > raised.Bytes):
		raised.Bytes = present // the server would meet a lower limit by deleting messages
	}
	return provision.Closed(info.Config, c.Limits, raised)
}
