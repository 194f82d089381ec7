package auth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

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
	for field, fallback := range map[*string]string{
		&s.URL: cmp.Or(c.URL, nats.DefaultURL), &s.SocksProxy: c.SocksProxy, &s.InboxPrefix: c.InboxPrefix,
		&s.User: c.User, &s.Password: c.Password, &s.Token: c.Token, &s.UserJwt: c.UserJwt, &s.UserSeed: c.UserSeed,
		&s.Creds: c.Creds, &s.NKey: c.NKey, &s.Cert: c.Cert, &s.Key: c.Key, &s.CA: c.CA,
		&s.JSDomain: c.JSDomain, &s.JSAPIPrefix: c.JSAPIPrefix,
	} {
		*field = cmp.Or(*field, fallback)
	}
	s.TLSFirst = s.TLSFirst || c.TLSFirst
	return nil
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
