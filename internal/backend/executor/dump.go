package executor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// DumpCursors describes how far each kernel and ring has got, for a person who looks into a hang. Positions count from 0.
// The frontier of a kernel's fault ring is the first origin that the kernel has not finished.
func (l *Layout) DumpCursors(shared shm.Memory) string {
	var text strings.Builder
	writers := map[int]string{}
	for i := range l.Plans {
		k := &l.Graph.Kernels[i]
		fmt.Fprintf(&text, "  kernel %s: %+v\n", k.Name, *shared.Report(l.Plans[i].Report))
		writers[l.Ticks[i]], writers[l.Faults[i]] = "ticks for "+k.Name, "faults of "+k.Name
		for _, r := range k.Outputs {
			writers[r] = "output of " + k.Name
		}
	}
	position := func(at shm.Address, shift int) uint32 { return uint32(shared.Word(at).Load()>>shift) - shm.Start }
	for i := range l.Rings {
		r, frontier := &l.Rings[i], "not visible to the host"
		if r.Head.Region() == shm.Shared {
			frontier = fmt.Sprint(position(r.Head, 32))
		}
		var cursors []uint32
		for _, at := range r.CursorGauges {
			cursors = append(cursors, position(at, 0))
		}
		fmt.Fprintf(&text, "  ring %d (%s, %d slots): tail %d, frontier %s, cursors %d\n",
			i, cmp.Or(writers[i], "input"), r.Mask+1, position(r.TailGauge, 0), frontier, cursors)
	}
	return text.String()
}
