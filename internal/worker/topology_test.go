package worker_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// natsServer is a server on loopback that others may link to.
type natsServer struct {
	*server.Server
	t    *testing.T
	opts *server.Options
}

func serveConfig(t *testing.T, name, config string) natsServer {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nats.conf")
	must(t, os.WriteFile(path, fmt.Appendf(nil, "listen: \"127.0.0.1:-1\"\nserver_name: %s\n%s", name, config), 0o600))
	opts, err := server.ProcessConfigFile(path)
	must(t, err)
	opts.NoSigs, opts.NoLog = true, true
	s, err := server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	eventually.True(t, "the server listens", func() bool { return s.Addr() != nil })
	return natsServer{s, t, opts}
}

// domainConfig returns the configuration of JetStream in a domain, which may have no name.
func domainConfig(t *testing.T, domain string) string {
	return fmt.Sprintf("jetstream {store_dir: %q, domain: %q}\n", t.TempDir(), domain)
}

func serveHub(t *testing.T, config string) natsServer {
	return serveConfig(t, "hub-1", config+`leafnodes {listen: "127.0.0.1:-1"}`)
}

func (s natsServer) leafAddress() string { return fmt.Sprint("127.0.0.1:", s.opts.LeafNode.Port) }

// serveLeaf starts a leaf node. remote holds further settings of its link.
func serveLeaf(t *testing.T, address, config, remote string) natsServer {
	return serveConfig(t, "leaf-1", config+fmt.Sprintf("leafnodes {remotes: [{url: \"nats://%s\"\n%s}]}", address, remote))
}

// hubAndLeaf returns two servers once they are linked.
func hubAndLeaf(t *testing.T, hubConfig, leafConfig, remote string) (hub, leaf natsServer) {
	hub = serveHub(t, hubConfig)
	leaf = serveLeaf(t, hub.leafAddress(), leafConfig, remote)
	hub.reaches(leaf)
	return hub, leaf
}

// reaches returns once another server knows of all that has been subscribed to on this one.
func (s natsServer) reaches(other natsServer) {
	s.t.Helper()
	marker := nats.NewInbox()
	subscribe(s.t, connect(s.t, s.ClientURL()), marker)
	eventually.True(s.t, "the servers are linked", func() bool { return other.GlobalAccount().SubscriptionInterest(marker) })
}

// stream returns a stream of the server's own JetStream, or nil.
func (s natsServer) stream(name string) *jetstream.StreamInfo {
	s.t.Helper()
	js, err := jetstream.New(connect(s.t, s.ClientURL()))
	must(s.t, err)
	stream, err := js.Stream(s.t.Context(), name)
	if err != nil {
		return nil
	}
	return stream.CachedInfo()
}

// heldLink returns an address whose connections wait, until release says where to pass them on to.
func heldLink(t *testing.T) (address string, release func(to string)) {
	listener, err := net.Listen("tcp", freePort)
	must(t, err)
	var copies sync.WaitGroup
	t.Cleanup(func() { listener.Close(); copies.Wait() })
	return listener.Addr().String(), func(to string) {
		copies.Go(func() {
			for { // a server may have given up on the connections that waited
				from, err := listener.Accept()
				if err != nil {
					return
				}
				onward, err := net.Dial("tcp", to)
				if err != nil {
					from.Close()
					return
				}
				copies.Go(func() { _, _ = io.Copy(from, onward); from.Close() })
				copies.Go(func() { _, _ = io.Copy(onward, from); onward.Close() })
			}
		})
	}
}

// frozenDialer makes connections on which nothing moves while frozen is locked.
type frozenDialer struct{ frozen sync.RWMutex }

func (d *frozenDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return frozenConn{conn, d}, err
}

func (d *frozenDialer) awaitThaw() {
	d.frozen.RLock()
	defer d.frozen.RUnlock()
}

type frozenConn struct {
	net.Conn
	dialer *frozenDialer
}

func (c frozenConn) Read(p []byte) (int, error) {
	defer c.dialer.awaitThaw()
	return c.Conn.Read(p)
}

func (c frozenConn) Write(p []byte) (int, error) {
	c.dialer.awaitThaw()
	return c.Conn.Write(p)
}
