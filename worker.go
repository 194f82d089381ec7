package ringbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/worker"
)

// ErrStopped is what [Worker.Flush] wraps once the worker has stopped.
var ErrStopped = errors.New("the worker has stopped")

// started counts this process's workers. A program that was restarted repeats a count, and one that goes back to a version on purpose does not.
var started atomic.Uint64

// Backend names where kernels execute.
type Backend string

// The backends.
const (
	Auto   Backend = "auto"   // each stage's own, or else the fastest that can run it
	CUDA   Backend = "cuda"   // resident on a GPU; needs the program worker-cuda
	Native Backend = "native" // as C++ on CPU threads; needs a compiler
	Go     Backend = "go"     // in this process; runs only stock and registered kernels
)

// Options says where a pipeline runs. The zero value runs all of it on a
// server that is embedded on a free loopback port.
type Options struct {
	// At most one of these says how to reach NATS.
	Conn   *nats.Conn // stays yours, and open; set its error handler first, and drain it only after the worker is closed
	URL    string     // of a server, or of several with commas
	Listen string     // the loopback address of an embedded server; the default is 127.0.0.1:0

	Data string // gives the embedded server JetStream, stored in this folder; a durable pipeline needs that
	// NoSync lets that JetStream acknowledge writes before they are on disk: faster, but a power failure loses some.
	NoSync bool

	NATS []nats.Option // credentials and TLS for URL

	// At most one of these says where JetStream answers, if not in the connection's own domain and account.
	JetStreamDomain string // as from a leaf node; like --js-domain
	JetStreamPrefix string // under which its API is imported; like --js-api-prefix

	Backend       Backend  // the default is Auto
	Stages        []string // run only these; the default is all
	MaxPartitions int      // own at most this many of each stage; the default is no limit

	// Replace takes the partitions over from workers of another version, with their state, like --replace.
	// Those then stop as after Close. If that is refused, they go on, and Start fails with the cause.
	Replace bool

	Watchdog     time.Duration // how long a handler may take before its executor counts as hung; the default is 10 s
	AcceptReplay []string      // IDs that errors have printed, as for --accept-replay
	AcceptLoss   []string      // likewise, as for --accept-loss

	HTTP       string        // the address of the status page, /healthz, /ready and /metrics; the default is none
	DrainLimit time.Duration // bounds [Worker.Close]; the default is 25 s
	Log        *slog.Logger  // the default discards

	// ShowPayloads lets the log and the status page, which has no login, have dead letters' payloads and the values in them.
	// Without it they have only codes, subjects and field names. Dead letters on NATS are whole either way.
	ShowPayloads bool
}

// internal checks the options, and converts them for package worker.
func (o Options) internal() (worker.Options, error) {
	opts := worker.Options{
		Conn: o.Conn, Server: o.URL, Listen: cmp.Or(o.Listen, "127.0.0.1:0"),
		Bus:    bus.Options{NATS: o.NATS, JetStreamDomain: o.JetStreamDomain, JetStreamPrefix: o.JetStreamPrefix},
		Stages: o.Stages, MaxPartitions: o.MaxPartitions, HTTP: o.HTTP, DrainLimit: o.DrainLimit, Log: o.Log,
		Embedded: bus.ServerOptions{Data: o.Data, NoSync: o.NoSync}, Watchdog: o.Watchdog, ShowPayloads: o.ShowPayloads,
		Replace: o.Replace,
	}
	if err := cmp.Or(accept(&opts.AcceptReplay, "AcceptReplay", o.AcceptReplay), accept(&opts.AcceptLoss, "AcceptLoss", o.AcceptLoss)); err != nil {
		return opts, err
	}
	switch err := opts.Backend.Set(string(cmp.Or(o.Backend, Auto))); {
	case err != nil:
		return opts, fmt.Errorf("there is no backend %q; %w", o.Backend, err)
	case o.Conn != nil && o.URL != "", o.Listen != "" && (o.Conn != nil || o.URL != ""):
		return opts, errors.New("the options name more than one server; set only one of Conn, URL and Listen")
	case len(o.NATS) > 0 && o.URL == "":
		return opts, errors.New("the NATS options have no effect without URL; set it, or leave them out")
	case o.JetStreamDomain != "" && o.JetStreamPrefix != "":
		return opts, errors.New("set only one of JetStreamDomain and JetStreamPrefix")
	case o.Data != "" && (o.Conn != nil || o.URL != ""):
		return opts, errors.New("the option Data has no effect with Conn or URL, since it is the embedded server's; leave it out")
	case o.NoSync && o.Data == "":
		return opts, errors.New("the option NoSync has no effect without Data; set that, or leave it out")
	case o.MaxPartitions < 0 || o.DrainLimit < 0 || o.Watchdog < 0:
		return opts, errors.New("MaxPartitions, DrainLimit and Watchdog cannot be negative; leave them zero for the defaults")
	}
	return opts, nil
}

