package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/worker/reload"
)

// DefaultReloadTimeout allows for a compiler.
const DefaultReloadTimeout = 5 * time.Minute

// livenessPeriod is how often a client that waits for a reload makes sure that the worker is still there.
const livenessPeriod = time.Second

// Reload asks one worker to begin a reload, in which all take part, and returns the outcome. A refusal is an outcome, and no error.
func (m *Membership) Reload(ctx context.Context, timeout Seconds) (*reload.Outcome, error) {
	if len(m.Workers) == 0 {
		return nil, m.ErrNoWorkers()
	}
	names := m.Names()
	request := Request{Timeout: timeout, Worker: names[max(slices.IndexFunc(names, func(name string) bool { return m.Workers[name].State == "ready" }), 0)]}
	if m.Workers[request.Worker].Version == "" {
		return nil, fmt.Errorf("%s is of a release that cannot reload; stop the workers, and start new ones", request.Worker)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go m.watchWorker(ctx, request.Worker, cancel)
	var answer *Response
	due := time.Now().Add(request.limit() + responseTimeout)
	err := m.request(ctx, Reload, request, time.Until(due), func(r Response) time.Duration {
		if r.Worker == request.Worker {
			answer = &r
			return 0
		}
		return time.Until(due)
	})
	switch {
	case answer != nil && answer.Reload != nil:
		return answer.Reload, nil
	case answer != nil:
		err = fmt.Errorf("%s: %s", answer.Worker, answer.Error)
	case err == nil:
		err = errors.New(request.Worker + " did not answer")
	}
	return nil, fmt.Errorf("%w; worker ctl status shows which version runs", err)
}

// watchWorker calls gone if a worker stops answering before ctx ends.
func (m *Membership) watchWorker(ctx context.Context, worker string, gone func(error)) {
	for missed := 0; missed < 2; {
		select {
		case <-time.After(livenessPeriod):
		case <-ctx.Done():
			return
		}
		again, err := findUntil(ctx, m.conn, m.pipeline, func(again *Membership) bool { return !again.lacks(worker) })
		if missed++; err == nil && !again.lacks(worker) {
			missed = 0
		}
	}
	gone(errors.New(worker + " has stopped answering"))
}

// LastReload returns the latest outcome that any worker knows of, or nil.
func (m *Membership) LastReload() (last *reload.Outcome) {
	for _, status := range m.Workers {
		if o := status.Reload; o != nil && (last == nil || o.Round > last.Round) {
			last = o
		}
	}
	return last
}
