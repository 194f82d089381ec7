package lease

import (
	"context"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// An owner that is about to release a partition may name its successor in the table. The partition then counts
// against that worker's capacity, and no other worker takes it unless the successor leaves or expires.

// offer is an owner's request for a successor.
type offer struct {
	declined []string // the workers that are not to be named
}

// NameSuccessor reserves the partition for another worker that has room, other than those that have declined it.
// It returns that worker, or "" if there is none or ctx ends first. A later call replaces the reservation.
func (l *Lease) NameSuccessor(ctx context.Context, declined []string) string {
	m := l.manager
	m.setOffer(l, &offer{declined: slices.Clone(declined)})
	for renewals := 0; m.shared && renewals < 2; renewals++ { // the first may have begun before the offer
		if m.renewOnce(ctx) != nil {
			break
		}
		if successor := m.grantOf(l.Partition).Successor; successor != "" && !slices.Contains(declined, successor) {
			return successor
		}
	}
	l.WithdrawSuccessor()
	return ""
}

// Successor returns the worker for which the partition was reserved at the last renewal, or "".
func (l *Lease) Successor() string { return l.manager.grantOf(l.Partition).Successor }

// WithdrawSuccessor lets any worker take the partition once it is released.
func (l *Lease) WithdrawSuccessor() { l.manager.setOffer(l, nil) }

func (m *Manager) setOffer(l *Lease, o *offer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l.offer = o
}

// AwaitPassedOver returns once this worker neither owns a partition nor is its successor, or when ctx ends.
func (m *Manager) AwaitPassedOver(ctx context.Context, p Partition) {
	for renewals := 1; m.awaitRenewal(ctx, m.validity.Load()) == nil; renewals++ { // the first may have begun before it was named
		if g := m.grantOf(p); renewals > 1 && g.Successor != m.worker && (g.Worker != m.worker || g.Free) {
			return
		}
	}
}

func (m *Manager) grantOf(p Partition) grant {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stored.Partitions[p.String()]
}

// renewOnce asks for a renewal, and returns once one has succeeded. That may be one which had begun already.
func (m *Manager) renewOnce(ctx context.Context) error {
	current := m.validity.Load()
	lifecycle.Signal(m.renewNow)
	return m.awaitRenewal(ctx, current)
}

func (*Manager) awaitRenewal(ctx context.Context, after *validity) error {
	select {
	case <-after.renewed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// canSucceed reports whether a worker is in the table, and still takes partitions.
func (t *table) canSucceed(worker string) bool {
	m, present := t.Workers[worker]
	return present && !m.Leaving
}

// room returns how many more partitions of a stage a worker can own, beside those that are reserved for it.
func (t *table) room(worker, stage string) int {
	room := t.Workers[worker].Capacity[stage]
	for name, g := range t.Partitions {
		if stageOf(name) == stage && (g.Worker == worker && !g.Free || g.Successor == worker) {
			room--
		}
	}
	return room
}

// nameSuccessor gives a partition that is on offer the worker with the most room, unless it has a successor.
// Among equals the newest worker wins, since in a rolling restart it is the last to stop.
func (t *table) nameSuccessor(p Partition, o *offer) {
	g := t.Partitions[p.String()]
	if g.Successor != "" && !slices.Contains(o.declined, g.Successor) {
		return
	}
	g.Successor = ""
	most := 0
	for _, worker := range slices.Sorted(maps.Keys(t.Workers)) {
		if worker == g.Worker || !t.canSucceed(worker) || slices.Contains(o.declined, worker) {
			continue
		}
		if room := t.room(worker, p.Stage); room > most || room == most && room > 0 && t.Workers[worker].Joined > t.Workers[g.Successor].Joined {
			g.Successor, most = worker, room
		}
	}
	t.Partitions[p.String()] = g
}
