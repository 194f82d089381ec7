// Package resident runs kernels in a child process that shares the edge rings with the worker:
// the native backend on CPU threads, and the cuda backend on a GPU. Both are one C++ text, in runtime.
//
// A child can be replaced after a fault or a hang, which a thread cannot. It dies with its parent.
package resident

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

//go:embed runtime
var runtimeFiles embed.FS

// Sources returns the runtime's files by name.
func Sources() map[string]string {
	sources := map[string]string{}
	paths, _ := fs.Glob(runtimeFiles, "runtime/*") // embedded files cannot fail to be listed or read
	for _, path := range paths {
		text, _ := runtimeFiles.ReadFile(path)
		sources[strings.TrimPrefix(path, "runtime/")] = string(text)
	}
	return sources
}

// Program returns the translation unit of a stage's kernels and the runtime file that launches them.
func Program(code executor.Code, launcher string) string {
	if launcher == "device.cu" {
		code = code.ForDevice()
	}
	return code.Source + "\n#include \"" + launcher + "\"\n"
}

// Job is a stage that a worker may run at a site.
type Job struct {
	Name   string // for errors; it may be empty if there is no other job
	Graph  *executor.Graph
	Copies int // the most partitions at once; at least 1
}

// Site is a backend that was opened for some jobs, whose partitions share what they can.
// It starts only those jobs' graphs, from any goroutine and at any time.
type Site interface {
	executor.Backend
	// Close frees the site. Each of its partitions must have been closed.
	Close() error
}

// InStage says which job's error it is, if that has a name.
func InStage(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("stage %s: %w", name, err)
}

// Native runs kernels on the CPU, compiled for it by the system's C++ compiler.
type Native struct {
	// Blocks is for tests. If it is set, each kernel runs as on a GPU, in that
	// many blocks of BlockThreads threads, under ThreadSanitizer.
	Blocks       int
	BlockThreads int // a power of two
}

// Name returns native.
func (Native) Name() string { return "native" }
