package resident

import (
	"slices"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// Signs are the words of a shared region that tell what a kernel has to do, with no help from its device.
// Each kernel's fault ring is shared, and has its frontier.
type Signs struct {
	Kernel   int
	Report   shm.Address
	Own      shm.Address   // the head of its fault ring
	Inlet    shm.Address   // the head of a ring that the inlet writes
	Upstream []shm.Address // those of the kernels that feed it
}

func signsOf(l *executor.Layout, index int) Signs {
	inlet := slices.IndexFunc(l.Rings, func(r executor.PlacedRing) bool { return r.Ingress })
	s := Signs{Kernel: index, Report: l.Plans[index].Report, Own: l.Rings[l.Faults[index]].Head, Inlet: l.Rings[inlet].Head}
	for _, in := range l.Graph.Kernels[index].Inputs {
		for i := range index {
			if slices.Contains(l.Graph.Kernels[i].Outputs, in.Ring) {
				s.Upstream = append(s.Upstream, l.Rings[l.Faults[i]].Head)
			}
		}
	}
	return s
}

// events returns the signs of the kernels in event mode.
func events(l *executor.Layout) (signs []Signs) {
	for i := range l.Graph.Kernels {
		if l.Graph.Kernels[i].Options.Mode == lang.Event {
			signs = append(signs, signsOf(l, i))
		}
	}
	return signs
}

func (s *Signs) trails(shared shm.Memory, head shm.Address) bool {
	return shm.Before(uint32(shared.Word(s.Own).Load()>>32), uint32(shared.Word(head).Load()>>32))
}

// Behind reports whether some origin has been flushed that the kernel is not done with.
func (s *Signs) Behind(shared shm.Memory) bool { return s.trails(shared, s.Inlet) }

// HasInput reports whether the kernels before it are done with such an origin.
func (s *Signs) HasInput(shared shm.Memory) bool {
	return s.Behind(shared) && !slices.ContainsFunc(s.Upstream, func(head shm.Address) bool { return !s.trails(shared, head) })
}

// Called reports whether an errand waits for the kernel.
func (s *Signs) Called(shared shm.Memory) bool {
	control := shared.Control()
	calls := atomic.LoadUint64(&control.Calls)
	return calls == shm.Call(uint32(atomic.LoadUint64(&control.Errand.Done))+1, s.Kernel)
}

// Runs reports whether the kernel's lead block is on the device.
func (s *Signs) Runs(shared shm.Memory) bool {
	return atomic.LoadUint64(&shared.Report(s.Report).Resident) != 0
}

// Done returns a number that changes with each round and errand of the kernel.
func (s *Signs) Done(shared shm.Memory) uint64 {
	return shared.Word(s.Own).Load() + atomic.LoadUint64(&shared.Report(s.Report).Rounds) + atomic.LoadUint64(&shared.Control().Errand.Done)
}
