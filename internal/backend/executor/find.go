package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// FindKey returns the kernel that has a name, and a copy of its entry for a key, as in [KernelState.Entries].
// The entry may be dead, and is nil if there is none. Its time does not depend on the number of keys.
//
// The inlet's goroutine calls it, once every origin that it pushed has been released.
func (inst *Instance) FindKey(ctx context.Context, kernel string, key []byte) (_ *Kernel, entry []byte, err error) {
	kernels := inst.layout.Graph.Kernels
	index := slices.IndexFunc(kernels, func(k Kernel) bool { return k.Name == kernel && k.Def.State != nil })
	if index < 0 {
		return nil, nil, fmt.Errorf("it runs no kernel %s with state", kernel)
	}
	if inFlight := inst.Inlet.inFlight(); inFlight != 0 {
		return nil, nil, fmt.Errorf("state cannot be read while %d inputs are in flight", inFlight)
	}
	if inst.inspector == nil {
		return nil, nil, errors.ErrUnsupported
	}
	var field ring.Text
	shm.FieldOf(&field).Set(key)
	entry, err = inst.inspector.FindKey(ctx, index, &field)
	return &kernels[index], entry, err
}
