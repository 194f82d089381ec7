package gpu

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Function is a compiled definition on one accelerator. If a reset drops its code, its next run
// loads that again, and its __device__ variables start anew.
type Function struct {
	owner       *Accelerator
	name        string
	source      accel.Source
	module      accel.Module
	compilation Compilation
	parameters  []accel.Parameter
	maxThreads  int // in a block

	mu       sync.Mutex
	variants map[Optimization]*Function // for executions that ask for another level
	closing  bool

	closed bool // only jobs use it
}

var errFunctionClosed = fmt.Errorf("the function is %w", ErrClosed)

// Name returns the definition's name.
func (f *Function) Name() string { return f.name }

// Compilation says how the function was compiled.
func (f *Function) Compilation() Compilation { return f.compilation }

// Run runs the function once, after all earlier work, and waits for it.
func (f *Function) Run(ctx context.Context, e Execution) (Result, error) {
	r, err := f.plan(ctx, e)
	if err != nil {
		return Result{}, err
	}
	if err := f.owner.queue.do(ctx, r.perform); err != nil {
		return Result{}, f.owner.wrap(err)
	}
	return r.result, nil
}

// Launch checks an execution and queues it, waiting only if 1,024 calls wait already. [Accelerator.Synchronize]
// reports its failure. Until that returns, leave alone the slices that it was given.
func (f *Function) Launch(ctx context.Context, e Execution) error {
	r, err := f.plan(ctx, e)
	if err != nil {
		return err
	}
	return f.owner.wrap(f.owner.queue.enqueue(ctx, r.perform))
}

// Close unloads the function, once earlier work is done.
func (f *Function) Close() (err error) {
	f.mu.Lock()
	variants := f.variants
	f.variants, f.closing = nil, true
	f.mu.Unlock()
	for _, variant := range variants {
		err = errors.Join(err, variant.Close())
	}
	return errors.Join(err, f.owner.release(func(j *job) error {
		f.closed = true
		return f.unload(j)
	}))
}

// at returns the function as compiled at a level.
func (f *Function) at(ctx context.Context, level Optimization) (*Function, error) {
	f.mu.Lock()
	variant, closing := f.variants[level], f.closing
	f.mu.Unlock()
	switch {
	case closing:
		return nil, f.wrap(errFunctionClosed)
	case level == 0 || level == f.compilation.Optimization:
		return f, nil
	case variant != nil:
		return variant, nil
	}
	source := f.source
	source.Level = int(level - O0)
	variant, err := f.owner.compile(ctx, f.name, source)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	first := !f.closing && f.variants[level] == nil
	if first {
		f.variants[level] = variant
	}
	f.mu.Unlock()
	if !first {
		_ = variant.Close() // it never ran: another caller was first, or the function was closed meanwhile
	}
	return f.at(ctx, level)
}

func (f *Function) wrap(err error) error {
	return f.owner.wrap(fmt.Errorf("function %s: %w", f.name, err))
}

// Arg is a function's argument: a *[Buffer], or what [Scalar], [Input], [Output] or [InOut] returns.
// Each is checked against the type of its parameter before the function runs.
type Arg interface{ argument() argument }

// Scalar passes a number, a bool or a struct by value. C++'s int is an int32, and its float a float32.
func Scalar[T any](value T) Arg { return newArgument(byValue, []T{value}) }

// Input passes a pointer to a copy of values on the device.
func Input[T any](values []T) Arg { return newArgument(uploaded, values) }

// Output passes a pointer to as many zeros as there are values, and afterwards copies what is there into values.
func Output[T any](values []T) Arg { return newArgument(downloaded, values) }

// InOut passes a pointer to a copy of values, and afterwards copies that back.
func InOut[T any](values []T) Arg { return newArgument(uploaded|downloaded, values) }

// form is how an argument is passed. A slice has either or both of its two bits.
type form int

const (
	byValue form = 1 << iota
	onDevice
	uploaded
	downloaded
)

type argument struct {
	element reflect.Type
	form    form
	length  int
	host    []byte // a scalar's copy, or the caller's slice
	span    span   // a buffer's
	err     error
}

