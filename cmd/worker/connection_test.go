package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/text/encoding/unicode"
)

// Every password and token here holds this word, right or wrong. Seeds, JWTs and keys have shapes of their own.
var anySecret = regexp.MustCompile(`xyzzy|SU[A-Z2-7]{20}|eyJ|MIG[A-Za-z]|LS0tLS1`)

// attempt is a way to start a worker. Its words are flags, or variables if written NAME=value.
type attempt struct {
	name  string
	words []string
	fails string // a pattern for the error; empty if the worker is to connect
}

func works(name string, words ...string) attempt        { return attempt{name, words, ""} }
func fails(name, cause string, words ...string) attempt { return attempt{name, words, cause} }

func meansCommand(t testing.TB, words ...string) *exec.Cmd {
	cmd := workerCommand(writeFile(t, "means.yaml", meansPipeline), "--backend", "go")
	for _, word := range words {
		if regexp.MustCompile(`^[A-Z_]+=`).MatchString(word) {
			cmd.Env = append(cmd.Env, word)
		} else {
			cmd.Args = append(cmd.Args, word)
		}
	}
	return cmd
}

// try makes each attempt with the common words first.
func try(t *testing.T, common []string, attempts ...attempt) {
	for _, a := range attempts {
		t.Run(a.name, func(t *testing.T) {
			worker := launch(t, meansCommand(t, slices.Concat(common, a.words)...))
			if a.fails != "" {
				worker.wantExit(1)
				worker.awaitOutput(a.fails)
			} else if worker.awaitOutput("is ready"); strings.Contains(worker.printed.String(), "(embedded)") {
				t.Error("the worker embedded a server")
			}
			worker.wantNoSecret()
		})
	}
}

func (p *process) wantNoSecret() {
	p.t.Helper()
	shown := []string{p.printed.String()}
	if !p.hasExited() {
		for _, route := range []string{"/ready", "/metrics", "/"} {
			_, body := p.get(route)
			shown = append(shown, body)
		}
	}
	if secret := anySecret.FindString(strings.Join(shown, "\n")); secret != "" {
		p.t.Errorf("the worker shows a secret, %s, in:\n%s", secret, shown)
	}
}

