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
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// testbed is the NATS server and the folder that all trials use, one at a time.
type testbed struct {
	opts   Options
	dir    string
	server *process
}

func newTestbed(ctx context.Context, opts Options) (bed *testbed, err error) {
	bed = &testbed{opts: opts}
	if bed.dir, err = os.MkdirTemp("", "ringbus-bench"); err != nil {
		return nil, err
	}
	if bed.server, err = startProcess(ctx, opts.Program, processSpec{Role: roleServer, Dir: filepath.Join(bed.dir, "server")}, func(error) {}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(bed.dir))
	}
	return bed, nil
}

func (bed *testbed) close() {
	bed.server.kill()
	if err := os.RemoveAll(bed.dir); err != nil {
		bed.opts.Log.Warn("cannot remove the benchmark's files", "error", err)
	}
}

// turn is one run of a trial. What it starts ends with it.
type turn struct {
	*testbed
	backend  worker.Backend
	abort    context.CancelCauseFunc
	cleanups []func()
}

// runTurn runs a trial once, and leaves the server as it found it.
func (bed *testbed) runTurn(ctx context.Context, tr *trial, backend worker.Backend) (sample, error) {
	running, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	t := &turn{testbed: bed, backend: backend, abort: abort}
	runtime.GC() // the last turn's garbage is not this one's cost
	s, err := tr.run(running, t)
	for _, cleanup := range t.cleanups {
		cleanup()
	}
	if err = errors.Join(err, bed.deleteStreams(ctx)); err != nil {
		return s, fmt.Errorf("%s: %w", tr.name, err)
	}
	return s, nil
}

// deleteStreams also deletes leases and snapshots, whose buckets are streams.
func (bed *testbed) deleteStreams(ctx context.Context) error {
	nc, err := nats.Connect(bed.server.url)
	if err != nil && lifecycle.Reached(bed.server.life.Done()) {
		return errors.Join(err, bed.server.life.Wait())
	} else if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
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

// start returns once a worker is ready. If that process then exits by itself, the turn is aborted.
func (t *turn) start(ctx context.Context, spec processSpec) (*process, error) {
	spec.URL, spec.Dir, spec.Backend = t.server.url, t.dir, t.backend
	p, err := startProcess(ctx, t.opts.Program, spec, t.abort)
	if err == nil {
		t.cleanups = append(t.cleanups, p.kill)
	}
	return p, err
}

// begin starts a worker, and a driver that listens for its results.
func (t *turn) begin(ctx context.Context, newLoad loader, spec processSpec) (*process, *driver, error) {
	l, err := newLoad(t.dir)
	if err != nil {
		return nil, nil, err
	}
	spec.Batches = l.records > 1
	p, err := t.start(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	d := &driver{load: l, stamps: spec.stamps}
	t.cleanups = append(t.cleanups, d.close)
	return p, d, d.connect(ctx, t.server.url)
}
