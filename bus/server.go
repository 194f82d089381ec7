package bus

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// ServerOptions configures an embedded server. The zero value serves core NATS to anyone on this machine.
type ServerOptions struct {
	Log *slog.Logger // hears the server's warnings; nil discards

	Data string // turns JetStream on, stored in this folder, which one server uses at a time
	// NoSync lets JetStream acknowledge a write before it is on the disk. That is faster, but
	// a power failure or a crash of the system can then lose the last two minutes.
	NoSync bool

	// Mappings rewrite the subjects of what clients publish, as in a server's configuration.
	Mappings map[string]string

	// What clients must show: a user and a password, or a token.
	User, Password, Token string
	// ListenWithoutAuth allows an address beyond loopback although clients show nothing.
	ListenWithoutAuth bool
}

// Server is a NATS server inside this process.
type Server struct {
	ns     *server.Server
	login  []nats.Option
	events *serverLog
	unlock func()
}

// Serve starts a server on an address such as 127.0.0.1:4222. Port 0 picks a free one.
// Without credentials it refuses any address beyond loopback. opts may be nil.
func Serve(address string, opts *ServerOptions) (*Server, error) {
	opts = cmp.Or(opts, &ServerOptions{})
	config, err := opts.config(address)
	if err != nil {
		return nil, err
	}
	s := &Server{login: []nats.Option{nats.UserInfo(opts.User, opts.Password), nats.Token(opts.Token)}}
	if s.unlock, err = lockData(opts.Data); err != nil {
		return nil, err
	}
	if s.ns, err = server.NewServer(config); err != nil {
		s.unlock()
		return nil, fmt.Errorf("cannot start the embedded NATS server: %w", err)
	}
	s.events = &serverLog{errorLog: errorLog{log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}, fatal: make(chan error, 1)}
	s.ns.SetLogger(s.events, false, false)
	for from, to := range opts.Mappings {
		if err := s.ns.GlobalAccount().AddMapping(from, to); err != nil {
			s.Close()
			return nil, fmt.Errorf("the embedded NATS server cannot map %q to %q: %w", from, to, err)
		}
	}
	s.ns.Start() // returns once it listens, or has failed to
	select {
	case err := <-s.events.fatal:
		s.Close()
		if listen, ok := errors.AsType[*net.OpError](err); ok {
			return nil, fmt.Errorf("the embedded NATS server cannot listen on %s: %w; "+
				"choose another address or, if a NATS server runs there, connect to it", address, listen.Err)
		}
		return nil, fmt.Errorf("cannot start the embedded NATS server with its data in %q: %w", config.StoreDir, err)
	default:
		return s, nil
	}
}

// lockData keeps a second server from a folder. NATS takes no lock, and two would corrupt it.
func lockData(folder string) (unlock func(), err error) {
	if folder == "" {
		return func() {}, nil
	}
	lock, free := flock.New(filepath.Join(folder, "ringbus.lock")), false
	if err = os.MkdirAll(folder, 0o700); err == nil {
		free, err = lock.TryLock()
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot start the embedded NATS server with its data in %q: %w", folder, err)
	case !free:
		return nil, fmt.Errorf("another process is using the data in %q; stop it, or connect to its server", folder)
	}
	return func() { _ = lock.Unlock() }, nil // at worst the lock ends with the process
}

// ErrNoAuth is why [Serve] refuses an address beyond loopback.
var ErrNoAuth = errors.New("the embedded NATS server has no authentication, so it listens only on loopback")

func (o *ServerOptions) config(address string) (*server.Options, error) {
	host, digits, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("%q is not an address to listen on: write HOST:PORT, as in 127.0.0.1:4222", address)
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, _ := netip.ParseAddr(host) // a name may lead anywhere, so it is not loopback
	switch {
	case (o.User == "") != (o.Password == ""):
		return nil, errors.New("the embedded NATS server needs both a user and a password, or neither")
	case o.User != "" && o.Token != "":
		return nil, errors.New("the embedded NATS server takes a user and a password, or a token, but not both")
	case o.User == "" && o.Token == "" && !o.ListenWithoutAuth && !ip.IsLoopback():
		return nil, fmt.Errorf("%w, not on %s", ErrNoAuth, address)
	}
	return &server.Options{
		Host: host, Port: cmp.Or(int(port), server.RANDOM_PORT), NoSigs: true,
		Username: o.User, Password: o.Password, Authorization: o.Token,
		JetStream: o.Data != "", StoreDir: o.Data, SyncAlways: !o.NoSync, DisableJetStreamBanner: true,
	}, nil
}

// URL returns where other programs on this machine reach the server. It holds no credentials.
func (s *Server) URL() string {
	address := *s.ns.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "nats://" + address.String()
}

// Connect connects this process to the server, with the server's credentials. It goes through TCP:
// the server's in-process pipe has no buffer, which shortens a round trip but lowers the rate.
func (s *Server) Connect(opts Options) (*Conn, error) {
	opts.NATS = slices.Concat(opts.NATS, s.login)
	return Connect(s.URL(), opts)
}

// Close disconnects the clients and stops the server.
func (s *Server) Close() {
	s.ns.Shutdown()
	s.ns.WaitForShutdown()
	s.unlock()
	s.events.flush()
}

// serverLog passes the server's warnings and errors on to a slog.Logger.
type serverLog struct {
	errorLog
	fatal chan error
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, args ...any) {
	if !strings.HasPrefix(format, "Plaintext passwords") { // advice for a configuration file, and there is none
		l.log.Warn("embedded NATS server", "says", fmt.Sprintf(format, args...))
	}
}

// Errorf is called for each client that is turned away, so its rate is bounded.
func (l *serverLog) Errorf(format string, args ...any) {
	l.report(serving, errors.New(clientExcerpt.ReplaceAllString(fmt.Sprintf(format, args...), "")))
}

// clientExcerpt matches the end of a parser's error, which quotes what a client sent: perhaps a payload or a password.
var clientExcerpt = regexp.MustCompile(`(?s)(: proto=| \(snip: ).*`)

// Fatalf is how the server reports that it could not start.
func (l *serverLog) Fatalf(format string, args ...any) {
	cause := fmt.Errorf(format, args...)
	for _, arg := range args {
		if listen, ok := arg.(*net.OpError); ok {
			cause = listen
		}
	}
	select {
	case l.fatal <- cause:
	default:
	}
}
