//go:build cuda

package cudadriver

import (
	"context"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/nvrtc"
)

const (
	// From 7.0 on, the threads of a warp make progress apart and memory has acquire and release.
	minCapability = 70
	// NVRTC 13 dropped the devices before this.
	minCapabilityOf13 = 75
)

// device is a GPU that can run kernels, and the compiler for it.
type device struct {
	cuda.GPU
	id                 cu.Device
	compiler           *nvrtc.Compiler
	options            []string
	sharedPerBlock     int // bytes
	sharedPerProcessor int
}

// openDevice makes no context, so it takes nothing from other users of the GPU.
func openDevice(ordinal int) (*device, error) {
	driver := cu.Version() // 1000 × major + 10 × minor
	if driver < 12000 {
		return nil, fmt.Errorf("the NVIDIA driver supports CUDA %d.%d, and 12.0 or later is needed", driver/1000, driver%1000/10)
	}
	d, err := describe(ordinal)
	if err != nil {
		return nil, err
	}
	if d.Capability < minCapability {
		return nil, fmt.Errorf("%s has compute capability %d.%d, and 7.0 or later is needed", d.Name, d.Capability/10, d.Capability%10)
	}
	releases := []int{13, 12}
	if driver < 13000 || d.Capability < minCapabilityOf13 { // a driver cannot load a later major release's code
		releases = []int{12}
	}
	if d.compiler, err = nvrtc.Open(releases...); err != nil {
		return nil, err
	}
	d.Compiler = d.compiler.String()
	d.options, err = d.compiler.Options(d.Capability)
	return d, err
}

func describe(ordinal int) (*device, error) {
	count, err := cu.NumDevices()
	if err != nil {
		return nil, failed("counting the GPUs", err)
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("no GPU %d: the driver sees %d, numbered from 0", ordinal, count)
	}
	d := &device{}
	if d.id, err = cu.GetDevice(ordinal); err == nil {
		d.Name, err = d.id.Name()
	}
	attribute := func(a cu.DeviceAttribute) (value int) {
		if err == nil {
			value, err = d.id.Attribute(a)
		}
		return value
	}
	d.Capability = 10*attribute(cu.ComputeCapabilityMajor) + attribute(cu.ComputeCapabilityMinor)
	d.Processors = attribute(cu.MultiprocessorCount)
	d.sharedPerBlock, d.sharedPerProcessor = attribute(maxSharedBytesPerBlock), attribute(cu.MaxSharedMemoryPerMultiprocessor)
	return d, failed(fmt.Sprint("describing GPU ", ordinal), err)
}

// compileAll returns the stages' modules, which it compiles side by side.
func (d *device) compileAll(stages []cuda.StageLoad) ([][]byte, error) {
	modules := make([][]byte, len(stages))
	var all errgroup.Group
	all.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range stages {
		all.Go(func() (err error) {
			modules[i], err = d.compile(d.scratchPrefix(s.Kernels) + s.Program)
			return executor.InStage(s.Name, err)
		})
	}
	return modules, all.Wait()
}

// compile returns a program's module, from the cache if it is there.
func (d *device) compile(source string) ([]byte, error) {
	entry, err := devicert.Cached(context.Background(), append(d.target(), source), func(string) ([]byte, error) {
		module, _, err := d.compiler.Compile(nvrtc.Program{Name: "stage.cu", Source: source, Headers: devicert.Sources()}, d.options)
		if err != nil {
			return nil, fmt.Errorf("compiling the kernels: %w", err)
		}
		return module, nil
	})
	return entry.Data, err
}

// target returns everything but the source that decides the compiler's output, for the build cache.
func (d *device) target() []string { return append([]string{d.Compiler}, d.options...) }

// allocate returns device memory that is not cleared. Only the process's exit frees it.
func (d *device) allocate(purpose string, bytes int) (cu.DevicePtr, error) {
	memory, err := cu.MemAlloc(int64(max(bytes, 1)))
	if err != nil {
		free, _, _ := cu.MemInfo() // it only adds to the message
		return 0, failed(fmt.Sprintf("allocating %d MiB for %s on %s, which has %d MiB free", mebibytes(bytes), purpose, d.Name, free>>20), err)
	}
	return memory, nil
}

func mebibytes(bytes int) int { return (bytes + 1<<20 - 1) >> 20 }
