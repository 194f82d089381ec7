package lease

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// An operator's orders are kept in the table, so the renewal that grants a partition also says what was ordered for its stage.
// Every worker hears an order, and the first to renew stores it. The table's sequence of writes is therefore
// the one sequence of orders, which all workers follow.

// maxReceipts bounds the orders that some member has yet to hear. One whose control is off never does.
const maxReceipts = 16

// Order is what an operator last told a stage to do.
type Order struct {
	Verb    string        `json:"verb"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	At      time.Time     `json:"at"`
	Number  uint64        `json:"number"` // greater than that of any earlier order; zero for none
}

// receipt keeps the other workers that have heard an order from storing it again, perhaps after a later one.
type receipt struct {
	ID      string   `json:"id"`
	Awaited []string `json:"awaited"` // the members that have not come with it yet; a client may use an ID again
}

// pendingOrder is an order that this worker has heard, and has yet to bring to the table.
type pendingOrder struct {
	Order
	id, stage string
	follows   func(Order) bool
	stored    chan struct{}
}

// StoreOrder makes an order a stage's latest, unless follows is false of the one before, or another worker has stored it.
// id is equal at all workers that hear it. If ctx ends first, it is still stored once JetStream answers.
// Without JetStream only this worker remembers it.
func (m *Manager) StoreOrder(ctx context.Context, id, stage string, o Order, follows func(before Order) bool) error {
	p := &pendingOrder{Order: o, id: id, stage: stage, follows: follows, stored: make(chan struct{})}
	m.mu.Lock()
	if !m.shared {
		defer m.mu.Unlock()
		m.stored.addOrder(m.worker, p)
		return nil
	}
	m.orders = append(m.orders, p)
	m.mu.Unlock()
	lifecycle.Signal(m.renewNow)
	select {
	case <-p.stored:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Order returns a stage's latest order, as of the latest renewal. [Manager.Changed] tells of a new one.
func (m *Manager) Order(stage string) Order {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stored.Orders[stage]
}

// carryOrders gives t the orders of the table before it, and those that a worker brings.
func (t *table) carryOrders(before table, c claim) {
	t.Orders = maps.Clone(before.Orders)
	// A version that has not started may yet be refused, and the earlier one return.
	if len(c.started) > 0 && t.Replacement == nil {
		maps.DeleteFunc(t.Orders, func(stage string, _ Order) bool { return !t.Version.HasStage(stage) })
	}
	for _, r := range before.Receipts {
		r.Awaited = slices.DeleteFunc(slices.Clone(r.Awaited), func(worker string) bool { return !t.has(worker) })
		t.Receipts = append(t.Receipts, r)
	}
	for _, p := range c.orders {
		t.addOrder(c.worker, p)
	}
	t.Receipts = slices.DeleteFunc(t.Receipts, func(r receipt) bool { return len(r.Awaited) == 0 })
	t.Receipts = t.Receipts[max(len(t.Receipts)-maxReceipts, 0):]
}

func (t *table) addOrder(worker string, p *pendingOrder) {
	for i := range t.Receipts {
		if r := &t.Receipts[i]; r.ID == p.id && slices.Contains(r.Awaited, worker) {
			r.Awaited = slices.DeleteFunc(r.Awaited, func(name string) bool { return name == worker })
			return
		}
	}
	ignores := func(name string) bool { return name == worker || t.Workers[name].Capacity[p.stage] == 0 }
	if others := slices.DeleteFunc(slices.Sorted(maps.Keys(t.Workers)), ignores); len(others) > 0 {
		t.Receipts = append(t.Receipts, receipt{ID: p.id, Awaited: others})
	}
	if !p.follows(t.Orders[p.stage]) {
		return
	}
	if t.Orders == nil {
		t.Orders = map[string]Order{}
	}
	t.Latest++
	order := p.Order
	order.Number = t.Latest
	t.Orders[p.stage] = order
}

// noteOrders is called, under the manager's lock, before a table that has a claim's orders becomes the stored one.
func (m *Manager) noteOrders(next table, c claim) {
	if !maps.EqualFunc(m.stored.Orders, next.Orders, func(a, b Order) bool { return a.Number == b.Number }) {
		lifecycle.Signal(m.changed)
	}
	for _, p := range c.orders {
		close(p.stored)
	}
	m.orders = m.orders[len(c.orders):]
}
