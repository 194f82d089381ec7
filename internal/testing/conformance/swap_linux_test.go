package conformance

import (
	"os"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// held counts the descriptors, and the mappings of tables, of this process and its children.
func held(t *testing.T) (descriptors, mappings int) {
	t.Helper()
	for _, id := range append(children(t), os.Getpid()) {
		process, err := procfs.NewProc(id)
		succeed(t, err)
		open, err := process.FileDescriptorsLen()
		succeed(t, err)
		maps, err := process.ProcMaps()
		succeed(t, err)
		descriptors += open
		for _, m := range maps {
			if strings.Contains(m.Pathname, "ringbus-tables") {
				mappings++
			}
		}
	}
	return descriptors, mappings
}

func TestManySwapsHoldNoMoreThanOne(t *testing.T) {
	eachSession(t, Backends(t), firstVersion.graph, func(t *testing.T, session executor.Session, g *executor.Graph) {
		versions := []*executor.Graph{retrained{2, 2, 8, 50}.graph(t), retrained{3, 1, 16, 500}.graph(t)}
		one, _ := Start(t, session, g)
		other, _ := Start(t, session, g)
		descriptors, mappings := held(t)
		swaps := 1000
		if session.Name() == "cuda" { // each upload waits a millisecond or more
			swaps = 50
		}
		for i := range swaps {
			next := new(*versions[i%2])
			succeed(t, session.Revise(t.Context(), []executor.Revision{{From: g, To: next}}))
			swapTo(t, one, next)
			swapTo(t, other, next)
			session.Retire(g)
			g = next
		}
		new(restarted).expect(t, other, g, bothKernels(g, 20))
		if d, m := held(t); d > descriptors || m > mappings {
			t.Errorf("there are %d descriptors and %d mappings of tables, and were %d and %d", d, m, descriptors, mappings)
		}
	})
}
