package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/internal/worker/status"
)

// httpTimeout bounds each step of an exchange, so that a stalled client holds nothing for long.
const httpTimeout = 10 * time.Second

func (w *Worker) serveHTTP(context.Context) error {
	if w.opts.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", w.opts.HTTP)
	if err != nil {
		return fmt.Errorf("cannot serve HTTP: %w; give --http another HOST:PORT, or off", err)
	}
	server := &http.Server{
		Handler:      w.routes(),
		ReadTimeout:  httpTimeout,
		WriteTimeout: httpTimeout,
		IdleTimeout:  time.Minute,
		ErrorLog:     slog.NewLogLogger(w.log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			w.log.Error("the HTTP server stopped", "error", err)
		}
	}()
	w.httpURL = "http://" + listener.Addr().String()
	w.onClose(server.Close)
	return nil
}

func (w *Worker) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(out, "ok")
	})
	mux.HandleFunc("GET /ready", func(out http.ResponseWriter, _ *http.Request) {
		state := w.state()
		if state != stateReady {
			if state == stateUnmapped {
				state += "\n" + w.mappings.String()
			}
			state = strings.Join(append([]string{state}, w.waits.Causes()...), "\n")
			http.Error(out, state, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(out, state)
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(w.metrics(), promhttp.HandlerOpts{DisableCompression: true})) // compression is a third of a scrape's cost
	status.Mount(mux, w.statusPage)
	return mux
}

const (
	stateReady    = "ready"    // the one state in which /ready succeeds
	stateUnmapped = "unmapped" // a server lacks the mapping for {partition}
)

// state returns the word that /ready, the status page and worker ctl show for the worker.
func (w *Worker) state() string {
	switch {
	case w.stopping(), lifecycle.Reached(w.life.Ready()) && !w.inTable():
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
	case len(w.waits.Causes()) > 0:
		return "waiting"
	case w.mappings.String() != "":
		return stateUnmapped
	}
	return stateReady
}
