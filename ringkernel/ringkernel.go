// Package ringkernel describes kernels, and compiles your own into a program.
//
// A kernel is a Go file that imports [github.com/ringbus/ringbus/ringkernel/ring].
// A pipeline can name such a file directly, which takes a C++ compiler or a GPU.
// A kernel given to [Register] needs neither, and still runs on every backend.
package ringkernel

import (
	"errors"
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Handler is one of a kernel's methods, made by [Stateful], [Stateless] or [Tick], or its device handler, made by [CUDA].
type Handler struct {
	method lang.Method
	device *[]byte
}

// Stateful takes an OnX method that has a state argument, written as (*Rising).OnScore.
func Stateful[K, State, In any](method func(*K, *ring.Context, *State, *In)) Handler {
	return Handler{method: lang.Stateful(method)}
}

// Stateless takes an OnX method that has no state argument.
func Stateless[K, In any](method func(*K, *ring.Context, *In)) Handler {
	return Handler{method: lang.Stateless(method)}
}

// Tick takes a kernel's Tick method.
func Tick[K, State any](method func(*K, *ring.Context, *State)) Handler {
	return Handler{method: lang.Tick(method)}
}

// CUDA takes the file that the kernel's directive names as cuda=FILE, usually embedded with go:embed.
func CUDA(source []byte) Handler { return Handler{device: &source} }

// Register makes a kernel available to this program's pipelines as "use: name".
// One that says "use: ./FILE.go:Type" runs it too, if that file holds exactly source.
//
// source is the file that declares the kernel, usually embedded with go:embed, and
// filename is what messages call it. handlers are all of the kernel's OnX and Tick methods.
// It is an error if the file breaks a rule of the kernel language, if a handler is missing,
// if the file's types differ from the compiled ones, or if the name is taken. The stock kernels
// candle, rekey, search, session, top and trailing give up their names to yours.
func Register(name, filename string, source []byte, handlers ...Handler) error {
	var methods []lang.Method
	var devices [][]byte
	for _, h := range handlers {
		if h.device != nil {
			devices = append(devices, *h.device)
		} else {
			methods = append(methods, h.method)
		}
	}
	k, err := lang.Compile(name, filename, source, methods...)
	if err != nil {
		return err
	}
	if k.CUDASource, err = deviceText(k, devices); err != nil {
		return fmt.Errorf("%s: kernel %q: %w", filename, name, err)
	}
	return catalog.RegisterCompiled(k, source)
}

// deviceText returns the text of the device handler that was given to Register, if any. Giving none is allowed
// even if the directive names one, since a pipeline that uses the kernel by its path reads that file itself.
func deviceText(k *lang.Kernel, given [][]byte) (string, error) {
	switch {
	case len(given) == 0:
		return "", nil
	case len(given) > 1:
		return "", errors.New("CUDA is given twice; put all of its device handlers in one file")
	case k.Options.CUDA == "":
		return "", errors.New("CUDA is given, but the directive names no device handler; add cuda=FILE to it")
	}
	return lang.DeviceText(given[0])
}

// Registered describes the stock kernels and those given to [Register], sorted by name.
func Registered() ([]Descriptor, error) {
	var descriptors []Descriptor
	for _, name := range catalog.Names() {
		k, err := catalog.Lookup(name)
		if err != nil {
			return nil, err
		}
		descriptors = append(descriptors, describe(k))
	}
	return descriptors, nil
}

// Discover checks a kernel file and describes its //ring:kernel types, in source order.
// An error lists each mistake on a line of its own, as filename:line:column: cause.
func Discover(filename string, source []byte) ([]Descriptor, error) {
	file, err := lang.Load(filename, source)
	if err != nil {
		return nil, err
	}
	descriptors := make([]Descriptor, len(file.Kernels))
	for i, k := range file.Kernels {
		descriptors[i] = describe(k)
	}
	return descriptors, nil
}
