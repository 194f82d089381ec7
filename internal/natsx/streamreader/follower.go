package streamreader

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

const (
	retryWait      = 100 * time.Millisecond
	requestTimeout = time.Second
	abandonedAfter = 5 * time.Second // when the server deletes a consumer that nobody pulls from
	latestBytes    = 32 << 20        // bounds a pull of the latest messages, if all are as large as can be
	warnEvery      = 10 * time.Second

	// A server that has just started or been thawed may deny a stream, or describe an old one.
	// So such an answer counts only when every answer for this long has been as bad.
	confirmFor = 2 * time.Second

	// How long a consumer may take to appear or stay silent. It grows at each timeout, so that a slow server
	// or link is not given up on for ever. Only a new message or a heartbeat sets it back.
	leastPatience, mostPatience = 750 * time.Millisecond, 10 * time.Second
)

// follower makes one consumer after another. Its fields belong to the goroutine in run.
type follower struct {
	Options
	conn *bus.Conn
	js   jetstream.JetStream
	tail *Tail

	next     uint64    // every match below it has been put in the tail
	last     Message   // the latest of those, without its Msg
	reached  time.Time // of the latest message or mark
	patience time.Duration
	started  bool
	doubted  time.Time // since when the stream has looked wrong
	warned   time.Time // when the log last heard of trouble, or reading last worked
	chores   sync.WaitGroup
}

func newFollower(conn *bus.Conn, opts Options) (*follower, error) {
	js, err := conn.JetStream()
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("stream", opts.Stream)
	return &follower{Options: opts, conn: conn, js: js, next: max(opts.From, 1), patience: leastPatience, warned: time.Now()}, err
}

// needs leaves out the deletion of consumers, which the server makes up for.
func (f *follower) needs(subject string) bool {
	return f.conn.ServesJetStream(subject) && (strings.HasSuffix(subject, ".*") ||
		strings.HasSuffix(subject, ".STREAM.INFO."+f.Stream) ||
		strings.Contains(subject, ".CONSUMER.CREATE."+f.Stream+".") ||
		strings.Contains(subject, ".CONSUMER.MSG.NEXT."+f.Stream+"."))
}

// run returns why it cannot go on. It sends nil to started once it has a consumer.
func (f *follower) run(ctx context.Context, started chan<- error) error {
	defer f.chores.Wait()
	for {
		c, err := f.open(ctx)
		if err == nil {
			if !f.started {
				f.started = true
				started <- nil
			}
			err = c.read(ctx)
			c.close(ctx)
			if c.heard {
				f.warned = time.Now()
			}
		}
		if err := f.failed(ctx, err); err != nil {
			return err
		}
		if c == nil || !c.heard {
			pause(ctx, retryWait)
		}
	}
}

// failed logs a failure, or returns why it is the last.
func (f *follower) failed(ctx context.Context, err error) error {
	if fatal := cmp.Or(context.Cause(ctx), f.conn.Err(), f.verdict(err)); fatal != nil {
		return fatal
	}
	level := slog.LevelDebug
	if time.Since(f.warned) > warnEvery {
		level, f.warned = slog.LevelWarn, time.Now()
	}
	f.Log.Log(ctx, level, "cannot read the stream; trying again", "from", f.next, "cause", err)
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// verdict returns err if another try cannot help.
func (f *follower) verdict(err error) error {
	api, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, errRewritten), errors.As(err, new(*rulingError)), errors.Is(err, nats.ErrPermissionViolation), errors.Is(err, jetstream.ErrInvalidStreamName):
		return err
	case errors.Is(err, ErrGone), errors.Is(err, ErrRecreated), errors.Is(err, ErrRewound):
	case !f.started && (errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) ||
		errors.Is(err, jetstream.ErrJetStreamNotEnabled) || api != nil && api.Code == http.StatusBadRequest):
	default:
		f.doubted = time.Time{}
		return nil
	}
	if f.doubted.IsZero() {
		f.doubted = time.Now()
	}
	if time.Since(f.doubted) < confirmFor {
		return nil
	}
	return err
}

var errNoLeader = errors.New("the stream has no leader")

// describe asks the stream's leader. It is safe for any goroutine.
func (f *follower) describe(ctx context.Context) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := f.js.Stream(ctx, f.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("the stream %s %w", f.Stream, ErrGone)
	} else if err != nil {
		return nil, fmt.Errorf("cannot look up the stream %s: %w", f.Stream, err)
	}
	info := stream.CachedInfo()
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return nil, errNoLeader
	}
	return info, nil
}

// check returns the stream's description, if it is still the stream that was being read.
func (f *follower) check(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := f.describe(ctx)
	if err != nil {
		return nil, err
	}
	if f.Created.IsZero() {
		f.Created = info.Created
	}
	switch {
	case !info.Created.Equal(f.Created):
		return nil, fmt.Errorf("the stream %s %w at %s", f.Stream, ErrRecreated, info.Created.UTC().Format(time.RFC3339))
	case info.State.LastSeq+1 < f.next:
		return nil, fmt.Errorf("the stream %s %w: it had reached sequence %d, and now ends at %d", f.Stream, ErrRewound, f.next-1, info.State.LastSeq)
	}
	return info, nil
}

// open makes a consumer between two checks, so it is a consumer of the right stream.
// It starts at the last message that was read, to see that this is still the same.
func (f *follower) open(ctx context.Context) (*consumer, error) {
	info, err := f.check(ctx)
	if err != nil {
		return nil, err
	}
	c := &consumer{follower: f, name: "ringbus-" + rand.Text(), inbox: f.js.Conn().NewInbox() + ".", inbound: make(chan *nats.Msg, pullMessages+64)}
	config := jetstream.ConsumerConfig{
		Name: c.name, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: cmp.Or(f.last.Seq, f.next),
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
		InactiveThreshold: min(abandonedAfter, cmp.Or(info.Config.ConsumerLimits.InactiveThreshold, abandonedAfter)),
	}
	if len(f.Filters) == 1 { // in the request's subject, where a permission can name it
		config.FilterSubject = f.Filters[0]
	} else {
		config.FilterSubjects = slices.Clone(f.Filters)
	}
	c.batch, c.maxBytes = pullMessages, min(max(connectionBytes/max(f.Sharers, 1), leastPullBytes), pullBytes)
	if f.next <= f.LatestUntil && info.Config.MaxMsgsPerSubject != 1 {
		// Such a consumer forgets a message that does not fit in a pull's bytes, so a count alone must bound them.
		config.DeliverPolicy, config.OptStartSeq, c.maxBytes = jetstream.DeliverLastPerSubjectPolicy, 0, 0
		c.batch = max(latestBytes/f.conn.MaxPayload(), 1)
	}
	if err = c.create(ctx, config); err == nil {
		_, err = f.check(ctx)
	}
	if err != nil {
		c.close(ctx)
		return nil, err
	}
	return c, nil
}

func (f *follower) bePatient() { f.patience = min(f.patience*5/4, mostPatience) }
