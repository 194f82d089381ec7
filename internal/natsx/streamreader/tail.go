// Package streamreader follows a JetStream stream. Every stored message that matches comes once and in
// order, through outages and any pause of the reader, and what waits to be taken is bounded.
//
// It pulls from an ephemeral consumer that needs no acknowledgements, and trusts that consumer only
// while its deliveries are numbered without a gap, its heartbeats arrive and it keeps up with the
// stream's leader. On any doubt it makes another, from the last message that it had.
//
// A message that the stream removes before its turn is not stored, so it is passed over.
// Whether that is a loss is for a [Judge] to say.
package streamreader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

// One pull is open at a time, and none is made while this much waits. So less than twice
// this much ever waits, and the reader holds as much again from its last Take.
const (
	pullMessages = 4096
	pullBytes    = 4 << 20 // or one message, if that is larger

	// A server drops a connection that it owes 64 MiB, so the tails on one share less than half of that.
	// A message that is larger than a tail's share is pulled alone, under [bus.Conn.ReserveLargeReply].
	connectionBytes = 24 << 20
	leastPullBytes  = 16 << 10
)

// What [Tail.Err] and [Follow] wrap when the stream is not the one that was being read.
var (
	ErrGone      = errors.New("does not exist")
	ErrRecreated = errors.New("was deleted and created again")
	ErrRewound   = errors.New("has lost messages that it had stored")
)

// Options says what to follow.
type Options struct {
	Stream  string
	Filters []string     // none covers another; empty means every subject
	From    uint64       // the first sequence wanted
	Log     *slog.Logger // nil discards

	Sharers int // about how many tails may use the connection at once

	Created time.Time // if set, a stream that was created at another time is [ErrRecreated]

	// Until this sequence is read, only the latest message of each subject is wanted. It needs Filters.
	LatestUntil uint64
	// With a Judge, Take also gives marks while there is nothing to read.
	Judge Judge
}

// Message is a stored message or, if Msg is nil, a mark: nothing more matched up to Seq, as of At.
type Message struct {
	Msg     *nats.Msg // with Subject, Header and Data, and no Reply
	Seq     uint64
	At      time.Time // when it was stored
	Pending uint64    // about how many more matched when it was sent
}

// Tail follows one stream. Take is for one goroutine; the rest is safe for any.
type Tail struct {
	ready, room chan struct{}
	stop        func()
	taken       []Message
	passed      atomic.Pointer[jetstream.StreamInfo]

	mu      sync.Mutex
	waiting []Message
	bytes   int // of waiting
	err     error
}

// Follow returns once a consumer exists, and until then outlasts any outage.
// ctx bounds only that wait: the Tail runs until Close.
func Follow(ctx context.Context, conn *bus.Conn, opts Options) (*Tail, error) {
	f, err := newFollower(conn, opts)
	if err != nil {
		return nil, err
	}
	t := &Tail{ready: make(chan struct{}, 1), room: make(chan struct{}, 1)}
	f.tail = t
	life, cancel := conn.Guard(context.WithoutCancel(ctx), f.needs)
	started := make(chan error, 2) // the first consumer, and the end
	var running sync.WaitGroup
	t.stop = func() { cancel(); running.Wait() }
	running.Go(func() {
		if err := f.run(life, started); !errors.Is(err, context.Canceled) {
			t.fail(err)
			started <- err
		}
	})
	select {
	case err = <-started:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Describe returns what a stream's leader says of it, and outlasts outages as Follow does.
func Describe(ctx context.Context, conn *bus.Conn, stream string, log *slog.Logger) (*jetstream.StreamInfo, error) {
	f, err := newFollower(conn, Options{Stream: stream, Log: log})
	if err != nil {
		return nil, err
	}
	ctx, cancel := conn.Guard(ctx, f.needs)
	defer cancel()
	for {
		info, err := f.describe(ctx)
		if err == nil {
			return info, nil
		}
		if err := f.failed(ctx, err); err != nil {
			return nil, err
		}
		pause(ctx, retryWait)
	}
}

// Take returns all that waits, in order, without blocking. The slice is valid until the next call.
func (t *Tail) Take() []Message {
	clear(t.taken)
	t.mu.Lock()
	full := t.full()
	t.taken, t.waiting, t.bytes = t.waiting, t.taken[:0], 0
	t.mu.Unlock()
	if full {
		signal(t.room)
	}
	return t.taken
}

// Ready is signalled when Take may have something, or Err is set.
func (t *Tail) Ready() <-chan struct{} { return t.ready }

// Err says why nothing more will come: [ErrGone], [ErrRecreated], [ErrRewound],
// a [*bus.RefusedError], a Judge's error, or the end of the connection. What came before can still be taken.
func (t *Tail) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Passed returns a recent description of the stream that has been read to its end since, or nil.
func (t *Tail) Passed() *jetstream.StreamInfo { return t.passed.Load() }

// Close stops reading and deletes the consumer. If the server is out of reach, it does that itself soon after.
func (t *Tail) Close() { t.stop() }

func (t *Tail) full() bool { return len(t.waiting) >= pullMessages || t.bytes >= pullBytes }

func (t *Tail) hasRoom() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.full()
}

// put replaces a mark with whatever else is at the stream's end, so marks do not pile up.
func (t *Tail) put(messages []Message, bytes int) {
	if len(messages) == 0 {
		return
	}
	t.mu.Lock()
	keep := len(t.waiting)
	first := keep == 0
	if !first && t.waiting[keep-1].Msg == nil && messages[0].Pending == 0 {
		keep--
	}
	t.waiting = append(t.waiting[:keep], messages...)
	t.bytes += bytes
	t.mu.Unlock()
	if first {
		signal(t.ready)
	}
}

func (t *Tail) fail(err error) {
	t.mu.Lock()
	t.err = err
	t.mu.Unlock()
	signal(t.ready)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
