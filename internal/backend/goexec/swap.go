package goexec

import (
	"cmp"
	"context"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// session has nothing to hold: instances read their graphs' own tables, and the garbage collector frees them.
type session struct{ Backend }

// Open returns a session that starts any graph.
func (Backend) Open(context.Context, []executor.Stage) (executor.Session, error) {
	return session{}, nil
}

func (session) Retire(*executor.Graph) {}
func (session) Close() error           { return nil }

func (session) Revise(_ context.Context, revisions []executor.Revision) error {
	for _, r := range revisions {
		if err := r.From.CheckSwap(r.To); err != nil {
			return err
		}
	}
	return nil
}

// kernelData is what a swap replaces.
type kernelData struct {
	self    unsafe.Pointer   // the kernel's struct
	machine *program.Machine // for a model
	probes  []probe
}

func (r *kernel) newData(k *executor.Kernel) kernelData {
	if k.Def.Program != nil {
		machine := k.Def.Program.NewMachine()
		if r.lookups != nil {
			machine.Vectors = r.lookups[0].Table
		}
		return kernelData{machine: machine}
	}
	self := instantiate(k)
	return kernelData{self: self, probes: r.bindLookups(self, k)}
}

// PrepareSwap's commit needs no lock, for the same reason as Save.
func (e *engine) PrepareSwap(_ context.Context, next *executor.Graph) (commit func(context.Context) error, free func(), err error) {
	data := make([]kernelData, len(next.Kernels))
	for i := range data {
		data[i] = e.kernels[i].newData(&next.Kernels[i])
	}
	return func(ctx context.Context) error {
		if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
			return err
		}
		for i, r := range e.kernels {
			r.kernelData = data[i]
		}
		return nil
	}, func() {}, nil
}
