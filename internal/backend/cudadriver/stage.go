//go:build cuda

package cudadriver

import (
	"fmt"

	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const maxHelperScratchBytes = 1 << 30 // of one kernel, in all its partitions

// stage is a stage's code on a device, and the slots where its instances run.
type stage struct {
	cuda.StageLoad
	kernels []*kernel
	slots   []*instanceSlot
}

type kernel struct {
	cuda.Demand
	function     cu.Function
	staticBytes  int // of shared memory, for the runtime
	dynamicBytes int // of shared memory, for scratch; 0 if the scratch does not fit there

	// The helpers of all its instances are launched together, so they divide one block of scratch.
	maxHelpers    int
	helperScratch cu.DevicePtr
}

// deviceScratchBytes returns the device memory that each block needs for scratch.
func (k *kernel) deviceScratchBytes() int { return k.ScratchBytes() - k.dynamicBytes }

func (d *device) loadStage(request cuda.StageLoad, code []byte) (*stage, error) {
	module, err := cu.LoadData(string(code))
	if err != nil {
		return nil, failed("loading the code from "+d.Compiler, err)
	}
	s := &stage{StageLoad: request}
	for i, shape := range request.Kernels {
		k, err := d.resolve(module, i, shape)
		if err != nil {
			return nil, failed("preparing kernel "+shape.Kernel, err)
		}
		k.maxHelpers = min(len(request.SharedAt)*k.UsefulHelpers, d.Processors*k.Occupancy, maxHelperScratchBytes/max(k.deviceScratchBytes(), 1))
		s.kernels = append(s.kernels, k)
	}
	return s, nil
}

// scratchPrefix returns what must precede a program unless every team's scratch is sure to get shared memory.
// Otherwise the code relies on that: see in_scratch in team.h.
func (d *device) scratchPrefix(kernels []cuda.BlockShape) string {
	const maxStaticBytes = 48 << 10 // CUDA's limit; what a kernel has is known only once it is compiled
	for _, k := range kernels {
		if hasTeam := k.Teams < k.Threads; hasTeam && maxStaticBytes+k.ScratchBytes() > d.sharedPerBlock {
			return "#define RB_SCRATCH_ANYWHERE\n"
		}
	}
	return ""
}

func (d *device) resolve(module cu.Module, index int, shape cuda.BlockShape) (k *kernel, err error) {
	k = &kernel{Demand: cuda.Demand{BlockShape: shape}}
	if k.function, err = module.Function(fmt.Sprint("ringbus_kernel_", index)); err != nil {
		return nil, err
	}
	if k.staticBytes, err = k.function.Attribute(cu.SharedSizeBytes); err != nil {
		return nil, err
	}
	if shm.Align(k.staticBytes, shm.LineBytes)+k.ScratchBytes() <= d.sharedPerBlock {
		k.dynamicBytes = k.ScratchBytes()
	}
	if err := allowSharedBytes(k.function, k.dynamicBytes); err != nil {
		return nil, err
	}
	k.Occupancy, err = k.function.MaxActiveBlocksPerMultiProcessor(k.Threads, int64(k.dynamicBytes))
	return k, err
}

// setCarveout asks for one division between cache and shared memory for all the kernels: the least shared memory that suits
// them all. A multiprocessor can change its division only when idle, which a resident block never lets it be.
func (d *device) setCarveout(kernels []*kernel) error {
	const reservedBytes = 1 << 10 // by the driver, for each block
	most := 0
	for _, k := range kernels {
		most = max(most, k.Occupancy*shm.Align(k.staticBytes+k.dynamicBytes+reservedBytes, 256))
	}
	for _, k := range kernels {
		if err := preferCarveout(k.function, min(100*most/d.sharedPerProcessor+1, 100)); err != nil {
			return err
		}
	}
	return nil
}
