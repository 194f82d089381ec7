//go:build cuda

package cudadriver

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/nvrtc"
)

// accelerator answers package gpu, in the protocol of package accel.
type accelerator struct {
	ordinal int
	sensors nvml.Device
	context *callContext // once it is open
}

// faultError is an error after which the process is of no more use.
type faultError struct{ error }

// Accelerate serves the accelerator or monitor that started this process. It returns nil once that closes the
// standard input or dies, and otherwise the cause of a failure. Either way the process must then exit.
func Accelerate(version string, ordinal int) error {
	if version != accel.Version {
		return fmt.Errorf("worker-cuda has accelerator protocol %s and its caller has %s: build both from the same source", accel.Version, version)
	}
	input, a := bufio.NewReader(os.Stdin), &accelerator{ordinal: ordinal}
	return serveUntilInputEnds(func() (accel.Message, error) { return accel.Receive(input) }, 0, a.serve)
}

func (a *accelerator) serve(requests <-chan accel.Message, replies io.Writer) error {
	writeJSON(replies, cuda.Hello{Version: cuda.Version()})
	for request := range requests {
		reply, err := a.answer(request)
		switch _, fatal := errors.AsType[faultError](err); {
		case fatal:
			return err
		case errors.Is(err, errOutOfMemory) && accel.Op(request.Kind) == accel.Allocate:
			reply = accel.Message{Kind: accel.OutOfMemory}
		case errors.Is(err, nvml.ERROR_GPU_IS_LOST):
			reply = accel.Message{Kind: accel.DeviceLost}
		case err != nil:
			reply = accel.Message{Kind: accel.Refused, Payload: []byte(err.Error())}
		}
		_ = reply.Send(replies) // it fails only if the caller is gone
	}
	return nil
}

func (a *accelerator) answer(m accel.Message) (reply accel.Message, err error) {
	switch accel.Op(m.Kind) {
	case accel.ReadSensors:
		if a.sensors == nil {
			if a.sensors, err = openSensors(a.ordinal); err != nil {
				return reply, err
			}
		}
		return jsonReply(readSensors(a.sensors))
	case accel.Describe:
		return jsonReply(describeAll())
	case accel.Compile:
		return jsonReply(compileSource(a.ordinal, m.Payload))
	case accel.Open:
		a.context, reply.A, err = openContext(a.ordinal)
		return reply, err
	}
	return a.context.answer(m)
}

func describeAll() ([]accel.Info, error) {
	count, err := cu.NumDevices()
	infos := make([]accel.Info, count)
	for ordinal := range infos {
		info := &infos[ordinal]
		if d, err := describe(ordinal); err == nil {
			info.Model, info.Architecture, info.Processors = d.Name, fmt.Sprint("sm_", d.Capability), d.Processors
			info.MemoryBytes, _ = d.id.TotalMem() // zero stands for unknown
		}
		if d, err := openDevice(ordinal); err != nil {
			info.Problem = err.Error()
		} else {
			info.Compiler, info.Target = d.Compiler, d.target()
		}
	}
	return infos, failed("counting the GPUs", err)
}

func compileSource(ordinal int, request []byte) (m accel.Module, err error) {
	var source accel.Source
	if err := json.Unmarshal(request, &source); err != nil {
		return m, err
	}
	d, err := openDevice(ordinal)
	if err != nil {
		return m, err
	}
	program := nvrtc.Program{Name: accel.MainFile, Source: source.Main(), Headers: source.Headers()}
	m.Image, m.Symbol, m.Log, err = d.compiler.CompileEntry(program, source.Entry, append(d.options, nvrtc.Tuning(source.Level, source.Debug)...))
	if errors.Is(err, nvrtc.ErrRefused) {
		return m, nil
	}
	return m, err
}

func jsonReply[Reply any](value Reply, err error) (reply accel.Message, _ error) {
	if err == nil {
		reply.Payload, err = json.Marshal(value)
	}
	return reply, err
}

// callContext is an accelerator's context. No kernel is resident in it and the device is idle between
// requests, so it can use the plain, waiting calls, and a fault belongs to the request that finds it.
type callContext struct {
	window       []byte // pinned
	began, ended cu.Event
	functions    map[uint64]loadedFunction
	loads        uint64
}

type loadedFunction struct {
	cu.Function
	module cu.Module
}

