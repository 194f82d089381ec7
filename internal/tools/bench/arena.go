package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/worker"
)

// arena is one server, on which workers take turns.
type arena struct {
	opts   Options
	dir    string
	server *process
}

func newArena(ctx context.Context, opts Options) (a *arena, err error) {
	a = &arena{opts: opts}
	if a.dir, err = os.MkdirTemp("", "ringbus-bench"); err != nil {
		return nil, err
	}
	if a.server, err = start(ctx, opts.Program, part{Role: roleServer, Dir: filepath.Join(a.dir, "server")}, func(error) {}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(a.dir))
	}
	return a, nil
}

func (a *arena) close() {
	a.server.kill()
	if err := os.RemoveAll(a.dir); err != nil {
		a.opts.Log.Warn("cannot remove the benchmark's files", "error", err)
	}
}

// turn is one run of a trial. What it starts ends with it.
type turn struct {
	*arena
	backend  worker.Backend
	abort    context.CancelCauseFunc
	cleanups []func()
}

// give runs a trial once, and leaves the server as it found it.
func (a *arena) give(ctx context.Context, to *trial, backend worker.Backend) (sample, error) {
	running, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	t := &turn{arena: a, backend: backend, abort: abort}
	runtime.GC() // the last turn's garbage is not this one's cost
	s, err := to.run(running, t)
	for _, cleanup := range t.cleanups {
		cleanup()
	}
	if err = errors.Join(err, a.deleteStreams(ctx)); err != nil {
		return s, fmt.Errorf("%s: %w", to.name, err)
	}
	return s, nil
}

// deleteStreams also deletes leases and snapshots, whose buckets are streams.
func (a *arena) deleteStreams(ctx context.Context) error {
	nc, err := nats.Connect(a.server.url)
	if err != nil {
		return errors.Join(err, a.server.ended())
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	names := js.StreamNames(ctx)
	for name := range names.Name() {
		err = errors.Join(err, js.DeleteStream(ctx, name))
	}
	return errors.Join(err, names.Err())
}

func (t *turn) scaled(length time.Duration) time.Duration {
	return time.Duration(float64(length) * t.opts.Size)
}

// start returns once a worker is ready. If it then ends unasked, so does the turn.
func (t *turn) start(ctx context.Context, worker part) (*process, error) {
	worker.URL, worker.Dir, worker.Backend = t.server.url, t.dir, t.backend
	p, err := start(ctx, t.opts.Program, worker, t.abort)
	if err == nil {
		t.cleanups = append(t.cleanups, p.kill)
	}
	return p, err
}

// begin starts a worker, and a driver that listens for its results.
func (t *turn) begin(ctx context.Context, newLoad loader, worker part) (*process, *driver, error) {
	l, err := newLoad(t.dir)
	if err != nil {
		return nil, nil, err
	}
	worker.Batches = l.records > 1
	p, err := t.start(ctx, worker)
	if err != nil {
		return nil, nil, err
	}
	d := &driver{load: l, stamps: worker.stamps}
	t.cleanups = append(t.cleanups, d.close)
	return p, d, d.connect(ctx, t.server.url)
}
