package bus

import (
	"cmp"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// socketDialer keeps hold of the socket under a connection, which the client offers no way to close in good order.
type socketDialer struct {
	nats.CustomDialer
	latest atomic.Pointer[socket]
	// beforeNext runs once, before the next dial: the client has then delivered all that the last socket brought.
	beforeNext atomic.Pointer[func()]
}

// install is an option that wraps the dialer which the options before it have chosen.
func (d *socketDialer) install(o *nats.Options) error {
	if d.CustomDialer = o.CustomDialer; d.CustomDialer == nil {
		d.CustomDialer = cmp.Or(o.Dialer, &net.Dialer{Timeout: o.Timeout})
	}
	o.CustomDialer = d
	return nil
}

func (d *socketDialer) Dial(network, address string) (net.Conn, error) {
	if hook := d.beforeNext.Swap(nil); hook != nil {
		(*hook)()
	}
	conn, err := d.CustomDialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: conn}
	d.latest.Store(s)
	return s, nil
}

// SkipTLSHandshake passes on the answer of a dialer that does TLS itself.
func (d *socketDialer) SkipTLSHandshake() bool {
	inner, ok := d.CustomDialer.(interface{ SkipTLSHandshake() bool })
	return ok && inner.SkipTLSHandshake()
}

// socket is a net.Conn whose sending half can be closed while the client reads on.
type socket struct {
	net.Conn
	mu         sync.Mutex // keeps closeWrite from cutting a TLS record in two
	halfClosed bool
}

// Write discards what comes after closeWrite. An error would make the client stop reading.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.halfClosed {
		return len(p), nil
	}
	return s.Conn.Write(p)
}

// closeWrite has the server end the connection's subscriptions, send all that it had for them, and then hang up.
func (s *socket) closeWrite() error {
	conn, ok := s.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.halfClosed = true
	return conn.CloseWrite()
}
