package goexec

import (
	"cmp"
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Save needs no lock: the outlet's goroutine touches a kernel's state only for an origin in flight.
func (e *engine) Save(ctx context.Context, index int) (executor.KernelState, error) {
	if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
		return executor.KernelState{}, err
	}
	r := e.kernels[index]
	s := executor.KernelState{Stamp: r.context.stamp}
	if t := r.keys; t != nil {
		s.Entries, s.Free = shm.Allocate(int(t.used)*int(t.stride)), append([]uint32(nil), t.free...)
		s.Limit, s.NextSweep, s.Forgot = t.limit, t.nextSweep, t.forgot
		rest := s.Entries
		for _, chunk := range t.chunks {
			rest = rest[copy(rest, chunk[:t.chunkEntries*t.stride]):]
		}
	}
	return s, nil
}

func (e *engine) Restore(ctx context.Context, index int, s executor.KernelState) error {
	if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
		return err
	}
	r := e.kernels[index]
	if r.context.stamp = s.Stamp; r.keys != nil {
		r.keys.restore(&s)
		r.reportKeys()
	}
	return nil
}

func (t *keyTable) restore(s *executor.KernelState) {
	for rest := s.Entries; len(rest) > 0; {
		rest = rest[copy(t.grow(), rest):]
	}
	t.used, t.limit, t.free = uint32(len(s.Entries)/int(t.stride)), s.Limit, slices.Clone(s.Free)
	t.nextSweep, t.forgot = s.NextSweep, s.Forgot
	t.index = make([]*shm.Entry, executor.CeilPowerOfTwo(2*int(t.limit)))
	free := t.free
	for i := range t.used { // a dead entry that is not yet free is still its key's
		if len(free) > 0 && free[0] == i {
			free = free[1:]
		} else {
			t.reindex(t.entry(i))
		}
	}
}
