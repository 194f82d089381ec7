package saved

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

var (
	// ErrUnavailable says that the user has no permission for the object store, or that the account has no room for it.
	ErrUnavailable = errors.New("state cannot be saved")
	// ErrSuperseded says that another worker has claimed the partition since, or that a command has replaced its state.
	ErrSuperseded = errors.New("another worker has claimed the partition")
	// ErrBacklog says that the state was saved without the input that was still to be handled.
	ErrBacklog = errors.New("the input that was left could not be saved")
	// ErrDurable says that the pipeline last ran with durable: true, and so its state is not in the record.
	ErrDurable = errors.New("the pipeline last ran with durable: true")

	errRecordGone = errors.New("the saved state was removed meanwhile")
)

// blockedError says that saved state exists, but cannot be fitted to a new version. Running without it would pass that state over.
type blockedError struct{ cause error }

func (e *blockedError) Error() string {
	return fmt.Sprintf("the saved state cannot be fitted to this version of the pipeline, since its object store takes no write (%v); "+
		"grant the permission or make room in the account, or run the earlier version", e.cause)
}

// dataAdvice follows each command that a message names.
const dataAdvice = "for an embedded server, add its --data DIR"

func afreshAdvice(pipeline string) string {
	return fmt.Sprintf("To start afresh, with empty state and each stream at its start, run worker ctl discard --pipeline %s (%s)", pipeline, dataAdvice)
}

// causeOf returns why some requests failed, which is the end of their context if that has ended.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// explain is causeOf, with an ErrUnavailable if the server refused the requests.
func explain(ctx context.Context, err error) error {
	err = causeOf(ctx, err)
	if errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, jetstream.ErrNoStreamResponse) ||
		jsapi.Code(err) != 0 && !jsapi.Transient(err) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}
