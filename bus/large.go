package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// maxLargeReplies is how many replies of up to a whole message each a connection waits for at once.
// By default a server drops a connection for which it holds 64 MiB that it could not yet send.
// Replies that have arrived still count until the server's whole write ends, so it may count four old and four new.
const maxLargeReplies = 4

// ReserveLargeReply waits until the connection has room for the reply to one request that may
// bring a message of any size. Send the request after it, and call release(true) once no reply is owed.
//
// A caller that gives up on the reply unsubscribes from it, and then calls release(false). The server may have
// queued it already, so the room stays taken until a [Conn.Flush] ends. Otherwise retries would pile replies up.
func (c *Conn) ReserveLargeReply(ctx context.Context) (release func(nothingOwed bool), _ error) {
	select {
	case c.largeReplies <- struct{}{}:
		return c.releaseLargeReply, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Conn) releaseLargeReply(nothingOwed bool) {
	if nothingOwed {
		<-c.largeReplies
		return
	}
	go func() {
		_ = c.Flush(c.life) // it fails if the connection broke, and then no reply will come
		<-c.largeReplies
	}()
}

// RequestLarge makes one request under [Conn.ReserveLargeReply]. The timeout starts once there is room.
// Unlike the requests of nats.go, each has its own subscription, so the server discards a reply that is too late.
func (c *Conn) RequestLarge(ctx context.Context, subject string, data []byte, timeout time.Duration) (*nats.Msg, error) {
	release, err := c.ReserveLargeReply(ctx)
	if err != nil {
		return nil, err
	}
	arrived := false
	defer func() { release(arrived) }()
	inbox, replies := c.nc.NewInbox(), make(chan *nats.Msg, 1)
	sub, err := c.nc.ChanSubscribe(inbox+".*", replies) // the wildcard lets a Guard with ServesJetStream notice a refusal
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	if err := c.nc.PublishRequest(subject, inbox+".reply", data); err != nil {
		return nil, err
	}
	select {
	case reply := <-replies:
		arrived = true
		if reply.Header.Get("Status") == "503" {
			return nil, nats.ErrNoResponders
		}
		return reply, nil
	case <-time.After(timeout):
		return nil, context.DeadlineExceeded
	case <-c.Done():
		return nil, c.Err()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
