package gpu

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Dim is a size in three dimensions, in which zero stands for one.
type Dim struct{ X, Y, Z int }

func (d Dim) withDefaults() Dim { return Dim{cmp.Or(d.X, 1), cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

func (d Dim) within(most Dim) bool {
	return min(d.X, d.Y, d.Z) > 0 && d.X <= most.X && d.Y <= most.Y && d.Z <= most.Z
}

func (d Dim) count() int { return d.X * d.Y * d.Z }

func (d Dim) words() [3]uint32 { return [3]uint32{uint32(d.X), uint32(d.Y), uint32(d.Z)} }

// Every device is held to CUDA's limits, so that what runs on the CPU runs on a GPU.
var maxGrid, maxBlock = Dim{math.MaxInt32, 65535, 65535}, Dim{1024, 1024, 64}

const maxSharedBytes = 48 << 10

// Reuse says what becomes of the temporary buffers that hold a call's slices.
// An accelerator keeps at most 64 of them, of 64 MiB in all.
type Reuse int

// The levels of reuse.
const (
	ReuseSimilar Reuse = iota // sizes are rounded up to a power of two, and kept for calls that round to the same
	ReuseExact                // they are kept for calls of the same size
	ReuseNone                 // they are allocated and freed by each call
)

// Execution is the context of one run of a function. Only its arguments need be set.
type Execution struct {
	ID      string    // for errors; default a random one
	Created time.Time // default the time of the call
	// If either name is set, the execution is refused anywhere else.
	Kernel, Accelerator string
	// Compilation is filled in, and ignored if set.
	Compilation Compilation

	// Grid counts blocks. By default it is a row, with a thread for each value of the longest buffer or slice.
	// A block that is not a row has no default grid.
	Grid Dim
	// Block counts threads, up to 1,024 in all. By default it is a row of 256, or of 1 if there is no buffer or slice.
	Block Dim
	// SharedBytes is the size of a block's extern __shared__ array. With its other shared memory, a GPU allows 48 KiB.
	SharedBytes int

	Args   []Arg          // by index; nil leaves one to Params
	Params map[string]Arg // by the parameter's name in the source

	// Timeout bounds the function's own running; default 30 s. Nothing can interrupt a function,
	// so one that runs longer ends the executor.
	Timeout time.Duration
	// Debug fails a run that writes up to 256 bytes outside a buffer, and keeps what it prints.
	Debug bool
	// Profile times each step, and the function by the device's own timer.
	Profile bool
	// Optimization runs the function as compiled at that level, with __device__ variables of its own.
	// By default it runs as it was compiled.
	Optimization Optimization
	Reuse        Reuse
}

// Result tells of a run.
type Result struct {
	Execution Execution     // with its defaults filled in
	Elapsed   time.Duration // from its turn to its end
	Timing    *Timing       // if Profile was set
	Output    string        // if Debug was set, up to 64 KiB of what the function printed
}

// Timing is where a run's time went.
type Timing struct {
	Queued                     time.Duration // behind other work, and not part of Elapsed
	Upload, Function, Download time.Duration
}

// NewExecution returns an execution with its id, time, names and compilation filled in.
func (f *Function) NewExecution() Execution { return f.withIdentity(Execution{}) }

func (f *Function) withIdentity(e Execution) Execution {
	if e.ID == "" {
		e.ID = rand.Text()[:12]
	}
	if e.Created.IsZero() {
		e.Created = time.Now()
	}
	e.Kernel, e.Accelerator, e.Compilation = cmp.Or(e.Kernel, f.name), cmp.Or(e.Accelerator, f.owner.name), f.compilation
	return e
}

// plan checks an execution and fills in its defaults.
func (f *Function) plan(ctx context.Context, e Execution) (*run, error) {
	if err := f.validate(e); err != nil {
		return nil, f.wrap(err)
	}
	f, err := f.at(ctx, e.Optimization)
	if err != nil {
		return nil, err
	}
	arguments, err := f.bind(e.Args, e.Params)
	if err != nil {
		return nil, f.wrap(err)
	}
	longest := 0
	for _, a := range arguments {
		if a.form != byValue {
			longest = max(longest, a.length, 1)
		}
	}
	if e.Grid, e.Block, err = f.shape(e.Grid, e.Block, longest); err != nil {
		return nil, f.wrap(err)
	}
	e.Timeout, e.Optimization = cmp.Or(e.Timeout, 30*time.Second), f.compilation.Optimization
	return &run{function: f, arguments: arguments, queuedAt: time.Now(), result: Result{Execution: f.withIdentity(e)}}, nil
}

func (f *Function) validate(e Execution) error {
	switch {
	case e.Kernel != "" && e.Kernel != f.name:
		return fmt.Errorf("the execution is for %s", e.Kernel)
	case e.Accelerator != "" && e.Accelerator != f.owner.name:
		return fmt.Errorf("the execution is for accelerator %s", e.Accelerator)
	case e.Timeout < 0:
		return fmt.Errorf("the timeout is %v, and cannot be negative", e.Timeout)
	case e.SharedBytes < 0 || e.SharedBytes > maxSharedBytes:
		return fmt.Errorf("the shared memory is %d bytes, and must be from 0 to %d", e.SharedBytes, maxSharedBytes)
	case e.Reuse < ReuseSimilar || e.Reuse > ReuseNone:
		return fmt.Errorf("there is no level of reuse %d", e.Reuse)
	}
	return e.Optimization.validate()
}

// shape fills in and checks a grid and a block, which by default have a thread for each of so many values.
func (f *Function) shape(grid, block Dim, values int) (Dim, Dim, error) {
	if block == (Dim{}) && values > 0 {
		block.X = min(256, f.maxThreads)
	}
	if block = block.withDefaults(); !block.within(maxBlock) || block.count() > f.maxThreads {
		return grid, block, fmt.Errorf("the block is %v, and must be within %v and have at most %d threads", block, maxBlock, f.maxThreads)
	}
	if grid == (Dim{}) {
		if block.count() > block.X { // a row of them would silently leave out most of a picture
			return grid, block, fmt.Errorf("the block is %v, so set Grid too: only a row of threads has a default", block)
		}
		grid.X = (values + block.count() - 1) / block.count()
	}
	if grid = grid.withDefaults(); !grid.within(maxGrid) {
		return grid, block, fmt.Errorf("the grid is %v, and must be within %v", grid, maxGrid)
	}
	return grid, block, nil
}

// guardValue fills the guards. It is an unlikely float and an unlikely integer.
const guardValue = 0xdb

// run is one checked execution. From its queueing on, only its job uses it.
type run struct {
	function  *Function
	arguments []argument
	queuedAt  time.Time
	result    Result

	sample      sample
	temporaries []*allocation
}

// perform is the run's job.
func (r *run) perform(j *job) error {
	a, e, began := r.function.owner, &r.result.Execution, time.Now()
	err := r.steps(j)
	for _, b := range r.temporaries {
		err = cmp.Or(err, a.memory.returnTemporary(j, b, e.Reuse))
	}
	s := &r.sample
	s.began, s.queued, s.elapsed = began, began.Sub(r.queuedAt), time.Since(began)
	if err != nil {
		err = fmt.Errorf("function %s, execution %s: %w", e.Kernel, e.ID, err)
	}
	a.history.addRun(*s, err)
	if r.result.Elapsed = s.elapsed; e.Profile {
		r.result.Timing = &Timing{Queued: s.queued, Upload: s.up.time, Function: s.function, Download: s.down.time}
	}
	return err
}

func (r *run) steps(j *job) error {
	a, debug := r.function.owner, r.result.Execution.Debug
	if err := a.unusable(); err != nil {
		return err
	}
	handle, err := r.function.handle(j)
	if err != nil {
		return err
	}
	values := make([][]byte, len(r.arguments))
	for i := range r.arguments {
		if values[i], err = r.place(j, &r.arguments[i]); err != nil {
			return fmt.Errorf("%s: %w", r.function.label(i), err)
		}
	}
	if debug {
		a.session.Load().Printed() // by earlier runs
		if err := r.eachGuard(func(at uint64, _ string) error { return a.memory.fill(j, at, guardBytes, guardValue) }); err != nil {
			return err
		}
	}
	j.withoutCallerMemory(func() { err = r.launch(j, handle, values) })
	if debug {
		err = r.inspect(j, err)
	}
	if r.sample.failed = err != nil && !errors.Is(err, j.ctx.Err()) && !errors.Is(err, ErrCanceled); err != nil {
		return err
	}
	return r.download(j)
}

// place puts an argument on the device, and returns what the function is passed for it.
func (r *run) place(j *job, arg *argument) (value []byte, err error) {
	switch arg.form {
	case byValue:
		return arg.host, nil
	case onDevice:
		return binary.NativeEndian.AppendUint64(nil, arg.span.at()), arg.span.allocation.freed
	}
	m, size := r.function.owner.memory, uint64(len(arg.host))
	b, used, err := m.takeTemporary(j, size, r.result.Execution.Reuse)
	if err != nil {
		return nil, err
	}
	r.temporaries, arg.span = append(r.temporaries, b), span{m, b, 0, size}
	if arg.form&uploaded != 0 {
		var moved traffic
		moved, err = m.transfer(j, accel.Write, b.at, arg.host)
		r.sample.up.add(moved)
	} else if used {
		err = m.fill(j, b.at, size, 0)
	}
	return binary.NativeEndian.AppendUint64(nil, b.at), err
}

func (r *run) launch(j *job, handle uint64, values [][]byte) error {
	e := &r.result.Execution
	ctx, cancel := context.WithTimeoutCause(j.epoch.ctx, e.Timeout, overrunError(e.Timeout))
	defer cancel()
	request := accel.Message{A: handle, Payload: accel.Pack(e.Grid.words(), e.Block.words(), uint32(e.SharedBytes), values)}
	if e.Profile {
		request.B = 1
	}
	reply, err := r.function.owner.call(ctx, accel.Launch, request)
	r.sample.ran, r.sample.function = true, time.Duration(reply.A)
	return err
}

type overrunError time.Duration

func (e overrunError) Error() string {
	return fmt.Sprintf("%v after %v, so its executor was ended", ErrTimeout, time.Duration(e))
}

func (overrunError) Unwrap() error { return ErrTimeout }

func (r *run) download(j *job) error {
	for _, arg := range r.arguments {
		if arg.form&downloaded != 0 {
			moved, err := arg.span.memory.transfer(j, accel.Read, arg.span.at(), arg.host)
			if r.sample.down.add(moved); err != nil {
				return err
			}
		}
	}
	return nil
}

// inspect adds what Debug asks for to a launch's outcome. A failure has no result, so it carries the output itself.
func (r *run) inspect(j *job, err error) error {
	a, guard := r.function.owner, make([]byte, guardBytes)
	if err == nil {
		err = r.eachGuard(func(at uint64, place string) error {
			_, err := a.memory.transfer(j, accel.Read, at, guard)
			if err == nil && bytes.Count(guard, []byte{guardValue}) < guardBytes {
				err = fmt.Errorf("it wrote %s", place)
			}
			return err
		})
	}
	if r.result.Output = a.session.Load().Printed(); err != nil && r.result.Output != "" {
		return fmt.Errorf("%w; it printed:\n%s", err, r.result.Output)
	}
	return err
}

// eachGuard visits the guards of each pointer. Those of a buffer's slice lie around the whole buffer.
func (r *run) eachGuard(visit func(at uint64, place string) error) error {
	for i, arg := range r.arguments {
		if arg.form == byValue {
			continue
		}
		b, label := arg.span.allocation, r.function.label(i)
		end := b.at + arg.span.bytes
		if arg.form == onDevice {
			end = b.at + b.bytes
		}
		if err := cmp.Or(visit(b.at-guardBytes, "before the start of "+label), visit(end, "past the end of "+label)); err != nil {
			return err
		}
	}
	return nil
}
