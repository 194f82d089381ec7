package native

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Start runs g with tables of its own.
func (b Backend) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	s, err := b.Open(ctx, []executor.Stage{{Graph: g}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }() // the child has mapped the tables
	return s.Start(ctx, g)
}

// Open makes one copy of the stages' tables for all their instances. It does not limit their number.
func (b Backend) Open(_ context.Context, stages []executor.Stage) (executor.Session, error) {
	s := &session{Backend: b, versions: map[*executor.Graph]version{}}
	if err := s.add(stages); err != nil {
		return nil, err
	}
	return s, nil
}

// session gives each instance a child of its own.
type session struct {
	Backend
	mu       sync.Mutex
	versions map[*executor.Graph]version // nil once it is closed
}

// Start builds an executor for g, or finds one in the cache, and runs it.
func (s *session) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	v, err := s.acquire(g)
	if err != nil {
		return nil, err
	}
	defer v.tables.unref()
	l := v.layout
	cmd, err := s.command(ctx, v)
	if err != nil {
		return nil, err
	}
	rings, memory, err := child.SharedMemory("rings", child.WholePages(l.Shared)+l.Image)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rings.Close() }() // the mappings outlast it
	l.Fill(shm.Shared, memory)
	l.Fill(shm.Image, memory[child.WholePages(l.Shared):])
	eventFD, err := child.NewEventFD()
	if err != nil {
		_ = unix.Munmap(memory) // it fails only for what is not a mapping
		return nil, err
	}
	socket, childEnd, err := newSocketPair()
	tables := &mapper{socket: socket}
	free := func() error { return errors.Join(eventFD.Close(), unix.Munmap(memory), tables.close()) }
	if err == nil {
		tables.process, err = child.Start(ctx, s.Name(), cmd, &struct{}{}, rings, eventFD, v.tables.File, childEnd)
		_ = childEnd.Close() // the child has its own
	}
	if err != nil {
		_ = free() // err is the cause
		return nil, err
	}
	process := tables.process
	kernels := child.Kernels{
		Layout: l, Shared: memory, Exited: process.Exited(), Ended: process.Ended, OnStop: process.RequestExit,
		Wake: func() { wakeFutex(&memory.Control().ExecutorAsleep) },
		Release: func() error {
			defer time.AfterFunc(child.HangTimeout, process.Kill).Stop() // it exits whatever its kernels do, unless it is frozen
			return errors.Join(process.Close(), free())
		},
		Data: tables.data(ctx, v, 0),
		Load: func(ctx context.Context, next *executor.Graph) (child.Data, error) {
			v, err := s.acquire(next)
			if err != nil {
				return child.Data{}, err
			}
			defer v.tables.unref()
			return tables.load(ctx, v)
		},
	}
	if s.Blocks > 0 {
		return kernels.PollingInstance(ctx)
	}
	kernels.Image = memory[child.WholePages(l.Shared):]
	return kernels.BlockingInstance(ctx, eventFD)
}

func wakeFutex(word *uint32) {
	const futexWake = 1
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1) // it neither blocks nor fails
}

// command compiles the executor, and returns its command line as Launch in host.h reads it.
func (s *session) command(ctx context.Context, v version) (*exec.Cmd, error) {
	l := v.layout
	entryFile, flags, threads := "native.cc", optimisedFlags(), runtime.GOMAXPROCS(0)
	if s.Blocks > 0 {
		entryFile, flags, threads = "blocks.cc", sanitisedFlags, s.BlockThreads
	}
	program, err := compile(ctx, devicert.Program(l.Graph.Code, entryFile), flags)
	if err != nil {
		return nil, err
	}
	scratch := shm.Align(slices.Max(l.Graph.Code.ScratchBytes), shm.LineBytes)
	var args []string
	for _, arg := range []int{child.WholePages(l.Shared), l.Image, l.Heap, v.tables.bytes, scratch, threads, s.Blocks} {
		args = append(args, strconv.Itoa(arg))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0")
	return cmd, nil
}
