package child

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
	"time"
)

// dumpDir is where this process writes what explains a hang, if anywhere. It is not the standard error,
// because a parent that hangs too would keep that to itself. The files are:
//
//	PID-stacks.log   on SIGQUIT, which then ends nothing: each open partition's cursors, and the goroutines' stacks
//	PID-stopped.log  the cursors of each partition that was stopped with work in flight, as by the watchdog
var dumpDir = os.Getenv("RINGBUS_DUMP_DIR")

// openConns is kept only if there is a dumpDir. A conn leaves it before its memory is unmapped.
var openConns = struct {
	sync.Mutex
	set map[*conn]bool
}{set: map[*conn]bool{}}

func init() {
	if dumpDir == "" {
		return
	}
	quits := make(chan os.Signal, 1)
	signal.Notify(quits, syscall.SIGQUIT)
	go func() {
		for range quits {
			dumpProcess()
		}
	}()
}

func (c *conn) setOpen(open bool) {
	openConns.Lock()
	defer openConns.Unlock()
	if dumpDir != "" && open {
		openConns.set[c] = true
	} else {
		delete(openConns.set, c)
	}
}

// dumpPath names one of this process's files. A failure to write it has nowhere to be reported.
func dumpPath(kind string) string {
	return filepath.Join(dumpDir, fmt.Sprintf("%d-%s.log", os.Getpid(), kind))
}

func dumpProcess() {
	var text strings.Builder
	openConns.Lock()
	for c := range openConns.set {
		fmt.Fprintf(&text, "An open partition:\n%s\n", c.Layout.DumpCursors(c.Shared))
	}
	openConns.Unlock()
	_ = pprof.Lookup("goroutine").WriteTo(&text, 2)
	// Whoever sent the signal waits for the file, so it appears whole.
	if path := dumpPath("stacks"); os.WriteFile(path+".part", []byte(text.String()), 0o600) == nil {
		_ = os.Rename(path+".part", path)
	}
}

func (c *conn) dumpIfBehind() {
	if dumpDir == "" {
		return
	}
	for i := range c.Layout.Plans {
		if monitor := NewKernelMonitor(c.Layout, i); monitor.Behind(c.Shared) {
			if file, err := os.OpenFile(dumpPath("stopped"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
				fmt.Fprintf(file, "A partition that was stopped at %s with work in flight:\n%s\n", time.Now().Format(time.TimeOnly), c.Layout.DumpCursors(c.Shared))
				_ = file.Close()
			}
			return
		}
	}
}
