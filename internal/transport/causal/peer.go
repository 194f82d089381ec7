package causal

// peer is what either end of a channel knows of the other.
type peer struct {
	channelID
	incarnation uint64 // zero until it is heard
	quiet       int    // ticks since it was heard
	gone        bool   // this incarnation has said that it is finished
	missed      bool   // its silence has been reported
	fast        bool   // its stamps have been reported as too far ahead
}

func newPeer(edge Edge, partition int) peer {
	return peer{channelID: channelID{Address{edge.Stage, partition}, edge.Feedback}}
}

func (p *peer) silent() bool { return p.quiet > ticksPerWait }

// absent reports that the peer is not to be waited for.
func (p *peer) absent() bool { return p.gone || p.silent() }

// tick reports whether to ask for a sign of life. One that has gone is not asked, since its successor will call.
func (p *peer) tick() (ask bool) {
	p.quiet = min(p.quiet+1, ticksPerWait+1)
	return p.quiet > 1 && !p.gone
}

// refuses reports that a message is a zombie's. Incarnations can go back, as when a clock or a lease
// bucket is reset, so a lower one may have a place that is empty if it is alive to ask for it.
func (p *peer) refuses(m *message) bool {
	return m.from < p.incarnation && (!p.absent() || !m.has(flagAsk))
}

// refuse reports a zombie's message, unless it is another incarnation's to count, or a farewell that was overtaken.
func (e *Endpoint) refuse(p *peer, m *message) {
	if (m.records == 0 || m.to == e.config.Incarnation) && !m.has(flagGone) {
		e.config.Report(Event{Kind: Zombie, Peer: p.Address, Records: uint64(m.records)})
	}
}

// hear notes a message that is not refused, and follows its stamp.
func (e *Endpoint) hear(p *peer, m *message) {
	if p.missed {
		e.config.Report(Event{Kind: Resumed, Peer: p.Address})
	}
	p.gone = m.has(flagGone) || p.gone && m.from == p.incarnation
	p.incarnation, p.quiet, p.missed = m.from, 0, false

	_, err := e.config.Clock.Merge(m.stamp)
	if err != nil {
		e.config.Clock.Follow(m.stamp) // order matters more than nearness to physical time
		if !p.fast {
			e.config.Report(Event{Kind: FastClock, Peer: p.Address, Err: err})
		}
	}
	p.fast = err != nil
}

// miss reports a peer's silence, once.
func (e *Endpoint) miss(p *peer, kind Kind) {
	if p.silent() && !p.missed {
		p.missed = true
		e.config.Report(Event{Kind: kind, Peer: p.Address})
	}
}

// fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	items []T // those from head on are queued
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) first() *T   { return &q.items[q.head] }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	if q.head++; q.head > len(q.items)/2 { // moves no more than were taken since the last time
		kept := copy(q.items, q.items[q.head:])
		clear(q.items[kept:])
		q.items, q.head = q.items[:kept], 0
	}
	return item
}
