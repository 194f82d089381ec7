package goexec

import (
	"math"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// handlerContext has the layout of ring.Context, whose fields are unexported.
type handlerContext struct {
	key     ring.Text
	stamp   uint64
	now     ring.Time
	period  ring.Duration
	reserve func(port uint32) unsafe.Pointer
	log     func(message string) [][]byte
	reason  string
	failed  bool
	forget  bool
}

// tableField has the layout of ring.Table, whose fields are unexported.
type tableField struct {
	cells      *byte
	norms      *float64
	rows, cols int
}

// kernel is one running kernel: its struct, its state and its ends of the rings.
type kernel struct {
	kernelData
	def     *lang.Kernel
	context handlerContext // its stamp is the kernel's clock
	origin  uint32
	emitAt  ring.Time // the time of the current call's results
	keys    *keyTable // nil if the kernel is stateless
	old     []byte    // the current call's undo ranges as they were before it, each at its offset in the state

	inputs   []input
	ticks    *input    // nil if it has none
	activity *activity // likewise
	updates  []update
	lookups  []lookupTable
	outputs  []output
	faults   *queue
	bounds   shm.Bounds // of the last index out of range

	handled uint64 // messages, updates and ticks of keys
	meter   meter
}

type input struct {
	*queue
	next       uint32
	handler    lang.Handler
	undo       []lang.Range // what a failed call can have written
	projection *schema.Projection
	record     shm.Memory     // a copy, since a handler may write to its input
	index      uint32         // among the kernel's inputs
	refusal    schema.Refusal // of the current record
}

type output struct {
	*queue
	maxEmits uint32
	limit    uint32 // the first slot that the current message may not use
}

func newKernel(l *executor.Layout, index int, queues []*queue) *kernel {
	k := &l.Graph.Kernels[index]
	r := &kernel{def: k.Def, faults: queues[l.Faults[index]]}
	r.context = handlerContext{period: ring.Duration(k.Tick), reserve: r.reserve}
	if k.Def.State != nil {
		r.keys, r.old = newKeyTable(k), make([]byte, shm.Align(k.Def.State.Size, 8))
	}
	var model lang.Handler
	if k.Def.Program != nil {
		model = r.modelHandler()
	}
	for i := range k.Inputs {
		in := &k.Inputs[i]
		own := input{queue: queues[in.Ring], next: shm.Start, handler: model, index: uint32(i), projection: &in.Projection, record: shm.Allocate(k.Def.Inputs[in.Port].Record.Size)}
		if model == nil {
			own.handler, own.undo = k.Def.Compiled.Handlers[in.Port], k.Def.Undo[k.Def.Handlers[in.Port].Method].All
		}
		r.inputs = append(r.inputs, own)
	}
	if k.Tick > 0 {
		r.activity = newActivity()
		r.ticks = &input{queue: queues[l.Ticks[index]], next: shm.Start, handler: k.Def.Compiled.Tick, undo: k.Def.Undo[k.Def.Tick].All}
	}
	for port, index := range k.Outputs {
		r.outputs = append(r.outputs, output{queue: queues[index], maxEmits: uint32(k.Def.Outputs[port].MaxEmits)})
	}
	return r
}

// instantiate makes a kernel's struct, with its parameters, ports and tables.
func instantiate(k *executor.Kernel) unsafe.Pointer {
	self := k.Def.Compiled.New()
	copy(unsafe.Slice((*byte)(self), k.Def.Size), k.Params)
	for port, out := range k.Def.Outputs {
		*(*uint32)(unsafe.Add(self, out.Offset)) = uint32(port)
	}
	for i, t := range k.Tables {
		*(*tableField)(unsafe.Add(self, k.Def.Tables[i].Offset)) = tableField{&t.Cells[0], &t.Norms[0], t.Rows, t.Cols}
	}
	return self
}

// peek returns the next message if it is of the given origin.
func (in *input) peek(origin uint32) *shm.Slot {
	if in.next != in.tail {
		if slot := in.Slot(in.next); slot.Origin == origin {
			return slot
		}
	}
	return nil
}

func (in *input) refusalFault() shm.Fault {
	return shm.Fault{Code: shm.FaultNotWhole + shm.FaultCode(in.refusal.Problem-schema.NotWhole), Line: in.index, Detail: uint32(in.refusal.Conversion)}
}

// run handles all of one origin's messages, after its updates: by stamp, then by input.
func (r *kernel) run(origin uint32) {
	r.origin = origin
	if r.updates != nil {
		r.applyUpdates(origin)
	}
	if r.ticks != nil {
		if slot := r.ticks.peek(origin); slot != nil {
			r.ticks.next++
			r.tick(slot)
		}
	}
	for {
		var first *input
		var slot *shm.Slot
		for i := range r.inputs {
			if s := r.inputs[i].peek(origin); s != nil && (slot == nil || s.Stamp < slot.Stamp) {
				first, slot = &r.inputs[i], s
			}
		}
		if first == nil {
			return
		}
		if r.probes != nil {
			r.prefetchRows(first)
		}
		first.next++
		r.handle(first, slot)
	}
}

func (r *kernel) handle(in *input, slot *shm.Slot) {
	r.begin(&slot.Key, slot)
	in.refusal = in.projection.Apply(in.record, slot.Record(in.recordBytes))
	if r.keys == nil {
		r.call(in, nil)
		return
	}
	e, isNew := r.keys.findOrAdd(&slot.Key, slot.Now)
	if e == nil {
		r.report(shm.Fault{Code: r.keys.refusal()})
		return
	}
	expires := e.Expires
	r.keys.refresh(e, slot.Now)
	switch succeeded := r.call(in, e); {
	case !succeeded && isNew:
		r.forget(e)
	case !succeeded:
		e.Expires = expires
	case expires == math.MinInt64 && !isNew: // it was forgotten, and not yet freed
		r.keys.forgotten--
	}
}

func (r *kernel) forget(e *shm.Entry) {
	r.keys.forget(e)
	r.keys.forgotten++
}

func (r *kernel) tick(slot *shm.Slot) {
	slice, handled := shm.RecordOf[shm.Tick](slot), r.handled
	r.activity.noteSlice(slot.Now, slice)
	for i := slice.First; i < min(slice.First+slice.Count, r.keys.used); i++ {
		if e := r.keys.entry(i); !r.activity.mayBeLive(e) {
			i += r.keys.restOfRange(i)
		} else if e.Expires > slot.Now {
			r.begin(&e.Key, slot)
			r.emitAt-- // a tick's results belong to the period that it closes
			r.call(r.ticks, e)
		}
	}
	if r.handled != handled {
		atomic.StoreInt64(&r.meter.report.Ticked, int64(slot.Now))
	}
}

func (r *kernel) begin(key *ring.Text, cause *shm.Slot) {
	c := &r.context
	c.key, c.stamp, c.now = *key, max(c.stamp, cause.Stamp)+1, cause.Now
	c.failed, c.forget, r.emitAt = false, false, cause.Now
	r.handled++
	for i := range r.outputs {
		out := &r.outputs[i]
		out.limit = out.tail + out.maxEmits
	}
}

// call runs an input's handler, and reports whether it succeeded. If not, its fault is all that remains of it.
//
// Compiled-in code cannot log its stores, so every range that it could write before a failure is copied first.
func (r *kernel) call(in *input, e *shm.Entry) (succeeded bool) {
	if r.activity != nil {
		r.activity.noteCall(e)
	}
	if in.refusal.Problem != 0 {
		r.report(in.refusalFault())
		return false
	}
	state := unsafe.Slice((*byte)(stateOf(e)), len(r.old))
	copyRanges(r.old, state, in.undo)
	fault := r.recoverFault(in.handler, stateOf(e), unsafe.Pointer(unsafe.SliceData(in.record)))
	if r.context.failed { // it came first, since nothing runs after a panic
		fault = shm.Fault{Code: shm.FaultFailed, Detail: uint32(slices.Index(r.def.File.Reasons, r.context.reason))}
	}
	if fault.Code != 0 {
		copyRanges(state, r.old, in.undo)
		for i := range r.outputs {
			out := &r.outputs[i]
			out.tail = out.limit - out.maxEmits
		}
		r.report(fault)
		return false
	}
	if r.context.forget && e != nil {
		r.forget(e)
	}
	return true
}

func copyRanges(to, from []byte, ranges []lang.Range) {
	for _, r := range ranges {
		copy(to[r.From:r.To], from[r.From:r.To])
	}
}

func (r *kernel) recoverFault(handler lang.Handler, state, record unsafe.Pointer) (fault shm.Fault) {
	defer func() {
		if cause := recover(); cause != nil {
			fault = r.faultOf(cause)
		}
	}()
	handler(r.self, (*ring.Context)(unsafe.Pointer(&r.context)), state, record)
	return shm.Fault{}
}

// reserve returns the key of a port's next slot; the record follows it.
func (r *kernel) reserve(port uint32) unsafe.Pointer {
	out := &r.outputs[port]
	if out.tail == out.limit {
		panic(tooManyEmits(port))
	}
	return unsafe.Pointer(&r.append(out.queue).Key)
}

func (r *kernel) report(fault shm.Fault) {
	slot := r.append(r.faults)
	slot.Key, *shm.RecordOf[shm.FaultRecord](slot) = r.context.key, shm.FaultRecord{Fault: fault, Bounds: r.bounds}
}

func (r *kernel) append(q *queue) *shm.Slot {
	slot := q.Slot(q.tail)
	q.tail++
	slot.Origin, slot.Stamp, slot.Now = r.origin, r.context.stamp, r.emitAt
	return slot
}

// tooManyEmits is the panic of a handler that overran this port.
type tooManyEmits uint32

// faultOf classifies a handler's panic. Call it while the panicking stack is still there.
// The language leaves a handler no other way to panic, so any other is a bug and goes on.
func (r *kernel) faultOf(cause any) shm.Fault {
	fault := shm.Fault{Line: kernelLine()}
	switch cause := cause.(type) {
	case tooManyEmits:
		fault.Code, fault.Detail = shm.FaultEmits, uint32(cause)
	case string: // lint leaves a handler no other panic of package ring
		fault.Code = shm.FaultLongKey
	case runtime.Error:
		switch text := cause.Error(); {
		case strings.Contains(text, "out of range"):
			fault.Code, r.bounds = shm.FaultIndex, boundsOf(cause)
		case strings.Contains(text, "divide by zero"):
			fault.Code = shm.FaultDivide
		case strings.Contains(text, "negative shift"):
			fault.Code = shm.FaultShift
		}
	}
	if fault.Code == 0 {
		panic(cause)
	}
	return fault
}

// kernelLine returns the line of the innermost call in a kernel's code, whatever name its file was registered under.
func kernelLine() uint32 {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !isOwnFrame(frame.Function) {
			return uint32(frame.Line)
		}
	}
	return 0
}

// isOwnFrame tells the frames of Go, this package and package ring from those of a kernel.
func isOwnFrame(function string) bool {
	return strings.HasPrefix(function, "runtime.") || strings.Contains(function, "/internal/backend/goexec.") || strings.Contains(function, "/ringkernel/ring.")
}
