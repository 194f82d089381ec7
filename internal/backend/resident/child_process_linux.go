package resident

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
)

// Process is a child that, after its greeting, speaks a protocol of its starter's own.
// Kill and Ended may be called from any goroutine.
type Process struct {
	child   *child
	replies *bufio.Reader
}

// Spawn starts a program that greets with a line of JSON. It finds the files from number 4 on.
func Spawn(ctx context.Context, name, program string, files ...*os.File) (*Process, error) {
	c, err := startChild(name, exec.CommandContext(context.WithoutCancel(ctx), program), files...)
	if err != nil {
		return nil, err
	}
	return adopt(c, c.receive(ctx, &struct{}{}))
}

// SpawnCUDA starts worker-cuda with the given arguments, or says what it lacks.
func SpawnCUDA(ctx context.Context, args []string, files ...*os.File) (*Process, error) {
	cmd, err := CUDA{}.command(ctx)
	if err != nil {
		return nil, err
	}
	cmd.Args = append(cmd.Args[:1], args...)
	c, err := startChild(CUDA{}.Name(), cmd, files...)
	if err != nil {
		return nil, err
	}
	_, err = greet(ctx, c)
	return adopt(c, err)
}

func adopt(c *child, greeting error) (*Process, error) {
	if greeting != nil {
		_ = c.finish() // the cause is in hand
		return nil, greeting
	}
	p := &Process{child: c, replies: bufio.NewReader(io.MultiReader(c.decoder.Buffered(), c.replies))}
	_, _ = p.replies.ReadString('\n') // the rest of the greeting; the next Read finds a death
	return p, nil
}

// Read reads replies.
func (p *Process) Read(data []byte) (int, error) { return p.replies.Read(data) }

// Write writes requests.
func (p *Process) Write(data []byte) (int, error) { return p.child.requests.Write(data) }

// ID returns the process's id.
func (p *Process) ID() int { return p.child.cmd.Process.Pid }

// Kill ends the process at once.
func (p *Process) Kill() { p.child.kill() }

// Ended returns how the process ended, or nil if it has not.
func (p *Process) Ended() error { return p.child.ended() }

// Close dismisses and reaps the process, and reports it if it ended badly.
func (p *Process) Close() error { return p.child.finish() }

// Share returns a file of zeros that a child can map, and its mapping here.
func Share(purpose string, bytes int) (*os.File, []byte, error) { return share(purpose, bytes) }
