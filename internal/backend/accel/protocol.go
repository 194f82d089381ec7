// Package accel is the inside of package gpu: the child process that runs a user's functions, the protocol with it, and the
// C++ that surrounds the user's source.
//
// The child is worker-cuda, or for the CPU runtime/executor.cc. It greets with a line of JSON, and
// then answers each request in turn. A request that it can refuse does no harm. A fault is the
// child's exit, with the cause on its standard error.
package accel

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
)

// Version changes with the messages of this file, and with what surrounds a Source.
const Version = "2"

// The files that a child is given, after the one for its replies.
const (
	WindowFile = 4 // shared memory, through which Write and Read pass
	OutputFile = 5 // takes what functions print

	WindowBytes = 8 << 20
)

// Op is a kind of request. A, B and C below are a Message's words.
type Op uint64

// runtime/executor.cc has the same numbers, for those up to Launch.
const (
	Open     Op = iota // make the context; gives its address
	Load               // the payload is a symbol, a zero and an image; gives the function, its most threads in a block, and its signature
	Unload             // function A
	Allocate           // A bytes of zeros; gives their address
	Free               // the B bytes at A
	Write              // B bytes from the window to A
	Read               // B bytes from A to the window
	Copy               // B bytes to A from C
	Fill               // B bytes at A with the value C
	Launch             // function A as the payload says, on the device's own timer if B is 1; gives the nanoseconds

	// These need no context, and their payloads are JSON.
	Describe    // gives every device's Info
	ReadSensors // gives the device's gpu.Readings
	Compile     // takes a Source, and gives a Module
)

// The kinds of reply. The payload of a refusal is its reason.
const (
	Done uint64 = iota
	Refused
	OutOfMemory
	DeviceLost
)

// Message is a request or a reply. It travels as five words, the last being the payload's length, and the payload.
type Message struct {
	Kind, A, B, C uint64
	Payload       []byte
}

// Send writes the message in one piece.
func (m Message) Send(w io.Writer) error {
	frame := make([]byte, 0, 40+len(m.Payload))
	for _, word := range []uint64{m.Kind, m.A, m.B, m.C, uint64(len(m.Payload))} {
		frame = binary.NativeEndian.AppendUint64(frame, word)
	}
	_, err := w.Write(append(frame, m.Payload...))
	return err
}

// Receive reads a message.
func Receive(r io.Reader) (Message, error) {
	const maxPayloadBytes = 1 << 30 // a function that overwrites its executor's memory can make it say anything
	var head [5]uint64
	if err := binary.Read(r, binary.NativeEndian, head[:]); err != nil {
		return Message{}, err
	}
	if head[4] > maxPayloadBytes {
		return Message{}, io.ErrUnexpectedEOF
	}
	m := Message{Kind: head[0], A: head[1], B: head[2], C: head[3], Payload: make([]byte, head[4])}
	_, err := io.ReadFull(r, m.Payload)
	return m, err
}

// Shape starts the payload of a Launch. Each argument's offset in the payload follows, as a uint32, and then their values.
type Shape struct {
	Grid, Block [3]uint32
	SharedBytes uint32
	Arguments   uint32
}

// Pack returns the payload of a Launch.
func Pack(grid, block [3]uint32, sharedBytes uint32, arguments [][]byte) []byte {
	const alignment = 16
	payload, _ := binary.Append(nil, binary.NativeEndian, Shape{grid, block, sharedBytes, uint32(len(arguments))}) // it has a fixed size
	offsets := len(payload)
	payload = append(payload, make([]byte, 4*len(arguments))...)
	for i, argument := range arguments {
		payload = append(payload, make([]byte, -len(payload)&(alignment-1))...)
		binary.NativeEndian.PutUint32(payload[offsets+4*i:], uint32(len(payload)))
		payload = append(payload, argument...)
	}
	return payload
}

// Unpack returns a Launch's shape, and the offsets of its arguments.
func Unpack(payload []byte) (shape Shape, offsets []uint32, err error) {
	n, err := binary.Decode(payload, binary.NativeEndian, &shape)
	if err == nil {
		offsets = make([]uint32, shape.Arguments)
		_, err = binary.Decode(payload[n:], binary.NativeEndian, offsets)
	}
	return shape, offsets, err
}

// Info describes a GPU or the CPU.
type Info struct {
	Model, Architecture, Compiler string
	Processors                    int
	MemoryBytes                   int64
	Target                        []string // everything but the source that decides the compiler's output
	Problem                       string   // why it cannot run functions
}

// Module is what a compiler gives. It has no image if the source was refused.
type Module struct {
	Image       []byte
	Symbol, Log string
}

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
