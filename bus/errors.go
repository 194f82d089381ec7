package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// refusalMemory is how long [Conn.Health] reports a refusal: several periods of a readiness probe.
const refusalMemory = 30 * time.Second

// RefusedError is the server's refusal of a permission. It wraps [nats.ErrPermissionViolation].
type RefusedError struct {
	Subject      string
	subscription bool
}

func (e *RefusedError) Error() string {
	action := "publish"
	if e.subscription {
		action = "subscribe"
	}
	return fmt.Sprintf("permissions violation: this NATS user may not %s to %q", action, e.Subject)
}

func (*RefusedError) Unwrap() error { return nats.ErrPermissionViolation }

// violation finds the subject in the text of the server's error, which is the only place that names it.
var violation = regexp.MustCompile(`for (Publish|Subscription)[a-zA-Z ]* ("(?:[^"\\]|\\.)*")`)

func refusalOf(err error) *RefusedError {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return nil
	}
	match := violation.FindStringSubmatch(err.Error())
	if match == nil {
		return nil
	}
	subject, _ := strconv.Unquote(match[2])
	return &RefusedError{Subject: cmp.Or(subject, match[2]), subscription: match[1] == "Subscription"}
}

// refusals records the permissions that the server refused, and the guards and subscriptions that a refusal must end.
type refusals struct {
	mu     sync.Mutex
	count  uint64 // of messages
	latest *RefusedError
	when   time.Time
	guards []*guard
	subs   []*nats.Subscription // those that the server agreed to

	optional atomic.Pointer[[]func(subject string) bool] // replaced under mu, and read without it, since guards ask
}

type guard struct {
	needs  func(subject string) bool
	cancel context.CancelCauseFunc
}

// Guard returns a context that ends when the server refuses a subject that the work needs,
// with a [*RefusedError] as its cause. Work that waits for an answer would otherwise stall.
// needs must be quick, and must not block.
func (c *Conn) Guard(ctx context.Context, needs func(subject string) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	r, g := &c.refusals, &guard{needs: needs, cancel: cancel}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guards = append(r.guards, g)
	return ctx, func() {
		cancel(nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.guards = slices.DeleteFunc(r.guards, func(other *guard) bool { return other == g })
	}
}

// Optional declares subjects that the program can do without. A refusal of one still fails [Conn.Subscribe] and ends the
// guards that need it, but is neither logged nor counted, and affects neither [Conn.Health] nor the life of the connection.
// match must be quick, and must not block.
func (c *Conn) Optional(match func(subject string) bool) {
	r := &c.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	all := []func(string) bool{match}
	if earlier := r.optional.Load(); earlier != nil {
		all = append(all, *earlier...)
	}
	r.optional.Store(&all)
}

// IsOptional reports whether [Conn.Optional] has declared a subject. A guard may call it.
func (c *Conn) IsOptional(subject string) bool {
	all := c.refusals.optional.Load()
	return all != nil && slices.ContainsFunc(*all, func(match func(string) bool) bool { return match(subject) })
}

// optionalToAny asks the other borrowers of the connection too, since each hears of the refusals of all.
func (c *Conn) optionalToAny(subject string) bool {
	sharedHandlers.Lock()
	defer sharedHandlers.Unlock()
	asking := []*Conn{c}
	if c.borrowed && sharedHandlers.of[c.nc] != nil {
		asking = append(asking, sharedHandlers.of[c.nc].borrowers...)
	}
	return slices.ContainsFunc(asking, func(c *Conn) bool { return c.IsOptional(subject) })
}

// ServesJetStream reports whether a subject is one that JetStream's requests or answers travel on.
func (c *Conn) ServesJetStream(subject string) bool {
	if strings.HasPrefix(subject, cmp.Or(c.nc.Opts.InboxPrefix, nats.InboxPrefix)) {
		return strings.HasSuffix(subject, ".*") // the subscription to answers, and no caller's own inbox
	}
	return slices.ContainsFunc([]string{"$JS.", "$KV.", "$O.", c.opts.JetStreamPrefix}, func(prefix string) bool {
		return prefix != "" && strings.HasPrefix(subject, prefix)
	})
}

// Refused returns how many messages the server has discarded for want of a permission, and the last
// of them, or nil. On a borrowed connection, the owner's are among them. Both are final after Close.
func (c *Conn) Refused() (count uint64, latest *RefusedError) {
	c.refusals.mu.Lock()
	defer c.refusals.mu.Unlock()
	return c.refusals.count, c.refusals.latest
}

func (c *Conn) onRefusal(refusal *RefusedError) {
	optional := c.optionalToAny(refusal.Subject)
	if c.refusals.note(refusal, optional); optional {
		return
	}
	c.errors.report(refused, refusal)
	if refusal.subscription && c.refusals.subscribed(refusal.Subject) {
		c.end(refusal)
	}
}

func (r *refusals) note(refusal *RefusedError, optional bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !refusal.subscription && !optional {
		r.count++
		r.latest, r.when = refusal, time.Now()
	}
	for _, g := range r.guards {
		if g.needs(refusal.Subject) {
			g.cancel(refusal)
		}
	}
}

func (r *refusals) recent() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil || time.Since(r.when) > refusalMemory {
		return nil
	}
	return r.latest
}

