package bus

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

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