func newArgument[T any](f form, values []T) argument {
	element := reflect.TypeFor[T]()
	return argument{element: element, form: f, length: len(values), host: shm.BytesOf(values), err: accel.CheckPlain(element)}
}

func (a argument) argument() argument { return a }

// checkAgainst says why an argument cannot be passed for a parameter, on an accelerator.
func (a argument) checkAgainst(p accel.Parameter, on *Accelerator) error {
	switch {
	case a.err != nil:
		return a.err
	case a.form == byValue && (p.Pointer || !p.Takes(a.element)):
		return fmt.Errorf("it takes %v, and was given a scalar of %v (%d bytes)", p, a.element, a.element.Size())
	case a.form != byValue && (!p.Pointer || !p.Takes(a.element)):
		return fmt.Errorf("it takes %v, and was given a buffer of %v (%d bytes each)", p, a.element, a.element.Size())
	case a.form == downloaded && p.Const:
		return errors.New("it is const, so nothing would come back: use Input, not Output")
	case a.form == onDevice && a.span.memory != on.memory:
		return errors.New("its buffer belongs to another accelerator")
	}
	return nil
}

// bind returns an argument for each parameter, from those given by index and by name.
func (f *Function) bind(byIndex []Arg, byName map[string]Arg) ([]argument, error) {
	if len(byIndex) > len(f.parameters) {
		return nil, fmt.Errorf("it takes %d arguments, and was given %d", len(f.parameters), len(byIndex))
	}
	given := make([]Arg, len(f.parameters))
	copy(given, byIndex)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		i := slices.IndexFunc(f.parameters, func(p accel.Parameter) bool { return p.Name == name && name != "" })
		switch {
		case i < 0:
			return nil, fmt.Errorf("it has no parameter named %q; %s", name, f.listNames())
		case given[i] != nil:
			return nil, fmt.Errorf("%s is given both by index and by name", f.label(i))
		}
		given[i] = byName[name]
	}
	arguments := make([]argument, len(given))
	for i, arg := range given {
		if arg == nil {
			return nil, fmt.Errorf("%s is missing: it takes %v", f.label(i), f.parameters[i])
		}
		arguments[i] = arg.argument()
		if err := arguments[i].checkAgainst(f.parameters[i], f.owner); err != nil {
			return nil, fmt.Errorf("%s: %w", f.label(i), err)
		}
	}
	return arguments, nil
}

func (f *Function) label(i int) string {
	if name := f.parameters[i].Name; name != "" {
		return fmt.Sprintf("argument %d (%s)", i, name)
	}
	return fmt.Sprint("argument ", i)
}

func (f *Function) listNames() string {
	var names []string
	for _, p := range f.parameters {
		if p.Name != "" {
			names = append(names, p.Name)
		}
	}
	if names == nil {
		return "the source does not plainly show any names, so pass arguments by index"
	}
	return "it has " + strings.Join(names, ", ")
}

// Only jobs of the accelerator's queue may call the rest of this file.

// describe loads a new function, to learn what it takes.
func (f *Function) describe(j *job) error {
	reply, err := f.load(j)
	if err == nil {
		f.maxThreads, f.parameters = int(reply.B), accel.ParseSignature(reply.Payload, f.source)
	}
	return err
}

func (f *Function) load(j *job) (accel.Message, error) {
	reply, err := f.owner.request(j, accel.Load, accel.Message{Payload: slices.Concat([]byte(f.module.Symbol+"\x00"), f.module.Image)})
	if err == nil {
		f.owner.loaded[f] = reply.A
	}
	return reply, err
}

// handle returns the executor's name for the function.
func (f *Function) handle(j *job) (uint64, error) {
	if f.closed {
		return 0, errFunctionClosed
	}
	if handle, loaded := f.owner.loaded[f]; loaded {
		return handle, nil
	}
	reply, err := f.load(j)
	return reply.A, err
}

func (f *Function) unload(j *job) error {
	handle, loaded := f.owner.loaded[f]
	delete(f.owner.loaded, f)
	if !loaded || !f.owner.Available() {
		return nil
	}
	_, err := f.owner.request(j, accel.Unload, accel.Message{A: handle})
	return err
}
