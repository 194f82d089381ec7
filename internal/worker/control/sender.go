package control

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go/micro"
)

const (
	// headerSender is who a client says it is. It is no field of [Request], since earlier releases refuse unknown fields.
	headerSender = "Ring-Sender"

	// A server sets headerRequestInfo on a request from another account, and starts its reply subject with importedReply.
	// Any client can set that header too, but a server refuses such a reply subject from a client.
	headerRequestInfo = "Nats-Request-Info"
	importedReply     = "_R_."

	maxSenderRunes = 128 // of each text from a sender that is logged
)

// localSender returns USER@HOST for this process.
func localSender() string {
	name := strconv.Itoa(os.Getuid()) // a container's user may have no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // the user alone is still of use
	return name + "@" + host
}

// requestInfo is the part of headerRequestInfo that is logged. The rest includes the user's JWT.
// A server gives more than the account only if the import has share: true.
type requestInfo struct {
	Account string `json:"acc"`
	User    string `json:"user"`
	Host    string `json:"host"`
}

// logOrder records an order, with what NATS and the sender itself say of who sent it.
func logOrder(log *slog.Logger, verb Verb, r Request, from micro.Request) {
	var info requestInfo
	if values := from.Headers().Values(headerRequestInfo); len(values) > 0 && strings.HasPrefix(from.Reply(), importedReply) {
		_ = json.Unmarshal([]byte(values[len(values)-1]), &info) // the server's comes last; what cannot be read stays empty
	}
	attrs := []slog.Attr{slog.String("order", string(verb))}
	add := func(name, text string) {
		if text != "" {
			attrs = append(attrs, slog.String(name, printable(text)))
		}
	}
	add("stage", r.Stage)
	if verb == Reset {
		add("reset_level", r.Level)
	}
	add("reply", from.Reply())
	add("nats_account", info.Account)
	add("nats_user", info.User)
	add("nats_host", info.Host)
	add("sender_claims", from.Headers().Get(headerSender))
	log.LogAttrs(context.Background(), slog.LevelInfo, "received an order", attrs...)
}

// printable cuts a sender's text to size, and replaces what could end a line or steer a terminal, whatever the log's handler.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf("%.*s", maxSenderRunes, text))
}
