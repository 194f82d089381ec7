package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/auth"
	"github.com/ringbus/ringbus/internal/worker"
)

// connection holds the flags that say how to reach NATS. They are those of the nats command line.
type connection struct {
	flags    *pflag.FlagSet
	settings auth.Settings
}

type connectionFlag struct {
	name, variable string
	value          *string
	usage          string
	clientOnly     bool // the embedded server would seem to be protected by it, and is not
}

func (c *connection) table() []connectionFlag {
	s := &c.settings
	return []connectionFlag{
		{"server", "NATS_URL", &s.URL, "the NATS server's `URL`, or several with commas", false},
		{"context", "NATS_CONTEXT", &s.Context, "take the settings that are not given from the nats context of this `NAME`", false},
		{"user", "NATS_USER", &s.User, "the user's `NAME`; with no password, a token", false},
		{"password", "NATS_PASSWORD", &s.Password, "the user's `PASSWORD`", false},
		{"token", "NATS_TOKEN", &s.Token, "authenticate with this `TOKEN`", false},
		{"creds", "NATS_CREDS", &s.Creds, "the user's credentials `FILE`", true},
		{"nkey", "NATS_NKEY", &s.NKey, "the `FILE` with the user's NKey seed", true},
		{"jwt", "NATS_JWT", &s.UserJwt, "the user's `JWT`", true},
		{"seed", "NATS_SEED", &s.UserSeed, "the `SEED` that goes with --jwt", true},
		{"tlscert", "NATS_CERT", &s.Cert, "the `FILE` with the client's certificate", true},
		{"tlskey", "NATS_KEY", &s.Key, "the `FILE` with that certificate's private key", true},
		{"tlsca", "NATS_CA", &s.CA, "the `FILE` with the authorities to trust", true},
		{"socks-proxy", "NATS_SOCKS_PROXY", &s.SocksProxy, "connect through the SOCKS5 proxy at this `URL`", true},
		{"inbox-prefix", "", &s.InboxPrefix, "receive answers under this `PREFIX`, not under _INBOX", false},
		{"js-domain", "", &s.JSDomain, "the JetStream `DOMAIN`", false},
		{"js-api-prefix", "", &s.JSAPIPrefix, "the `PREFIX` under which JetStream's API is imported", false},
	}
}

func clientFlags(flags *pflag.FlagSet) *connection {
	c := &connection{flags: flags}
	for _, f := range c.table() {
		if f.variable != "" {
			f.usage += " (default $" + f.variable + ")" // not the flag's default, which --help would print
		}
		flags.StringVarP(f.value, f.name, map[string]string{"server": "s"}[f.name], "", f.usage)
	}
	flags.BoolVar(&c.settings.TLSFirst, "tlsfirst", false, "start with TLS, before the server's greeting")
	flags.BoolVar(&c.settings.TLSFirst, "tls-first", false, "the same as --tlsfirst")
	flags.Lookup("tls-first").Hidden = true
	flags.BoolVar(&c.settings.NoContext, "no-context", false, "use no nats context, not even the selected one")
	return c
}

// resolve completes the settings. A flag wins over its variable, and that over the context.
func (c *connection) resolve() error {
	for _, f := range c.table() {
		if !c.flags.Changed(f.name) {
			*f.value = os.Getenv(f.variable)
		}
	}
	// A variable may be left over from other work, as the selected context may, so only two flags say that they belong together.
	c.settings.AnyServer = c.flags.Changed("server") && c.flags.Changed("context") && c.settings.Context != ""
	return c.settings.Resolve()
}

// dial connects as a client. With no server named, it looks for one that a worker on this machine has embedded.
func (c *connection) dial(name string) (*bus.Conn, error) {
	if err := c.resolve(); err != nil {
		return nil, err
	}
	s := &c.settings
	unnamed := s.URL == ""
	s.URL = cmp.Or(s.URL, nats.DefaultURL)
	opts, err := s.Client()
	if err != nil {
		return nil, err
	}
	opts.Name = name
	conn, err := bus.Connect(s.URL, opts)
	if unnamed && errors.Is(err, nats.ErrNoServers) {
		return nil, fmt.Errorf("%w; name the server with --server, NATS_URL or --context", err)
	}
	return conn, s.Explain(err)
}

var errDataWithServer = errors.New("--data is the embedded server's folder, but --server, NATS_URL, --context or NATS_CONTEXT names another server; leave out one of the two")

// namesServer reports whether a flag or a variable names a server or a context.
func (c *connection) namesServer() bool {
	return slices.ContainsFunc(c.table(), func(f connectionFlag) bool {
		value := *f.value
		if !c.flags.Changed(f.name) {
			value = os.Getenv(f.variable)
		}
		return value != "" && (f.name == "server" || f.name == "context" && !c.settings.NoContext)
	})
}

// apply sets where a worker finds NATS.
func (c *connection) apply(opts *worker.Options) (err error) {
	s := &c.settings
	if err := c.resolve(); err != nil {
		return err
	}
	switch data := opts.Embedded.Data; {
	case data != "" && !s.Embedded():
		return errDataWithServer
	case data == "" && opts.Embedded.NoSync:
		return errors.New("--no-sync is for the embedded server's JetStream; add --data DIR, or leave it out")
	case s.Embedded():
		opts.Embedded.User, opts.Embedded.Password, opts.Embedded.Token = s.User, s.Password, s.Token
		return c.checkEmbedded(opts.Log)
	}
	if s.Context != "" {
		opts.Log.Info("using a nats context", "name", s.Context)
	}
	if note := s.Withheld(); note != "" {
		opts.Log.Info(note)
	}
	for _, name := range []string{"listen", "listen-without-auth"} {
		if c.flags.Changed(name) {
			opts.Log.Warn("--" + name + " has no effect, since --server, NATS_URL or a context names a server")
		}
	}
	opts.Server = s.URL
	opts.Bus, err = s.Client()
	return err
}

// checkEmbedded refuses a flag that would be ignored. A variable may be set for other programs, so it only gets a warning.
func (c *connection) checkEmbedded(log *slog.Logger) error {
	const unused = "%s is for connecting to a server, and none is named: add --server, or protect the embedded one with --user and --password or with --token"
	if c.settings.TLSFirst {
		return fmt.Errorf(unused, "--tlsfirst")
	}
	for _, f := range c.table() {
		switch {
		case !f.clientOnly || *f.value == "":
		case c.flags.Changed(f.name):
			return fmt.Errorf(unused, "--"+f.name)
		default:
			log.Warn(f.variable + " has no effect on the embedded server")
		}
	}
	return nil
}

// explain adds to a failure to reach or to embed NATS the flags that would fix it.
func (c *connection) explain(err error) error {
	if errors.Is(err, bus.ErrNoAuth) {
		return fmt.Errorf("%w; give --user and --password, or --token, or let anyone in with --listen-without-auth", err)
	}
	return c.settings.Explain(err)
}
