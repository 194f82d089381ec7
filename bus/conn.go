// Package bus is a worker's link to NATS: a connection that outlasts any outage,
// and a server to embed when there is none to connect to.
//
// While a connection is down, [Conn.Publish] waits instead of buffering, so
// results stay in the rings, which are bounded, and leave in order once it is
// back. Core NATS acknowledges nothing, so what was sent just before the break
// may be lost; the log says how many messages that can be at most. How many were on
// their way to the connection nobody can know, so [Conn.Breaks] counts only the breaks.
//
// When its server announces lame-duck mode, a connection moves to another with no break.
// A borrowed one is left to its owner.
//
// Nor does NATS fail a publish that it has no permission for: it sends an error later.
// Each refusal is counted, logged and shown by [Conn.Health], and ends the
// contexts that [Conn.Guard] made for that subject.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	reconnectWait    = 250 * time.Millisecond
	pingInterval     = 2 * time.Second // three unanswered pings end a connection, so a frozen server is soon left
	writeBufferBytes = 128 << 10
	flushTimeout     = 10 * time.Second

	// A server ends the connection of a client whose protocol line passes 4,096 bytes.
	maxSubjectBytes = 4096 - len(" 67108864 67108864\r\n")
)

// Options configures a connection. The zero value is ready to use.
type Options struct {
	Name string        // shown by the server's monitoring; the default is "ringbus"
	Log  *slog.Logger  // hears of outages and of errors from the server; nil discards
	NATS []nats.Option // credentials and TLS

	// Where JetStream answers, if not in the connection's own domain and account. The domain wins.
	JetStreamDomain, JetStreamPrefix string
}

// Conn is a connection to NATS. It is safe for concurrent use.
type Conn struct {
	nc          *nats.Conn
	opts        Options
	log         *slog.Logger
	errors      *errorLog
	flushes     flushTracker
	refusals    refusals
	maxPayload  atomic.Int64
	up          atomic.Bool           // the server has answered on the present connection
	lastRefusal atomic.Pointer[error] // the last refusal that the error handler was given
	breaks      atomic.Uint64
	borrowed    bool
	dialer      serverDialer
	mover       mover

	largeReplies chan struct{} // holds one value for each reservation; borrowers of one nats.Conn share it

	life    context.Context // its cause is why the connection ended
	end     context.CancelCauseFunc
	release func() // closes nc, or gives it back; no callback follows

	mu          sync.Mutex
	reconnected chan struct{} // closed and replaced at each reconnect, and when a move frees its locks
}

func newConn(opts Options) *Conn {
	log := cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	c := &Conn{opts: opts, log: log, errors: &errorLog{log: log}, reconnected: make(chan struct{}), largeReplies: make(chan struct{}, maxLargeReplies)}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.mover.notices = make(chan struct{}, 1)
	c.up.Store(true) // before any callback can say otherwise
	return c
}

// Connect connects to one of the servers in a comma-separated list of URLs.
// It fails if none answers now, and from then on it reconnects for ever.
// Credentials in a URL reach neither errors nor the log.
func Connect(urls string, opts Options) (*Conn, error) {
	hosts, err := hostsOf(urls)
	if err != nil {
		return nil, err
	}
	c, closed := newConn(opts), make(chan struct{})
	onClose := nats.ClosedHandler(func(nc *nats.Conn) { c.onClose(nc); close(closed) })
	if c.nc, err = nats.Connect(urls, append(c.options(), onClose)...); err != nil {
		return nil, fmt.Errorf("cannot connect to NATS at %s: %w", hosts, likeliestCause(err, urls, opts))
	}
	c.dialer = newServerDialer(c.nc)
	var mover sync.WaitGroup
	mover.Go(c.followNotices)
	c.release = func() { c.nc.Close(); <-closed; mover.Wait() }
	c.maxPayload.Store(c.nc.MaxPayload())
	if !c.nc.HeadersSupported() {
		c.Close()
		return nil, fmt.Errorf("the NATS server at %s does not support headers; use version 2.2 or later", hosts)
	}
	return c, nil
}

// likeliestCause asks the servers one by one. The client reports only the last that it
// tried, so one that is down can hide that another has turned the credentials away.
func likeliestCause(err error, urls string, opts Options) error {
	if !errors.Is(err, nats.ErrNoServers) || !strings.Contains(urls, ",") {
		return err
	}
	for _, entry := range splitURLs(urls) {
		nc, alone := nats.Connect(entry, opts.NATS...)
		if alone == nil {
			nc.Close()
		} else if !unreachable(alone) {
			return alone
		}
	}
	return err
}

