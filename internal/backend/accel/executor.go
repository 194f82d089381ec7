package accel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
)

// The refusals that have a kind of reply of their own.
var (
	ErrOutOfMemory = errors.New("out of memory")
	ErrDeviceLost  = errors.New("the driver has lost the GPU")
)

type process interface {
	io.ReadWriteCloser
	ID() int
	Kill()
	Ended() error
}

// Executor is a running child. One goroutine at a time may use it, but any may call ID, Kill and Ended.
type Executor struct {
	process
	Window []byte

	output  *os.File
	release func()
}

// Call returns the child's reply. The end of ctx kills the child. After any error but a refusal, Ended is not nil.
func (e *Executor) Call(ctx context.Context, op Op, m Message) (Message, error) {
	cancelKill := context.AfterFunc(ctx, e.Kill)
	m.Kind = uint64(op)
	_ = m.Send(e) // it fails only if the child is gone, and so then does Receive
	reply, err := Receive(e)
	if alive := cancelKill(); !alive || err != nil {
		exitErr := e.process.Close()
		return Message{}, cmp.Or(context.Cause(ctx), exitErr, e.Ended())
	}
	switch reply.Kind {
	case Done:
		return reply, nil
	case OutOfMemory:
		return Message{}, ErrOutOfMemory
	case DeviceLost:
		return Message{}, ErrDeviceLost
	}
	return Message{}, errors.New(string(reply.Payload))
}

// Ask makes a request whose reply is JSON.
func Ask[Reply any](ctx context.Context, e *Executor, op Op, payload []byte) (reply Reply, err error) {
	m, err := e.Call(ctx, op, Message{Payload: payload})
	if err == nil {
		err = json.Unmarshal(m.Payload, &reply)
	}
	return reply, err
}

// Printed returns what functions have printed since it was last called.
func (e *Executor) Printed() string {
	// The child shares the file's offset. Errors could cost only some output.
	end, _ := e.output.Seek(0, io.SeekCurrent)
	text := make([]byte, end)
	n, _ := e.output.ReadAt(text, 0)
	_, _ = e.output.Seek(0, io.SeekStart)
	return string(text[:n])
}

// Close ends the child and frees the window. Later calls do nothing.
func (e *Executor) Close() {
	_ = e.process.Close() // Call has reported any exit that mattered
	e.release()
}
