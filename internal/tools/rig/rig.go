// Package rig runs a pipeline under test, for both ringbustest and "worker test":
// on a server of its own, by a clock that moves only when told to.
//
// Every call returns once the pipeline has done all that it will do, so an output
// that has not come by then never will, and nothing has to wait for a timeout.
// Payloads are JSON here, whatever their topic's codec.
package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/kernellog"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

const (
	busyTimeout = time.Minute // for one input's results; only a kernel that never returns should meet it
	maxTicks    = 100_000     // of one kernel in one Advance
)

var errBusy = fmt.Errorf("the pipeline is still busy after %v; look for a kernel that never returns", busyTimeout)

// The clock starts at a multiple of every usual tick period, and stays where a ring.Time and a stamp can hold it.
var (
	defaultStart = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	earliest     = time.Unix(0, 0).UTC()
	latest       = time.Date(2150, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// Options configures a rig. The zero value is ready to use.
type Options struct {
	Backend   worker.Backend // the default is BackendFor's
	Start     time.Time      // what the clock reads at first
	Tolerance float64        // by how much a number may differ from the one expected
	Log       io.Writer      // for the lines of c.Log, and the errors that the server and the worker log; nil discards
}

// Rig is a pipeline under test. It serves one goroutine.
type Rig struct {
	tolerance float64
	now       atomic.Int64
	topology  topology                  // a reload changes it under mu
	plan      atomic.Pointer[plan.Plan] // what a reload reads

	server *bus.Server
	client *nats.Conn
	worker *worker.Worker

	stopped context.Context // ends with the worker; its cause is why

	mu      sync.Mutex
	arrived []*nats.Msg // received, and not yet decoded

	unclaimed []Message // results that the test has yet to check, in order of arrival
	encoding  string    // see Compress

	taps          []*privateTap
	sentEventTime bool // the test has published to an event_time input, so that tells the time
}

// BackendFor returns the backend that a test takes if none is asked for: the one that
// starts soonest. It overrides the stages' own, so that a test needs no GPU.
func BackendFor(p *plan.Plan, asked worker.Backend) worker.Backend {
	if asked != "" && asked != worker.Auto {
		return asked
	}
	for _, s := range p.Stages {
		if slices.ContainsFunc(s.Graph.Kernels, func(k executor.Kernel) bool { return !k.Def.RunsInGo() }) {
			return worker.Native
		}
	}
	return worker.Go
}

// Start starts every partition of every stage. ctx bounds only the start. The caller must close the rig.
func Start(ctx context.Context, p *plan.Plan, opts Options) (*Rig, error) {
	if opts.Start.IsZero() {
		opts.Start = defaultStart
	}
	if err := cmp.Or(checkTime(opts.Start), checkTolerance(opts.Tolerance)); err != nil {
		return nil, err
	}
	r := &Rig{tolerance: opts.Tolerance, topology: topologyOf(p)}
	r.now.Store(opts.Start.UnixNano())
	if err := r.start(ctx, p, opts); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func checkTime(t time.Time) error {
	if t.Before(earliest) || t.After(latest) {
		return fmt.Errorf("the clock cannot read %s; keep it between %d and %d", t.Format(time.RFC3339), earliest.Year(), latest.Year())
	}
	return nil
}

func checkTolerance(tolerance float64) error {
	if tolerance < 0 || math.IsNaN(tolerance) || math.IsInf(tolerance, 0) {
		return fmt.Errorf("the tolerance cannot be %v; write a number such as 0.001", tolerance)
	}
	return nil
}

// start uses a server without JetStream, so no lease can run out while a test stands at a breakpoint.
func (r *Rig) start(ctx context.Context, p *plan.Plan, opts Options) (err error) {
	log := slog.New(kernellog.Filter(slog.NewTextHandler(cmp.Or(opts.Log, io.Discard), nil), slog.LevelError))
	if r.server, err = bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Mappings: worker.ServerMappings(p)}); err != nil {
		return err
	}
	r.plan.Store(p)
	load := func() (*plan.Plan, error) { return r.plan.Load(), nil }
	r.worker, err = worker.Start(ctx, p, worker.Options{Server: r.server.URL(), Backend: BackendFor(p, opts.Backend), Now: r.now.Load, Load: load, Log: log})
	if err != nil {
		return err
	}
	r.tapPrivate(ctx, p)
	stopped, end := context.WithCancelCause(context.Background())
	r.stopped = stopped
	go func() { end(cmp.Or(r.worker.Wait(context.Background()), errors.New("the pipeline has been stopped"))) }()

	if r.client, err = nats.Connect(r.server.URL(), nats.NoEcho(), nats.NoReconnect()); err != nil {
		return err
	}
	// One subscription takes everything, since separate ones would repeat a message that several match.
	all, err := r.client.Subscribe(">", func(m *nats.Msg) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.topology.isResult(m) {
			r.arrived = append(r.arrived, m)
		}
	})
	if err != nil {
		return err
	}
	return cmp.Or(all.SetPendingLimits(-1, -1), r.client.Flush())
}

