package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/worker"
)

const (
	stallTimeout = 90 * time.Second // for a stop, and for the next result
	startTimeout = 5 * time.Minute  // a start may compile kernels
)

// process is a running [RunProcess].
type process struct {
	cmd      *exec.Cmd
	input    io.WriteCloser
	reports  chan processReport
	stopping atomic.Bool
	url      string // of a server

	exited  chan struct{}
	exitErr error // how it ended, with what it printed; set before exited is closed
}

// usage is that of a process and its children. Memory that they share is counted in each.
type usage struct {
	cpu       time.Duration
	mebibytes float64
}

// startProcess returns once the process is ready. died is called if it exits without being told to.
func startProcess(ctx context.Context, program []string, spec processSpec, died func(error)) (_ *process, err error) {
	p := &process{cmd: exec.Command(program[0], program[1:]...), reports: make(chan processReport, 2), exited: make(chan struct{})}
	var log bytes.Buffer
	p.cmd.Stderr = &log
	output, outputErr := p.cmd.StdoutPipe()
	if p.input, err = p.cmd.StdinPipe(); errors.Join(err, outputErr) == nil {
		err = p.cmd.Start()
	}
	if err = errors.Join(err, outputErr); err != nil {
		return nil, fmt.Errorf("cannot start the %s process: %w", spec.Role, err)
	}
	go func() {
		for decoder, r := json.NewDecoder(output), (processReport{}); decoder.Decode(&r) == nil; {
			p.reports <- r
		}
		_ = p.cmd.Wait() // ProcessState says the same
		p.exitErr = fmt.Errorf("the %s process ended (%s): %s", spec.Role, p.cmd.ProcessState, bytes.TrimSpace(log.Bytes()))
		if !p.stopping.Load() {
			died(p.exitErr)
		}
		close(p.exited)
		close(p.reports)
	}()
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
			return r, p.exitErr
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
	p.stopping.Store(true)
	_ = p.input.Close() // if the process is gone, receive says so
	last, err := p.receive(ctx, stallTimeout)
	return last.Counts, err
}

func (p *process) kill() {
	p.stopping.Store(true)
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.exited
}

// ended returns how the process ended, or nil if it has not.
func (p *process) ended() error {
	select {
	case <-p.exited:
		return p.exitErr
	default:
		return nil
	}
}

func (p *process) usage() usage { return usageOf(p.cmd.Process.Pid) }
