// Package onnx reads ONNX models.
package onnx

import (
	"errors"
	"io/fs"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Options is what a pipeline says about a model's inputs.
type Options struct {
	Shapes    map[string][]int     // an input's dimensions without the batch
	Constants map[string][]float64 // an input's elements, or one for all of them; such an input is no port of the graph
	Folder    fs.FS                // the model's, for weights in files of their own
}

// Read compiles a model for one record. An error lists every operator and setting at fault.
func Read(data []byte, options Options) (*program.Graph, error) {
	return nil, errors.ErrUnsupported
}
