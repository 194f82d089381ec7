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

// processSpec is a role, with all that it takes to play it.
type processSpec struct {
	Role     role
	URL, Dir string
	Batches  bool // payloads are arrays
	Backend  worker.Backend
	Pipeline string // the text of its file

	stamps bool // its results have a stamp; only the driver needs to know
}

// processReport is what a process says when it is ready, and again when it has stopped.
type processReport struct {
	URL    string
	Counts worker.Counts
}

// RunProcess is the whole life of a process that [Run] starts. It reads its part from in,
// and plays until in is closed, so it cannot outlive the benchmark.
func RunProcess(in io.Reader, out io.Writer, log *slog.Logger) error {
	var p processSpec
	if err := json.NewDecoder(in).Decode(&p); err != nil {
		return fmt.Errorf("only the benchmark starts this command: %w", err)
	}
	ctx, dismiss := context.WithCancel(context.Background())
	defer dismiss()
	go func() {
		_, _ = io.Copy(io.Discard, in) // a failure is an end too
		dismiss()
	}()
	say := func(r processReport) { _ = json.NewEncoder(out).Encode(r) } // fails only if the benchmark is gone
	switch p.Role {
	case roleServer:
		return runServer(ctx, p, say, log)
	case roleRingbus:
		return runRingbus(ctx, p, say, log)
	}
	return runBaseline(ctx, p, say)
}

func runServer(ctx context.Context, p processSpec, say func(processReport), log *slog.Logger) error {
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Data: p.Dir, Mappings: map[string]string{routedFrom: routedTo}})
	if err != nil {
		return err
	}
	defer server.Close()
	say(processReport{URL: server.URL()})
	<-ctx.Done()
	return nil
}

// runRingbus does what worker run does.
func runRingbus(ctx context.Context, p processSpec, say func(processReport), log *slog.Logger) error {
	pipeline, err := plan.Parse(filepath.Join(p.Dir, "bench.yaml"), []byte(p.Pipeline), plan.Options{})
	if err != nil {
		return err
	}
	n, err := worker.Start(ctx, pipeline, worker.Options{Server: p.URL, Backend: p.Backend, DrainLimit: stallTimeout, Log: log})
	if err != nil {
		return err
	}
	say(processReport{})
	if err := n.Wait(ctx); err != nil {
		return err
	}
	say(processReport{Counts: n.Counts()})
	return nil
}

func runBaseline(ctx context.Context, p processSpec, say func(processReport)) error {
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
	say(processReport{})
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), context.Canceled) {
		return context.Cause(ctx)
	}
	if err := nc.Flush(); err != nil {
		return err
	}
	say(processReport{})
	return nil
}
