// Package onnx reads ONNX models, and lowers them to package program for one record.
//
// Every shape is known while compiling, so whatever a graph computes from shapes is folded away. A node is compiled only when an
// output needs it. A file is untrusted: whatever is wrong with it is reported with [program.Failf], and each node is compiled
// under its own [program.Try], so that one error can list every fault.
package onnx

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Options is what a pipeline says about a model's inputs.
type Options struct {
	Shapes    map[string][]int     // an input's dimensions without the batch
	Constants map[string][]float64 // an input's elements, or one for all of them; such an input is no port of the graph
	Folder    fs.FS                // the model's, for weights in files of their own
}

// Bounds on a model, beside those of package program.
const (
	maxFileBytes  int64 = 2 << 30 // of the model and its external data together
	maxMessages         = 1 << 21
	maxNesting          = 100 // of messages; a graph within a graph takes three
	maxAttributes       = 64  // of a node
	maxRank             = 12
	maxWork             = 1 << 22 // nodes that are compiled, with their inputs, outputs and lists
	maxScopes           = 1000    // subgraphs that are being compiled at once
	maxFaults           = 100     // that differ, in one error
)

// Read compiles a model for one record. An error lists every operator and setting at fault.
func Read(data []byte, options Options) (*program.Graph, error) {
	if int64(len(data)) > maxFileBytes {
		return nil, fmt.Errorf("it takes more than %d GiB", maxFileBytes>>30)
	}
	var m *model
	if err := program.Try(func() { m = decode(data) }); err != nil {
		return nil, err
	}
	return compile(m, options, int64(len(data)))
}

func compile(m *model, options Options, fileBytes int64) (*program.Graph, error) {
	c := &compiler{
		Graph: &program.Graph{Builder: &program.Builder{}}, options: options, opsets: m.opsets, domains: domains,
		fileBytes: fileBytes, constants: map[*storedTensor]value{}, bytesRead: map[string]int64{}, transposes: map[matrixKey]tensor{},
	}
	c.try("the graph", "", func() {
		s := c.newScope(m.graph, nil)
		c.declareInputs(s)
		c.declareOutputs(s)
	})
	if len(c.faults) == 0 {
		c.Missing = takesMissingValues(m.graph, c.Inputs)
		return c.Graph, nil
	}
	return nil, errors.New(strings.Join(convert(len(c.faults), func(i int) string { return c.faults[i].String() }), "\n"))
}
