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
// saves time: a released partition is taken at once, and a new worker soon knows who is alive.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// ErrLost ends a lease whose partition has gone to another worker.
var ErrLost = errors.New("another worker has taken the partition")

// Lease is the right to run one partition.
type Lease struct {
	Partition
	Incarnation uint64 // greater than that of any earlier owner
	Previous    string // the worker that had it before, if one is known

	manager *Manager
	life    context.Context
	end     context.CancelCauseFunc
	offer   *offer // nil unless it is to have a successor; the manager's lock guards it
	started bool   // likewise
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
		lifecycle.Signal(m.renewNow)
	}
	l.end(nil)
}

// Options says what a worker offers to run.
type Options struct {
	Bus      *bus.Conn
	Pipeline string
	Duration time.Duration       // of a lease
	Version  func() plan.Version // not called without JetStream
	Stages   []Capacity
	Optional bool         // a worker that may not use leases runs as with no JetStream
	Log      *slog.Logger // nil discards

	// Origin is set for a worker that replaces those of another version. It returns what a supervisor's
	// restart of the worker would have too, and a deliberate start would not.
	Origin func() string
}

// Manager takes and renews one worker's leases.
type Manager struct {
	opts   Options
	worker string
	shared bool              // there is JetStream, and the worker may use it
	denied *bus.RefusedError // why it may not, if leases are optional

	validity  atomic.Pointer[validity]
	noStorage atomic.Bool // the latest renewal was refused because the account or the server is full
	changed   chan struct{}
	renewNow  chan struct{}
	assigned  chan struct{}
	failed    chan error
	close     func()

	mu       sync.Mutex
	held     map[Partition]*Lease
	stored   table // as the latest renewal wrote it
	leaving  bool
	released bool // a partition was given up, or the like, so the other workers are to be woken after the next renewal

	orders    []*pendingOrder
	replacing replacing
	ballot    *Ballot // nil unless the worker awaits the decision on a reload
}

// Start returns once it knows whether there is JetStream. With none, or if leases are optional and not permitted, the manager
// holds every partition that it has room for, for ever. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Manager, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	m := &Manager{
		opts: opts, worker: workerName(),
		changed: make(chan struct{}, 1), renewNow: make(chan struct{}, 1), assigned: make(chan struct{}), failed: make(chan error, 1),
		close: func() {}, held: map[Partition]*Lease{},
	}
	js, err := opts.Bus.JetStream()
	if err != nil {
		return nil, err
	}
	r := &renewer{Manager: m, store: store{js: js, bucket: names.LeaseBucket(opts.Pipeline)}, wakeSubject: names.Lease(opts.Pipeline)}
	r.warnings.Log = opts.Log
	if m.shared, err = r.findLeases(ctx); err != nil {
		return nil, err
	}
	if !m.shared {
		m.takeAll()
		return m, nil
	}
	wake := make(chan *nats.Msg, wakeBuffer)
	sub, err := opts.Bus.Subscribe(ctx, r.wakeSubject, wake)
	if err != nil {
		return nil, err
	}
	r.version = opts.Version()
	m.validity.Store(&validity{until: time.Now(), renewed: make(chan struct{})})
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loop sync.WaitGroup
	loop.Go(func() { r.run(running, wake) })
	m.close = sync.OnceFunc(func() {
		stop()
		loop.Wait()
		_ = sub.Unsubscribe() // fails only if it has ended already
		r.deregister(context.WithoutCancel(running))
	})
	return m, nil
}

// workerName is new for each start, so that a restarted worker is not taken for the one that died.
func workerName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s-%d-%s", cmp.Or(host, "worker"), os.Getpid(), strings.ToLower(rand.Text()[:6]))
}

// takeAll grants leases that never run out, for a worker without JetStream.
func (m *Manager) takeAll() {
	m.validity.Store(&validity{})
	incarnation := uint64(time.Now().UnixNano())
	for _, capacity := range m.opts.Stages {
		for index := range min(capacity.MaxOwned, capacity.Partitions) {
			m.grant(Partition{capacity.Stage, index}, incarnation, "")
		}
	}
	close(m.assigned)
}

