// Package auth turns the settings of the nats command line into the options of a connection to NATS.
//
// A setting that is given wins over the same one in a context. Of the ways to
// authenticate, the first that is set counts: user, credentials file, NKey, JWT.
// A token goes along with any of them. No error repeats a secret, and a context's
// secrets go only to its own servers unless [Settings.AnyServer] is set.
package auth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/net/proxy"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Settings has the fields of a context file, and says which context fills those left empty.
type Settings struct {
	natscontext.Settings
	UserSeed string `json:"user_seed"`

	Context   string `json:"-"` // a name, or the path of a .json file; empty means the selected one, if any
	NoContext bool   `json:"-"`
	AnyServer bool   `json:"-"` // the user has asked for the context's login to go to URL, whichever servers that names

	withheld bool // the context has a login, and URL names a server that is not the context's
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
		if reference.MatchString(*secret) {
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

// loadContext fills the empty settings from a context file. It reads the file itself,
// since package natscontext can only connect with a context as it stands.
func (s *Settings) loadContext() error {
	path, err := s.contextPath()
	if err != nil || path == "" {
		return err
	}
	text, err := read("context", path)
	if err != nil {
		return err
	}
	var c Settings
	if err := json.Unmarshal(text, &c); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok { // its text would quote the file, secrets included
			return fmt.Errorf("the context %s is not valid JSON at line %d", path, 1+strings.Count(string(text[:syntax.Offset]), "\n"))
		}
		return fmt.Errorf("%s is not a context: %w", path, err)
	}
	switch {
	case c.NSCLookup != "":
		return fmt.Errorf("the context %s looks its user up with nsc, which the worker does not run; give it a url and a creds file", path)
	case c.WinCertStoreType != "":
		return fmt.Errorf("the context %s uses a Windows certificate store, which the worker does not read; give it cert and key files", path)
	}
	s.fillFrom(&c)
	return nil
}

// fillFrom fills the empty settings from a context, but for a login that would go to a server that is not the context's.
func (s *Settings) fillFrom(c *Settings) {
	own := cmp.Or(c.URL, nats.DefaultURL)
	mayLogIn := s.URL == "" || s.AnyServer || within(s.URL, own)
	if mayLogIn || s.Password != "" && c.Password != "" { // a context's user with no password may be a token
		s.User = cmp.Or(s.User, c.User)
	}
	s.withheld = s.User == "" && c.User != ""
	for field, secret := range map[*string]string{
		&s.Password: c.Password, &s.Token: c.Token, &s.UserJwt: c.UserJwt, &s.UserSeed: c.UserSeed,
		&s.Creds: c.Creds, &s.NKey: c.NKey, &s.Cert: c.Cert, &s.Key: c.Key,
	} {
		if mayLogIn {
			*field = cmp.Or(*field, secret)
		}
		s.withheld = s.withheld || *field == "" && secret != ""
	}
	for field, fallback := range map[*string]string{
		&s.URL: own, &s.SocksProxy: c.SocksProxy, &s.InboxPrefix: c.InboxPrefix, &s.CA: c.CA, &s.JSDomain: c.JSDomain, &s.JSAPIPrefix: c.JSAPIPrefix,
	} {
		*field = cmp.Or(*field, fallback)
	}
	s.TLSFirst = s.TLSFirst || c.TLSFirst
}

// contextPath returns the file of the named or selected context, or "" if there is neither.
func (s *Settings) contextPath() (string, error) {
	if strings.HasSuffix(s.Context, ".json") {
		return s.Context, nil
	}
	home, _ := os.UserHomeDir() // with no home, nothing is found
	root := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(cmp.Or(home, os.DevNull), ".config")), "nats")
	if s.Context == "" {
		selected, _ := read("selection", filepath.Join(root, "context.txt")) // most machines have none
		if s.Context = strings.TrimSpace(string(selected)); s.Context == "" {
			return "", nil
		}
	}
	if strings.ContainsAny(s.Context, `/\@`) {
		return "", errors.New("a context is a name, or the path of a .json file; for a URL, use --server")
	}
	folder := filepath.Join(root, "context")
	path := filepath.Join(folder, s.Context+".json")
	if _, err := os.Stat(path); err == nil || errors.Is(err, fs.ErrPermission) {
		return path, nil
	}
	known, _ := fs.Glob(os.DirFS(folder), "*.json") // only a bad pattern fails
	if len(known) == 0 {
		return "", fmt.Errorf("there is no context %q in %s; make one with: nats context add", s.Context, folder)
	}
	for i := range known {
		known[i] = strings.TrimSuffix(known[i], ".json")
	}
	return "", fmt.Errorf("there is no context %q in %s; %s", s.Context, folder, suggest.Instead(s.Context, known))
}
