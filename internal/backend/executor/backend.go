package executor

import (
	"context"
	"errors"
	"fmt"
)

// Backend runs graphs.
type Backend interface {
	// Name returns go, native or cuda.
	Name() string
	// Start returns once the graph's kernels are running. The context bounds only the start.
	Start(ctx context.Context, g *Graph) (*Instance, error)
}

// Stage is one of the graphs for which a [Session] is opened.
type Stage struct {
	Name         string // for errors; it may be empty if there is no other stage
	Graph        *Graph
	MaxInstances int // the most instances that run at once; at least 1
}

// Session is a backend that was opened for some stages, whose instances then share their tables and, on cuda, a process.
// It starts only those stages' graphs, from any goroutine and at any time.
type Session interface {
	Backend
	// Close frees the session. Each of its instances must have been closed.
	Close() error
}

// ErrUnknownGraph is returned by a [Session] that is asked to start a graph of none of its stages.
var ErrUnknownGraph = errors.New("the backend was not opened for these kernels")

// InStage prefixes an error with its stage's name, unless the name is empty.
func InStage(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("stage %s: %w", name, err)
}
