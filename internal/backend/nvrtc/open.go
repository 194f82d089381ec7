//go:build cuda

package nvrtc

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"
)

// Open loads NVRTC of one of the given major releases. It looks in the toolkit at $CUDA_HOME,
// then where the system's loader looks, then in /usr/local/cuda; in each place, for the releases in order.
func Open(majors ...int) (*Compiler, error) {
	var names []string
	for _, major := range majors {
		names = append(names, fmt.Sprint("libnvrtc.so.", major))
	}
	var broken []error
	for _, folder := range searchPath() {
		for _, name := range names {
			c, err := load(folder, name)
			if err == nil {
				return c, nil
			}
			if !strings.Contains(err.Error(), name+": cannot open shared object file") {
				broken = append(broken, err)
			}
		}
	}
	missing := fmt.Errorf("cannot load %s from $CUDA_HOME, the loader's path or %s: install CUDA's NVRTC, or set CUDA_HOME",
		strings.Join(names, " or "), defaultToolkit)
	return nil, errors.Join(append([]error{missing}, broken...)...)
}

const defaultToolkit = "/usr/local/cuda"

// searchPath lists folders, of which "" leaves the search to the loader.
func searchPath() []string {
	var folders []string
	if home := os.Getenv("CUDA_HOME"); home != "" {
		folders = []string{filepath.Join(home, "lib64"), filepath.Join(home, "lib")}
	}
	return append(folders, "", filepath.Join(defaultToolkit, "lib64"))
}

func load(folder, name string) (*Compiler, error) {
	runtime.LockOSThread() // for dlerror's text
	defer runtime.UnlockOSThread()
	var texts cStrings
	defer texts.free()
	c := &Compiler{library: new(C.library)}
	if reason := C.load(c.library, texts.add(filepath.Join(folder, name))); reason != nil {
		return nil, errors.New(C.GoString(reason))
	}

	var major, minor, count C.int
	if err := errors.Join(c.check(C.version(c.library, &major, &minor)), c.check(C.count_architectures(c.library, &count))); err != nil {
		return nil, err
	}
	c.version = fmt.Sprintf("%d.%d", major, minor)
	all := make([]C.int, count)
	if err := c.check(C.architectures(c.library, unsafe.SliceData(all))); err != nil {
		return nil, err
	}
	for _, architecture := range all {
		c.architectures = append(c.architectures, int(architecture))
	}
	// NVRTC asks for its companion by bare name, and not every build looks in its own folder. If this fails, NVRTC looks and reports for itself.
	C.dlopen(texts.add(filepath.Join(folder, "libnvrtc-builtins.so."+c.version)), C.RTLD_NOW|C.RTLD_LOCAL)
	return c, nil
}
