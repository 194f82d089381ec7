package durable

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A request that a dying server took is never answered, so the first wait is short. A slow server gets longer ones.
	firstWait, longestWait = time.Second, 30 * time.Second
	retryPause             = 100 * time.Millisecond

	// secondLook is how long bad news must last: a server that is stopping or starting finds no message at all.
	secondLook = 2 * time.Second

	warningGap = 10 * time.Second
)

// Error codes of JetStream that nats.go does not name.
const (
	codeUnavailable    jetstream.ErrorCode = 10008
	codeNotLeader      jetstream.ErrorCode = 10009
	codeStoreFailed    jetstream.ErrorCode = 10077
	codeOffline        jetstream.ErrorCode = 10118
	codeSequenceSoon   jetstream.ErrorCode = 10164 // another write to the subject is on its way
	codeIncomplete     jetstream.ErrorCode = 10176
	codeTooManyBatches jetstream.ErrorCode = 10210
)

func codeOf(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// passing reports an error that an outage causes, and that so goes away by itself.
func passing(err error) bool {
	switch codeOf(err) {
	case codeUnavailable, codeNotLeader, codeOffline, codeTooManyBatches:
		return true
	}
	for _, outage := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, jetstream.ErrJetStreamNotEnabled,
	} {
		if errors.Is(err, outage) {
			return true
		}
	}
	return false
}

// ask repeats a request for as long as an outage lasts.
func ask[T any](ctx context.Context, s *Store, request func(context.Context) (T, error)) (T, error) {
	return insist(ctx, s, 0, request)
}

// insist is ask, but also repeats a request that is refused, until it has been for a time.
func insist[T any](ctx context.Context, s *Store, patience time.Duration, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, s, patience, func(wait time.Duration) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return request(ctx)
	})
}

// retry is insist for an attempt that applies its own timeout, which it is given.
func retry[T any](ctx context.Context, s *Store, patience time.Duration, attempt func(wait time.Duration) (T, error)) (T, error) {
	var refused time.Duration
	for wait := firstWait; ; {
		answer, err := attempt(wait)
		switch {
		case err == nil:
			return answer, nil
		case ctx.Err() != nil:
			return answer, context.Cause(ctx)
		case passing(err):
			refused, wait = 0, longer(wait, err)
			s.waiting.warn("waiting for JetStream", err)
		case refused >= patience:
			return answer, err
		default:
			refused += retryPause
		}
		if err := pause(ctx, retryPause); err != nil {
			return answer, err
		}
	}
}

func longer(wait time.Duration, after error) time.Duration {
	if errors.Is(after, context.DeadlineExceeded) {
		return min(wait*5/4, longestWait)
	}
	return wait
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// throttle logs a kind of warning at a bounded rate.
type throttle struct {
	log  *slog.Logger
	mu   sync.Mutex
	last time.Time
}

func (t *throttle) warn(message string, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) >= warningGap {
		t.last = time.Now()
		t.log.Warn(message, "cause", cause)
	}
}
