// Package streamreader reads a JetStream stream. Every stored message that matches comes once and in
// order, through outages and any pause of the caller, and the messages that wait to be taken are bounded.
//
// It pulls from an ephemeral consumer that needs no acknowledgements, and trusts that consumer only
// while its deliveries are numbered without a gap, its heartbeats arrive and it keeps up with the
// stream's leader. Otherwise it creates another, which starts at the last message that was read.
//
// A message that the stream removes before it is read is skipped. A [GapCheck] says whether that is a loss.
package streamreader

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// The size of a pull. One is open at a time, and none is made while this much waits to be taken.
// So less than twice this much ever waits, and the caller holds as much again from its last Take.
const (
	pullMessages = 4096
	pullBytes    = 4 << 20 // or one message, if that is larger

	// A server drops a connection for which it holds 64 MiB unsent, so the pulls on one connection divide less than half of that.
	// A message that is larger than one reader's part is pulled alone, under [bus.Conn.ReserveLargeReply].
	connectionBytes = 24 << 20
	minPullBytes    = 16 << 10
)

// ConsumerPrefix begins the name of every consumer that a [Reader] creates.
const ConsumerPrefix = "ringbus-"

// What [Reader.Err] and [Follow] wrap when the stream is not the one that was being read.
var (
	ErrGone      = errors.New("does not exist")
	ErrRecreated = errors.New("was deleted and created again")
	ErrRewound   = errors.New("has lost messages that it had stored")
)

// Options says what to read.
type Options struct {
	Stream  string
	Filters []string     // none covers another; empty means every subject
	From    uint64       // the first sequence wanted
	Log     *slog.Logger // nil discards

	ReadersPerConn int // about how many readers may use the connection at once

	Created time.Time // if set, a stream that was created at another time is [ErrRecreated]

	// Until this sequence is read, only the latest message of each subject is wanted. It needs Filters.
	LatestUntil uint64
	// If this is set, Take also gives progress markers while there is nothing to read.
	CheckGap GapCheck
	// If this is set, it is called when a Reader that has started fails. It must not wait for Close.
	OnFailure func(error)
	// If this is set, it is given the name of each consumer that the Reader has created. No name is used twice.
	OnConsumer func(name string)
}

// Message is a stored message or, if Msg is nil, a progress marker: nothing more matched up to Seq, as of At.
type Message struct {
	Msg     *nats.Msg // with Subject, Header and Data, and no Reply
	Seq     uint64
	At      time.Time // when it was stored
	Pending uint64    // about how many more matched when it was sent
}

// Reader reads one stream. Take is for one goroutine; the rest is safe for any.
type Reader struct {
	ready, room chan struct{}
	stop        func()
	taken       []Message
	caughtUp    atomic.Pointer[jetstream.StreamInfo]
	unfetched   unfetched
	trouble     atomic.Pointer[error]

	mu      sync.Mutex
	waiting []Message
	bytes   int // of waiting
	err     error
}

// Follow starts to read a stream, and returns once a consumer exists. Until then it outlasts any outage.
// ctx bounds only that wait: the Reader runs until Close.
func Follow(ctx context.Context, conn *bus.Conn, opts Options) (*Reader, error) {
	f, err := newFetcher(conn, opts)
	if err != nil {
		return nil, err
	}
	r := &Reader{ready: make(chan struct{}, 1), room: make(chan struct{}, 1)}
	f.reader = r
	life, cancel := conn.Guard(context.WithoutCancel(ctx), f.needs)
	started := make(chan error, 1)
	var running sync.WaitGroup
	r.stop = func() { cancel(); running.Wait() }
	running.Go(func() {
		switch err := f.run(life, started); {
		case errors.Is(err, context.Canceled):
		case !f.started:
			started <- err
		default:
			r.fail(err, opts.OnFailure)
		}
	})
	select {
	case err = <-started:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Describe returns a stream's configuration and state, from its leader. It outlasts outages as Follow does.
func Describe(ctx context.Context, conn *bus.Conn, stream string, log *slog.Logger) (*jetstream.StreamInfo, error) {
	f, err := newFetcher(conn, Options{Stream: stream, Log: log})
	if err != nil {
		return nil, err
	}
	ctx, cancel := conn.Guard(ctx, f.needs)
	defer cancel()
	policy := f.attempts.Policy
	policy.Warnings = &f.warnings
	info, err := jsapi.Do(ctx, policy, f.describe)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), conn.Err(), err)
	}
	return info, nil
}

// DescribeEnd is [Describe], but all that was stored before the TimeStamp is at or below LastSeq. The server takes
// its time after its last sequence, and a message may be stored in between. So the time comes from an earlier description.
func DescribeEnd(ctx context.Context, conn *bus.Conn, stream string, log *slog.Logger) (*jetstream.StreamInfo, error) {
	earlier, err := Describe(ctx, conn, stream, log)
	if err != nil {
		return nil, err
	}
	info, err := Describe(ctx, conn, stream, log)
	if err == nil {
		info.TimeStamp = earlier.TimeStamp
	}
	return info, err
}

// Take returns all that waits, in order, without blocking. The slice is valid until the next call.
func (r *Reader) Take() []Message {
	clear(r.taken)
	r.mu.Lock()
	full := r.full()
	r.taken, r.waiting, r.bytes = r.waiting, r.taken[:0], 0
	r.mu.Unlock()
	if full {
		lifecycle.Signal(r.room)
	}
	return r.taken
}

// Ready is signalled when Take may have something, or Err is set.
func (r *Reader) Ready() <-chan struct{} { return r.ready }

// Err says why nothing more will come: [ErrGone], [ErrRecreated], [ErrRewound],
// a [*bus.RefusedError], a GapCheck's error, or the end of the connection. What came before can still be taken.
func (r *Reader) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Trouble says why no consumer has given anything for some seconds. It is nil while the stream is being read.
func (r *Reader) Trouble() error {
	if err := r.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// CaughtUp returns the stream's state at a recent time when all that it held had been read, or nil.
func (r *Reader) CaughtUp() *jetstream.StreamInfo { return r.caughtUp.Load() }

// Close stops reading and deletes the consumer. If the server is out of reach, it does that itself soon after.
func (r *Reader) Close() { r.stop() }

func (r *Reader) full() bool { return len(r.waiting) >= pullMessages || r.bytes >= pullBytes }

func (r *Reader) hasRoom() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.full()
}

// put queues messages for Take. A progress marker at the end of the queue gives way
// to whatever is now at the stream's end, so markers do not pile up.
func (r *Reader) put(messages []Message, bytes int) {
	if len(messages) == 0 {
		return
	}
	r.mu.Lock()
	keep := len(r.waiting)
	first := keep == 0
	if !first && r.waiting[keep-1].Msg == nil && messages[0].Pending == 0 {
		keep--
	}
	r.waiting = append(r.waiting[:keep], messages...)
	r.bytes += bytes
	r.mu.Unlock()
	if first {
		lifecycle.Signal(r.ready)
	}
}

func (r *Reader) fail(err error, notify func(error)) {
	r.mu.Lock()
	r.err = err
	r.mu.Unlock()
	if lifecycle.Signal(r.ready); notify != nil {
		notify(err)
	}
}
