package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

// role is what a process of the benchmark does.
type role string

const (
	roleServer    role = "server"
	roleRingbus   role = "Ringbus"
	roleRelay     role = "relay"
	roleByHand    role = "hand-written"
	roleJetStream role = "hand-written JetStream"
	rolePipelined role = "pipelined JetStream"
	roleOption    role = "plain option"
	roleNearest   role = "plain nearest"
	roleSpectrum  role = "plain spectrum"
)

// processSpec tells a process of the benchmark its role and its settings. It is sent as JSON.
type processSpec struct {
	Role     role
	URL, Dir string
	Batches  bool // payloads are arrays
	Backend  worker.Backend
	Pipeline string // the text of its file

	stamps bool // its results have a stamp; only the driver needs to know
}

// processReport is what a process prints when it is ready, and again when it has stopped.
type processReport struct {
	URL    string
	Counts worker.Counts
}

// RunProcess is the main function of a process that [Run] starts. It reads a processSpec from in,
// and runs until in is closed, so it cannot outlive the benchmark.
func RunProcess(in io.Reader, out io.Writer, log *slog.Logger) error {
	var p processSpec
	if err := json.NewDecoder(in).Decode(&p); err != nil {
		return fmt.Errorf("only the benchmark starts this command: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, in) // a failure counts as the end of the input
		stop()
	}()
	report := func(r processReport) { _ = json.NewEncoder(out).Encode(r) } // fails only if the benchmark is gone
	switch p.Role {
	case roleServer:
		return runServer(ctx, p, report, log)
	case roleRingbus:
		return runRingbus(ctx, p, report, log)
	}
	return runBaseline(ctx, p, report)
}

func runServer(ctx context.Context, p processSpec, report func(processReport), log *slog.Logger) error {
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Data: p.Dir, Mappings: map[string]string{routedFrom: routedTo}})
	if err != nil {
		return err
	}
	defer server.Close()
	report(processReport{URL: server.URL()})
	<-ctx.Done()
	return nil
}

// runRingbus does what worker run does.
func runRingbus(ctx context.Context, p processSpec, report func(processReport), log *slog.Logger) error {
	pipeline, err := plan.Parse(filepath.Join(p.Dir, "bench.yaml"), []byte(p.Pipeline), plan.Options{})
	if err != nil {
		return err
	}
	w, err := worker.Start(ctx, pipeline, worker.Options{Server: p.URL, Backend: p.Backend, DrainLimit: stallTimeout, Log: log})
	if err != nil {
		return err
	}
	report(processReport{})
	if err := w.Wait(ctx); err != nil {
		return err
	}
	report(processReport{Counts: w.Counts()})
	return nil
}

func runBaseline(ctx context.Context, p processSpec, report func(processReport)) error {
	subscribe, known := baselines[p.Role]
	if !known {
		return fmt.Errorf("the benchmark has no role %q", p.Role)
	}
	nc, err := nats.Connect(p.URL, nats.WriteBufferSize(128<<10)) // as a worker's is
	if err != nil {
		return err
	}
	defer nc.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	check := func(err error) {
		if err != nil {
			fail(err)
		}
	}
	if err := errors.Join(subscribe(ctx, baseline{nc, p.Batches, check}), nc.Flush()); err != nil {
		return err
	}
	report(processReport{})
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), context.Canceled) {
		return context.Cause(ctx)
	}
	if err := nc.Flush(); err != nil {
		return err
	}
	report(processReport{})
	return nil
}
