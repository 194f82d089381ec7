package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	stallTimeout = 90 * time.Second // for a stop, and for the next result
	startTimeout = 5 * time.Minute  // a start may compile kernels
)

// process is a running [RunProcess].
type process struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	reports chan processReport
	ready   processReport        // its first
	life    *lifecycle.Lifecycle // drains once the process is told to end; its result says how it ended, with what it printed
}

// usage is that of a process and its children. Memory that they share is counted in each.
type usage struct {
	cpu       time.Duration
	mebibytes float64
}

// startProcess returns once the process is ready. died is called if it exits without being told to.
func startProcess(ctx context.Context, program []string, spec processSpec, died func(error)) (_ *process, err error) {
	p := &process{cmd: exec.Command(program[0], program[1:]...), reports: make(chan processReport, 2), life: lifecycle.New()}
	var log bytes.Buffer
	p.cmd.Stderr = &log
	output, outputErr := p.cmd.StdoutPipe()
	if p.input, err = p.cmd.StdinPipe(); errors.Join(err, outputErr) == nil {
		err = p.cmd.Start()
	}
	if err = errors.Join(err, outputErr); err != nil {
		return nil, fmt.Errorf("cannot start the %s process: %w", spec.Role, err)
	}
	p.life.Go(ctx, func(context.Context) error {
		defer close(p.reports)
		for decoder, r := json.NewDecoder(output), (processReport{}); decoder.Decode(&r) == nil; {
			p.reports <- r
		}
		_ = p.cmd.Wait() // ProcessState says the same
		exit := fmt.Errorf("the %s process ended (%s): %s", spec.Role, p.cmd.ProcessState, bytes.TrimSpace(log.Bytes()))
		if !lifecycle.Reached(p.life.Draining()) {
			died(exit)
		}
		return exit
	})
	_ = json.NewEncoder(p.input).Encode(spec) // if the process is gone, receive says so
	if p.ready, err = p.receive(ctx, startTimeout); err != nil {
		p.kill()
		return nil, err
	}
	return p, nil
}

func (p *process) receive(ctx context.Context, limit time.Duration) (processReport, error) {
	select {
	case r, alive := <-p.reports:
		if !alive {
			return r, p.life.Wait()
		}
		return r, nil
	case <-time.After(limit):
		return processReport{}, fmt.Errorf("a process has not answered for %s", limit)
	case <-ctx.Done():
		return processReport{}, context.Cause(ctx)
	}
}

// stop lets a worker finish what it holds, and returns its totals if it is Ringbus.
func (p *process) stop(ctx context.Context) (worker.Counts, error) {
	p.life.BeginDrain()
	_ = p.input.Close() // if the process is gone, receive says so
	last, err := p.receive(ctx, stallTimeout)
	return last.Counts, err
}

func (p *process) kill() {
	p.life.BeginDrain()
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.life.Done()
}

func (p *process) usage() usage { return usageOf(p.cmd.Process.Pid) }

// role is what a process of the benchmark does.
type role string

const (
	roleServer    role = "server"
	roleRingbus   role = "Ringbus"
	roleRelay     role = "relay"
	roleByHand    role = "hand-written"
	roleNexmark   role = "hand-written Nexmark"
	roleJetStream role = "hand-written JetStream"
	rolePipelined role = "pipelined JetStream"
	roleAnswering role = "hand-written durable replies"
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
	Pipeline string        // the text of its file
	Input    string        // the file that the worker reads, in place of NATS
	Query    nexmark.Query // if the worker runs one
	Peer     peerSpec      // if it is a model's own library

	stamps bool // its results have a stamp; only the driver needs to know
}

// processReport is what a process prints when it is ready, and again when it has stopped.
type processReport struct {
	URL    string
	Counts worker.Counts
	Peer   peerReport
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
		if p.Input != "" {
			return runRingbusOnFile(ctx, p, report, log)
		}
		return runRingbus(ctx, p, report, log)
	}
	return runBaseline(ctx, p, report)
}

func runServer(ctx context.Context, p processSpec, report func(processReport), log *slog.Logger) error {
	// It stands for a nats-server with default settings. Syncing would measure the disk, and slow the baselines most.
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Data: p.Dir, NoSync: true, Mappings: map[string]string{routedFrom: routedTo}})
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
	path, files := filepath.Join(p.Dir, pipelineFile), plan.Options{}
	if err := registerShopKernel(); err != nil {
		return err
	}
	if p.Query.Name != "" {
		if err := nexmark.Register(); err != nil {
			return err
		}
		path, files.FS = p.Query.Name+".yaml", nexmark.Files
	}
	pipeline, err := plan.Parse(path, []byte(p.Pipeline), files)
	if err != nil {
		return err
	}
	load := func() (*plan.Plan, error) { return plan.Load(path, files) }
	w, err := worker.Start(ctx, pipeline, worker.Options{Load: load, Server: p.URL, Backend: p.Backend, DrainLimit: stallTimeout, Log: log})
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
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := errors.Join(subscribe(ctx, baseline{nc, p.Batches, p.Query, onError(cancel)}), nc.Flush()); err != nil {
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

// onError returns a function that passes an error to cancel, unless it is nil.
func onError(cancel context.CancelCauseFunc) func(error) {
	return func(err error) {
		if err != nil {
			cancel(err)
		}
	}
}
