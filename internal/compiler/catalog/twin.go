package catalog

import (
	"sync"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// declaration is a kernel type in a source file, wherever the file lies.
type declaration struct{ source, typeName string }

var twins = struct {
	sync.Mutex
	code map[declaration]*lang.Compiled
}{code: map[declaration]*lang.Compiled{}}

// RegisterCompiled adds k, which was compiled from source, both under its name and for [Attach].
func RegisterCompiled(k *lang.Kernel, source []byte) error {
	if err := Register(k.Name, func() (*lang.Kernel, error) { return k, nil }); err != nil {
		return err
	}
	twins.Lock()
	defer twins.Unlock()
	twins.code[declaration{string(source), k.Type.Obj().Name()}] = k.Compiled
	return nil
}

// Attach gives the kernels of a file, which was just loaded from source, the code that this program has for them.
// Only the very same bytes count, so a file that was edited since the build never runs as its former self.
func Attach(file *lang.File, source []byte) {
	twins.Lock()
	defer twins.Unlock()
	for _, k := range file.Kernels {
		k.Compiled = twins.code[declaration{string(source), k.Type.Obj().Name()}]
	}
}
