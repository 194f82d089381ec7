package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringbus/ringbus/internal/worker/status"
)

// httpTimeout bounds each step of an exchange, so that a stalled client holds nothing for long.
const httpTimeout = 10 * time.Second

func (n *Worker) serveHTTP(context.Context) error {
	if n.opts.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", n.opts.HTTP)
	if err != nil {
		return fmt.Errorf("cannot serve HTTP: %w; give --http another HOST:PORT, or off", err)
	}
	server := &http.Server{
		Handler:      n.routes(),
		ReadTimeout:  httpTimeout,
		WriteTimeout: httpTimeout,
		IdleTimeout:  time.Minute,
		ErrorLog:     slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.log.Error("the HTTP server stopped", "error", err)
		}
	}()
	n.httpURL = "http://" + listener.Addr().String()
	n.onClose(server.Close)
	return nil
}

func (n *Worker) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		state := n.state()
		if state != ready {
			http.Error(w, state.String(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, state)
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(n.metrics(), promhttp.HandlerOpts{DisableCompression: true})) // it would be a third of the cost
	status.Mount(mux, n.snapshot)
	return mux
}
