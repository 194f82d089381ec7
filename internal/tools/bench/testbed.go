package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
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
	if bed.server, err = startProcess(ctx, opts.Program, processSpec{Role: roleServer, Dir: bed.path("server")}, func(error) {}); err != nil {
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

func (bed *testbed) path(name string) string { return filepath.Join(bed.dir, name) }

// start starts a worker or a peer, as [startProcess] does.
func (bed *testbed) start(ctx context.Context, spec processSpec, died func(error)) (*process, error) {
	program := bed.opts.Program
	if spec.Peer.Model != "" {
		program = []string{bed.opts.Python, bed.path(peerFile)}
	}
	spec.URL, spec.Dir = bed.server.ready.URL, bed.dir
	return startProcess(ctx, program, spec, died)
}

// runTurn runs a trial once, and leaves the server as it found it.
func (bed *testbed) runTurn(ctx context.Context, tr *trial, backend worker.Backend) (s sample, err error) {
	if tr.prepare != nil {
		if err := tr.prepare(ctx, bed); err != nil {
			return s, err
		}
	}
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	runtime.GC() // the last turn's garbage is not this one's cost
	t := &turn{testbed: bed, driver: &driver{load: tr.newLoad(), stamps: tr.spec.stamps, failIf: onError(cancel)}, spec: tr.spec}
	t.spec.Backend, t.spec.Batches = backend, t.records > 1
	if t.table != nil {
		t.failIf(os.WriteFile(bed.path(tableFile), t.table, 0o600))
	}
	if !tr.startsWorker {
		t.startWorker(running)
	}
	t.failIf(t.connect(running, bed.server.ready.URL))
	if running.Err() == nil {
		s = tr.run(running, t)
	}
	for _, p := range t.workers {
		p.kill()
	}
	t.disconnect()
	if err = errors.Join(context.Cause(running), bed.deleteStreams(ctx)); err != nil {
		return s, fmt.Errorf("%s: %w", tr.name, err)
	}
	return s, nil
}

// deleteStreams also deletes leases and snapshots, whose buckets are streams.
func (bed *testbed) deleteStreams(ctx context.Context, except ...string) error {
	nc, err := nats.Connect(bed.server.ready.URL)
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
		if !slices.Contains(except, name) {
			err = errors.Join(err, js.DeleteStream(ctx, name))
		}
	}
	return errors.Join(err, names.Err())
}

// turn is one run of a trial. Its first failure cancels its context, with that error as the cause.
// Every later step then returns at once, so a trial does not check each.
type turn struct {
	*testbed
	*driver
	spec    processSpec
	workers []*process // in the order of their starts
}

func (t *turn) scaled(length time.Duration) time.Duration {
	return time.Duration(float64(length) * t.opts.Size)
}

// startWorker returns once one more worker is ready. If that process then exits by itself, the turn fails.
func (t *turn) startWorker(ctx context.Context) {
	p, err := t.start(ctx, t.spec, t.failIf)
	if t.failIf(err); err == nil {
		t.workers = append(t.workers, p)
	}
}

// worker returns the one that started last.
func (t *turn) worker() *process { return t.workers[len(t.workers)-1] }

// stopAndVerify stops the worker, and checks that it has given every result that is due, and no other.
func (t *turn) stopAndVerify(ctx context.Context) {
	counts, err := t.worker().stop(ctx)
	t.failIf(err)
	if counts.Dead+counts.Dropped > 0 {
		t.failIf(fmt.Errorf("%d records became dead letters and %d were dropped", counts.Dead, counts.Dropped))
	}
	t.failIf(t.verifyAll(ctx, t.resultsOf(t.sent)))
}
