// Package native is the native backend: it runs kernels on CPU threads, compiled by the system's C++ compiler.
//
// Each instance has a child process of its own, built from the stage's C++ and package devicert and kept in the
// build cache. The instances of a session map one read-only copy of the tables.
package native

// Backend runs kernels on the CPU.
type Backend struct {
	// Blocks is for tests. If it is set, each kernel runs as on a GPU, in that
	// many blocks of BlockThreads threads, under ThreadSanitizer.
	Blocks       int
	BlockThreads int // a power of two
}

func (Backend) Name() string { return "native" }
