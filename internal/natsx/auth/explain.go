package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/nats-io/nats.go"
)

// Explain adds to a failure to connect what these settings have to do with it. Other errors, and nil, pass through.
func (s *Settings) Explain(err error) error {
	if err == nil || s.URL == "" {
		return err
	}
	advice := s.advice(err)
	if advice == "" {
		return err
	}
	if note := s.Withheld(); note != "" {
		advice += "; " + note
	} else if s.Context != "" {
		advice += fmt.Sprintf(" (the context %q is in use)", s.Context)
	}
	return fmt.Errorf("%w; %s", err, advice)
}

// Withheld says that the context's login is not used, and how to use it. It returns "" if nothing was held back.
func (s *Settings) Withheld() string {
	if !s.withheld {
		return ""
	}
	return fmt.Sprintf("the login of the context %q is not sent, since --server or NATS_URL names a server that is not the context's; "+
		"to send it there, give both --context and --server as flags", s.Context)
}

func (s *Settings) advice(err error) string {
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return s.rejected()
	case untrusted:
		return "give --tlsca the authority that signed the server's certificate"
	case unverified:
		return "the server's certificate cannot be trusted"
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "the server has no TLS"
	case plain && s.TLSFirst:
		return "the server does not start with TLS, so leave out --tlsfirst"
	case errors.Is(err, nats.ErrTLS), op != nil && op.Op == "remote error":
		if s.Cert == "" {
			return "the server may want a client certificate: give --tlscert and --tlskey"
		}
		return "the server may not trust " + describe("client certificate", s.Cert)
	case op != nil && op.Op == "read" && op.Timeout() && !s.TLSFirst:
		return "the server sent no greeting; if it starts with TLS, add --tlsfirst"
	}
	return ""
}

const credentialFlags = "give --creds, --nkey, --token, or --user and --password"

func (s *Settings) rejected() string {
	var shown string
	switch {
	case strings.Contains(s.URL, "@"):
		shown = "the credentials in the URL"
	case s.User != "":
		shown = "the user and password"
	case s.Creds != "":
		shown = describe(credsFile, s.Creds)
	case s.NKey != "":
		shown = describe("NKey file", s.NKey)
	case s.UserJwt != "":
		shown = "the JWT"
	case s.Token != "":
		shown = "the token (a user with no password is sent as one)"
	case s.Cert != "":
		return "either the server wants credentials as well (" + credentialFlags + "), or it does not accept " +
			describe("client certificate", s.Cert) + " as a user"
	default:
		return "the server wants credentials: " + credentialFlags
	}
	return "the server does not accept " + shown
}
