// Package kernellog writes the lines of c.Log to a worker's log.
//
// It writes on a goroutine of its own, from a bounded queue, so a log that nobody reads never holds a record up.
// Every line that is not written is counted, and the log says how many there were.
package kernellog

import (
	"context"
	"log/slog"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

const (
	reportInterval = time.Second // of dropped lines
	closeTimeout   = time.Second
)

// Printer writes the lines of one executor.
type Printer struct {
	log   *slog.Logger
	calls []*executor.LogCall
	lines chan *executor.LogLine
	done  chan struct{}
}

// Start returns a printer for the lines of some calls. The caller must close it.
func Start(log *slog.Logger, calls []*executor.LogCall) *Printer {
	p := &Printer{log: log, calls: calls, lines: make(chan *executor.LogLine, 2*executor.LogBurst*len(calls)), done: make(chan struct{})}
	go p.run()
	return p
}

// Print queues a line, or drops it if the log has fallen behind.
func (p *Printer) Print(l *executor.LogLine) {
	select {
	case p.lines <- l:
	default:
		l.Call.Dropped.Add(1)
	}
}

// Close waits a short time for the queued lines to be written.
func (p *Printer) Close() {
	close(p.lines)
	select {
	case <-p.done:
	case <-time.After(closeTimeout):
	}
}

func (p *Printer) run() {
	defer close(p.done)
	ctx := context.WithValue(context.Background(), fromKernel{}, true)
	reports := time.NewTicker(reportInterval)
	defer reports.Stop()
	for {
		select {
		case <-reports.C:
			p.reportDropped(ctx)
		case l, open := <-p.lines:
			if !open {
				p.reportDropped(ctx)
				return
			}
			// The group keeps a variable named level or key apart from the line's own fields.
			p.log.InfoContext(ctx, l.Call.Message, "kernel", l.Call.Kernel.Name, "key", l.Key, "at", l.Call.Source(), slog.GroupAttrs("values", l.Values()...))
		}
	}
}

func (p *Printer) reportDropped(ctx context.Context) {
	for _, call := range p.calls {
		if dropped := call.Dropped.Swap(0); dropped > 0 {
			p.log.WarnContext(ctx, "lines of c.Log are over their rate", "kernel", call.Kernel.Name, "at", call.Source(), "dropped", dropped)
		}
	}
}

// fromKernel is the key that marks the context of a printer's records.
type fromKernel struct{}

// FromKernel reports whether a handler's context is that of a [Printer]'s record.
func FromKernel(ctx context.Context) bool { return ctx.Value(fromKernel{}) != nil }

// Filter returns a handler that passes on what a [Printer] writes, and other records from a level up.
// It is for commands that keep the worker quiet. The level of next itself does not count.
func Filter(next slog.Handler, level slog.Level) slog.Handler { return filter{next, level} }

type filter struct {
	slog.Handler
	level slog.Level
}

func (f filter) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= f.level || FromKernel(ctx)
}

func (f filter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return filter{f.Handler.WithAttrs(attrs), f.level}
}

func (f filter) WithGroup(name string) slog.Handler {
	return filter{f.Handler.WithGroup(name), f.level}
}
