// Package lease decides which worker runs which partition of a pipeline.
//
// The workers share one table in JetStream KV. Each takes a turn at it five times
// in a lease: it reads the table, shows that it is alive, frees what silent workers
// held, takes what it has room for, and writes the table back if nobody else has.
//
// One owner at a time follows from two timers. An owner trusts a turn for one lease
// from before it began, and [Lease.Hold] stops it after that. The others wait for
// one lease from after they first saw that turn. Both are local, so clocks need not
// agree, and no key expires on the server, so an outage takes nothing from its owner.
// The others' timers run on through an outage, but owners get a short grace after it.
// Only the loss of the table starts them again.
//
// A message on ring.<pipeline>.lease makes every worker take a turn at once. That
// only saves time: a handover is immediate, and a newcomer soon knows who is alive.
package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
)

// ErrLost ends a lease whose partition has gone to another worker.
var ErrLost = errors.New("another worker has taken the partition")

// VersionError says that workers with another version of the pipeline are running.
type VersionError struct {
	Workers     []string
	Here, There plan.Version
}

// maxDifferences bounds the parts that a message lists.
const maxDifferences = 20

func (e *VersionError) Error() string {
	differences := e.Here.Differences(e.There)
	if more := len(differences) - maxDifferences; more > 0 {
		differences = append(differences[:maxDifferences], fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("another version of this pipeline is running on %s; "+
		"stop all its workers first, or give this one another name:\n  %s",
		strings.Join(e.Workers, ", "), strings.Join(differences, "\n  "))
}

// Lease is the right to run one partition.
type Lease struct {
	Partition
	Incarnation uint64 // greater than that of any earlier owner
	Previous    string // the worker that had it before, if one is known

	keeper *Keeper
	life   context.Context
	end    context.CancelCauseFunc
}

// term is how long a worker may trust its latest turn.
type term struct {
	until   time.Time     // zero is for ever
	renewed chan struct{} // closed once a newer term has taken its place
}

// good asks the wall clock too, since the monotonic one stops while a machine is suspended.
func (t *term) good() bool {
	if t.until.IsZero() {
		return true
	}
	now := time.Now()
	return now.Before(t.until) && now.UnixNano() < t.until.UnixNano()
}

// Context ends with [ErrLost] when the worker learns that the partition is no longer its own.
func (l *Lease) Context() context.Context { return l.life }

// Hold returns nil when no other worker can have the partition, which it usually does at once.
// While that is in doubt it waits. Call it before each act that others can see.
func (l *Lease) Hold(ctx context.Context) error {
	for {
		// A turn ends the leases that it lost before it renews the term, so look in the opposite order.
		term := l.keeper.term.Load()
		if l.life.Err() != nil {
			return context.Cause(l.life)
		}
		if term.good() {
			return nil
		}
		select {
		case <-term.renewed:
		case <-l.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Release offers the partition to other workers. It must have stopped.
func (l *Lease) Release() {
	k := l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held[l.Partition] == l {
		delete(k.held, l.Partition)
		k.news = true
		signal(k.poked)
	}
	l.end(nil)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
