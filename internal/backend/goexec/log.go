package goexec

import (
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// logWriter is a kernel's end of the queues of its calls of c.Log.
type logWriter struct {
	*kernel
	byMessage map[string][]*logCall // in source order
	byAddress map[uintptr]*logCall  // for the calls that share a message
	caller    [1]uintptr
	order     uint64
	fields    [][]byte
}

type logCall struct {
	*lang.LogCall
	queue *shm.LogQueue
}

func (r *kernel) openLogs(l *executor.Layout, index int, shared shm.Memory) {
	w := &logWriter{kernel: r, byMessage: map[string][]*logCall{}, byAddress: map[uintptr]*logCall{}}
	for i, writer := range l.Logs[index] {
		call := &logCall{&r.def.Logs[i], shared.LogQueue(writer.Queue)}
		w.byMessage[call.Message] = append(w.byMessage[call.Message], call)
	}
	r.context.log = w.reserveLine
}

// reserveLine is what ring.Context.Log calls. It returns where each of a new line's values goes, or nil if the queue is full.
// The outlet reads on this goroutine, so the line may be published before it is filled.
func (w *logWriter) reserveLine(message string) [][]byte {
	calls := w.byMessage[message]
	if calls == nil { // the source is not the file that was compiled
		return nil
	}
	call := calls[0]
	if len(calls) > 1 {
		call = w.findCaller(calls)
	}
	q := call.queue
	if q.Tail-q.Cursor == shm.LogSlots {
		atomic.AddUint64(&q.Dropped, 1)
		return nil
	}
	line, values := q.Line(atomic.AddUint64(&q.Tail, 1)-1, call.Bytes)
	w.order++
	*line = shm.LogLine{Message: shm.Slot{Origin: w.origin, Stamp: w.context.stamp, Key: w.context.key}, Order: w.order}
	w.fields = w.fields[:0]
	for i := range call.Values {
		w.fields = append(w.fields, call.Values[i].Of(values))
	}
	return w.fields
}

// findCaller tells calls with one message apart by their lines. That walks the stack, which a call with its own message is spared.
func (w *logWriter) findCaller(calls []*logCall) *logCall {
	runtime.Callers(4, w.caller[:]) // above Callers, findCaller, reserveLine and Log
	if w.byAddress[w.caller[0]] == nil {
		frame, _ := runtime.CallersFrames(w.caller[:]).Next()
		w.byAddress[w.caller[0]] = calls[max(slices.IndexFunc(calls, func(c *logCall) bool { return c.Line == frame.Line }), 0)]
	}
	return w.byAddress[w.caller[0]]
}
