package causal

import "cmp"

// peer is what either end of a channel knows of the other.
type peer struct {
	channelID
	window          int    // bounds the channel's queue at this end
	pausable        bool   // see Edge
	incarnation     uint64 // zero until it is heard
	silentTicks     int    // since it was heard
	gone            bool   // this incarnation has said that it is finished
	silenceReported bool
	driftReported   bool // its stamps have been reported as too far ahead
}

func newPeer(edge Edge, partition, window int) peer {
	return peer{channelID: channelID{Address{edge.Stage, partition}, edge.Feedback}, window: min(window, cmp.Or(edge.WindowBytes, window)), pausable: edge.Pausable}
}

func (p *peer) silent() bool { return p.silentTicks > ticksPerWait }

// absent reports that the peer is not to be waited for.
func (p *peer) absent() bool { return p.gone || p.silent() }

// tick counts a period of silence, and reports whether to ask the peer for an answer.
// One that has gone is not asked, since its successor will introduce itself.
func (p *peer) tick() (ask bool) {
	p.silentTicks = min(p.silentTicks+1, ticksPerWait+1)
	return p.silentTicks > 1 && !p.gone
}

// isZombie reports that a message is from an incarnation that has been replaced. Incarnations can go back, as when a clock
// or a lease bucket is reset, so a lower one is accepted if the higher is absent and the lower asks for an answer.
func (p *peer) isZombie(m *message) bool {
	return m.from < p.incarnation && (!p.absent() || !m.has(flagAsk))
}

// reportZombie reports a zombie's message, unless its records were meant for another incarnation, or it is a late flagGone.
func (e *Endpoint) reportZombie(p *peer, m *message) {
	if (m.records == 0 || m.to == e.config.Incarnation) && !m.has(flagGone) {
		e.config.Report(Event{Kind: Zombie, Peer: p.Address, Records: uint64(m.records)})
	}
}

// observe notes that a peer is alive, and has the clock follow its message's stamp.
func (e *Endpoint) observe(p *peer, m *message) {
	if p.silenceReported {
		e.config.Report(Event{Kind: Resumed, Peer: p.Address})
	}
	p.gone = m.has(flagGone) || p.gone && m.from == p.incarnation
	p.incarnation, p.silentTicks, p.silenceReported = m.from, 0, false

	_, err := e.config.Clock.Merge(m.stamp)
	if err != nil {
		e.config.Clock.Follow(m.stamp) // order matters more than nearness to physical time
		if !p.driftReported {
			e.config.Report(Event{Kind: FastClock, Peer: p.Address, Err: err})
		}
	}
	p.driftReported = err != nil
}

// reportSilence reports a peer's silence, once.
func (e *Endpoint) reportSilence(p *peer, kind Kind) {
	if p.silent() && !p.silenceReported {
		p.silenceReported = true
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
func (q *fifo[T]) last() *T    { return &q.items[len(q.items)-1] }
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
