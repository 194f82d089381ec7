// Package catalog holds the kernels that are compiled into this program, by the names that pipelines use.
package catalog

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// ErrUnknown is what the error of [Lookup] wraps when no kernel has the name.
var ErrUnknown = errors.New("unknown kernel")

// validName keeps a name apart from the FILE:TYPE form that also selects a kernel.
var validName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,62}$`)

var registry = struct {
	sync.Mutex
	kernels map[string]func() (*lang.Kernel, error)
}{kernels: map[string]func() (*lang.Kernel, error){}}

// Register adds a kernel, which is made by load when it is first looked up.
// So a program pays only for checking the kernels that it uses.
func Register(name string, load func() (*lang.Kernel, error)) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot name a kernel; use up to 63 letters, digits, _ and -, starting with a letter", name)
	}
	registry.Lock()
	defer registry.Unlock()
	if registry.kernels[name] != nil {
		return fmt.Errorf("a kernel named %q is already registered", name)
	}
	registry.kernels[name] = sync.OnceValues(load)
	return nil
}

// Lookup returns a compiled-in kernel: the same one at every call.
func Lookup(name string) (*lang.Kernel, error) {
	registry.Lock()
	load := registry.kernels[name]
	registry.Unlock()
	if load == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknown, name)
	}
	return load()
}

// Names returns the names of all compiled-in kernels, sorted.
func Names() []string {
	registry.Lock()
	defer registry.Unlock()
	return slices.Sorted(maps.Keys(registry.kernels))
}
