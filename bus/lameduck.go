package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// A server in lame-duck mode takes no new clients, and cuts off the ones that it has after a grace period.
// A nats.Conn can only close one socket and then open the next, and core NATS discards what is published in between.
// So a second connection, the backup, holds the subscriptions meanwhile:
//
//  1. The backup connects to another server and subscribes.
//  2. Publishing pauses, and the old server confirms all that was sent.
//  3. The old socket is half closed, so that all which the server had for it is still read.
//  4. The client reconnects and subscribes.
//  5. The backup leaves. Publishing goes on once nothing new can overtake what the old server passes on.
//
// While both connections are in a queue group, the server divides its messages between them, and their order ends.

const (
	// routeDelay is the time that a subscription or a message is given to reach every server. NATS confirms only the first.
	routeDelay = 100 * time.Millisecond
	// sharedDelay cuts that time short once the backup gets messages: the subscription is spreading, and waiting costs order.
	// With no wait at all a server can match a message before one member joins, and fail to deliver it after the other has left.
	sharedDelay = 20 * time.Millisecond
	// hangUpTimeout bounds the wait for the old server to hang up, which a proxy may keep it from.
	hangUpTimeout = 2 * time.Second
)

// mover is the state with which a Conn changes servers. Other users of its locks never wait for them, since a move holds them for long.
type mover struct {
	sockets socketDialer
	notices chan struct{} // holds a token from a lame-duck notice until the move begins

	flushing   sync.RWMutex // held for a whole move, since a flush would not cover what the backup has received
	publishing sync.RWMutex // held from step 2 to step 5
	leaving    atomic.Bool  // the next disconnect is step 3

	mu      sync.Mutex
	covered []coveredSubscription
	latest  *backup
}

// coveredSubscription is one that the backup holds too. Other plain subscriptions miss what is published
// in step 4: with two of them some messages would come twice, and nothing tells those from new ones.
type coveredSubscription struct {
	*nats.Subscription
	to chan *nats.Msg
}

func (m *mover) cover(sub *nats.Subscription, to chan *nats.Msg) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.covered = append(slices.DeleteFunc(m.covered, coveredSubscription.ended), coveredSubscription{sub, to})
}

func (s coveredSubscription) ended() bool { return !s.IsValid() || s.IsDraining() }

// SubscribeAtLeastOnce is [Conn.Subscribe] for a reader that ignores repeats, and that misses nothing when
// the connection leaves a server in lame-duck mode. Give each message from the channel to [Conn.Deliver].
func (c *Conn) SubscribeAtLeastOnce(ctx context.Context, subject string, to chan *nats.Msg) (*nats.Subscription, error) {
	return c.subscribe(ctx, subject, "", to, true)
}

// Deliver calls handle with the payload of a message of [Conn.SubscribeAtLeastOnce]. A change of servers puts a marker
// in the channel. For that one it waits until the change is over, and gives the messages that were published during it.
func (c *Conn) Deliver(m *nats.Msg, handle func(payload []byte)) {
	if m.Subject != "" {
		handle(m.Data)
		return
	}
	c.mover.mu.Lock()
	s := c.mover.latest
	c.mover.mu.Unlock()
	<-s.done
	for _, payload := range s.takeCopies(m.Sub) {
		handle(payload)
	}
}

func (c *Conn) onLameDuck(*nats.Conn) {
	select {
	case c.mover.notices <- struct{}{}:
	default:
	}
}

// followNotices leaves each server that announces its end. While no other answers, the connection stays, and asks again.
func (c *Conn) followNotices() {
	for {
		select {
		case <-c.mover.notices:
		case <-c.Done():
			return
		}
		old, warned := c.mover.sockets.latest.Load(), false
		for old != nil && old == c.mover.sockets.latest.Load() && c.Connected() {
			nc, err := c.dialer.dialAny("backup")
			if err == nil {
				if err = c.move(old, nc); err == nil {
					break
				}
			}
			if !warned {
				c.log.Warn("the NATS server is shutting down; staying until another answers or it cuts the connection", "cause", err)
				warned = true
			}
			if c.awaitRetry(c.life) != nil {
				return
			}
		}
	}
}

// ReconnectElsewhere is a lame-duck handler for a plain connection that can bear a short gap, as one that only answers requests can.
// It reconnects once another server answers.
func ReconnectElsewhere(nc *nats.Conn) {
	leaving := nc.ConnectedServerId()
	go func() {
		for d := newServerDialer(nc); nc.IsConnected() && nc.ConnectedServerId() == leaving; time.Sleep(reconnectWait) {
			if probe, err := d.dialAny("backup"); err == nil {
				probe.Close()
				_ = nc.ForceReconnect() // fails only on a closed connection
				return
			}
		}
	}()
}

