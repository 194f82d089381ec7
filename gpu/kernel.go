package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// KernelConfig describes a kernel. Its function has a thread for each input, and some to spare:
//
//	__global__ void square(const float* in, float* out, int n) {
//	  int i = blockIdx.x * blockDim.x + threadIdx.x;
//	  if (i < n) out[i] = in[i] * in[i];
//	}
//
// The count may be any integer of 32 or 64 bits. More parameters may follow it.
type KernelConfig[In, Out any] struct {
	Definition Definition
	Options    CompileOptions

	ID          string // default the definition's name and a digest of its source and options
	DisplayName string // default the definition's name

	Validate func(In) error // refuses an input before anything runs
	Input    InputConverter[In]
	Output   OutputConverter[Out]

	// Execution is the pattern of each run. Its Args are those that follow the count.
	Execution Execution
}

// Kernel maps a function over Go values, one output for each input.
type Kernel[In, Out any] struct {
	owner  *Accelerator
	config KernelConfig[In, Out]

	mu       sync.Mutex
	function *Function // once it is initialised
	closed   bool
	measured []measurement
}

// NewKernel checks a configuration. It compiles nothing: see [Kernel.Init].
func NewKernel[In, Out any](a *Accelerator, config KernelConfig[In, Out]) (*Kernel[In, Out], error) {
	name, source, err := prepare(config.Definition, config.Options)
	if err != nil {
		return nil, err
	}
	digest := buildcache.Digest(append([]string{source.Text, source.Entry, fmt.Sprint(source.Level, source.Debug)}, source.Defines...))
	config.ID, config.DisplayName = cmp.Or(config.ID, name+"-"+digest[:8]), cmp.Or(config.DisplayName, name)
	config.Input, config.Output = config.Input.orPlain(), config.Output.orPlain()
	config.Options.Defines = maps.Clone(config.Options.Defines)
	config.Execution.Args, config.Execution.Params = slices.Clone(config.Execution.Args), maps.Clone(config.Execution.Params)
	k := &Kernel[In, Out]{owner: a, config: config}
	if err := accel.CheckPlain(config.Input.wire); err != nil {
		return nil, k.wrap(fmt.Errorf("%w, or ConvertInput to such a type", err))
	}
	if err := accel.CheckPlain(config.Output.wire); err != nil {
		return nil, k.wrap(fmt.Errorf("%w, or ConvertOutput from such a type", err))
	}
	return k, nil
}

// ID identifies the kernel. The default is the same in every process and on every device.
func (k *Kernel[In, Out]) ID() string { return k.config.ID }

// DisplayName is the kernel's name for people.
func (k *Kernel[In, Out]) DisplayName() string { return k.config.DisplayName }

// Backend returns the kind of device that the kernel runs on.
func (k *Kernel[In, Out]) Backend() Type { return k.owner.Type() }

// Accelerated reports whether the kernel runs on a GPU.
func (k *Kernel[In, Out]) Accelerated() bool { return k.Backend() != CPU }

// MemoryNeeds returns the bytes of device memory that the inputs and outputs of a batch of n take.
func (k *Kernel[In, Out]) MemoryNeeds(n int) int64 {
	reuse, count := k.config.Execution.Reuse, uint64(max(n, 0))
	return int64(reuse.reserved(count*uint64(k.config.Input.wire.Size())) + reuse.reserved(count*uint64(k.config.Output.wire.Size())))
}

// Estimate returns how long a batch of n is likely to take, not counting converters or a wait for other work.
func (k *Kernel[In, Out]) Estimate(n int) Estimate {
	k.mu.Lock()
	defer k.mu.Unlock()
	return estimate(k.measured, k.copied(max(n, 0)))
}

func (k *Kernel[In, Out]) copied(n int) float64 {
	return float64(n) * float64(k.config.Input.wire.Size()+k.config.Output.wire.Size())
}

// Init compiles and loads the function, and checks its parameters against the configuration.
// The first run does that if Init has not, and later calls do nothing.
func (k *Kernel[In, Out]) Init(ctx context.Context) error {
	_, err := k.initialised(ctx)
	return k.wrap(err)
}

func (k *Kernel[In, Out]) initialised(ctx context.Context) (*Function, error) {
	if f, err := k.keep(nil); f != nil || err != nil {
		return f, err
	}
	f, err := k.owner.Compile(ctx, k.config.Definition, k.config.Options)
	if err != nil {
		return nil, err
	}
	if err := k.check(ctx, f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	kept, err := k.keep(f)
	if kept != f {
		_ = f.Close() // another caller was first, and it never ran
	}
	return kept, err
}

// keep returns the kernel's function, which is f unless it has one.
func (k *Kernel[In, Out]) keep(f *Function) (*Function, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil, fmt.Errorf("it is %w", ErrClosed)
	}
	k.function = cmp.Or(k.function, f)
	return k.function, nil
}

func (k *Kernel[In, Out]) check(ctx context.Context, f *Function) error {
	if len(f.parameters) < 3 || countFor(f.parameters[2], 0) == nil {
		return errors.New("its function must start with the parameters (const In* in, Out* out, int n)")
	}
	in, _, _ := k.config.Input.convert(nil) // an empty batch cannot fail
	out, _ := k.config.Output.receive(0)
	e, err := k.execution(f, in, out, 0)
	if err == nil {
		_, err = f.plan(ctx, e)
	}
	return err
}

