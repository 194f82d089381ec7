package accel

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/cuda"
)

// StartCUDA starts a worker-cuda for a device. It takes nothing from the device until it is asked to Open.
func StartCUDA(ctx context.Context, device int) (*Executor, error) {
	return start(func(files ...*os.File) (*child.Process, error) {
		process, _, err := cuda.StartChild(ctx, []string{"accelerate", Version, strconv.Itoa(device)}, files...)
		return process, err
	})
}

func start(spawn func(files ...*os.File) (*child.Process, error)) (*Executor, error) {
	output, err := child.MemoryFile("output", 64<<10) // a function that prints for ever takes no more memory than this
	if err != nil {
		return nil, fmt.Errorf("making a file for the executor's output: %w", err)
	}
	file, window, err := child.SharedMemory("copies", WindowBytes)
	if err != nil {
		_ = output.Close() // nothing was written
		return nil, err
	}
	defer func() { _ = file.Close() }() // the mappings outlast it
	e := &Executor{Window: window, output: output, release: sync.OnceFunc(func() { _, _ = output.Close(), unix.Munmap(window) })}
	if e.process, err = spawn(file, output); err != nil {
		e.release()
		return nil, err
	}
	return e, nil
}
