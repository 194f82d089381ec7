package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

const credsFile = "credentials file"

// identity returns the option for the first way to authenticate that is set, or nil.
func (s *Settings) identity() (nats.Option, error) {
	switch {
	case s.User != "":
		return nats.UserInfo(s.User, s.Password), nil
	case s.Creds != "":
		return credentials(s.Creds)
	case s.NKey != "":
		return nkey(s.NKey)
	case s.UserJwt != "":
		return jwtAndSeed(s.UserJwt, s.UserSeed)
	case s.Password != "" && s.Token == "":
		return nil, errors.New("a password needs a user: add --user")
	case s.UserSeed != "":
		return nil, errors.New("a seed needs a JWT: add --jwt, or use --nkey with the seed's file")
	}
	return nil, nil
}

func credentials(location string) (nats.Option, error) {
	user := func() (string, error) {
		text, err := read(credsFile, location)
		if err != nil {
			return "", err
		}
		token, _ := nkeys.ParseDecoratedJWT(text) // with no JWT it returns the whole text, which is refused next
		return token, checkJWT(describe(credsFile, location), token)
	}
	if _, err := user(); err != nil {
		return nil, err
	}
	sign := func(nonce []byte) ([]byte, error) {
		pair, err := keyAt(credsFile, location)
		if err != nil {
			return nil, err
		}
		defer pair.Wipe()
		return pair.Sign(nonce)
	}
	_, err := keyAt(credsFile, location)
	return nats.UserJWT(user, sign), err
}

func nkey(location string) (nats.Option, error) {
	pair, err := keyAt("NKey file", location)
	if err != nil {
		return nil, err
	}
	public, err := pair.PublicKey()
	return nats.Nkey(public, pair.Sign), err
}

func jwtAndSeed(token, seed string) (nats.Option, error) {
	if err := checkJWT("--jwt, which takes the JWT itself or file://PATH,", token); err != nil {
		return nil, err
	}
	sign := func([]byte) ([]byte, error) { return nil, nil } // a bearer token signs nothing
	if seed != "" {
		pair, err := keyIn("--seed, which takes the seed itself or file://PATH,", []byte(seed))
		if err != nil {
			return nil, err
		}
		sign = pair.Sign
	}
	return nats.UserJWT(func() (string, error) { return token, nil }, sign), nil
}

// checkJWT explains a malformed or expired JWT, which the server would only call an authorization violation.
func checkJWT(source, token string) error {
	claims, err := jwt.DecodeUserClaims(token)
	if err != nil {
		return fmt.Errorf("%s holds no valid user JWT", source)
	}
	if expiry := time.Unix(claims.Expires, 0); claims.Expires != 0 && time.Since(expiry) > 0 {
		return fmt.Errorf("%s holds a JWT that expired at %s", source, expiry.UTC().Format(time.RFC3339))
	}
	return nil
}

func keyAt(what, location string) (nkeys.KeyPair, error) {
	text, err := read(what, location)
	if err != nil {
		return nil, err
	}
	return keyIn(describe(what, location), text)
}

// userSeed finds a user's NKey seed. Unlike the parser in nkeys, it allows spaces around one.
var userSeed = regexp.MustCompile(`\bSU[A-Z2-7]{56}\b`)

func keyIn(source string, text []byte) (nkeys.KeyPair, error) {
	pair, err := nkeys.FromSeed(userSeed.Find(text))
	if err != nil {
		return nil, fmt.Errorf("%s holds no valid user seed: 58 characters that start with SU", source)
	}
	return pair, nil
}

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
