// Package catalog holds the kernels that are compiled into this program, by the names that pipelines use:
// the stock kernels, and those that a user registers. A name is never removed, and what a user registers is never replaced.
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

// declaration identifies a kernel type by the text of its file, wherever that file lies.
type declaration struct{ source, typeName string }

// entry is the kernel that a name selects.
type entry struct {
	load  func() (*lang.Kernel, error)
	stock bool
}

var registry = struct {
	sync.Mutex
	kernels map[string]entry
	code    map[declaration]*lang.Compiled
}{kernels: map[string]entry{}, code: map[declaration]*lang.Compiled{}}

// Register adds a kernel, which is made by load when it is first looked up.
// So a program pays only for checking the kernels that it uses.
func Register(name string, load func() (*lang.Kernel, error)) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot name a kernel; use up to 63 letters, digits, _ and -, starting with a letter", name)
	}
	registry.Lock()
	defer registry.Unlock()
	if old, taken := registry.kernels[name]; taken && (!old.stock || !slices.Contains(replaceable, name)) {
		return fmt.Errorf("a kernel named %q is already registered", name)
	}
	registry.kernels[name] = entry{load: sync.OnceValues(load)}
	return nil
}

// RegisterCompiled adds k, which was compiled from source, both under its name and for [Attach].
func RegisterCompiled(k *lang.Kernel, source []byte) error {
	if err := Register(k.Name, func() (*lang.Kernel, error) { return k, nil }); err != nil {
		return err
	}
	registry.Lock()
	defer registry.Unlock()
	registry.code[declaration{string(source), k.Type.Obj().Name()}] = k.Compiled
	return nil
}

// Attach gives each kernel of a file that was just loaded its compiled-in code, if this program was built from the same source.
// The bytes must be equal, so a file that was edited since the build never runs its old code.
func Attach(file *lang.File, source []byte) {
	registry.Lock()
	defer registry.Unlock()
	for _, k := range file.Kernels {
		k.Compiled = registry.code[declaration{string(source), k.Type.Obj().Name()}]
	}
}

// Lookup returns a compiled-in kernel: the same one at every call.
func Lookup(name string) (*lang.Kernel, error) {
	registry.Lock()
	load := registry.kernels[name].load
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
