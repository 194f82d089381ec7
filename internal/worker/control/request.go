package control

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/bus"
)

const (
	maxResponses = 4096 // the most workers that can answer at once

	// Nobody knows how many workers there are without leases, so a silence of this length ends the wait.
	quietPeriod     = 250 * time.Millisecond
	responseTimeout = 3 * time.Second // for the first answer, and for one that is known to be due
)

// requestMany sends a request, and hands each response to take, which returns how long to wait for the next.
// It returns when a wait has run out, or at once if nobody listens.
func requestMany(ctx context.Context, conn *bus.Conn, request *nats.Msg, first time.Duration, take func(*nats.Msg) time.Duration) error {
	js, err := conn.JetStream()
	if err != nil {
		return err
	}
	request.Reply = js.Conn().NewInbox()
	responses := make(chan *nats.Msg, maxResponses)
	sub, err := conn.Subscribe(ctx, request.Reply, responses)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	ctx, release := conn.Guard(ctx, func(subject string) bool { return subject == request.Subject })
	defer release()
	if err := conn.Publish(ctx, request); err != nil {
		return err
	}
	for wait := first; wait > 0; {
		select {
		case m := <-responses:
			if len(m.Data) == 0 && m.Header.Get("Status") == "503" { // the server's "no responders"
				return nil
			}
			wait = take(m)
		case <-time.After(wait):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Discover returns the names of the pipelines whose workers answer, sorted.
func Discover(ctx context.Context, conn *bus.Conn) ([]string, error) {
	subject, err := micro.ControlSubject(micro.PingVerb, serviceName, "")
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	err = requestMany(ctx, conn, &nats.Msg{Subject: subject}, responseTimeout, func(m *nats.Msg) time.Duration {
		var ping micro.Ping
		if json.Unmarshal(m.Data, &ping) == nil && ping.Metadata["pipeline"] != "" {
			found[ping.Metadata["pipeline"]] = true
		}
		return quietPeriod
	})
	return slices.Sorted(maps.Keys(found)), err
}
