package durable

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

var (
	// ErrSuperseded says that another worker, or a command, has stored a newer commit for the partition.
	ErrSuperseded = errors.New("another worker has committed in this partition's place")
	// ErrLoss is wrapped by every error that halts a pipeline because stored data is gone.
	ErrLoss = errors.New("stored data is lost")
	// ErrFull is wrapped by every error that halts a pipeline because its stream has no room left.
	ErrFull = errors.New("the stream is full")
	// ErrNothingStored is wrapped by [Attach] for a pipeline that is not durable, or has never run.
	ErrNothingStored = errors.New("nothing stored")

	// errGuardGone says that the message which a guarded write was to follow is no longer in the stream.
	errGuardGone = errors.New("the latest commit is gone")
	errEnded     = errors.New("the partition has stopped")
)

// Advice that several messages give. [logReader.trimAdvice] completes the first two.
const (
	storageAdvice = "raise the limit on JetStream storage, or remove other data"
	fullAdvice    = "raise storage.max_bytes"
	maxAgeAdvice  = ", or lower storage.max_age"
	limitsAdvice  = "check the server's and the account's limits on JetStream, and start the worker again"
	stopAdvice    = "stop the publishers, run the earlier version until worker ctl status shows no lag, and stop it with SIGTERM"
	afreshAdvice  = "To start afresh, delete both the stream and the object store "
)

// lossError is an ErrLoss. [lossNamer.withFlag] continues its message with the flag that accepts it.
type lossError struct {
	what, ifAccepted string
	ofSnapshot       bool // otherwise it is of the log
}

func (e *lossError) Error() string {
	return fmt.Sprintf("%v: %s. Restore it from a backup, or let worker run go on without it", ErrLoss, e.what)
}

func (*lossError) Unwrap() error { return ErrLoss }

// lost returns an ErrLoss that says what is gone from the log, and what accepting the loss would do.
func lost(what, ifAccepted string) error { return &lossError{what: what, ifAccepted: ifAccepted} }

// lostPart returns what a loss says is gone, without the advice.
func lostPart(err error) string {
	if loss, ok := errors.AsType[*lossError](err); ok {
		return loss.what
	}
	return err.Error()
}

func snapshotLost(what string) error {
	return &lossError{what: what, ifAccepted: "each partition that has lost its snapshot starts with empty state", ofSnapshot: true}
}

func streamLost(stream string) error {
	return lost(fmt.Sprintf("stream %s was deleted", stream), "the pipeline goes on from its latest snapshots. "+afreshAdvice+stream)
}

func commitLost(pipeline string, p Partition) error {
	stream := names.Stream(pipeline)
	return lost(fmt.Sprintf("stream %s no longer holds the latest commit of %s, so it was purged or made anew", stream, p),
		"the partition goes on from its latest snapshot. "+afreshAdvice+stream)
}

func importCommitLost(stream, topic string) error {
	return lost(fmt.Sprintf("stream %s no longer says how far topic %s was read, so it was purged or made anew", stream, topic),
		"the topic goes on with what is new, or loads its last_per_subject again")
}

// asStreamLoss returns an ErrLoss if err says that the pipeline's stream is gone or has gone back, and otherwise err.
func asStreamLoss(stream string, err error) error {
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, streamreader.ErrGone), errors.Is(err, streamreader.ErrRecreated):
		return streamLost(stream)
	case errors.Is(err, streamreader.ErrRewound):
		return lost(err.Error(), "the pipeline goes on from what remains")
	}
	return err
}

// noRoom returns an ErrFull that says what does not fit the stream.
func noRoom(stream string, maxBytes int64, what string) error {
	if maxBytes > 0 {
		stream = fmt.Sprintf("%s, with a max_bytes of %s,", stream, quantity.FormatBytes(maxBytes))
	}
	return fmt.Errorf("%w: %s has no room for %s", ErrFull, stream, what)
}

func noRoomForResults(stream string, maxBytes int64, trimAdvice string) error {
	return noRoom(stream, maxBytes, "the results of the inputs that it holds. Nothing that it acknowledged is lost; "+fullAdvice+trimAdvice+", and start the worker again")
}

func laterFormat(did string, version int) error {
	return fmt.Errorf("a later release of Ringbus has %s in format %d, and this one reads %d; upgrade this worker", did, version, formatVersion)
}

func foreignMessage(stream string, seq uint64, subject, want string) error {
	return fmt.Errorf("message %d of stream %s is no %s; nothing else may publish on %s. Remove that message", seq, stream, want, subject)
}
