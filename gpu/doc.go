// Package gpu compiles CUDA C++ functions and calls them from Go, on an NVIDIA GPU or on the CPU.
//
// [Open] gives an [Accelerator]. A [Kernel] on it maps a function over Go values. For other shapes of work,
// [Accelerator.Compile] gives a [Function], which runs as an [Execution] says, on slices or on a [Buffer].
//
// The package is pure Go. Each accelerator owns a child process that runs its functions: worker-cuda for a GPU,
// and for the CPU a program that the system's C++ compiler builds. A function that crashes or hangs ends only
// that child, and [Accelerator.Reset] replaces it. That guards against mistakes, and is not a sandbox.
//
// Everything here is safe for concurrent use. An accelerator does one thing at a time, in the order asked.
// Accelerators need Linux.
package gpu

import (
	"errors"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Errors that [errors.Is] finds.
var (
	// ErrUnavailable is for a device that is absent, or lacks a driver or a compiler.
	ErrUnavailable = errors.New("not available")
	// ErrLost is for every call from the executor's end until a reset.
	ErrLost = errors.New("the executor is lost until the accelerator is reset")
	// ErrTimeout is for a function that ran too long, or a reset that waited too long.
	ErrTimeout = errors.New("timed out")
	// ErrCanceled is for work that a reset dropped or stopped.
	ErrCanceled = errors.New("cancelled by a reset")
	// ErrFreed is for a buffer that was freed, by its owner or by a reset.
	ErrFreed = errors.New("the buffer was freed")
	// ErrOutOfMemory is for an allocation that the device or the accelerator's limit refuses.
	ErrOutOfMemory = accel.ErrOutOfMemory
	// ErrClosed is for an accelerator, function or kernel that was closed.
	ErrClosed = errors.New("closed")
)