// options puts the caller's options between the tuning, which they may change,
// and what the promises of a Conn rest on, which they may not.
func (c *Conn) options() []nats.Option {
	all := []nats.Option{
		nats.Name(cmp.Or(c.opts.Name, "ringbus")),
		nats.ReconnectWait(reconnectWait),
		nats.PingInterval(pingInterval),
		nats.FlusherTimeout(3 * flushTimeout),
		nats.WriteBufferSize(writeBufferBytes),
	}
	all = append(all, c.opts.NATS...)
	return append(all,
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectOnFlusherError(),
		nats.ReconnectBufSize(-1),
		nats.DisconnectErrHandler(c.onDisconnect),
		nats.ReconnectHandler(c.onReconnect),
		nats.ReconnectErrHandler(c.onFailedReconnect),
		nats.ErrorHandler(c.onError),
		c.mover.sockets.install,
		func(o *nats.Options) error {
			theirs := o.LameDuckModeHandler
			o.LameDuckModeHandler = func(nc *nats.Conn) {
				if c.onLameDuck(nc); theirs != nil {
					theirs(nc)
				}
			}
			return nil
		},
		func(o *nats.Options) error { o.NoCallbacksAfterClientClose = false; return nil }, // Close waits for one
	)
}

func (c *Conn) onDisconnect(nc *nats.Conn, err error) {
	c.up.Store(false)
	if c.life.Err() == nil && !c.mover.leaving.Swap(false) {
		c.noteBreak(nc, err)
	}
}

func (c *Conn) noteBreak(nc *nats.Conn, cause error) {
	c.breaks.Add(1)
	c.log.Warn("lost the connection to NATS; holding results back until it returns",
		"cause", cause, "incoming_lost", "unknown", "outgoing_lost_at_most", c.flushes.account(nc.Stats().OutMsgs))
}

// Breaks returns how often the connection has broken, as when the server cuts off a slow consumer.
// Each time, an unknown number of core NATS messages did not arrive.
func (c *Conn) Breaks() uint64 { return c.breaks.Load() }

// onFailedReconnect keeps refused credentials apart from servers that are down, which would hide them in the log.
func (c *Conn) onFailedReconnect(_ *nats.Conn, err error) {
	if unreachable(err) {
		c.errors.report(outage, err)
	} else if kindOf(err) != denied { // onError has heard of those
		c.errors.report(denied, err)
	}
}

// onReconnect is called once the subscriptions are sent again, which is before the server has them.
func (c *Conn) onReconnect(nc *nats.Conn) {
	c.maxPayload.Store(nc.MaxPayload())
	if c.flush(c.life, nc) != nil {
		return // broken again, and the next callback says so
	}
	c.up.Store(true)
	c.log.Info("reconnected to NATS", "server", nc.ConnectedAddr())
	c.wakeWaiters()
}

// nextWake returns a channel that the next wakeWaiters closes.
func (c *Conn) nextWake() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reconnected
}

func (c *Conn) wakeWaiters() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.reconnected)
	c.reconnected = make(chan struct{})
}

func (c *Conn) onClose(nc *nats.Conn) {
	c.up.Store(false)
	cause := nats.ErrConnectionClosed
	if err := nc.LastError(); err != nil {
		cause = fmt.Errorf("%w: %w", cause, err)
	}
	c.end(cause)
}

func (c *Conn) onError(_ *nats.Conn, sub *nats.Subscription, err error) {
	if refusal := refusalOf(err); refusal != nil {
		c.onRefusal(refusal)
		c.lastRefusal.Store(&err)
		return
	}
	switch kind := kindOf(err); {
	case errors.Is(err, nats.ErrMaxSubscriptionsExceeded) && !c.borrowed: // after a reconnect, nothing else would tell
		c.end(err)
	case kind == denied, sub == nil && c.Connected(): // otherwise onFailedReconnect hears of it too
		c.errors.report(kind, err)
	case sub != nil && (!c.borrowed || c.refusals.subscribed(sub.Subject)):
		c.errors.report(kind, fmt.Errorf("subject %q: %w", sub.Subject, err))
	}
}

// Connected reports whether the connection is up, with its subscriptions in place. It never waits.
func (c *Conn) Connected() bool { return c.up.Load() }

// Health says why messages may not be getting through: the connection is down, with
// [nats.ErrDisconnected], or the server has lately refused one, with a [*RefusedError].
func (c *Conn) Health() error {
	if c.Connected() {
		return c.refusals.recent()
	}
	return nats.ErrDisconnected
}

// JetStream returns a client that shares the connection. A call that lacks a permission
// gets no answer, so make each under Guard(ctx, c.ServesJetStream).
func (c *Conn) JetStream() (jetstream.JetStream, error) {
	switch {
	case c.opts.JetStreamDomain != "":
		return jetstream.NewWithDomain(c.nc, c.opts.JetStreamDomain)
	case c.opts.JetStreamPrefix != "":
		return jetstream.NewWithAPIPrefix(c.nc, c.opts.JetStreamPrefix)
	}
	return jetstream.New(c.nc)
}

