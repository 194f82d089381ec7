//go:build cuda

// Package nvrtc compiles CUDA source to device code. It needs no driver and no GPU.
//
// The library is loaded at run time, so one program works with CUDA 12 and 13.
package nvrtc

/*
#cgo LDFLAGS: -ldl
#include "library.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

// Compiler is a loaded NVRTC. It is safe for concurrent use.
type Compiler struct {
	library       *C.library
	version       string
	architectures []int // ascending, as 10 × major + minor
}

// Program is a source file and the headers that it includes, by name.
type Program struct {
	Name    string
	Source  string
	Headers map[string]string
}

// String names the library's release.
func (c *Compiler) String() string { return "NVRTC " + c.version }

// Options returns the options that compile for a device of the given compute capability,
// written as 10 × major + minor. They ask for machine code, which an older driver of the same
// major release still loads. Only a device that NVRTC does not know gets PTX, for the driver to finish.
func (c *Compiler) Options(capability int) ([]string, error) {
	at, known := slices.BinarySearch(c.architectures, capability)
	target := fmt.Sprint("sm_", capability)
	if !known {
		if at == 0 {
			return nil, fmt.Errorf("%v cannot compile for compute capability %d.%d", c, capability/10, capability%10)
		}
		target = fmt.Sprint("compute_", c.architectures[at-1])
	}
	// A fused multiply-add rounds once where Go rounds twice.
	return []string{"--gpu-architecture=" + target, "--std=c++17", "--fmad=false"}, nil
}

// Tuning returns the options for an optimisation level, from 0 to 3, and for debug information.
func Tuning(level int, debug bool) []string {
	if debug && level == 0 {
		return []string{"--device-debug"}
	}
	options := []string{fmt.Sprint("--ptxas-options=--opt-level=", level)}
	if debug {
		options = append(options, "--generate-line-info")
	}
	return options
}

// ErrRefused is in the error for a program that is at fault, unlike one of the compiler or its options.
var ErrRefused = errors.New("NVRTC_ERROR_COMPILATION")

// Compile returns a module for the driver to load, and the compiler's log. A failure includes the log.
func (c *Compiler) Compile(p Program, options []string) (module []byte, log string, err error) {
	module, _, log, err = c.CompileEntry(p, "", options)
	return module, log, err
}

// CompileEntry is Compile, and also gives the symbol of a __global__ function, such as scale<float>, if one is named.
func (c *Compiler) CompileEntry(p Program, entry string, options []string) (module []byte, symbol, log string, err error) {
	var texts cStrings
	defer texts.free()
	var names, headers, flags []*C.char
	for name, header := range p.Headers {
		names, headers = append(names, texts.add(name)), append(headers, texts.add(header))
	}
	for _, option := range options {
		flags = append(flags, texts.add(option))
	}

	var program C.nvrtcProgram
	if err := c.check(C.create(c.library, &program, texts.add(p.Source), texts.add(p.Name),
		C.int(len(names)), unsafe.SliceData(headers), unsafe.SliceData(names))); err != nil {
		return nil, "", "", err
	}
	defer C.destroy(c.library, &program)
	if entry != "" {
		if err := c.check(C.add_name(c.library, program, texts.add(entry))); err != nil {
			return nil, "", "", err
		}
	}

	failure := c.check(C.compile(c.library, program, C.int(len(flags)), unsafe.SliceData(flags)))
	text, err := c.output(program, c.library.log)
	log = strings.TrimRight(string(text), "\x00\n")
	if err := errors.Join(failure, err); err != nil {
		return nil, "", log, fmt.Errorf("%w\n%s", err, log)
	}
	var lowered *C.char
	if entry != "" {
		if err := c.check(C.lowered_name(c.library, program, texts.add(entry), &lowered)); err != nil {
			return nil, "", log, err
		}
	}
	// There is no machine code when the target is a virtual architecture.
	if module, err = c.output(program, c.library.cubin); err == nil && len(module) == 0 {
		module, err = c.output(program, c.library.ptx)
	}
	return module, C.GoString(lowered), log, err
}

func (c *Compiler) output(program C.nvrtcProgram, kind C.output) ([]byte, error) {
	var size C.size_t
	if err := c.check(C.output_size(kind, program, &size)); err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	return data, c.check(C.output_copy(kind, program, (*C.char)(unsafe.Pointer(&data[0]))))
}

func (c *Compiler) check(result C.nvrtcResult) error {
	switch result {
	case C.NVRTC_SUCCESS:
		return nil
	case C.NVRTC_ERROR_COMPILATION:
		return fmt.Errorf("%v: %w", c, ErrRefused)
	}
	return fmt.Errorf("%v: %s", c, C.GoString(C.describe(c.library, result)))
}

// cStrings owns the C copies of one call's strings.
type cStrings []*C.char

func (s *cStrings) add(text string) *C.char {
	*s = append(*s, C.CString(text))
	return (*s)[len(*s)-1]
}

func (s *cStrings) free() {
	for _, text := range *s {
		C.free(unsafe.Pointer(text))
	}
}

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