// move returns an error only if the connection has stayed where it was.
func (c *Conn) move(old *socket, to *nats.Conn) error {
	m := &c.mover
	s := &backup{nc: to, inUse: make(chan struct{}), done: make(chan struct{}), copies: map[*nats.Subscription][][]byte{}}
	m.flushing.Lock()
	defer c.wakeWaiters()
	defer m.flushing.Unlock()
	m.mu.Lock()
	subs := slices.DeleteFunc(slices.Clone(m.covered), coveredSubscription.ended)
	m.latest = s
	m.mu.Unlock()

	from, err := c.nc.ConnectedAddr(), s.subscribe(subs)
	if err == nil {
		if c.await(s.inUse, routeDelay) {
			c.await(nil, sharedDelay)
		}
		m.publishing.Lock()
		defer m.publishing.Unlock()
		err = c.flush(c.life, c.nc)
	}
	if err != nil || old != m.sockets.latest.Load() {
		if s.close(); s.overflowed.Load() {
			c.breaks.Add(1)
		}
		return cmp.Or(err, nats.ErrDisconnected)
	}
	clean := c.reconnect(old, func() { s.mark(subs) })
	if c.nc.ConnectedServerId() == to.ConnectedServerId() { // the other servers need not learn anything new
		c.await(nil, sharedDelay)
	} else {
		c.await(nil, routeDelay)
	}
	switch whole := s.close(); {
	case c.life.Err() != nil:
	case clean && whole:
		c.await(nil, routeDelay)
		c.log.Info("left a NATS server that is shutting down", "from", from, "to", c.nc.ConnectedAddr())
	default:
		c.noteBreak(c.nc, errors.New("the server is shutting down, and the change to another was not complete"))
	}
	return nil
}

// reconnect calls between once the old socket has been read to its end.
// It reports whether that socket ended in good order, and the next is in use.
func (c *Conn) reconnect(old *socket, between func()) (clean bool) {
	reconnected, hungUp := c.nextWake(), make(chan struct{})
	c.mover.sockets.beforeNext.Store(new(func() { between(); close(hungUp) }))
	c.mover.leaving.Store(true)
	if clean = old.closeWrite() == nil && c.await(hungUp, hangUpTimeout); !clean {
		_ = old.Close() // what is on its way is lost
	}
	defer c.mover.leaving.Store(false) // in case the connection had broken by itself
	return c.await(reconnected, flushTimeout) && clean
}

// await reports whether a channel was closed in time.
func (c *Conn) await(event <-chan struct{}, limit time.Duration) bool {
	select {
	case <-event:
		return true
	case <-time.After(limit):
	case <-c.Done():
	}
	return false
}

// backup is the second connection of one move.
type backup struct {
	nc         *nats.Conn
	subs       []*nats.Subscription
	overflowed atomic.Bool   // a message found no room
	inUse      chan struct{} // closed at the first message of a queue group
	done       chan struct{} // closed once it has delivered all that it received

	mu     sync.Mutex
	copies map[*nats.Subscription][][]byte // for each plain subscription, at most as many as its channel holds
}

// subscribe joins each queue group, whose messages it passes on at once, and keeps copies for each plain subscription.
func (s *backup) subscribe(subs []coveredSubscription) error {
	markInUse := sync.OnceFunc(func() { close(s.inUse) })
	for _, own := range subs {
		sub, err := s.nc.QueueSubscribe(own.Subject, own.Queue, func(m *nats.Msg) {
			if m.Sub = own.Subscription; own.Queue == "" {
				s.keep(own, m.Data)
			} else {
				markInUse()
				s.send(own, m)
			}
		})
		if err != nil {
			return err
		}
		s.subs = append(s.subs, sub)
	}
	if err := cmp.Or(s.nc.FlushTimeout(flushTimeout), s.nc.LastError()); err != nil {
		return fmt.Errorf("cannot subscribe at %s: %w", s.nc.ConnectedAddr(), err)
	}
	return nil
}

func (s *backup) send(own coveredSubscription, m *nats.Msg) {
	select {
	case own.to <- m:
	default:
		s.overflowed.Store(true)
	}
}

func (s *backup) keep(own coveredSubscription, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept := s.copies[own.Subscription]; len(kept) < cap(own.to) {
		s.copies[own.Subscription] = append(kept, payload)
	} else {
		s.overflowed.Store(true)
	}
}

// mark puts the marker for [Conn.Deliver], a message with no subject, between the old socket's messages and the new one's.
func (s *backup) mark(subs []coveredSubscription) {
	for _, own := range subs {
		if own.Queue == "" {
			s.send(own, &nats.Msg{Sub: own.Subscription})
		}
	}
}

func (s *backup) takeCopies(of *nats.Subscription) [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.copies, of)
	return s.copies[of]
}

// close delivers what is on its way, and reports whether the backup has missed nothing.
func (s *backup) close() (whole bool) {
	defer close(s.done)
	defer s.nc.Close()
	for _, sub := range s.subs {
		_ = sub.Drain() // fails only if the connection has ended, and then so does the flush
	}
	delivered := make(chan struct{})
	if s.nc.FlushTimeout(flushTimeout) != nil || s.nc.Barrier(func() { close(delivered) }) != nil {
		return false
	}
	<-delivered
	return s.nc.LastError() == nil && !s.overflowed.Load()
}
