package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// secured is a real server, configured by a file as its operator would.
type secured struct {
	*server.Server
	t testing.TB
}

func serveSecured(t testing.TB, config string) secured {
	t.Helper()
	return serveWith(t, serverOptions(t, config))
}

func serveWith(t testing.TB, opts *server.Options) secured {
	t.Helper()
	s, err := server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	return secured{s, t}
}

func serverOptions(t testing.TB, config string) *server.Options {
	t.Helper()
	opts, err := server.ProcessConfigFile(writeFile(t, "server.conf", config))
	must(t, err)
	opts.ConfigFile = "" // a reload refuses another
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	opts.AuthTimeout, opts.TLSTimeout = timeout.Seconds(), timeout.Seconds()
	return opts
}

func (s secured) url() string { return "nats://" + s.Addr().String() }

// restart starts another server on the same port.
func (s secured) restart(config string) secured {
	s.t.Helper()
	opts := serverOptions(s.t, config)
	opts.Port = s.Addr().(*net.TCPAddr).Port
	s.Shutdown()
	s.WaitForShutdown()
	return serveWith(s.t, opts)
}

func (s secured) reload(config string) {
	s.t.Helper()
	must(s.t, s.ReloadOptions(serverOptions(s.t, config)))
}

func (s secured) client(opts ...nats.Option) *nats.Conn {
	s.t.Helper()
	conn, err := nats.Connect(s.url(), append(opts, nats.NoReconnect(), nats.Timeout(timeout))...)
	must(s.t, err)
	s.t.Cleanup(conn.Close)
	return conn
}

func mustGet[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// certificate is a certificate for 127.0.0.1 that may also sign others.
type certificate struct {
	*x509.Certificate
	key             *ecdsa.PrivateKey
	pemText, pemKey string
}

// certify makes a certificate that lasts so long from now. With no signer, it signs itself.
func certify(signer *certificate, name string, lasts time.Duration) *certificate {
	c := &certificate{key: mustGet(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(lasts),
		IsCA: signer == nil, BasicConstraintsValid: true,
	}}
	if signer == nil {
		signer = c
	}
	der := mustGet(x509.CreateCertificate(rand.Reader, c.Certificate, signer.Certificate, &c.key.PublicKey, signer.key))
	c.Certificate = mustGet(x509.ParseCertificate(der))
	c.pemText = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	c.pemKey = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: mustGet(x509.MarshalPKCS8PrivateKey(c.key))}))
	return c
}

func (c *certificate) serverConfig(t testing.TB, more string) string {
	return fmt.Sprintf("tls {cert_file: %q, key_file: %q, %s}\n", writeFile(t, "cert.pem", c.pemText), writeFile(t, "key.pem", c.pemKey), more)
}

// operator issues users of one account.
type operator struct {
	account nkeys.KeyPair
	config  string // of a server that trusts it
}

func newOperator() operator {
	root, account := mustGet(nkeys.CreateOperator()), mustGet(nkeys.CreateAccount())
	name := mustGet(account.PublicKey())
	return operator{account, fmt.Sprintf("operator: %q\nresolver: MEMORY\nresolver_preload: {%s: %q}\n",
		mustGet(jwt.NewOperatorClaims(mustGet(root.PublicKey())).Encode(root)), name, mustGet(jwt.NewAccountClaims(name).Encode(root)))}
}

type user struct{ public, seed, jwt, creds string }

func (o operator) issue(lasts time.Duration) user {
	pair := mustGet(nkeys.CreateUser())
	claims := jwt.NewUserClaims(mustGet(pair.PublicKey()))
	claims.Expires = time.Now().Add(lasts).Unix()
	token, seed := mustGet(claims.Encode(o.account)), mustGet(pair.Seed())
	return user{claims.Subject, string(seed), token, string(mustGet(jwt.FormatUserConfig(token, seed)))}
}

// serveSOCKS is a SOCKS5 proxy that leads every client to one server. It returns its URL.
func serveSOCKS(t testing.TB, to secured) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relaySOCKS(client, to.Addr().String())
		}
	}()
	return "socks5://127.0.0.1:" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// relaySOCKS leaves failures for the client to report.
func relaySOCKS(client net.Conn, address string) {
	defer client.Close()
	const offerBytes, requestBytes = 3, 10 // with no password, and for an IPv4 address
	_, _ = io.CopyN(io.Discard, client, offerBytes)
	_, _ = client.Write([]byte{5, 0})
	_, _ = io.CopyN(io.Discard, client, requestBytes)
	_, _ = client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	upstream, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() { _, _ = io.Copy(upstream, client); upstream.Close() }()
	_, _ = io.Copy(client, upstream)
}
