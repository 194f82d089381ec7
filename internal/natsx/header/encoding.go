package header

import (
	"strings"

	"github.com/nats-io/nats.go"
)

// ContentEncoding names the compression of a payload, as in HTTP.
const ContentEncoding = "Content-Encoding"

// ReadEncoding returns a payload's compressions in lower case, with ", " between several, or "" if it has none.
func ReadEncoding(h nats.Header) (encoding string) {
	for _, value := range Values(h, ContentEncoding) {
		for name := range strings.SplitSeq(value, ",") {
			switch name = strings.ToLower(strings.TrimSpace(name)); name {
			case "", "identity", "none", "binary", "utf-8", "utf8": // AMQP and IoT clients put a character set here
				continue
			case "x-gzip":
				name = "gzip"
			}
			if encoding != "" {
				return encoding + ", " + name // two are enough to refuse it
			}
			encoding = name
		}
	}
	return encoding
}
