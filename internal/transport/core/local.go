package core

import (
	"bytes"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// localInboxes holds the *links of each partition that runs in this process, by its localAddress.
//
// A caller waits for each hop of a request, and for each heartbeat that a causal merge asks for on the way. So between stages
// that pass requests on, messages skip the server if both ends share a connection. Results still reach the server
// before their effects, since both go out on that connection.
var localInboxes sync.Map

type localAddress struct {
	conn    *bus.Conn
	subject string
}

// listenLocally must come before the endpoint is opened. No peer knows its incarnation until then,
// so all that one peer addresses to that incarnation takes one way, and keeps its order.
func (l *links) listenLocally() (stop func()) {
	at := localAddress{l.Bus, l.own}
	localInboxes.Store(at, l)
	return func() { localInboxes.CompareAndDelete(at, l) }
}

// sendLocally puts a message in its receiver's inbox, and reports whether that receiver is in this process.
func (l *links) sendLocally(subject string, payload []byte) bool {
	found, _ := localInboxes.Load(localAddress{l.Bus, subject})
	to, ok := found.(*links)
	if !ok || to.Incarnation != causal.Recipient(payload) {
		return false
	}
	select {
	case to.inbox <- &nats.Msg{Subject: subject, Data: bytes.Clone(payload)}:
	default: // as a subscription would drop it; the receiver counts the gap
	}
	return true
}
