//go:build cuda

package cudadriver

import (
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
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

// load does all that would wait for a resident kernel, and all that could be refused for lack of room.
// It binds a context to the calling thread.
func (d *device) load(request cuda.LoadRequest) (*scheduler, error) {
	modules, err := d.compileAll(request.Stages)
	if err != nil {
		return nil, err
	}
	if _, err := d.id.MakeContext(cu.SchedBlockingSync | cu.MapHost); err != nil {
		return nil, failed("opening "+d.Name, err)
	}
	sc := &scheduler{device: d, unused: map[int][]cu.DevicePtr{}}
	if err := sc.loadStages(request.Stages, modules); err != nil {
		return nil, err
	}
	if err := sc.makeSlots(request.RingBytes); err != nil {
		return nil, err
	}
	if err := sc.makeSignals(); err != nil {
		return nil, err
	}
	if err := sc.dryRun(); err != nil { // the driver has now taken what it needs for stacks
		return nil, err
	}
	if err := sc.checkMemory(request.TableBytes); err != nil {
		return nil, err
	}
	for _, s := range sc.stages {
		if err := sc.allocateStage(s); err != nil {
			return nil, executor.InStage(s.Name, err)
		}
	}
	return sc, sc.uploadTables(request.TableBytes)
}

func (sc *scheduler) loadStages(requests []cuda.StageLoad, modules [][]byte) error {
	var kernels []*kernel
	var demands []cuda.Demand
	for i, request := range requests {
		s, err := sc.loadStage(request, modules[i])
		if err != nil {
			return executor.InStage(request.Name, err)
		}
		sc.stages, kernels = append(sc.stages, s), append(kernels, s.kernels...)
		for range s.SharedAt {
			for _, k := range s.kernels {
				demands = append(demands, k.Demand)
			}
		}
	}
	if err := sc.Admit(demands); err != nil {
		return err
	}
	return failed("dividing cache and shared memory", sc.setCarveout(kernels))
}

// makeSlots gives each instance slot its rings and its streams.
func (sc *scheduler) makeSlots(ringBytes int) (err error) {
	var rings cu.DevicePtr
	if sc.rings, rings, err = mapPinned(fmt.Sprint(mebibytes(ringBytes), " MiB of rings"), ringsFile, ringBytes); err != nil {
		return err
	}
	newStream := func() (stream cu.Stream) {
		if err == nil {
			stream, err = cu.MakeStream(cu.NonBlocking)
		}
		return stream
	}
	sc.copies = newStream()
	for _, s := range sc.stages {
		for _, at := range s.SharedAt {
			p := &instanceSlot{stage: s, memory: sc.rings[at:], shared: rings + cu.DevicePtr(at)}
			for _, k := range s.kernels {
				g := &grid{kernel: k, slot: p, stream: newStream()}
				if p.leadGrids = append(p.leadGrids, g); k.maxHelpers > 0 {
					g.helperGrid = &grid{kernel: k, slot: p, stream: newStream()}
					p.helperGrids = append(p.helperGrids, g.helperGrid)
				}
			}
			for _, monitor := range s.Events {
				p.leadGrids[monitor.Kernel].event = &eventLauncher{KernelMonitor: monitor}
			}
			s.slots, sc.slots = append(s.slots, p), append(sc.slots, p)
		}
	}
	return failed("making a stream", err)
}

func (sc *scheduler) makeSignals() error {
	leadGrids := leadGridsOf(sc.slots)
	page, pinned, err := mapPinned("a page", -1, child.WholePages(8*(len(leadGrids)+1)))
	if err != nil {
		return err
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&page[0])), len(leadGrids)+1)
	for i, g := range leadGrids {
		g.started, g.startedAt = &words[i], pinned+cu.DevicePtr(8*i)
	}
	sc.staged = &words[len(leadGrids)]
	sc.recalled, err = sc.allocate("a signal", 8)
	return err
}

// checkMemory fails, saying what needs the memory, if the device has too little. Rounding or another process may still fail
// an allocation.
func (sc *scheduler) checkMemory(tableBytes int) error {
	need, parts := tableBytes, []string{}
	for _, s := range sc.stages {
		bytes := len(s.slots) * (s.ImageBytes + s.HeapBytes)
		for _, k := range s.kernels {
			bytes += (len(s.slots) + k.maxHelpers) * k.deviceScratchBytes()
		}
		need += bytes
		owner := "state and rings"
		if s.Name != "" {
			owner = "stage " + s.Name
		}
		parts = append(parts, fmt.Sprintf("%d × %d MiB for %s", len(s.slots), mebibytes(bytes/len(s.slots)), owner))
	}
	if tableBytes > 0 {
		parts = append(parts, fmt.Sprintf("%d MiB for tables", mebibytes(tableBytes)))
	}
	free, _, err := cu.MemInfo()
	if err != nil || int64(need) <= free {
		return failed("asking for the free memory", err)
	}
	return fmt.Errorf("the partitions need %d MiB on %s, which has %d MiB free (%s): lower max_keys, %s",
		mebibytes(need), sc.Name, free>>20, strings.Join(parts, ", "), cuda.TooSmallAdvice)
}

func (sc *scheduler) allocateStage(s *stage) (err error) {
	take := func(purpose string, bytes int) (memory cu.DevicePtr) {
		if err == nil && bytes > 0 {
			memory, err = sc.allocate(purpose, bytes)
		}
		return memory
	}
	for _, k := range s.kernels {
		k.helperScratch = take("the variables of kernel "+k.Kernel, k.maxHelpers*k.deviceScratchBytes())
	}
	for _, p := range s.slots {
		p.image, p.heap = take("parameters", s.ImageBytes), take("state and inner rings", s.HeapBytes)
		for _, g := range p.leadGrids {
			g.scratch = take("the variables of kernel "+g.Kernel, g.deviceScratchBytes())
		}
	}
	return err
}

func (sc *scheduler) uploadTables(bytes int) error {
	defer func() { _ = unix.Close(tablesFile) }() // the host's copy is freed once the worker closes it too
	if bytes == 0 {
		return nil
	}
	tables, err := unix.Mmap(tablesFile, 0, bytes, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("mapping the tables: %w", err)
	}
	if sc.tables, err = sc.allocate("tables", bytes); err != nil {
		return err
	}
	if err = cu.MemcpyHtoD(sc.tables, unsafe.Pointer(&tables[0]), int64(bytes)); err == nil {
		err = cu.Synchronize() // a copy from pageable memory returns before it lands
	}
	if err != nil {
		return failed("uploading the tables", err)
	}
	return unix.Munmap(tables)
}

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
