package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

func (s *Settings) tlsOption() (nats.Option, error) {
	if (s.Cert == "") != (s.Key == "") {
		return nil, errors.New("a client certificate needs both --tlscert and --tlskey")
	}
	var certificate nats.TLSCertHandler
	var authorities nats.RootCAsHandler
	if s.Cert != "" {
		certificate = s.certificate
	}
	if s.CA != "" {
		authorities = s.authorities
	}
	if certificate == nil && authorities == nil {
		return nil, nil
	}
	option := nats.ClientTLSConfig(certificate, authorities)
	return option, option(&nats.Options{}) // which reads the files
}

func (s *Settings) certificate() (tls.Certificate, error) {
	const what = "client certificate"
	chain, chainErr := read(what, s.Cert)
	key, keyErr := read("client key", s.Key)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return pair, fmt.Errorf("cannot use %s with %s: %w", describe(what, s.Cert), describe("key", s.Key), err)
	}
	// Check the expiry here: under TLS 1.3 the server's reason for a refusal often does not arrive.
	if pair.Leaf != nil && time.Since(pair.Leaf.NotAfter) > 0 {
		return pair, fmt.Errorf("%s expired at %s", describe(what, s.Cert), pair.Leaf.NotAfter.UTC().Format(time.RFC3339))
	}
	return pair, nil
}

func (s *Settings) authorities() (*x509.CertPool, error) {
	const what = "certificate authority"
	text, err := read(what, s.CA)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", describe(what, s.CA))
	}
	return pool, nil
}
