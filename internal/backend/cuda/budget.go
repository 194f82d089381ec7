package cuda

import (
	"fmt"
	"math"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// As kBlockThreads in kernel_base.h: a team larger than a warp is a block, and smaller teams share one.
const warpThreads, sharedBlockThreads = 32, 256

func blockShapes(l *executor.Layout) []BlockShape {
	shapes := make([]BlockShape, len(l.Graph.Kernels))
	for i := range shapes {
		k := &l.Graph.Kernels[i]
		team, threads := max(k.Def.Threads, 1), sharedBlockThreads
		if team > warpThreads {
			threads = team
		}
		shapes[i] = BlockShape{Kernel: k.Name, Threads: threads, Teams: threads / team, TeamBytes: shm.Align(l.Graph.Code.ForDevice().ScratchBytes[i], 64)}
		if team > 1 {
			// More teams than a round has messages would idle. A round never outgrows its fault ring.
			shapes[i].UsefulHelpers = int(l.Rings[l.Faults[i]].Mask) / shapes[i].Teams
		}
	}
	return shapes
}

// Demand is what one partition's copy of a kernel asks of a device.
//
// A block is counted as 1/Occupancy of a multiprocessor. That is its share of the resource that it is
// shortest of, so blocks whose shares add up to one fit together in registers, threads and shared memory.
type Demand struct {
	BlockShape
	Occupancy int // how many of its blocks fill a multiprocessor
}

// TooSmallAdvice ends each error about a device that is too small.
const TooSmallAdvice = "run fewer partitions here with --max-partitions, or move some kernels to a stage on another device"

const rounding = 1e-9

// maxGrids returns how many launches the device runs at once. CUDA's manual gives it, and no call does.
func (g GPU) maxGrids() int {
	if g.Capability == 72 {
		return 16
	}
	return 128
}

// spare returns the multiprocessors that the kernels' lead blocks leave.
func (g GPU) spare(kernels []Demand) float64 {
	free := float64(g.Processors)
	for _, k := range kernels {
		free -= 1 / float64(k.Occupancy)
	}
	return free
}

// Admit returns why the kernels' lead blocks cannot all be resident at once, or nil.
func (g GPU) Admit(kernels []Demand) error {
	for _, k := range kernels {
		if k.Occupancy < 1 {
			return fmt.Errorf("no block of kernel %s fits on %s: give it a team of fewer than %d threads", k.Kernel, g.Name, k.Threads)
		}
	}
	if len(kernels) > g.maxGrids() {
		return fmt.Errorf("the partitions have %d kernels in all, and %s runs at most %d at once: %s", len(kernels), g.Name, g.maxGrids(), TooSmallAdvice)
	}
	if free := g.spare(kernels); free < -rounding {
		return fmt.Errorf("the partitions' %d kernels need %.0f multiprocessors to be resident at once, and %s has %d: %s",
			len(kernels), math.Ceil(float64(g.Processors)-free-rounding), g.Name, g.Processors, TooSmallAdvice)
	}
	return nil
}

// Helpers divides the room that the lead blocks of admitted kernels leave between the kernels that have teams. It returns
// each kernel's number of helper blocks.
func (g GPU) Helpers(kernels []Demand) []int {
	var helped []int
	for i, k := range kernels {
		if k.UsefulHelpers > 0 && len(kernels)+len(helped) < g.maxGrids() { // helpers are a launch of their own
			helped = append(helped, i)
		}
	}
	helpers, free := make([]int, len(kernels)), g.spare(kernels)
	for served, i := range helped { // what one leaves goes to those after it
		k := kernels[i]
		helpers[i] = min(k.UsefulHelpers, int(free/float64(len(helped)-served)*float64(k.Occupancy)+rounding))
		free -= float64(helpers[i]) / float64(k.Occupancy)
	}
	return helpers
}
