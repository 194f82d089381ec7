package child

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// exitGrace is how long a child has to exit by itself before it is killed.
const exitGrace = 5 * time.Second

// Process is a running child. One goroutine at a time may talk to it, but any may call ID, Kill, Exited and Ended.
//
// The child reads requests from its standard input, and exits when that closes, so it cannot outlive
// the worker. It writes replies to file 3, because libraries print to the standard output.
type Process struct {
	cmd       *exec.Cmd
	requests  io.WriteCloser
	replyPipe *os.File
	replies   *bufio.Reader

	exited  chan struct{}
	exitErr error // how it ended, with what it printed; set before exited is closed
}

// Start runs cmd, which finds the given files from number 4 on, and decodes its first reply into greeting.
// The context bounds only the wait for that reply. Errors call the child by the backend's name.
func Start(ctx context.Context, backend string, cmd *exec.Cmd, greeting any, files ...*os.File) (*Process, error) {
	replies, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var log Log
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, time.Second
	Isolate(cmd)
	cmd.ExtraFiles = append([]*os.File{childEnd}, files...)
	requests, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	_ = childEnd.Close() // the child has its own, so its exit ends the replies
	if err != nil {
		_ = replies.Close()
		return nil, fmt.Errorf("starting the %s executor: %w", backend, err)
	}
	p := &Process{cmd: cmd, requests: requests, replyPipe: replies, replies: bufio.NewReader(replies), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState says the same
		p.exitErr = WithLog(fmt.Errorf("the %s executor ended (%s)", backend, cmd.ProcessState), log.String())
		close(p.exited)
	}()
	if err := p.receive(ctx, greeting); err != nil {
		return nil, err
	}
	return p, nil
}

// Isolate keeps from cmd the variables that may hold NATS credentials, and gives it a process group of its own:
// a terminal's interrupt is for the worker, which drains.
func Isolate(cmd *exec.Cmd) {
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "NATS_") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
}

// Call sends a request as a line of JSON, and returns once the child has carried it out. The end of ctx kills the child.
func (p *Process) Call(ctx context.Context, request any) error {
	return p.Ask(ctx, request, &struct{}{})
}

// Ask is Call for a request whose reply says something.
func (p *Process) Ask(ctx context.Context, request, reply any) error {
	defer context.AfterFunc(ctx, p.Kill)()
	_ = json.NewEncoder(p.requests).Encode(request) // it fails only if the child is gone, and receive says why
	return p.receive(ctx, reply)
}

// receive decodes the next reply, a line of JSON. The end of ctx kills the child. After an error the child has been reaped.
func (p *Process) receive(ctx context.Context, reply any) error {
	defer context.AfterFunc(ctx, p.Kill)()
	if line, err := p.replies.ReadBytes('\n'); err == nil && json.Unmarshal(line, reply) == nil {
		return nil
	}
	_ = p.Close() // even a clean exit is an error here
	return cmp.Or(ctx.Err(), p.exitErr)
}

// Read and Write carry the replies and requests of a protocol that is not JSON.
func (p *Process) Read(data []byte) (int, error)  { return p.replies.Read(data) }
func (p *Process) Write(data []byte) (int, error) { return p.requests.Write(data) }

func (p *Process) ID() int { return p.cmd.Process.Pid }

// Path returns the path of the child's program.
func (p *Process) Path() string { return p.cmd.Path }

// Exited is closed once the child has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Ended returns how the child ended, or nil if it has not.
func (p *Process) Ended() error {
	select {
	case <-p.exited:
		return p.exitErr
	default:
		return nil
	}
}

// RequestExit closes the child's standard input, which tells it to exit.
func (p *Process) RequestExit() { _ = p.requests.Close() }

// Kill ends the child at once.
func (p *Process) Kill() { _ = p.cmd.Process.Kill() } // it fails only if the child is gone

// Close tells the child to exit and reaps it. It returns an error if the child ended badly.
func (p *Process) Close() error {
	p.RequestExit()
	defer time.AfterFunc(exitGrace, p.Kill).Stop()
	<-p.exited
	_ = p.replyPipe.Close()
	if p.cmd.ProcessState.Success() {
		return nil
	}
	return p.exitErr
}

// Log keeps the start of a program's output, where the cause of a failure is.
type Log struct{ text []byte }

func (l *Log) Write(p []byte) (int, error) {
	const maxBytes = 8 << 10
	l.text = append(l.text, p[:min(len(p), maxBytes-len(l.text))]...)
	return len(p), nil
}

func (l *Log) String() string { return strings.TrimSpace(string(l.text)) }

// WithLog appends a program's output, if there is any, to an error.
func WithLog(err error, log string) error {
	if log == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, log)
}
