package goexec

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// TapRing has a queue between kernels hold many origins, like those that the outlet reads. It needs no lock, for the reason that Save gives.
func (e *engine) TapRing(_ context.Context, index int) (executor.TappedRing, error) {
	placed, q := &e.layout.Rings[index], e.queues[index]
	small := q.Ring
	q.Ring, _ = placed.Allocate()
	q.cursor, e.egress = e.shared.Word(placed.OutletCursor), append(e.egress, q)
	q.Publish(q.tail, e.origin)
	return executor.TappedRing{Ring: q.Ring, Close: func() {
		q.Ring, e.egress = small, slices.DeleteFunc(e.egress, func(other *queue) bool { return other == q })
	}}, nil
}