// Reload changes to another version of the pipeline, on the same backend.
func (r *Rig) Reload(ctx context.Context, p *plan.Plan) error {
	r.plan.Store(p)
	r.tapPrivate(ctx, p)
	switch outcome, err := r.worker.Reload(ctx); {
	case err != nil:
		return err
	case outcome.Result == reload.Refused:
		return errors.New("the reload was refused: " + outcome.Reason)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.topology = topologyOf(p)
	return nil
}

// Close stops the pipeline and its server.
func (r *Rig) Close() (err error) {
	if r.worker != nil {
		closed := make(chan error, 1)
		go func() { closed <- r.worker.Close() }()
		select {
		case err = <-closed:
		case <-time.After(busyTimeout): // nothing can stop a kernel that runs on the go backend
			err = errBusy
		}
	}
	r.client.Close()
	if r.server != nil {
		r.server.Close()
	}
	return err
}

// URL returns where other clients reach the server.
func (r *Rig) URL() string { return r.server.URL() }

// Now reads the clock.
func (r *Rig) Now() time.Time { return time.Unix(0, r.now.Load()).UTC() }

// Publish sends a message to an input or a private topic.
func (r *Rig) Publish(subject string, p Payload) error { return r.send(subject, "", p) }

// Request is Publish with a reply subject. The answer is a message on [Reply].
func (r *Rig) Request(subject string, p Payload) error {
	return r.send(subject, replyPrefix+subject, p)
}

// Delete sends an input what a bucket does when a key is deleted.
func (r *Rig) Delete(subject string) error {
	if topic, key := r.topology.private(subject, r.topology.inputs); topic != "" {
		return r.feed(topic, key, nil)
	}
	if _, err := r.topology.encode(subject, Payload{Verbatim: true}); err != nil {
		return err
	}
	return r.publish(&nats.Msg{Subject: subject, Header: nats.Header{stream.HeaderOperation: {"DEL"}}})
}

func (r *Rig) send(subject, reply string, p Payload) error {
	if topic, key := r.topology.private(subject, r.topology.inputs); topic != "" && reply != "" {
		return fmt.Errorf("topic %s is private, so it takes no request; publish to it, or send the request to an input", topic)
	} else if topic != "" {
		return r.feed(topic, key, append([]byte{}, p.Data...))
	}
	data, err := r.topology.encode(subject, p)
	if err != nil {
		return err
	}
	r.sentEventTime = r.sentEventTime || find(r.topology.inputs, subject).eventTime
	m := &nats.Msg{Subject: subject, Reply: reply, Data: data}
	if err := r.compress(m); err != nil {
		return err
	}
	return r.publish(m)
}

func (r *Rig) publish(m *nats.Msg) error {
	if err := r.client.PublishMsg(m); err != nil {
		return fmt.Errorf("cannot publish to %s: %w", m.Subject, err)
	}
	return r.quiesce()
}

// Advance moves the clock on. It stops at each tick, so that what one
// kernel's tick emits meets the next at that time, as it would in real time.
func (r *Rig) Advance(d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("the clock cannot go back by %v", -d)
	}
	if err := checkTime(r.Now().Add(d)); err != nil {
		return err
	}
	for _, period := range r.topology.periods {
		if d/period > maxTicks {
			return fmt.Errorf("%v is more than %d ticks of %v; move the clock less, or make the period a variable that the test sets", d, maxTicks, period)
		}
	}
	err := r.quiesce() // what other clients have sent belongs to the time before
	for now, end := r.now.Load(), r.now.Load()+int64(d); now < end && err == nil; {
		next := end
		for _, period := range r.topology.periods {
			next = min(next, now-now%int64(period)+int64(period))
		}
		now = next
		r.now.Store(now)
		err = r.quiesce()
	}
	return err
}

// quiesce returns once unclaimed holds the results of all that the server has been sent.
func (r *Rig) quiesce() error {
	if err := r.await(r.client.FlushWithContext, r.worker.Quiesce, r.client.FlushWithContext, r.collect, r.collectPrivate); err != nil {
		return err
	}
	if dropped := r.worker.Counts().Dropped; dropped > 0 {
		return fmt.Errorf("the pipeline dropped %d records", dropped)
	}
	return nil
}

// await takes some steps that wait for the pipeline.
func (r *Rig) await(steps ...func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(r.stopped, busyTimeout, errBusy)
	defer cancel()
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// collect moves what the client has received to unclaimed.
func (r *Rig) collect(ctx context.Context) error {
	handled := make(chan struct{})
	if err := r.client.Barrier(func() { close(handled) }); err != nil {
		return err
	}
	select {
	case <-handled:
	case <-ctx.Done():
		return ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.arrived {
		r.unclaimed = append(r.unclaimed, r.topology.decode(m))
	}
	r.arrived = nil
	return nil
}

// Variables gives a test's values to a pipeline, and remembers which names it asked for.
type Variables struct {
	Values map[string]string

	asked []string
}

// PlanOptions returns those for a pipeline under test, which needs neither JetStream nor a GPU.
// A variable is looked up in Values, and then in the environment.
func (v *Variables) PlanOptions() plan.Options {
	return plan.Options{WithoutJetStream: true, AnyBackend: true, Feeds: true, LookupEnv: func(name string) (string, bool) {
		v.asked = append(v.asked, name)
		if value, ok := v.Values[name]; ok {
			return value, true
		}
		return os.LookupEnv(name)
	}}
}

// CheckRead fails if the pipeline was loaded without a variable, since the test would then run on a default.
func (v *Variables) CheckRead(name string) error {
	if slices.Contains(v.asked, name) {
		return nil
	}
	advice := "remove it"
	if closest, ok := suggest.Closest(name, v.asked); ok {
		advice = "did you mean " + closest + "?"
	}
	return fmt.Errorf("the pipeline never reads the variable %s; %s", name, advice)
}
