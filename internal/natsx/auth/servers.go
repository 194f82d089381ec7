package auth

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
)

// endpoint is a server's URL without what may be spelt in several ways.
type endpoint struct {
	host, port, path string
	tls              bool
}

// within reports whether each server in a list of URLs is also in own, and asks for TLS if own does.
func within(urls, own string) bool {
	given, ok := endpointsOf(urls)
	known, _ := endpointsOf(own)
	return ok && !slices.ContainsFunc(given, func(e endpoint) bool {
		plain := e
		plain.tls = false
		return !slices.Contains(known, e) && !slices.Contains(known, plain)
	})
}

// endpointsOf reads a list of URLs as nats.go does.
func endpointsOf(urls string) (endpoints []endpoint, ok bool) {
	for entry := range strings.SplitSeq(urls, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		if !strings.Contains(entry, "://") {
			entry = "nats://" + entry
		}
		u, err := url.Parse(entry)
		if err != nil {
			return nil, false
		}
		host := strings.ToLower(u.Hostname())
		if host == "localhost" {
			host = "127.0.0.1"
		}
		port := cmp.Or(u.Port(), map[string]string{"ws": "80", "wss": "443"}[u.Scheme], "4222")
		endpoints = append(endpoints, endpoint{host, port, strings.Trim(u.Path, "/"), u.Scheme == "tls" || u.Scheme == "wss"})
	}
	return endpoints, len(endpoints) > 0 // with none, nats.go connects to its default
}
