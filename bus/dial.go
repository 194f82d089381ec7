package bus

import (
	"crypto/tls"
	"net/netip"
	"net/url"

	"github.com/nats-io/nats.go"
)

// Servers returns the HOST:PORT of each server that the connection knows: those it was given, and those that they advertise.
func (c *Conn) Servers() []string { return c.dialer.servers() }

// Dial opens another connection with the same credentials, to one of [Conn.Servers] and no other.
// It does not reconnect, and what the server refuses it does not count against c. The caller closes it.
func (c *Conn) Dial(address, purpose string) (*nats.Conn, error) {
	return c.dialer.dial(address, purpose)
}

// DialAny is [Conn.Dial] to the first server that answers. The connection closes when that server enters lame-duck mode.
func (c *Conn) DialAny(purpose string) (*nats.Conn, error) {
	d := c.dialer
	d.options.LameDuckModeHandler = (*nats.Conn).Close
	return d.dialAny(purpose)
}

// OptionsLike returns the options for another connection like nc. They leave out its handlers, which belong to its owner.
func OptionsLike(nc *nats.Conn) nats.Options {
	o := nc.Opts
	o.ConnectedCB, o.ClosedCB, o.DisconnectedErrCB, o.ReconnectedCB, o.ReconnectErrCB = nil, nil, nil, nil, nil
	o.DisconnectedCB, o.DiscoveredServersCB, o.LameDuckModeHandler = nil, nil, nil
	o.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {} // the default writes to standard error
	if d, ok := o.CustomDialer.(*socketDialer); ok {
		o.CustomDialer = d.CustomDialer
	}
	return o
}

// serverDialer opens connections to single servers of those that another connection knows.
type serverDialer struct {
	like    *nats.Conn
	options nats.Options
}

func newServerDialer(like *nats.Conn) serverDialer {
	o := OptionsLike(like)
	o.Url, o.Servers, o.AllowReconnect, o.RetryOnFailedConnect = "", nil, false, false
	return serverDialer{like, o}
}

func (d *serverDialer) servers() (addresses []string) {
	for _, s := range d.like.ServerPool() {
		addresses = append(addresses, s.URL.Host)
	}
	return addresses
}

func (d *serverDialer) dial(address, purpose string) (*nats.Conn, error) {
	for _, s := range d.like.ServerPool() {
		if o := d.options; s.URL.Host == address {
			o.Name, o.Url, o.TLSConfig = o.Name+" "+purpose, s.URL.String(), d.tlsConfigFor(s.URL) // the URL may hold credentials
			return o.Connect()
		}
	}
	return nil, nats.ErrNoServers // it has left the cluster
}

// dialAny tries the present address too: a server in lame-duck mode refuses, and a load balancer leads to another.
func (d *serverDialer) dialAny(purpose string) (nc *nats.Conn, err error) {
	for _, address := range d.servers() {
		if nc, err = d.dial(address, purpose); err == nil || d.like.IsClosed() {
			break
		}
	}
	return nc, err
}

// tlsConfigFor checks a server that is advertised by its IP address against the present server's name, as a reconnect does.
func (d *serverDialer) tlsConfigFor(server *url.URL) *tls.Config {
	config := d.options.TLSConfig
	state, noTLS := d.like.TLSConnectionState()
	if _, notIP := netip.ParseAddr(server.Hostname()); noTLS != nil || notIP != nil || state.ServerName == "" {
		return config
	}
	if config = config.Clone(); config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	config.ServerName = state.ServerName
	return config
}