func fromWindows(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

func fromPowerShell(text string) string {
	return mustGet(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n")))
}

const annConfig = `authorization {user: ann, password: xyzzy}`

func TestUserAndPassword(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s, down := serveSecured(t, annConfig), serveSecured(t, "")
	host, downURL := s.Addr().String(), down.url()
	down.Shutdown()
	try(t, []string{"NATS_URL=" + s.url()},
		works("flags over variables", "--user", "ann", "--password", "xyzzy", "NATS_USER=bob", "NATS_PASSWORD=xyzzy2"),
		works("variables with line ends", "NATS_USER=ann\r", "NATS_PASSWORD=xyzzy\n"),
		works("file", "--user", "ann", "--password", "file://"+writeFile(t, "password", fromWindows("xyzzy\n"))),
		works("URL", "-s", "ann:xyzzy@"+host),
		fails("none", "Authorization Violation; the server wants credentials"),
		fails("wrong", "does not accept the user and password", "--user", "ann", "--password", "xyzzy2"),
		fails("wrong, in JSON", `"message": ".*credentials in the URL`, "--json", "-s", "nats://ann:xyzzy2@"+host),
		fails("wrong, before a server that is down", "Authorization Violation", "-s", "nats://ann:xyzzy2@"+host+strings.Repeat(","+downURL, 2)),
		fails("no user", "a password needs a user", "--password", "xyzzy"),
		fails("unset reference", "env://ABSENT: that variable is not set", "--user", "ann", "--password", "env://ABSENT"),
		fails("password manager", "runs no program to look up op://", "--user", "ann", "--password", "op://vault/item/field"),
		fails("malformed list", "percent-encode", "-s", s.url()+",nats://ann:xyzzy/xyzzy@"+host),
		fails("URL as an argument", "unexpected argument", "nats://ann:xyzzy@"+host),
		fails("URL as an address", "HOST:PORT", "--http", "nats://ann:xyzzy@"+host),
		fails("URL as a context", "for a URL, use --server", "--context", "nats://ann:xyzzy@"+host),
		fails("one dash", "unknown shorthand flag", "-password=xyzzy"),
		fails("joined to a letter", "unknown shorthand flag: -p;", "-pxyzzy"),
		fails("joined to a name", "starts with --password", "--password xyzzy"),
		fails("three dashes", "bad flag syntax", "---password=xyzzy"),
		fails("login in an address", "HOST:PORT", "--server=", "--listen", "ann:xyzzy@127.0.0.1:0"),
		fails("password as a port", "HOST:PORT", "--http", "ann:xyzzy@localhost"),
		fails("login as an argument", "unexpected argument", "xyzzy@"+host),
	)
}

func TestToken(t *testing.T) {
	t.Parallel()
	s := serveSecured(t, `authorization {token: xyzzy}`)
	try(t, []string{"--server", s.url()},
		works("flag", "--token", "xyzzy"),
		works("variable", "NATS_TOKEN=xyzzy"),
		works("as a user", "--user", "xyzzy"),
		fails("wrong", "does not accept the token", "NATS_USER=xyzzy2"),
	)
}

func TestNKey(t *testing.T) {
	t.Parallel()
	ann, bob := newOperator().issue(time.Hour), newOperator().issue(time.Hour)
	s := serveSecured(t, "authorization {users: [{nkey: "+ann.public+"}]}")
	try(t, []string{"--server", s.url()},
		works("flag", "--nkey", writeFile(t, "ann.nk", ann.seed)),
		works("saved on Windows", "NATS_NKEY="+writeFile(t, "ann.nk", fromWindows(ann.seed+" \n"))),
		fails("stranger", `does not accept the NKey file \S+bob.nk`, "--nkey", writeFile(t, "bob.nk", bob.seed)),
		fails("public key", "ann.pub holds no valid user seed", "--nkey", writeFile(t, "ann.pub", ann.public)),
		fails("seed for a file", "the secret itself", "--nkey", ann.seed),
		fails("base64 for a file", "the credentials file: .*the secret itself", "--creds", base64.StdEncoding.EncodeToString([]byte(ann.seed))),
	)
}

func TestCredentialsFile(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	op := newOperator()
	ann, s := op.issue(time.Hour), serveSecured(t, op.config)
	try(t, []string{"--server", s.url()},
		works("flag", "--creds", writeFile(t, "ann.creds", ann.creds)),
		works("saved on Windows", "NATS_CREDS="+writeFile(t, "ann.creds", fromWindows(ann.creds))),
		works("saved by PowerShell", "--creds", writeFile(t, "ann.creds", fromPowerShell(ann.creds))),
		works("in a variable", "--creds", "env://ANN", "ANN="+ann.creds),
		works("as data", "--creds", "data:;base64,"+base64.StdEncoding.EncodeToString([]byte(ann.creds))),
		works("JWT and seed", "NATS_JWT="+ann.jwt, "NATS_SEED="+ann.seed),
		fails("another's seed", "does not accept the JWT", "--jwt", ann.jwt, "--seed", op.issue(time.Hour).seed),
		fails("stranger", `does not accept the credentials file \S+bob.creds`, "--creds", writeFile(t, "bob.creds", newOperator().issue(time.Hour).creds)),
		fails("expired", "old.creds holds a JWT that expired at 2", "--creds", writeFile(t, "old.creds", op.issue(-time.Hour).creds)),
		fails("missing", "cannot read the credentials file absent.creds: ", "--creds", "absent.creds"),
		fails("only a seed", "ann.nk holds no valid user JWT", "--creds", writeFile(t, "ann.nk", ann.seed)),
		fails("only a JWT", "ann.jwt holds no valid user seed", "--creds", writeFile(t, "ann.jwt", ann.jwt)),
		fails("text for a file", "the secret itself", "NATS_CREDS="+ann.creds),
	)
}

func TestTLS(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	ca, other := certify(nil, "ca", time.Hour), certify(nil, "other", time.Hour)
	caFile, serverCert := writeFile(t, "ca.pem", ca.pemText), certify(ca, "server", time.Hour)
	s, first := serveSecured(t, serverCert.serverConfig(t, "")), serveSecured(t, serverCert.serverConfig(t, "handshake_first: true"))
	try(t, []string{"--server", s.url(), "NATS_CA=" + caFile},
		works("trusted"),
		works("saved on Windows", "--tlsca", writeFile(t, "ca.pem", fromWindows(ca.pemText))),
		works("first", "--server", first.url(), "--tlsfirst"),
		fails("untrusted", "unknown authority.*give --tlsca", "--tlsca", writeFile(t, "other.pem", other.pemText)),
		fails("expired", "certificate has expired", "--server", serveSecured(t, certify(ca, "old", -time.Hour).serverConfig(t, "")).url()),
		fails("not offered", "the server has no TLS", "--server", serveSecured(t, "").url()),
		fails("first, unexpected", "leave out --tlsfirst", "--tls-first"),
		fails("first, forgotten", "add --tlsfirst", "--server", first.url()),
		fails("missing", "cannot read the certificate authority absent.pem: ", "--tlsca", "absent.pem"),
		fails("a key for an authority", "key.pem holds no PEM certificate", "--tlsca", writeFile(t, "key.pem", ca.pemKey)),
	)
}

func TestMutualTLS(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	ca := certify(nil, "ca", time.Hour)
	caFile, ann := writeFile(t, "ca.pem", ca.pemText), certify(ca, "ann", time.Hour)
	s := serveSecured(t, certify(ca, "server", time.Hour).serverConfig(t, fmt.Sprintf("ca_file: %q, verify_and_map: true", caFile))+
		`authorization {users: [{user: "CN=ann"}]}`)
	as := func(c *certificate) []string {
		return []string{"--tlscert", writeFile(t, "cert.pem", c.pemText), "--tlskey", writeFile(t, "key.pem", c.pemKey)}
	}
	try(t, []string{"--server", s.url(), "--tlsca", caFile},
		works("flags", as(ann)...),
		works("saved on Windows", "NATS_CERT="+writeFile(t, "cert.pem", fromWindows(ann.pemText)), "NATS_KEY="+writeFile(t, "key.pem", fromWindows(ann.pemKey))),
		fails("none", "give --tlscert and --tlskey"),
		fails("untrusted", `may not trust the client certificate \S+cert.pem`, as(certify(nil, "ann", time.Hour))...),
		fails("no such user", "wants credentials as well.*--token.*cert.pem as a user", as(certify(ca, "bob", time.Hour))...),
		fails("expired", "cert.pem expired at 2", as(certify(ca, "ann", -time.Hour))...),
		fails("no key", "needs both --tlscert and --tlskey", as(ann)[:2]...),
		fails("another's key", "does not match", append(as(ann)[:2], as(ca)[2:]...)...),
		fails("text for a file", "the secret itself", append(as(ann)[:2], "NATS_KEY="+ann.pemKey)...),
	)
}

func TestContexts(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s, home := serveSecured(t, annConfig), t.TempDir()
	folder := filepath.Join(home, "nats", "context")
	must(t, os.MkdirAll(folder, 0o700))
	elsewhere := serveSecured(t, `authorization {token: xyzzy3}`).url()
	for name, text := range map[string]string{
		"../context.txt": "plant\n",
		"plant.json":     fromWindows(fmt.Sprintf("{\n\"url\": %q, \"user\": \"ann\", \"password\": \"xyzzy\"\n}", s.url())),
		"stale.json":     fmt.Sprintf(`{"url": %q, "user": "ann", "password": "xyzzy2"}`, s.url()),
		"paths.json":     fmt.Sprintf(`{"url": %q, "creds": "$XDG_CONFIG_HOME/nats/context.txt"}`, s.url()),
		"broken.json":    "{\n\"password\": xyzzy}",
	} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	try(t, []string{"XDG_CONFIG_HOME=" + home},
		works("named", "--context", "plant"),
		works("by its path", "NATS_CONTEXT="+filepath.Join(folder, "plant.json")),
		works("selected", "--server", s.url()),
		works("under a variable", "--context", "stale", "NATS_PASSWORD=xyzzy"),
		works("under flags", "--context", "plant", "--server", elsewhere, "--socks-proxy", serveSOCKS(t, s)),
		fails("stale", `user and password \(the context "stale" is in use\)`, "--context", "stale"),
		fails("turned off", "the server wants credentials", "--server", s.url(), "--no-context"),
		fails("a variable in a path", "context.txt holds no valid user JWT", "--context", "paths"),
		fails("misspelt", `no context "plnt".*plant`, "--context", "plnt"),
		fails("broken", "broken.json is not valid JSON at line 2", "--context", "broken"),
		fails("malformed proxy", "proxy's URL is not valid", "--context", "plant", "NATS_SOCKS_PROXY=socks5://ann:xyzzy/@127.0.0.1"),
	)
	start(t, meansCommand(t, "XDG_CONFIG_HOME="+home)).awaitOutput(`\(embedded\)`) // the selected context names no server
}

func TestHelpShowsNoSecret(t *testing.T) {
	t.Parallel()
	var words []string
	for _, f := range new(connection).table() {
		if f.variable != "" {
			words = append(words, f.variable+"=xyzzy")
		}
	}
	worker := launch(t, meansCommand(t, append(words, "--help")...))
	worker.wantExit(0)
	worker.awaitOutput(`--password PASSWORD .*\$NATS_PASSWORD`)
	worker.wantNoSecret()
}

func TestEmbeddedServerAsksForCredentials(t *testing.T) {
	t.Parallel()
	try(t, nil,
		fails("beyond loopback", "only on loopback.*--listen-without-auth", "--listen", "0.0.0.0:0"),
		fails("half a login", "both a user and a password", "--password", "xyzzy"),
		fails("a certificate", "--tlscert is for connecting to a server", "--tlscert", "cert.pem"),
	)
	for _, c := range []struct {
		words        []string
		right, wrong nats.Option
	}{
		{[]string{"--user", "ann", "NATS_PASSWORD=xyzzy"}, nats.UserInfo("ann", "xyzzy"), nats.UserInfo("ann", "xyzzy2")},
		{[]string{"--token", "xyzzy"}, nats.Token("xyzzy"), nats.Token("xyzzy2")},
	} {
		worker := start(t, meansCommand(t, c.words...))
		url := worker.awaitOutput(`NATS +(\S+)`)
		for _, option := range []nats.Option{c.wrong, nil} {
			if _, err := nats.Connect(url, option, nats.Timeout(timeout)); err == nil {
				t.Errorf("%s: a client without the credentials got in", c.words)
			}
		}
		client, err := nats.Connect(url, c.right, nats.NoReconnect(), nats.Timeout(timeout))
		must(t, err)
		wantMean(t, client, "3", "3")
		client.Close()
		worker.awaitOutput("authentication error")
		worker.wantNoSecret()
	}
}

// wantMean sends one value through meansPipeline.
func wantMean(t testing.TB, client *nats.Conn, value, mean string) {
	t.Helper()
	means := subscribe(t, client, "means.a")
	must(t, client.Publish("values.a", []byte(value)))
	wantNext(t, means, "means.a", `{"value":`+value+`,"mean":`+mean+`}`)
	must(t, means.Unsubscribe())
}

func TestCredentialsRefusedAtAReconnect(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	first, second := newOperator(), newOperator()
	ann, renewed := first.issue(time.Hour), second.issue(time.Hour)
	s, creds := serveSecured(t, first.config), writeFile(t, "ann.creds", ann.creds)
	url := s.url()
	worker := start(t, meansCommand(t, "--server", url, "--creds", creds))
	wantMean(t, s.client(nats.UserJWTAndSeed(ann.jwt, ann.seed)), "10", "10")

	s = s.restart(second.config)
	worker.awaitOutput(`ERROR.*turns the connection away.*(?i:authorization violation)`)
	worker.awaitReadiness(http.StatusServiceUnavailable, "disconnected")

	must(t, os.WriteFile(creds, []byte(renewed.creds), 0o600))
	worker.awaitReadiness(http.StatusOK, "ready")
	wantMean(t, s.client(nats.UserJWTAndSeed(renewed.jwt, renewed.seed)), "20", "15")
	worker.wantNoSecret()
}
