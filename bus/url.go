package bus

import (
	"errors"
	"iter"
	"net/url"
	"strings"
)

// errBadURL quotes nothing: in a URL that does not parse, any part may be a secret.
var errBadURL = errors.New("the NATS server URL is not valid: write nats://HOST:PORT or nats://USER:PASSWORD@HOST:PORT, " +
	"and percent-encode any of , / ? # % or a space in a password or token")

func entries(urls string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for entry := range strings.SplitSeq(urls, ",") {
			if entry = strings.TrimSpace(entry); entry != "" && !yield(entry) {
				return
			}
		}
	}
}

// hostsOf returns a list of server URLs without their credentials. It refuses one whose
// credentials the client would take for a host or a path, and so repeat in its errors.
func hostsOf(urls string) (string, error) {
	var hosts []string
	for entry := range entries(urls) {
		if !strings.Contains(entry, "://") {
			if len(hosts) > 0 && strings.Contains(entry, "@") {
				return "", errBadURL // as likely the rest of a secret that holds a comma
			}
			entry = "nats://" + entry
		}
		u, err := url.Parse(entry)
		if err != nil || u.Host == "" || strings.Contains(u.Host, "=") || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", errBadURL
		}
		hosts = append(hosts, u.Host)
	}
	if hosts == nil {
		return "", errBadURL
	}
	return strings.Join(hosts, ", "), nil
}
