package child

import (
	"slices"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// KernelMonitor tells from shared memory alone whether a kernel has work, with no call to its device. It compares frontiers:
// each kernel's fault ring is in shared memory, and that ring's frontier is the kernel's.
type KernelMonitor struct {
	Kernel        int
	Report        shm.Address
	OwnHead       shm.Address   // the head of its fault ring
	InletHead     shm.Address   // the head of a ring that the inlet writes
	UpstreamHeads []shm.Address // the heads of the fault rings of the kernels that feed it
}

// NewKernelMonitor returns the monitor of a layout's kernel.
func NewKernelMonitor(l *executor.Layout, index int) KernelMonitor {
	inlet := slices.IndexFunc(l.Rings, func(r executor.PlacedRing) bool { return r.Ingress })
	m := KernelMonitor{Kernel: index, Report: l.Plans[index].Report, OwnHead: l.Rings[l.Faults[index]].Head, InletHead: l.Rings[inlet].Head}
	for _, in := range l.Graph.Kernels[index].Subscriptions() {
		for i := range index {
			if slices.Contains(l.Graph.Kernels[i].Outputs, in.Ring) {
				m.UpstreamHeads = append(m.UpstreamHeads, l.Rings[l.Faults[i]].Head)
			}
		}
	}
	return m
}

func (m *KernelMonitor) trails(shared shm.Memory, head shm.Address) bool {
	return shm.Before(uint32(shared.Word(m.OwnHead).Load()>>32), uint32(shared.Word(head).Load()>>32))
}

// Behind reports whether some origin has been flushed that the kernel is not done with.
func (m *KernelMonitor) Behind(shared shm.Memory) bool { return m.trails(shared, m.InletHead) }

// HasInput reports whether the kernel is behind, and every kernel that feeds it is ahead of it.
func (m *KernelMonitor) HasInput(shared shm.Memory) bool {
	return m.Behind(shared) && !slices.ContainsFunc(m.UpstreamHeads, func(head shm.Address) bool { return !m.trails(shared, head) })
}

// HasCommand reports whether a command waits for the kernel.
func (m *KernelMonitor) HasCommand(shared shm.Memory) bool {
	control := shared.Control()
	doorbell := atomic.LoadUint64(&control.Doorbell) &^ shm.DoorbellNoLinger
	return doorbell == shm.DoorbellFor(uint32(atomic.LoadUint64(&control.Command.Done))+1, m.Kernel)
}

// Running reports whether the kernel's lead block is on the device.
func (m *KernelMonitor) Running(shared shm.Memory) bool {
	return atomic.LoadUint64(&shared.Report(m.Report).Resident) != 0
}

// Progress returns a number that changes with each round and command of the kernel.
func (m *KernelMonitor) Progress(shared shm.Memory) uint64 {
	return shared.Word(m.OwnHead).Load() + atomic.LoadUint64(&shared.Report(m.Report).Rounds) + atomic.LoadUint64(&shared.Control().Command.Done)
}
