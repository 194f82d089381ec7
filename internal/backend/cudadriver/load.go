//go:build cuda

package cudadriver

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// load does all that would wait for a resident kernel, and all that could be refused for lack of room.
// It binds a context to the calling thread.
func (d *device) load(request cuda.LoadRequest) (*card, error) {
	modules, err := d.compileAll(request.Stages)
	if err != nil {
		return nil, err
	}
	if _, err := d.id.MakeContext(cu.SchedBlockingSync | cu.MapHost); err != nil {
		return nil, failed("opening "+d.Name, err)
	}
	c := &card{device: d}
	if err := c.loadStages(request.Stages, modules); err != nil {
		return nil, err
	}
	if err := c.makePlaces(request.RingBytes); err != nil {
		return nil, err
	}
	if err := c.makeSignals(); err != nil {
		return nil, err
	}
	if err := c.rehearse(); err != nil { // the driver has now taken what it needs for stacks
		return nil, err
	}
	if err := c.admitMemory(request.TableBytes); err != nil {
		return nil, err
	}
	for _, s := range c.stages {
		if err := c.allocateStage(s); err != nil {
			return nil, executor.InStage(s.Name, err)
		}
	}
	return c, c.uploadTables(request.TableBytes)
}

func (c *card) loadStages(requests []cuda.StageLoad, modules [][]byte) error {
	var kernels []*kernel
	var demands []cuda.Demand
	for i, request := range requests {
		s, err := c.loadStage(request, modules[i])
		if err != nil {
			return executor.InStage(request.Name, err)
		}
		c.stages, kernels = append(c.stages, s), append(kernels, s.kernels...)
		for range s.SharedAt {
			for _, k := range s.kernels {
				demands = append(demands, k.Demand)
			}
		}
	}
	if err := c.Admit(demands); err != nil {
		return err
	}
	return failed("dividing cache and shared memory", c.agreeOnCarveout(kernels))
}

// makePlaces gives each place its rings and its streams.
func (c *card) makePlaces(ringBytes int) (err error) {
	if c.rings, err = unix.Mmap(ringsFile, 0, ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("mapping the worker's rings: %w", err)
	}
	rings, err := pin(c.rings)
	if err != nil {
		return failed(fmt.Sprintf("pinning %d MiB of rings", mebibytes(ringBytes)), err)
	}
	newStream := func() (stream cu.Stream) {
		if err == nil {
			stream, err = cu.MakeStream(cu.NonBlocking)
		}
		return stream
	}
	c.copies = newStream()
	for _, s := range c.stages {
		for _, at := range s.SharedAt {
			p := &place{stage: s, memory: c.rings[at:], shared: rings + cu.DevicePtr(at)}
			for _, k := range s.kernels {
				g := &grid{kernel: k, place: p, stream: newStream()}
				if p.leads = append(p.leads, g); k.mostHelpers > 0 {
					g.crowd = &grid{kernel: k, place: p, stream: newStream()}
					p.crowds = append(p.crowds, g.crowd)
				}
			}
			for _, signs := range s.Events {
				p.leads[signs.Kernel].event = &event{KernelMonitor: signs}
			}
			s.places, c.places = append(s.places, p), append(c.places, p)
		}
	}
	return failed("making a stream", err)
}

func (c *card) makeSignals() error {
	leads := leadsOf(c.places)
	page, err := unix.Mmap(-1, 0, shm.Align(8*(len(leads)+1), os.Getpagesize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("mapping a page: %w", err)
	}
	pinned, err := pin(page)
	if err != nil {
		return failed("pinning a page", err)
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&page[0])), len(leads)+1)
	for i, g := range leads {
		g.arrived, g.arrivedAt = &words[i], pinned+cu.DevicePtr(8*i)
	}
	c.staged = &words[len(leads)]
	c.recalled, err = c.allocate("a signal", 8)
	return err
}

// admitMemory says what takes the memory, if there is too little. Rounding or another process may still fail an allocation.
func (c *card) admitMemory(tableBytes int) error {
	need, parts := tableBytes, []string{}
	for _, s := range c.stages {
		bytes := len(s.places) * (s.ImageBytes + s.HeapBytes)
		for _, k := range s.kernels {
			bytes += (len(s.places) + k.mostHelpers) * k.deviceScratchBytes()
		}
		need += bytes
		owner := "state and rings"
		if s.Name != "" {
			owner = "stage " + s.Name
		}
		parts = append(parts, fmt.Sprintf("%d × %d MiB for %s", len(s.places), mebibytes(bytes/len(s.places)), owner))
	}
	if tableBytes > 0 {
		parts = append(parts, fmt.Sprintf("%d MiB for tables", mebibytes(tableBytes)))
	}
	free, _, err := cu.MemInfo()
	if err != nil || int64(need) <= free {
		return failed("asking for the free memory", err)
	}
	return fmt.Errorf("the partitions need %d MiB on %s, which has %d MiB free (%s): lower max_keys, %s",
		mebibytes(need), c.Name, free>>20, strings.Join(parts, ", "), cuda.TooSmallAdvice)
}

func (c *card) allocateStage(s *stage) (err error) {
	take := func(purpose string, bytes int) (memory cu.DevicePtr) {
		if err == nil && bytes > 0 {
			memory, err = c.allocate(purpose, bytes)
		}
		return memory
	}
	for _, k := range s.kernels {
		k.helperScratch = take("the variables of kernel "+k.Kernel, k.mostHelpers*k.deviceScratchBytes())
	}
	for _, p := range s.places {
		p.image, p.heap = take("parameters", s.ImageBytes), take("state and inner rings", s.HeapBytes)
		for _, g := range p.leads {
			g.scratch = take("the variables of kernel "+g.Kernel, g.deviceScratchBytes())
		}
	}
	return err
}

func (c *card) uploadTables(bytes int) error {
	defer func() { _ = unix.Close(tablesFile) }() // the host's copy goes with the worker's end
	if bytes == 0 {
		return nil
	}
	tables, err := unix.Mmap(tablesFile, 0, bytes, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("mapping the tables: %w", err)
	}
	if c.tables, err = c.allocate("tables", bytes); err != nil {
		return err
	}
	if err = cu.MemcpyHtoD(c.tables, unsafe.Pointer(&tables[0]), int64(bytes)); err == nil {
		err = cu.Synchronize() // a copy from pageable memory returns before it lands
	}
	if err != nil {
		return failed("uploading the tables", err)
	}
	return unix.Munmap(tables)
}