// track records a new subscription, and returns the refusal that its guard has seen, if any.
// Both happen under the lock, so that no refusal is missed in between.
func (r *refusals) track(guarded context.Context, sub *nats.Subscription) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.subs = append(slices.DeleteFunc(r.subs, func(s *nats.Subscription) bool { return !s.IsValid() }), sub)
	return context.Cause(guarded)
}

func (r *refusals) subscribed(subject string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.subs, func(s *nats.Subscription) bool { return s.Subject == subject && s.IsValid() })
}

func (r *refusals) unsubscribe() {
	r.mu.Lock()
	subs := r.subs
	r.subs = nil
	r.mu.Unlock()
	for _, sub := range subs {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}

const errorLogInterval = 10 * time.Second

// errorKind groups errors, so that a flood of one kind hides no other.
type errorKind int

const (
	other errorKind = iota
	outage
	denied
	refused
	slow
	serving
	errorKinds
)

var errorMessages = [errorKinds]string{
	other:   "error on the NATS connection",
	outage:  "still cannot reach NATS",
	denied:  "NATS turns the connection away; trying again",
	refused: "NATS refused a permission",
	slow:    "dropping messages that arrive faster than they are read",
	serving: "error in the embedded NATS server",
}

// reportLate reports whether held-back errors of this kind are still worth a line once they have stopped coming.
func (k errorKind) reportLate() bool { return k != outage && k != denied }

func kindOf(err error) errorKind {
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired),
		errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAccountAuthExpired):
		return denied
	case errors.Is(err, nats.ErrSlowConsumer):
		return slow
	}
	return other
}

// unreachable reports whether a connection failed before any server answered.
func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op != "remote error" || errors.Is(err, io.EOF) || errors.Is(err, nats.ErrNoServers) // a "remote error" is a TLS alert
}

// errorLog writes at most one line for each kind of error in each interval.
// A line counts the errors since the last one.
type errorLog struct {
	log *slog.Logger

	mu    sync.Mutex
	kinds [errorKinds]errorCount
}

type errorCount struct {
	written time.Time
	latest  error
	count   int
	due     *time.Timer // writes the held-back errors, unless a later one does first
}

func (l *errorLog) report(kind errorKind, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pending := &l.kinds[kind]
	pending.latest = err
	pending.count++
	switch wait := errorLogInterval - time.Since(pending.written); {
	case wait <= 0:
		l.write(kind)
	case pending.count == 1 && kind.reportLate():
		pending.due = time.AfterFunc(wait, func() { l.catchUp(kind) })
	}
}

// flush writes what is still held back.
func (l *errorLog) flush() {
	for kind := range errorKinds {
		l.catchUp(kind)
	}
}

func (l *errorLog) catchUp(kind errorKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kinds[kind].count > 0 && kind.reportLate() {
		l.write(kind)
	}
}

func (l *errorLog) write(kind errorKind) {
	pending := &l.kinds[kind]
	if pending.due != nil {
		pending.due.Stop()
	}
	l.log.Error(errorMessages[kind], "cause", pending.latest, "times", pending.count)
	*pending = errorCount{written: time.Now()}
}
