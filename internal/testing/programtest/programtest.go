// Package programtest runs a model's graph on the go backend's machine, with no pipeline around it.
package programtest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Runner is a linked graph. Every value goes in and out as a float64, so an integer must be one that fits.
type Runner struct {
	*program.Program
	inputs, outputs []program.Port
	machine         *program.Machine
}

// Link links a graph.
func Link(g *program.Graph) (*Runner, error) {
	fields := func(ports []program.Port) (list []program.Field) {
		offset := 0
		for _, p := range ports {
			list, offset = append(list, program.Field{Tensor: p.Tensor, Kind: p.Tensor.Type, Offset: offset}), offset+8*p.Tensor.Len()
		}
		return list
	}
	linked, err := g.Link(program.Binding{Loads: fields(g.Inputs), Stores: fields(g.Outputs)})
	if err != nil {
		return nil, err
	}
	return &Runner{linked, g.Inputs, g.Outputs, linked.NewMachine()}, nil
}

// Run returns each output of one record, by name. If the record fails, the error is its reason.
func (r *Runner) Run(inputs map[string][]float64) (map[string][]float64, error) {
	var in []byte
	for _, p := range r.inputs {
		values, end := inputs[p.Name], len(in)+8*p.Tensor.Len()
		if len(values) != p.Tensor.Len() {
			return nil, fmt.Errorf("input %s takes %d values, and was given %d", p.Name, p.Tensor.Len(), len(values))
		}
		for _, v := range values {
			in = appendValue(in, p.Tensor.Type, v)
		}
		in = append(in, make([]byte, end-len(in))...)
	}
	if reason := r.machine.Compute(in, nil); reason >= 0 {
		return nil, errors.New(r.Reasons[reason])
	}
	size := 0
	for _, p := range r.outputs {
		size += 8 * p.Tensor.Len()
	}
	out, outputs := make([]byte, size), map[string][]float64{}
	r.machine.Store(in, nil, out)
	for _, p := range r.outputs {
		outputs[p.Name] = make([]float64, p.Tensor.Len())
		for i := range outputs[p.Name] {
			outputs[p.Name][i] = valueAt(out, p.Tensor.Type, i)
		}
		out = out[8*p.Tensor.Len():]
	}
	return outputs, nil
}

func appendValue(to []byte, t program.Type, v float64) []byte {
	switch t {
	case program.Float32:
		return binary.LittleEndian.AppendUint32(to, math.Float32bits(float32(v)))
	case program.Float64:
		return binary.LittleEndian.AppendUint64(to, math.Float64bits(v))
	}
	return binary.LittleEndian.AppendUint64(to, uint64(int64(v)))
}

func valueAt(from []byte, t program.Type, i int) float64 {
	switch t {
	case program.Float32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(from[4*i:])))
	case program.Float64:
		return math.Float64frombits(binary.LittleEndian.Uint64(from[8*i:]))
	}
	return float64(int64(binary.LittleEndian.Uint64(from[8*i:])))
}
