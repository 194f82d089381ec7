package streamreader

import "github.com/nats-io/nats.go/jetstream"

// ChangedError wraps [ErrRecreated] or [ErrRewound] with the description of the stream that showed it.
type ChangedError struct {
	Info *jetstream.StreamInfo
	error
}

func (e *ChangedError) Unwrap() error { return e.error }
