package gpu

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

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
