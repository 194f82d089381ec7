// Package jsapi is the one policy for requests to JetStream: how long to wait for an answer,
// which failures to retry, and how often to warn of them.
//
// An outage is retried for as long as it lasts, so a caller bounds the total time with its context.
// The first timeout is short, because a request that a dying server took is never answered.
// Each timeout makes the next one longer, so a slow server or link is not given up on for ever.
// A server that is starting or stopping can refuse a valid request, so a caller
// may ask that a refusal be repeated for a while before it is believed.
package jsapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

const (
	// FirstTimeout is how long the first attempt at a request waits for its answer.
	FirstTimeout = time.Second
	maxTimeout   = 30 * time.Second

	// RetryDelay is the pause between two attempts.
	RetryDelay = 100 * time.Millisecond

	// ConfirmFor is how long a refusal must last to be believed, where a wrong one would do harm.
	// A server that is starting, stopping or catching up may deny that a stream or a message exists.
	ConfirmFor = 2 * time.Second
)

// Class says whether a failed request is worth another attempt.
type Class int

const (
	// Outage is retried for as long as it lasts.
	Outage Class = iota
	// Refusal is retried until it has lasted for [Policy.Confirm].
	Refusal
	// Final is not retried.
	Final
)

// Classify is the default classification: a [Transient] error is an outage, and any other a refusal.
func Classify(err error) Class {
	if Transient(err) {
		return Outage
	}
	return Refusal
}

// Policy is what a caller may vary. The zero value retries outages silently, and believes the first refusal.
type Policy struct {
	Confirm  time.Duration     // how long a refusal is retried: zero or ConfirmFor
	Classify func(error) Class // nil is the function Classify
	Warnings *Throttle         // is told of outages; may be nil
}

// Attempts applies a Policy to successive failures, for a caller that runs its own loop.
type Attempts struct {
	Policy
	refused time.Duration // counted in attempts, since a clock runs on while this process is frozen
}

// Failed returns nil if the request is worth another attempt after [RetryDelay], and otherwise the error to give up with.
func (a *Attempts) Failed(ctx context.Context, err error) error {
	classify := a.Classify
	if classify == nil {
		classify = Classify
	}
	switch class := classify(err); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case class == Outage:
		a.refused = 0
		a.Warnings.Warn("waiting for JetStream", "cause", err)
	case class == Final || a.refused >= a.Confirm:
		return err
	default:
		a.refused += RetryDelay
	}
	return nil
}

// Reset notes a success, so earlier refusals no longer count.
func (a *Attempts) Reset() { a.refused = 0 }

// Do repeats a request until it succeeds, the policy gives up or ctx ends. Each attempt's context has its timeout.
func Do[T any](ctx context.Context, p Policy, request func(context.Context) (T, error)) (T, error) {
	return DoTimed(ctx, p, func(timeout time.Duration) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	})
}

// Run is [Do] for a request with no result.
func Run(ctx context.Context, p Policy, request func(context.Context) error) error {
	_, err := Do(ctx, p, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
	return err
}

// DoTimed is [Do] for an attempt that applies its timeout itself, as [GetMessage] does.
func DoTimed[T any](ctx context.Context, p Policy, attempt func(timeout time.Duration) (T, error)) (T, error) {
	attempts := Attempts{Policy: p}
	for timeout := FirstTimeout; ; {
		answer, err := attempt(timeout)
		if err == nil {
			return answer, nil
		}
		if err := attempts.Failed(ctx, err); err != nil {
			return answer, err
		}
		if err := Sleep(ctx, RetryDelay); err != nil {
			return answer, err
		}
		timeout = NextTimeout(timeout, err)
	}
}

// NextTimeout returns the timeout for the attempt after one that failed with err. It grows only if that one timed out.
func NextTimeout(timeout time.Duration, err error) time.Duration {
	if errors.Is(err, context.DeadlineExceeded) {
		return min(timeout*5/4, maxTimeout)
	}
	return timeout
}

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Poll returns once done does, which it asks at each interval. If ctx ends first, it returns the cause.
func Poll(ctx context.Context, interval time.Duration, done func() bool) error {
	for !done() {
		if err := Sleep(ctx, interval); err != nil {
			return err
		}
	}
	return nil
}

// Guarded makes some requests, once. A server never answers a request that it has no permission for, so if it
// refuses a subject for which needs is true, the requests end and the error is that [*bus.RefusedError].
func Guarded(ctx context.Context, conn *bus.Conn, needs func(subject string) bool, requests func(context.Context, jetstream.JetStream) error) error {
	js, err := conn.JetStream()
	if err != nil {
		return err
	}
	ctx, release := conn.Guard(ctx, needs)
	defer release()
	if err := requests(ctx, js); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

const warnInterval = 10 * time.Second

// Throttle logs at most one warning in ten seconds. It is safe for concurrent use, and a nil one logs nothing.
type Throttle struct {
	Log *slog.Logger

	mu   sync.Mutex
	last time.Time
}

// Warn logs a warning if one is due, and reports whether it did.
func (t *Throttle) Warn(message string, args ...any) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < warnInterval {
		return false
	}
	t.last = time.Now()
	t.Log.Warn(message, args...)
	return true
}

// Postpone starts the interval again, so that trouble which is over within it causes no warning.
func (t *Throttle) Postpone() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
}

// Error codes of JetStream that nats.go does not name.
const (
	CodeNoPeers         jetstream.ErrorCode = 10005 // too few servers for the replicas
	CodeUnavailable     jetstream.ErrorCode = 10008
	codeNotLeader       jetstream.ErrorCode = 10009
	CodeSubjectsOverlap jetstream.ErrorCode = 10065
	CodeNotClustered    jetstream.ErrorCode = 10074
	CodeStoreFailed     jetstream.ErrorCode = 10077
	codeOffline         jetstream.ErrorCode = 10118
	CodeWriteInFlight   jetstream.ErrorCode = 10164 // another guarded write to the subject is being replicated
	CodeBatchIncomplete jetstream.ErrorCode = 10176
	codeTooManyBatches  jetstream.ErrorCode = 10210
)

// Code returns the code with which JetStream refused a request, or 0 if err is no such refusal.
func Code(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// PublishError returns the server's refusal in the error of a publish, to which nats.go adds a second "nats:". It returns any other error as it is.
func PublishError(err error) error {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal
	}
	return err
}

// Transient reports whether err is one that an outage causes, and so goes away by itself.
func Transient(err error) bool {
	switch Code(err) {
	case CodeUnavailable, codeNotLeader, codeOffline, codeTooManyBatches:
		return true
	}
	return isAny(err, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, jetstream.ErrJetStreamNotEnabled)
}

// NotEnabled reports whether err says that the server, account or domain has no JetStream. One that is starting says so too.
func NotEnabled(err error) bool {
	return isAny(err, nats.ErrNoResponders, jetstream.ErrJetStreamNotEnabled, jetstream.ErrJetStreamNotEnabledForAccount)
}

// Conflict reports whether a compare-and-set failed because another writer was first.
func Conflict(err error) bool {
	code := Code(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == CodeWriteInFlight
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
