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
)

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
	sc := &scheduler{device: d}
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
