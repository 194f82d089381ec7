package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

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
	url     string               // of a server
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
	ready, err := p.receive(ctx, startTimeout)
	if p.url = ready.URL; err != nil {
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
