// Package auth turns the settings of the nats command line into the options of a connection to NATS.
//
// A setting that is given wins over the same one in a context. Of the ways to
// authenticate, the first that is set counts: user, credentials file, NKey, JWT.
// A token goes along with any of them. No error repeats a secret.
package auth

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/net/proxy"

	"github.com/ringbus/ringbus/bus"
)

// Settings has the fields of a context file, and says which context fills those left empty.
type Settings struct {
	natscontext.Settings
	UserSeed string `json:"user_seed"`

	Context   string `json:"-"` // a name, or the path of a .json file; empty means the selected one, if any
	NoContext bool   `json:"-"`
}

// Embedded reports whether no server is named. The selected context alone names none:
// a pipeline that is only being tried must not start to publish in production.
func (s *Settings) Embedded() bool { return s.URL == "" && (s.Context == "" || s.NoContext) }

// Resolve fills in what the context has, and sets Context to the one that it used, if any.
func (s *Settings) Resolve() error {
	if s.User != "" && s.Password == "" {
		s.User, s.Token = "", s.User
	}
	if s.Embedded() || s.NoContext {
		s.Context = ""
	} else if err := s.loadContext(); err != nil {
		return err
	}
	var errs []error
	for name, secret := range map[string]*string{"password": &s.Password, "token": &s.Token, "JWT": &s.UserJwt, "seed": &s.UserSeed} {
		if isReference(*secret) {
			text, err := read(name, *secret)
			*secret, errs = string(text), append(errs, err)
		}
		*secret = strings.TrimRight(*secret, "\r\n")
	}
	s.User = strings.TrimRight(s.User, "\r\n")
	return errors.Join(errs...)
}

// Client returns the options of a connection to s.URL. Files are read now, and
// again at each reconnect, so that credentials can be renewed under a running worker.
func (s *Settings) Client() (bus.Options, error) {
	opts := bus.Options{JetStreamDomain: s.JSDomain, JetStreamPrefix: s.JSAPIPrefix}
	for _, build := range []func() (nats.Option, error){s.identity, s.tlsOption, s.dialer, s.inbox} {
		option, err := build()
		if err != nil {
			return opts, err
		}
		opts.NATS = append(opts.NATS, option) // nats.go ignores nil
	}
	if s.Token != "" {
		opts.NATS = append(opts.NATS, nats.Token(s.Token))
	}
	if s.TLSFirst {
		opts.NATS = append(opts.NATS, nats.TLSHandshakeFirst())
	}
	return opts, nil
}

func (s *Settings) inbox() (nats.Option, error) {
	if s.InboxPrefix == "" {
		return nil, nil
	}
	option := nats.CustomInboxPrefix(s.InboxPrefix)
	if option(&nats.Options{}) != nil || strings.ContainsAny(s.InboxPrefix, " \t\r\n") {
		return nil, fmt.Errorf("%q is not an inbox prefix: write a subject with no wildcard and no dot at its end", s.InboxPrefix)
	}
	return option, nil
}

func (s *Settings) dialer() (nats.Option, error) {
	if s.SocksProxy == "" {
		return nil, nil
	}
	// The error quotes nothing, since the URL may hold a password.
	errProxy := errors.New("the SOCKS proxy's URL is not valid: write socks5://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT")
	address, err := url.Parse(s.SocksProxy)
	if err != nil || strings.Contains(address.Path+address.RawQuery+address.Fragment, "@") {
		return nil, errProxy
	}
	dialer, err := proxy.FromURL(address, proxy.Direct)
	if err != nil {
		return nil, errProxy
	}
	return nats.SetCustomDialer(dialer), nil
}
