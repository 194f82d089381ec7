package executor

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// An instance lets each call of c.Log have a burst of lines, and then one in each gap.
const (
	LogBurst = 100 // no more than a queue holds
	LogGap   = 100 * time.Millisecond
)

// LogCall is one call of c.Log in a running kernel.
type LogCall struct {
	*lang.LogCall
	Kernel  *Kernel
	Dropped atomic.Uint64 // lines that were not shown; any goroutine may add to it or reset it

	kernel      int
	queue       *shm.LogQueue
	cursor      uint64
	droppedSeen uint64
	spentUntil  int64 // each line takes a LogGap of time, and those so far have taken it up to here
}

// Source returns the call's file and line.
func (c *LogCall) Source() string { return c.Kernel.source(uint32(c.Line)) }

// source names a line of k's file.
func (k *Kernel) source(line uint32) string {
	return fmt.Sprintf("%s:%d", filepath.Base(k.Def.File.Path), line)
}

// LogLine is a line of c.Log. It is a copy, so it outlives its origin.
type LogLine struct {
	Call *LogCall
	Key  string
	shm.LogLine
	values []byte
}

// placeLogs gives each of a kernel's calls of c.Log its queue.
func (l *Layout) placeLogs(k *Kernel, plan *shm.KernelPlan) {
	var writers []shm.LogWriter
	for _, call := range k.Def.Logs {
		writers = append(writers, shm.LogWriter{Queue: l.reserve(shm.Shared, shm.LogQueueBytes(call.Bytes))})
	}
	l.Logs, plan.Logs = append(l.Logs, writers), put(l, writers)
}

// logReader is an outlet's end of the queues of lines.
type logReader struct {
	calls   []*LogCall
	pending []*LogLine // of origins in flight, in the order of [Outlet.NextLog]
}

func newLogReader(l *Layout, shared shm.Memory) (r logReader) {
	for i, writers := range l.Logs {
		k := &l.Graph.Kernels[i]
		for n, writer := range writers {
			r.calls = append(r.calls, &LogCall{LogCall: &k.Def.Logs[n], Kernel: k, kernel: i, queue: shared.LogQueue(writer.Queue), spentUntil: math.MinInt64})
		}
	}
	return r
}

// read empties the queues. It forgets the lines of origins before from, which nobody asked for.
func (r *logReader) read(from uint32) {
	for len(r.pending) > 0 && shm.Before(r.pending[0].Message.Origin, from) {
		r.pending = r.pending[1:]
	}
	had := len(r.pending)
	for _, call := range r.calls {
		r.pending = call.read(r.pending)
	}
	if len(r.pending) == had {
		return
	}
	slices.SortFunc(r.pending, func(a, b *LogLine) int {
		return cmp.Or(cmp.Compare(a.Message.Origin-from, b.Message.Origin-from), cmp.Compare(a.Message.Stamp, b.Message.Stamp),
			cmp.Compare(a.Call.kernel, b.Call.kernel), cmp.Compare(a.Order, b.Order))
	})
}

// read appends the lines of c's queue that its rate allows, and drops the rest.
func (c *LogCall) read(lines []*LogLine) []*LogLine {
	tail, dropped := atomic.LoadUint64(&c.queue.Tail), atomic.LoadUint64(&c.queue.Dropped)
	if tail == c.cursor && dropped == c.droppedSeen {
		return lines
	}
	now := Nanoseconds()
	c.spentUntil = max(c.spentUntil, now-int64(LogBurst*LogGap))
	for ; c.cursor != tail && c.spentUntil+int64(LogGap) <= now; c.cursor++ {
		line, values := c.queue.Line(c.cursor, c.Bytes)
		own := &LogLine{Call: c, LogLine: *line, values: shm.Allocate(c.Bytes)}
		copy(own.values, values)
		lines = append(lines, own)
		c.spentUntil += int64(LogGap)
	}
	c.Dropped.Add(tail - c.cursor + dropped - c.droppedSeen)
	c.cursor, c.droppedSeen = tail, dropped
	atomic.StoreUint64(&c.queue.Cursor, tail)
	return lines
}

// LogCalls returns the calls of c.Log in the instance's kernels.
func (o *Outlet) LogCalls() []*LogCall { return o.logs.calls }

// NextLog returns an origin's next line of c.Log, or nil. Ask for the origins taken, in order. An origin's lines come by
// stamp, then by kernel, and then as they were logged.
func (o *Outlet) NextLog(origin uint32) *LogLine {
	pending := o.logs.pending
	if len(pending) == 0 || pending[0].Message.Origin != origin {
		return nil
	}
	line := pending[0]
	o.logs.pending, line.Key = pending[1:], string(o.longKeys.find(shm.FieldOf(&line.Message.Key)))
	return line
}

// Discard says that the line will not be shown, so it does not count against its call's rate. The outlet's goroutine calls it.
func (l *LogLine) Discard() { l.Call.spentUntil -= int64(LogGap) }

// Values returns the line's values under their labels.
func (l *LogLine) Values() []slog.Attr {
	attrs := make([]slog.Attr, len(l.Call.Values))
	for i, v := range l.Call.Values {
		attrs[i] = slog.Any(v.Label, logValue(v.Kind, unsafe.Pointer(&l.values[v.Offset])))
	}
	return attrs
}

// logValue returns a scalar in a form that slog's handlers for text and for JSON both show in full.
func logValue(kind schema.Kind, at unsafe.Pointer) any {
	switch kind {
	case schema.Bool:
		return *(*bool)(at)
	case schema.Int8:
		return *(*int8)(at)
	case schema.Int16:
		return *(*int16)(at)
	case schema.Int32:
		return *(*int32)(at)
	case schema.Int64:
		return *(*int64)(at)
	case schema.Float32:
		return logFloat(float64(*(*float32)(at)), 32)
	case schema.Float64:
		return logFloat(*(*float64)(at), 64)
	case schema.Text:
		return (*ring.Text)(at).String()
	case schema.Time:
		return time.Unix(0, *(*int64)(at)).UTC().Format(time.RFC3339Nano)
	case schema.Duration:
		return (*time.Duration)(at).String()
	default:
		return *(*uint64)(at) // the bytes above a narrower one are zero
	}
}

// logFloat keeps a float32 to its own digits. JSON has no NaN or infinity, so those are text.
func logFloat(x float64, bits int) any {
	text := strconv.FormatFloat(x, 'g', -1, bits)
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return text
	}
	x, _ = strconv.ParseFloat(text, 64) // it was just formatted
	return x
}
