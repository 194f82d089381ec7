package accel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/native"
)

// StartCUDA starts a worker-cuda for a device. It takes nothing from the device until it is asked to Open.
func StartCUDA(ctx context.Context, device int) (*Executor, error) {
	return start(func(files ...*os.File) (*child.Process, error) {
		process, _, err := cuda.StartChild(ctx, []string{"accelerate", Version, strconv.Itoa(device)}, 0, files...)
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

// CPU describes this machine's processor.
func CPU(ctx context.Context) Device {
	d := Device{Info: Info{Architecture: runtime.GOARCH, Processors: runtime.NumCPU()}}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cores, err := proc.CPUInfo(); err == nil && len(cores) > 0 {
			d.Model = cores[0].ModelName
		}
		if m, err := proc.Meminfo(); err == nil && m.MemTotalBytes != nil {
			d.MemoryBytes = int64(*m.MemTotalBytes)
		}
	}
	compiler, err := native.HostCompiler(ctx)
	if err != nil {
		d.Problem = err.Error()
		return d
	}
	host := hostCompiler{compiler}
	d.Compiler, d.Target, d.Start, d.compile = host.release(), host.Key(), host.start, host.compile
	return d
}

type hostCompiler struct{ native.Compiler }

func (c hostCompiler) release() string {
	name := filepath.Base(c.Command[0])
	for _, macro := range c.Macros {
		if version, found := strings.CutPrefix(macro, "#define __VERSION__ "); found {
			return name + " " + strings.Trim(version, "\" \n")
		}
	}
	return name
}

func (c hostCompiler) start(ctx context.Context, cache *buildcache.Cache) (*Executor, error) {
	entry, err := cache.Load(ctx, append(c.Key(), runtimeKey()), func(folder string) ([]byte, error) {
		program, log, err := c.Build(ctx, folder, runtimeTexts(), "-O1", "executor.cc", "-ldl")
		if err != nil {
			return nil, fmt.Errorf("compiling the CPU's executor with %s: %w\n%s", c.Command[0], err, log)
		}
		return program, nil
	})
	if err != nil {
		return nil, err
	}
	program, err := entry.Executable()
	if err != nil {
		return nil, err
	}
	return start(func(files ...*os.File) (*child.Process, error) {
		return child.Start(ctx, "cpu", exec.Command(program), &struct{}{}, files...)
	})
}

func (c hostCompiler) compile(ctx context.Context, folder string, s Source) (m Module, err error) {
	// Signed integers wrap, as they do in practice on a GPU. A function that is never defined fails now, not as it is loaded.
	args := []string{fmt.Sprint("-O", s.Level), "-fwrapv", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs", "-nostdinc", "-include", "prelude.h"}
	if s.Debug {
		args = append(args, "-g")
	}
	files := s.Headers()
	files[MainFile] = s.Main()
	m.Image, m.Log, err = c.Build(ctx, folder, files, append(args, "-x", "c++", MainFile)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return m, nil
	}
	return m, err
}
