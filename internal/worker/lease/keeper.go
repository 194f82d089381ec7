package lease

import (
	"cmp"
	"context"
	"crypto/rand"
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
	"github.com/ringbus/ringbus/internal/plan"
)

// Options says what a worker offers to run.
type Options struct {
	Bus      *bus.Conn
	Pipeline string
	Duration time.Duration
	Version  func() plan.Version // not called without JetStream
	Wants    []Want
	Log      *slog.Logger // nil discards
}

// Keeper takes and renews one worker's leases.
type Keeper struct {
	opts   Options
	log    *slog.Logger
	worker string
	shared bool

	term    atomic.Pointer[term]
	changed chan struct{}
	poked   chan struct{}
	settled chan struct{}
	failed  chan error
	close   func()

	mu      sync.Mutex
	held    map[Partition]*Lease
	stored  table // by the latest turn
	leaving bool
	news    bool // the others should hear of the next turn
}

// Start returns once it knows whether there is JetStream. With none, the keeper
// holds all that it wants, for ever. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Keeper, error) {
	k := &Keeper{
		opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), worker: workerName(),
		changed: make(chan struct{}, 1), poked: make(chan struct{}, 1), settled: make(chan struct{}), failed: make(chan error, 1),
		close: func() {}, held: map[Partition]*Lease{},
	}
	js, err := opts.Bus.JetStream()
	if err != nil {
		return nil, err
	}
	t := &turns{Keeper: k, store: store{js: js, bucket: "RING_" + opts.Pipeline + "_leases"}, bell: "ring." + opts.Pipeline + ".lease"}
	if k.shared, err = t.probe(ctx); err != nil {
		return nil, err
	}
	if !k.shared {
		k.takeAll()
		return k, nil
	}
	bell := make(chan *nats.Msg, bellSlots)
	sub, err := opts.Bus.Subscribe(ctx, t.bell, bell)
	if err != nil {
		return nil, err
	}
	t.version = opts.Version()
	k.term.Store(&term{until: time.Now(), renewed: make(chan struct{})})
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loop sync.WaitGroup
	loop.Go(func() { t.run(running, bell) })
	k.close = sync.OnceFunc(func() {
		stop()
		loop.Wait()
		_ = sub.Unsubscribe() // fails only if it has ended already
		t.resign(context.WithoutCancel(running))
	})
	return k, nil
}

// workerName is new for each start, so that a restarted worker is not taken for the one that died.
func workerName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s-%d-%s", cmp.Or(host, "worker"), os.Getpid(), strings.ToLower(rand.Text()[:6]))
}

func (k *Keeper) takeAll() {
	k.term.Store(&term{})
	incarnation := uint64(time.Now().UnixNano())
	for _, want := range k.opts.Wants {
		for index := range min(want.Most, want.Partitions) {
			k.grant(Partition{want.Stage, index}, incarnation, "")
		}
	}
	close(k.settled)
}

func (k *Keeper) grant(p Partition, incarnation uint64, previous string) {
	l := &Lease{Partition: p, Incarnation: incarnation, Previous: previous, keeper: k}
	l.life, l.end = context.WithCancelCause(context.Background())
	k.held[p] = l
	signal(k.changed)
}

func (k *Keeper) revoke(p Partition) {
	if l := k.held[p]; l != nil {
		l.end(ErrLost)
		delete(k.held, p)
		signal(k.changed)
	}
}

// Worker returns the name by which the other workers know this one.
func (k *Keeper) Worker() string { return k.worker }

// Shared reports whether there is JetStream, and so whether the leases mean anything to other workers.
func (k *Keeper) Shared() bool { return k.shared }

// Confirmed reports whether [Lease.Hold] would return without waiting.
func (k *Keeper) Confirmed() bool { return k.term.Load().good() }

// Held returns the present leases, by stage name and index.
func (k *Keeper) Held() []*Lease {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Values(k.held), func(a, b *Lease) int {
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Index, b.Index))
	})
}

// Roster returns the workers, sorted, and the owners of partitions, as of the latest turn. Without JetStream it knows none.
func (k *Keeper) Roster() (workers []string, ownerOf func(Partition) string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	stored := k.stored
	return slices.Sorted(maps.Keys(stored.Workers)), func(p Partition) string {
		if g := stored.Partitions[p.String()]; !g.Free {
			return g.Worker
		}
		return ""
	}
}

// Reissue swaps the leases of a stage for new ones with greater incarnations, so that its partitions,
// which must have stopped, can run again. One turn frees and takes them, so no other worker gets in between.
// If ctx ends first, the new leases still come once JetStream answers.
func (k *Keeper) Reissue(ctx context.Context, stage string) error {
	k.mu.Lock()
	for p, l := range maps.Clone(k.held) {
		if p.Stage != stage {
			continue
		}
		delete(k.held, p)
		if l.end(nil); !k.shared {
			k.grant(p, max(l.Incarnation+1, uint64(time.Now().UnixNano())), "")
		}
	}
	k.mu.Unlock()
	for turns := 0; k.shared && turns < 2; turns++ { // the first may have begun with the old leases
		term := k.term.Load()
		signal(k.poked)
		select {
		case <-term.renewed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Changed receives after a lease was gained or lost.
func (k *Keeper) Changed() <-chan struct{} { return k.changed }

// Settled is closed once each partition that this worker has room for is its own, or that of a worker seen to be alive.
func (k *Keeper) Settled() <-chan struct{} { return k.settled }

// Failed receives why the keeper has given up: a [*VersionError], or a refused permission.
func (k *Keeper) Failed() <-chan error { return k.failed }

// Leave makes the keeper take no more partitions. It still renews those that it holds.
func (k *Keeper) Leave() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.leaving = true
	signal(k.poked)
}

// Close gives up every lease. Their partitions must have stopped.
func (k *Keeper) Close() { k.close() }
