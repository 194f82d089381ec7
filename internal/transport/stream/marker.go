package stream

import "github.com/nats-io/nats.go"

// HeaderOperation is how a bucket's clients mark a delete.
const HeaderOperation = "KV-Operation"

// IsDeleteMarker reports whether a message is no value, but marks its subject as deleted, purged or expired.
func IsDeleteMarker(m *nats.Msg) bool {
	if len(m.Data) > 0 {
		return false
	}
	operation := m.Header.Get(HeaderOperation)
	return operation == "DEL" || operation == "PURGE" || m.Header.Get("Nats-Marker-Reason") != ""
}