// JetStreamSubject returns the subject of an endpoint of JetStream's API, such as "STREAM.INFO.orders".
func (c *Conn) JetStreamSubject(endpoint string) string {
	prefix := cmp.Or(c.opts.JetStreamPrefix, jetstream.DefaultAPIPrefix)
	if c.opts.JetStreamDomain != "" {
		prefix = "$JS." + c.opts.JetStreamDomain + ".API"
	}
	return strings.TrimSuffix(prefix, ".") + "." + endpoint
}

// MaxPayload returns the most bytes that the server takes in one message, headers included.
func (c *Conn) MaxPayload() int { return int(c.maxPayload.Load()) }

// Subscribe sends the messages on a subject to a channel, and returns once the server
// has agreed. Subscriptions that share a channel fill it in order of arrival.
// A message that finds the channel full is counted by the subscription's Dropped method.
//
// If the server later withdraws the permission, nothing more would arrive, so the connection ends.
func (c *Conn) Subscribe(ctx context.Context, subject string, to chan *nats.Msg) (*nats.Subscription, error) {
	return c.QueueSubscribe(ctx, subject, "", to)
}

// QueueSubscribe is [Conn.Subscribe] as a member of a queue group: each message goes to
// one member of the group. An empty queue makes a plain subscription.
//
// A member misses nothing when the connection leaves a server in lame-duck mode. For about 40 ms
// its messages then come over two connections, so one may overtake another that is on its way.
func (c *Conn) QueueSubscribe(ctx context.Context, subject, queue string, to chan *nats.Msg) (*nats.Subscription, error) {
	return c.subscribe(ctx, subject, queue, to, queue != "")
}

func (c *Conn) subscribe(ctx context.Context, subject, queue string, to chan *nats.Msg, covered bool) (*nats.Subscription, error) {
	ctx, cancel := c.Guard(ctx, func(refused string) bool { return refused == subject })
	defer cancel()
	sub, err := c.nc.ChanQueueSubscribe(subject, queue, to)
	if err != nil {
		return nil, fmt.Errorf("cannot subscribe to %q: %w", subject, err)
	}
	if covered {
		c.mover.cover(sub, to)
	}
	if err = c.confirmSubscription(ctx, subject); err == nil {
		err = c.refusals.track(ctx, sub)
	}
	if err != nil {
		_ = sub.Unsubscribe() // fails only on a closed connection, which has no subscriptions
		if errors.Is(err, nats.ErrPermissionViolation) {
			return nil, err
		}
		return nil, fmt.Errorf("cannot subscribe to %q: %w", subject, err)
	}
	return sub, nil
}

// confirmSubscription returns the server's refusal of a subscription, which it sends ahead of its answer to a flush.
func (c *Conn) confirmSubscription(ctx context.Context, subject string) error {
	for c.Flush(ctx) != nil {
		if err := c.awaitRetry(ctx); err != nil {
			return err
		}
	}
	err := c.nc.LastError() // the error handler may not have heard yet
	if refusal := refusalOf(err); refusal != nil && refusal.subscription && refusal.Subject == subject {
		return refusal
	}
	if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return err
	}
	return nil
}

// Done is closed when the connection has ended for good: by Close, by a fatal error
// from the server, or by the loss of a subscription's permission.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why the connection ended. It is nil until then.
func (c *Conn) Err() error {
	if c.nc.IsClosed() { // perhaps ahead of the callback
		c.onClose(c.nc)
	}
	return context.Cause(c.life)
}

// Close writes out what is queued and ends the connection, or gives back one that was borrowed.
func (c *Conn) Close() {
	c.end(nats.ErrConnectionClosed)
	c.release()
	c.up.Store(false)
	c.errors.flush()
}

// errBadURL quotes nothing: in a URL that does not parse, any part may be a secret.
var errBadURL = errors.New("the NATS server URL is not valid: write nats://HOST:PORT or nats://USER:PASSWORD@HOST:PORT, " +
	"and percent-encode any of , / ? # % or a space in a password or token")

func splitURLs(urls string) (entries []string) {
	for entry := range strings.SplitSeq(urls, ",") {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// hostsOf returns a list of server URLs without their credentials. It refuses one whose
// credentials the client would take for a host or a path, and so repeat in its errors.
func hostsOf(urls string) (string, error) {
	var hosts []string
	for _, entry := range splitURLs(urls) {
		if !strings.Contains(entry, "://") {
			if len(hosts) > 0 && strings.Contains(entry, "@") {
				return "", errBadURL // as likely the rest of a secret that holds a comma
			}
			entry = "nats://" + entry
		}
		u, err := url.Parse(entry)
		if err != nil || u.Host == "" || strings.Contains(u.Host, "=") || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", errBadURL
		}
		hosts = append(hosts, u.Host)
	}
	if hosts == nil {
		return "", errBadURL
	}
	return strings.Join(hosts, ", "), nil
}
