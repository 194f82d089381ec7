package resident

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Start runs g with tables of its own.
func (n Native) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	site, err := n.Open(ctx, []Job{{Graph: g}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = site.Close() }() // the child has mapped the tables
	return site.Start(ctx, g)
}

// Open makes one copy of the jobs' tables for all their partitions. It does not limit their number.
func (n Native) Open(_ context.Context, jobs []Job) (Site, error) {
	layouts, tables, tableBytes, err := layJobs(jobs)
	if err != nil {
		return nil, err
	}
	return &nativeSite{Native: n, layouts: layouts, tables: tables, tableBytes: tableBytes}, nil
}

// nativeSite gives each partition a child of its own.
type nativeSite struct {
	Native
	layouts    []*executor.Layout
	tables     *os.File
	tableBytes int
}

func (s *nativeSite) Close() error { return s.tables.Close() }

// Start builds an executor for g, or finds one in the cache, and runs it.
func (s *nativeSite) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	job := slices.IndexFunc(s.layouts, func(l *executor.Layout) bool { return l.Graph == g })
	if job < 0 {
		return nil, errNoJob
	}
	l := s.layouts[job]
	cmd, err := s.command(ctx, l)
	if err != nil {
		return nil, err
	}
	rings, memory, err := share("rings", wholePages(l.Shared)+l.Image)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rings.Close() }() // the mappings outlast it
	l.Fill(shm.Shared, memory)
	l.Fill(shm.Image, memory[wholePages(l.Shared):])
	c, bell, err := s.run(ctx, cmd, rings)
	if err != nil {
		_ = unix.Munmap(memory) // it fails only for what is not a mapping
		return nil, err
	}
	k := newLink(l, memory, host{
		exited: c.exited, death: c.ended, dismiss: c.dismiss,
		rouse: func() { wakeFutex(&memory.Control().ExecutorAsleep) },
		release: func() error {
			defer time.AfterFunc(hungAfter, c.kill).Stop() // it exits whatever its kernels do, unless it is frozen
			return errors.Join(c.finish(), bell.Close(), unix.Munmap(memory))
		},
	})
	if s.Blocks > 0 {
		return k.partition(ctx, newPoller(k))
	}
	return k.partition(ctx, newSleeper(k, bell))
}

// command gives the arguments that Launch in host.h reads.
func (s *nativeSite) command(ctx context.Context, l *executor.Layout) (*exec.Cmd, error) {
	launcher, flags, threads := "native.cc", optimisedFlags(), runtime.GOMAXPROCS(0)
	if s.Blocks > 0 {
		launcher, flags, threads = "blocks.cc", sanitisedFlags, s.BlockThreads
	}
	program, err := compile(ctx, Program(l.Graph.Code, launcher), flags)
	if err != nil {
		return nil, err
	}
	scratch := shm.Align(slices.Max(l.Graph.Code.ScratchBytes), shm.LineBytes)
	var args []string
	for _, arg := range []int{wholePages(l.Shared), l.Image, l.Heap, s.tableBytes, scratch, threads, s.Blocks} {
		args = append(args, strconv.Itoa(arg))
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Env = append(os.Environ(), "TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0")
	return cmd, nil
}

// run returns once the child's kernels do.
func (s *nativeSite) run(ctx context.Context, cmd *exec.Cmd, rings *os.File) (c *child, bell *os.File, err error) {
	if bell, err = newBell(); err != nil {
		return nil, nil, err
	}
	if c, err = startChild(s.Name(), cmd, rings, bell, s.tables); err == nil {
		err = c.receive(ctx, &struct{}{})
	}
	if err != nil {
		_ = bell.Close() // nothing was written
	}
	return c, bell, err
}
