package accel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/native"
)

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