// openContext binds a context to the calling thread, and also returns its address.
func openContext(ordinal int) (*callContext, uint64, error) {
	d, err := describe(ordinal)
	if err != nil {
		return nil, 0, err
	}
	if err := unix.Dup3(accel.OutputFile, 1, 0); err != nil {
		return nil, 0, fmt.Errorf("taking the caller's files: %w", err)
	}
	c := &callContext{functions: map[uint64]loadedFunction{}}
	context, err := d.id.MakeContext(cu.SchedAuto | cu.MapHost)
	if err == nil {
		c.window, _, err = mapPinned("the caller's window", accel.WindowFile, accel.WindowBytes)
	}
	for _, event := range []*cu.Event{&c.began, &c.ended} {
		if err == nil {
			*event, err = cu.MakeEvent(cu.DefaultEvent)
		}
	}
	return c, contextAddress(context), failed("opening "+d.Name, err)
}

func (c *callContext) answer(m accel.Message) (reply accel.Message, err error) {
	at, size := cu.DevicePtr(m.A), int64(m.B)
	switch accel.Op(m.Kind) {
	case accel.Load:
		return c.load(m.Payload)
	case accel.Launch:
		elapsed, err := c.launch(c.functions[m.A].Function, m.Payload, m.B == 1)
		return accel.Message{A: uint64(elapsed)}, err
	case accel.Unload:
		err = c.functions[m.A].module.Unload()
		delete(c.functions, m.A)
	case accel.Allocate:
		if at, err = cu.MemAlloc(int64(m.A)); err != nil {
			return reply, failed("allocating", err)
		}
		reply.A, err = uint64(at), cu.MemsetD8(at, 0, int64(m.A))
	case accel.Free:
		err = cu.MemFree(at)
	case accel.Write:
		err = cu.MemcpyHtoD(at, unsafe.Pointer(&c.window[0]), size)
	case accel.Read:
		err = cu.MemcpyDtoH(unsafe.Pointer(&c.window[0]), at, size)
	case accel.Copy:
		err = cu.MemcpyDtoD(at, cu.DevicePtr(m.C), size)
	case accel.Fill:
		err = cu.MemsetD8(at, byte(m.C), size)
	default:
		return reply, fmt.Errorf("no request %d", m.Kind)
	}
	if err = cmp.Or(err, cu.Synchronize()); err != nil {
		return reply, faultError{failed("using the device's memory", err)}
	}
	return reply, nil
}

func (c *callContext) load(payload []byte) (reply accel.Message, err error) {
	symbol, image, _ := bytes.Cut(payload, []byte{0})
	var f loadedFunction
	if f.module, err = cu.LoadData(string(image)); err != nil {
		return reply, failed("loading the code", err)
	}
	if f.Function, err = f.module.Function(string(symbol)); err == nil {
		reply, err = f.describe()
	}
	if err != nil {
		return reply, errors.Join(failed("finding the entry point", err), f.module.Unload())
	}
	c.loads++
	reply.A, c.functions[c.loads] = c.loads, f
	return reply, nil
}

func (f loadedFunction) describe() (accel.Message, error) {
	threads, err := f.Attribute(cu.FnMaxThreadsPerBlock) // fewer than the device's, if it needs many registers
	if err != nil {
		return accel.Message{}, err
	}
	at, size, err := f.module.Global(accel.SignatureSymbol)
	if err != nil {
		return accel.Message{}, err
	}
	signature := make([]byte, size)
	return accel.Message{B: uint64(threads), Payload: signature}, cu.MemcpyDtoH(unsafe.Pointer(&signature[0]), at, size)
}

// launch returns once the function has. Events cost some microseconds, so only a timed launch has them.
func (c *callContext) launch(f cu.Function, payload []byte, timed bool) (time.Duration, error) {
	mark := func(event cu.Event) error {
		if !timed {
			return nil
		}
		return event.Record(cu.Stream{})
	}
	began := time.Now()
	if err := mark(c.began); err != nil {
		return 0, failed("timing the function", err)
	}
	if err := launchPacked(f, payload); err != nil {
		return 0, failed("launching the function", err)
	}
	marked := mark(c.ended)
	err := cu.Synchronize()
	elapsed := time.Since(began)
	if flushOutput(); err != nil {
		return 0, faultError{failed("running the function", err)}
	}
	if !timed {
		return elapsed, nil
	}
	milliseconds, err := c.began.Elapsed(c.ended)
	return time.Duration(milliseconds * float64(time.Millisecond)), failed("timing the function", cmp.Or(marked, err))
}
