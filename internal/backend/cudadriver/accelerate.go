//go:build cuda

package cudadriver

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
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
