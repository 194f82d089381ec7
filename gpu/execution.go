package gpu

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"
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