func accept(into *halt.Accepted, option string, ids []string) error {
	for _, id := range ids {
		if err := into.Set(id); err != nil {
			return fmt.Errorf("the option %s cannot hold %q: %w", option, id, err)
		}
	}
	return nil
}

// Counts are a worker's totals of records since it started.
type Counts struct {
	In      uint64 // received from NATS
	Out     uint64 // published to output subjects or as replies
	Dead    uint64 // made dead letters
	Dropped uint64 // lost to overload, or to a stop that could not drain

	// Refused counts messages that were published, and that the server discarded for want
	// of a permission. With [Options.Conn], it includes all others on that connection.
	Refused uint64

	// UnknownLosses counts the times that an unknown number of messages may have been lost besides: a core
	// pipeline's connection broke, or messages began to arrive that lacked the mapping for {partition}.
	UnknownLosses uint64
}

// Worker is a running pipeline. It is safe for concurrent use.
type Worker struct {
	worker *worker.Worker
	source *source
}

// Run runs the pipeline until it fails or ctx ends. It then stops as [Worker.Close] does,
// so the result of a clean stop is nil. If ctx ends during the start, the result wraps its error.
func (p *Pipeline) Run(ctx context.Context, opts Options) error {
	w, err := p.Start(ctx, opts)
	if err != nil {
		return err
	}
	return w.worker.Wait(ctx)
}

// Start returns once the server has confirmed the pipeline's subscriptions, or other
// workers hold its partitions. ctx bounds only the start. The caller must close the worker.
func (p *Pipeline) Start(ctx context.Context, opts Options) (*Worker, error) {
	internal, err := opts.internal()
	if err != nil {
		return nil, err
	}
	edition := strconv.FormatUint(started.Load(), 10)
	internal.Edition = func() string { return edition }
	source := &source{read: p.read}
	internal.Load = source.load
	w, err := worker.Start(ctx, p.plan, internal)
	if err != nil {
		return nil, err
	}
	started.Add(1)
	return &Worker{w, source}, nil
}

// URL returns where clients reach the embedded server, or "" if there is none.
func (w *Worker) URL() string { return w.worker.EmbeddedURL() }

// Counts returns the totals so far. They are final once the worker is done.
func (w *Worker) Counts() Counts { return Counts(w.worker.Counts()) }

// Flush returns once all that the server had for this worker is handled, and the server has the results.
// Flush your publisher first. It does not wait for stages or partitions that other workers run.
func (w *Worker) Flush(ctx context.Context) error {
	select {
	case <-w.Done():
		return errors.Join(ErrStopped, w.Close())
	default:
		return w.worker.Quiesce(ctx)
	}
}

// Done is closed once the worker has stopped, by Close or by a failure that Close then returns.
func (w *Worker) Done() <-chan struct{} { return w.worker.Done() }

// Close stops reading, handles all that the server had already taken for the worker, and releases
// everything. A nil result means that the server has all the results; if it ever refused one,
// the result wraps a [*bus.RefusedError]. Later calls return the same.
func (w *Worker) Close() error { return w.worker.Close() }
