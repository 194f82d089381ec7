package resident

import (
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

// child is an executor's process.
//
// It reads JSON requests from its standard input, and exits when that closes, so it cannot outlive
// the worker. It writes JSON replies to file 3, because libraries print to the standard output.
type child struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	replies  *os.File
	decoder  *json.Decoder

	exited chan struct{}
	death  error // how it ended, with what it printed; set before exited is closed
}

// startChild runs cmd, which finds the files from number 4 on.
func startChild(backend string, cmd *exec.Cmd, files ...*os.File) (*child, error) {
	replies, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = childEnd.Close() }() // the child has its own
	var log excerpt
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, time.Second
	cmd.Env = withoutLogin(cmd.Environ())
	cmd.ExtraFiles = append([]*os.File{childEnd}, files...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a terminal's interrupt is for the worker, which drains
	requests, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = replies.Close()
		return nil, fmt.Errorf("starting the %s executor: %w", backend, err)
	}
	c := &child{cmd: cmd, requests: requests, replies: replies, decoder: json.NewDecoder(replies), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState says the same
		c.death = fmt.Errorf("the %s executor ended (%s)%s", backend, cmd.ProcessState, &log)
		close(c.exited)
	}()
	return c, nil
}

// withoutLogin drops the variables that may hold NATS credentials, which no child needs.
func withoutLogin(env []string) []string {
	return slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "NATS_") })
}

// receive reads the next reply. If there is none it gives the reason, and the child is dead.
func (c *child) receive(ctx context.Context, reply any) error {
	defer context.AfterFunc(ctx, c.kill)()
	if err := c.decoder.Decode(reply); err == nil {
		return nil
	}
	c.dismiss()
	c.wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return c.death
}

// ended returns how the child ended, or nil if it has not.
func (c *child) ended() error {
	select {
	case <-c.exited:
		return c.death
	default:
		return nil
	}
}

// dismiss tells the child to exit.
func (c *child) dismiss() { _ = c.requests.Close() }

func (c *child) kill() { _ = c.cmd.Process.Kill() } // it fails only if the child is gone

// wait reaps a child that was dismissed.
func (c *child) wait() {
	defer time.AfterFunc(exitGrace, c.kill).Stop()
	<-c.exited
	_ = c.replies.Close()
}

// finish dismisses and reaps the child, and reports it if it ended badly.
func (c *child) finish() error {
	c.dismiss()
	if c.wait(); c.cmd.ProcessState.Success() {
		return nil
	}
	return c.death
}

// excerpt keeps the start of a program's output, where the cause of a failure is.
type excerpt struct{ text []byte }

func (e *excerpt) Write(p []byte) (int, error) {
	const maxBytes = 8 << 10
	e.text = append(e.text, p[:min(len(p), maxBytes-len(e.text))]...)
	return len(p), nil
}

// String returns the output as the tail of an error message.
func (e *excerpt) String() string {
	if text := strings.TrimSpace(string(e.text)); text != "" {
		return ": " + text
	}
	return ""
}
