package worker

import (
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/worker/lease"
)

// state is what /ready reports.
type state int32

const (
	starting state = iota
	ready
	disconnected
	refused
	unconfirmed
	full
	stopped
	stopping
)

func (s state) String() string {
	return [...]string{
		starting: "starting", ready: "ready", disconnected: "disconnected",
		refused: "refused", unconfirmed: "unconfirmed", full: "full", stopped: "stopped", stopping: "stopping",
	}[s]
}

func (n *Worker) state() state {
	if phase := state(n.phase.Load()); phase != ready {
		return phase
	}
	switch health := n.conn.Health(); {
	case errors.Is(health, nats.ErrDisconnected):
		return disconnected
	case health != nil:
		return refused
	case !n.leases.Confirmed():
		return unconfirmed
	case n.full():
		return full
	case slices.ContainsFunc(n.leases.Held(), func(l *lease.Lease) bool { return n.shareOf(l.Stage).stopped() }):
		return stopped
	case !n.subscribed():
		return starting
	}
	return ready
}
