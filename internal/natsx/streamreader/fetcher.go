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
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	inactiveThreshold = 5 * time.Second // after which the server deletes a consumer that nobody pulls from
	latestBytes       = 32 << 20        // bounds a pull of each subject's latest message, if all have the largest size

	troubleAfter = 3 * time.Second // longer than a cluster takes to choose a leader

	// The bounds of fetcher.timeout. They are low, since nothing is read while a dead consumer is waited for.
	minConsumerTimeout, maxConsumerTimeout = 750 * time.Millisecond, 10 * time.Second
)

// fetcher is the background half of a Reader. It creates a consumer, moves its messages to the Reader,
// and replaces it when it fails. Its fields belong to the goroutine in run.
type fetcher struct {
	Options
	conn   *bus.Conn
	js     jetstream.JetStream
	reader *Reader

	next   uint64    // every match below this sequence has been given to the reader
	last   Message   // the latest of those, without its Msg
	lastAt time.Time // of the latest message or progress marker

	// timeout is how long a consumer may take to be created, or stay silent. It grows each time that it runs out,
	// so that a slow server or link is not given up on for ever. Only a new message or a heartbeat resets it.
	timeout      time.Duration
	failingSince time.Time // of the first failure since a consumer last gave anything; zero if there is none
	started      bool      // a consumer has been created
	attempts     jsapi.Attempts
	warnings     jsapi.Throttle
	background   sync.WaitGroup // requests that the read loop does not wait for
}

func newFetcher(conn *bus.Conn, opts Options) (*fetcher, error) {
	js, err := conn.JetStream()
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("stream", opts.Stream)
	f := &fetcher{Options: opts, conn: conn, js: js, next: max(opts.From, 1), timeout: minConsumerTimeout}
	f.attempts.Policy = jsapi.Policy{Confirm: jsapi.ConfirmFor, Classify: f.classify}
	f.warnings.Log = opts.Log
	f.warnings.Postpone()
	return f, err
}

// needs reports whether reading depends on a permission for subject. Deleting consumers does not count: the server does it in the end.
func (f *fetcher) needs(subject string) bool {
	return f.conn.ServesJetStream(subject) && (strings.HasSuffix(subject, ".*") ||
		strings.HasSuffix(subject, ".STREAM.INFO."+f.Stream) ||
		strings.Contains(subject, ".CONSUMER.CREATE."+f.Stream+".") ||
		strings.Contains(subject, ".CONSUMER.MSG.NEXT."+f.Stream+"."))
}

// run reads until a failure that no retry can cure, and returns it. It sends nil to started once it has a consumer.
func (f *fetcher) run(ctx context.Context, started chan<- error) error {
	defer f.background.Wait()
	for {
		c, err := f.open(ctx)
		if err == nil {
			if !f.started {
				f.started = true
				started <- nil
			}
			err = c.read(ctx)
			c.close(ctx)
			if c.active {
				f.warnings.Postpone()
			}
		}
		if final := cmp.Or(context.Cause(ctx), f.conn.Err(), f.attempts.Failed(ctx, err)); final != nil {
			return final
		}
		if f.failingSince.IsZero() {
			f.failingSince = time.Now()
		} else if time.Since(f.failingSince) > troubleAfter {
			f.reader.trouble.Store(&err)
		}
		const message = "cannot read the stream; trying again"
		if !f.warnings.Warn(message, "from", f.next, "cause", err) {
			f.Log.Debug(message, "from", f.next, "cause", err)
		}
		if c == nil || !c.active {
			_ = jsapi.Sleep(ctx, jsapi.RetryDelay) // if ctx has ended, the next attempt says so
		}
	}
}

// classify takes an unknown failure for an outage, since a new consumer may well cure it.
func (f *fetcher) classify(err error) jsapi.Class {
	api, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case f.conn.Err() != nil, errors.Is(err, errRewritten), errors.As(err, new(*gapError)),
		errors.Is(err, nats.ErrPermissionViolation), errors.Is(err, jetstream.ErrInvalidStreamName):
		return jsapi.Final
	case errors.Is(err, ErrGone), errors.Is(err, ErrRecreated), errors.Is(err, ErrRewound),
		!f.started && (jsapi.NotEnabled(err) || api != nil && api.Code == http.StatusBadRequest):
		return jsapi.Refusal
	}
	return jsapi.Outage
}

// describe asks the stream's leader for its configuration and state. It is safe for any goroutine.
func (f *fetcher) describe(ctx context.Context) (*jetstream.StreamInfo, error) {
	stream, err := f.js.Stream(ctx, f.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("the stream %s %w", f.Stream, ErrGone)
	} else if err != nil {
		return nil, fmt.Errorf("cannot look up the stream %s: %w", f.Stream, err)
	}
	info := stream.CachedInfo()
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return nil, errors.New("the stream has no leader")
	}
	return info, nil
}

// check returns the stream's description, if it is still the stream that was being read.
func (f *fetcher) check(ctx context.Context) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, jsapi.FirstTimeout)
	defer cancel()
	info, err := f.describe(ctx)
	if err != nil {
		return nil, err
	}
	if f.Created.IsZero() {
		f.Created = info.Created
	}
	switch {
	case !info.Created.Equal(f.Created):
		return nil, &ChangedError{info, fmt.Errorf("the stream %s %w at %s", f.Stream, ErrRecreated, info.Created.UTC().Format(time.RFC3339))}
	case info.State.LastSeq+1 < f.next:
		return nil, &ChangedError{info, fmt.Errorf("the stream %s %w: it had reached sequence %d, and now ends at %d", f.Stream, ErrRewound, f.next-1, info.State.LastSeq)}
	}
	return info, nil
}

// open creates a consumer between two checks of the stream, so it is a consumer of the right stream.
// The consumer starts at the last message that was read, which shows whether that is still the same.
func (f *fetcher) open(ctx context.Context) (*consumer, error) {
	info, err := f.check(ctx)
	if err != nil {
		return nil, err
	}
	c := &consumer{fetcher: f, name: ConsumerPrefix + rand.Text(), inbox: f.js.Conn().NewInbox() + ".", inbound: make(chan *nats.Msg, pullMessages+64)}
	config := jetstream.ConsumerConfig{
		Name: c.name, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: cmp.Or(f.last.Seq, f.next),
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
		InactiveThreshold: min(inactiveThreshold, cmp.Or(info.Config.ConsumerLimits.InactiveThreshold, inactiveThreshold)),
	}
	if len(f.Filters) == 1 { // in the request's subject, where a permission can name it
		config.FilterSubject = f.Filters[0]
	} else {
		config.FilterSubjects = slices.Clone(f.Filters)
	}
	c.batch, c.maxBytes = pullMessages, min(max(connectionBytes/max(f.ReadersPerConn, 1), minPullBytes), pullBytes)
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
	if f.OnConsumer != nil {
		f.OnConsumer(c.name)
	}
	return c, nil
}

func (f *fetcher) growTimeout() {
	f.timeout = min(jsapi.NextTimeout(f.timeout, context.DeadlineExceeded), maxConsumerTimeout)
}