// countFor returns n as a parameter takes it, or nil if that is no count.
func countFor(p accel.Parameter, n int) Arg {
	for _, count := range []Arg{Scalar(int32(n)), Scalar(uint32(n)), Scalar(int64(n)), Scalar(uint64(n))} {
		if !p.Pointer && p.Takes(count.argument().element) {
			return count
		}
	}
	return nil
}

func (k *Kernel[In, Out]) execution(f *Function, in, out Arg, n int) (e Execution, err error) {
	e = k.config.Execution
	e.Args = append([]Arg{in, out, countFor(f.parameters[2], n)}, e.Args...)
	e.Grid, e.Block, err = f.shape(e.Grid, e.Block, max(n, 1)) // by the batch, and not by a longer table
	return e, err
}

// WarmUp initialises the kernel and launches it with no inputs, so that the first real run pays for neither.
// It then runs any samples as a batch, which leaves buffers of that size ready and gives Estimate a measurement.
func (k *Kernel[In, Out]) WarmUp(ctx context.Context, samples ...In) error {
	if _, err := k.run(ctx, nil); err != nil {
		return k.wrap(err)
	}
	_, err := k.ExecuteBatch(ctx, samples)
	return err
}

// Validate says why an input would be refused, by the configuration's Validate or by its converter.
func (k *Kernel[In, Out]) Validate(input In) error {
	_, _, err := k.encode([]In{input})
	return k.wrap(err)
}

func (k *Kernel[In, Out]) encode(inputs []In) (arg Arg, failed int, err error) {
	for i := 0; i < len(inputs) && k.config.Validate != nil; i++ {
		if err := k.config.Validate(inputs[i]); err != nil {
			return nil, i, err
		}
	}
	return k.config.Input.convert(inputs)
}

// Execute runs one input. Most of its time is the fixed cost of a call, which a batch pays once.
func (k *Kernel[In, Out]) Execute(ctx context.Context, input In) (output Out, err error) {
	outputs, err := k.ExecuteBatch(ctx, []In{input})
	if err != nil {
		return output, err
	}
	return outputs[0], nil
}

// ExecuteBatch runs all the inputs in a single launch, and returns their outputs in order.
// If one is refused, the error gives its index and none runs.
func (k *Kernel[In, Out]) ExecuteBatch(ctx context.Context, inputs []In) ([]Out, error) {
	if len(inputs) == 0 {
		return nil, k.Init(ctx)
	}
	outputs, err := k.run(ctx, inputs)
	return outputs, k.wrap(err)
}

func (k *Kernel[In, Out]) run(ctx context.Context, inputs []In) ([]Out, error) {
	const maxBatch = math.MaxInt32 - 1024 // so that the spare threads' indices fit an int too
	if len(inputs) > maxBatch {
		return nil, fmt.Errorf("the batch has %d inputs, and the most is %d", len(inputs), maxBatch)
	}
	in, failed, err := k.encode(inputs)
	if err != nil {
		return nil, fmt.Errorf("input %d: %w", failed, err)
	}
	f, err := k.initialised(ctx)
	if err != nil {
		return nil, err
	}
	out, collect := k.config.Output.receive(len(inputs))
	e, err := k.execution(f, in, out, len(inputs))
	if err != nil {
		return nil, err
	}
	result, err := f.Run(ctx, e)
	if err != nil {
		return nil, err
	}
	if len(inputs) > 0 {
		k.mu.Lock()
		k.measured = keepLast(k.measured, measurement{k.copied(len(inputs)), float64(result.Elapsed)}, maxMeasurements)
		k.mu.Unlock()
	}
	return collect()
}

// Close unloads the kernel's function. The accelerator stays open.
func (k *Kernel[In, Out]) Close() error {
	k.mu.Lock()
	f := k.function
	k.function, k.closed = nil, true
	k.mu.Unlock()
	if f == nil {
		return nil
	}
	return k.wrap(f.Close())
}

func (k *Kernel[In, Out]) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kernel %s: %w", k.config.DisplayName, err)
}

// Estimate is how long a batch is likely to take.
type Estimate struct {
	Time time.Duration
	// Runs is how many measured batches it rests on, of the last 32. With none, Time is
	// a guess that knows nothing of the function: 100 µs, and 1 ns for each byte copied.
	Runs int
}

const maxMeasurements = 32

// measurement is one batch.
type measurement struct{ bytes, nanoseconds float64 }

func defaultEstimate(bytes float64) float64 { return 100_000 + bytes }

// estimate fits a line by medians, as Theil and Sen do, so that a stalled run hardly moves it.
// Batches that are all of about one size show no slope, and then they only scale the guess.
func estimate(measured []measurement, bytes float64) Estimate {
	if len(measured) == 0 {
		return Estimate{Time: time.Duration(defaultEstimate(bytes))}
	}
	var slopes, values []float64
	for _, a := range measured {
		for _, b := range measured {
			if b.bytes >= 2*a.bytes {
				slopes = append(slopes, (b.nanoseconds-a.nanoseconds)/(b.bytes-a.bytes))
			}
		}
	}
	if slopes == nil {
		for _, m := range measured {
			values = append(values, m.nanoseconds/defaultEstimate(m.bytes))
		}
		return Estimate{time.Duration(median(values) * defaultEstimate(bytes)), len(measured)}
	}
	slope := max(median(slopes), 0)
	for _, m := range measured {
		values = append(values, m.nanoseconds-slope*m.bytes)
	}
	return Estimate{time.Duration(max(median(values), 0) + slope*bytes), len(measured)}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[(len(values)-1)/2]
}
