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

// part is a role, with all that it takes to play it.
type part struct {
	Role     role
	URL, Dir string
	Batches  bool // payloads are arrays
	Backend  worker.Backend
	Pipeline string // the text of its file

	stamps bool // its results have a stamp; only the driver needs to know
}

// report is what a process says when it is ready, and again when it has stopped.
type report struct {
	URL    string
	Counts worker.Counts
}

// Play is the whole life of a process that [Run] starts. It reads its part from in,
// and plays until in is closed, so it cannot outlive the benchmark.
func Play(in io.Reader, out io.Writer, log *slog.Logger) error {
	var p part
	if err := json.NewDecoder(in).Decode(&p); err != nil {
		return fmt.Errorf("only the benchmark starts this command: %w", err)
	}
	ctx, dismiss := context.WithCancel(context.Background())
	defer dismiss()
	go func() {
		_, _ = io.Copy(io.Discard, in) // a failure is an end too
		dismiss()
	}()
	say := func(r report) { _ = json.NewEncoder(out).Encode(r) } // fails only if the benchmark is gone
	switch p.Role {
	case roleServer:
		return playServer(ctx, p, say, log)
	case roleRingbus:
		return playRingbus(ctx, p, say, log)
	}
	return playBaseline(ctx, p, say)
}

func playServer(ctx context.Context, p part, say func(report), log *slog.Logger) error {
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Data: p.Dir, Mappings: map[string]string{routedFrom: routedTo}})
	if err != nil {
		return err
	}
	defer server.Close()
	say(report{URL: server.URL()})
	<-ctx.Done()
	return nil
}

// playRingbus does what worker run does.
func playRingbus(ctx context.Context, p part, say func(report), log *slog.Logger) error {
	pipeline, err := plan.Parse(filepath.Join(p.Dir, "bench.yaml"), []byte(p.Pipeline), plan.Options{})
	if err != nil {
		return err
	}
	n, err := worker.Start(ctx, pipeline, worker.Options{Server: p.URL, Backend: p.Backend, DrainLimit: patience, Log: log})
	if err != nil {
		return err
	}
	say(report{})
	if err := n.Wait(ctx); err != nil {
		return err
	}
	say(report{Counts: n.Counts()})
	return nil
}

func playBaseline(ctx context.Context, p part, say func(report)) error {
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
	say(report{})
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), context.Canceled) {
		return context.Cause(ctx)
	}
	if err := nc.Flush(); err != nil {
		return err
	}
	say(report{})
	return nil
}
