package worker

import (
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// stateReady is the one state in which /ready succeeds.
const stateReady = "ready"

// state returns the word that /ready, the status page and worker ctl show for the worker.
func (w *Worker) state() string {
	switch {
	case w.stopping():
		return "stopping"
	case !lifecycle.Reached(w.life.Ready()):
		return "starting"
	}
	switch health, store := w.conn.Health(), w.store.opened.Load(); {
	case errors.Is(health, nats.ErrDisconnected):
		return "disconnected"
	case health != nil:
		return "refused"
	case !w.leases.Confirmed():
		return "unconfirmed"
	case store != nil && store.Full():
		return "full"
	case slices.ContainsFunc(w.leases.Held(), func(l *lease.Lease) bool { return w.stageNamed(l.Stage).stopped() }):
		return "stopped"
	case !w.subscribed():
		return "starting"
	}
	return stateReady
}
