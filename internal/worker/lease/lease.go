// Package lease decides which worker runs which partition of a pipeline.
//
// The workers share one table in JetStream KV. Each renews its leases five times in a lease's duration:
// it reads the table, raises its own heartbeat, frees the partitions of workers whose heartbeat has stopped,
// takes the free ones that it has room for, and writes the table back with a compare-and-set.
//
// One owner at a time follows from two timers. An owner trusts a renewal for one lease duration
// from before it began, and [Lease.AwaitValid] blocks it after that. The others wait for one duration
// from after they first saw that renewal. Both timers are local, so clocks need not agree,
// and no key expires on the server, so an outage takes nothing from its owner.
// The others' timers run on through an outage, but owners get a short grace after it.
// Only the loss of the table restarts the timers.
//
// A message on [names.Lease] wakes every worker to renew at once. That only
// saves time: a handover is immediate, and a new worker soon knows who is alive.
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

	manager *Manager
	life    context.Context
	end     context.CancelCauseFunc
}

// validity is how long a worker may trust its latest renewal.
type validity struct {
	until   time.Time     // zero is for ever
	renewed chan struct{} // closed at the next renewal
}

// valid asks the wall clock too, since the monotonic one stops while a machine is suspended.
func (v *validity) valid() bool {
	if v.until.IsZero() {
		return true
	}
	now := time.Now()
	return now.Before(v.until) && now.UnixNano() < v.until.UnixNano()
}

// Context ends with [ErrLost] when the worker learns that the partition is no longer its own.
func (l *Lease) Context() context.Context { return l.life }

// AwaitValid returns nil when no other worker can have the partition, which it usually does at once.
// While that is in doubt it waits. Call it before each act that others can see.
func (l *Lease) AwaitValid(ctx context.Context) error {
	for {
		// A renewal ends the leases that it lost before it extends the validity, so look in the opposite order.
		current := l.manager.validity.Load()
		if l.life.Err() != nil {
			return context.Cause(l.life)
		}
		if current.valid() {
			return nil
		}
		select {
		case <-current.renewed:
		case <-l.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Release offers the partition to other workers. It must have stopped.
func (l *Lease) Release() {
	m := l.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.held[l.Partition] == l {
		delete(m.held, l.Partition)
		m.released = true
		signal(m.renewNow)
	}
	l.end(nil)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