func (m *Manager) grant(p Partition, incarnation uint64, previous string) {
	l := &Lease{Partition: p, Incarnation: incarnation, Previous: previous, manager: m}
	l.life, l.end = context.WithCancelCause(context.Background())
	m.held[p] = l
	lifecycle.Signal(m.changed)
}

func (m *Manager) revoke(p Partition) {
	if l := m.held[p]; l != nil {
		l.end(ErrLost)
		delete(m.held, p)
		lifecycle.Signal(m.changed)
	}
}

// claim returns what the worker brings to a renewal.
func (m *Manager) claim(heartbeat uint64, version plan.Version) claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := claim{
		worker: m.worker, member: member{Heartbeat: heartbeat, Leaving: m.leaving, Replaceable: true, Answer: m.replacing.answer},
		version: version, lease: m.opts.Duration, orders: slices.Clone(m.orders),
		stages: m.opts.Stages, held: make(map[Partition]uint64, len(m.held)), offers: map[Partition]*offer{},
	}
	for p, l := range m.held {
		if c.held[p], c.offers[p] = l.Incarnation, l.offer; l.started {
			c.started = append(c.started, p.String())
		}
	}
	return c
}

// Worker returns the name by which the other workers know this one.
func (m *Manager) Worker() string { return m.worker }

// Shared reports whether the worker uses JetStream, and so whether the leases mean anything to other workers.
func (m *Manager) Shared() bool { return m.shared }

// Denied returns the refusal for which the worker runs as with no JetStream, or nil.
func (m *Manager) Denied() *bus.RefusedError { return m.denied }

// Confirmed reports whether [Lease.AwaitValid] would return without waiting.
func (m *Manager) Confirmed() bool { return m.validity.Load().valid() }

// Held returns the present leases, by stage name and index.
func (m *Manager) Held() []*Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.held), func(a, b *Lease) int {
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Index, b.Index))
	})
}

// Members returns the workers, sorted, and the owners of partitions, as of the latest renewal. Without JetStream it knows none.
func (m *Manager) Members() (workers []string, ownerOf func(Partition) string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := m.stored
	return slices.Sorted(maps.Keys(stored.Workers)), func(p Partition) string {
		if g := stored.Partitions[p.String()]; !g.Free {
			return g.Worker
		}
		return ""
	}
}

// Reissue swaps the leases of a stage for new ones with greater incarnations, so that its partitions,
// which must have stopped, can run again. One renewal frees and takes them, so no other worker gets in between.
// If ctx ends first, the new leases still come once JetStream answers.
func (m *Manager) Reissue(ctx context.Context, stage string) error {
	m.mu.Lock()
	for p, l := range maps.Clone(m.held) {
		if p.Stage != stage {
			continue
		}
		delete(m.held, p)
		if l.end(nil); !m.shared {
			m.grant(p, max(l.Incarnation+1, uint64(time.Now().UnixNano())), "")
		}
	}
	m.mu.Unlock()
	for renewals := 0; m.shared && renewals < 2; renewals++ { // the first may have begun with the old leases
		if err := m.renewOnce(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Changed receives after a lease was gained or lost, or an order was stored.
func (m *Manager) Changed() <-chan struct{} { return m.changed }

// Assigned is closed once each partition that this worker has room for is its own, or that of a worker seen to be alive.
func (m *Manager) Assigned() <-chan struct{} { return m.assigned }

// Failed receives why the manager has given up: workers with another version of the pipeline are running, or a permission was refused.
func (m *Manager) Failed() <-chan error { return m.failed }

// Leave makes the manager take no more partitions. It still renews those that it holds.
func (m *Manager) Leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaving = true
	lifecycle.Signal(m.renewNow)
}

// Close gives up every lease. Their partitions must have stopped.
func (m *Manager) Close() { m.close() }
