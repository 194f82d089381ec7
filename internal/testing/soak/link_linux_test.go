package soak

import (
	"io"
	"net"
	"sync"
)

// link is the network between one worker and the servers. While it is locked, it holds
// back what the worker sends. That arrives later, even if the worker has died meanwhile.
type link struct {
	sync.RWMutex
	addresses []string // one for each server
}

func (s *soak) newLink(servers []string) *link {
	l := &link{}
	for _, server := range servers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		s.check(err)
		s.t.Cleanup(func() { _ = listener.Close() })
		l.addresses = append(l.addresses, listener.Addr().String())
		go func() {
			for {
				worker, err := listener.Accept()
				if err != nil {
					return
				}
				go l.relay(worker, server)
			}
		}()
	}
	return l
}

// relay ends when either side has hung up, which the other then learns.
func (l *link) relay(worker net.Conn, address string) {
	defer worker.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(gatedWriter{l, server}, worker)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	// What a killed worker had already sent must reach the server before the connection is closed.
	if _, err := io.Copy(struct{ io.Writer }{worker}, server); err != nil {
		_, _ = io.Copy(io.Discard, server)
	}
}

type gatedWriter struct {
	link *link
	to   io.Writer
}

func (g gatedWriter) Write(p []byte) (int, error) {
	g.link.RLock()
	g.link.RUnlock() //nolint:staticcheck // it only waits, since a write to a frozen server may block
	return g.to.Write(p)
}
