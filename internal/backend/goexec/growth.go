package goexec

import (
	"math"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// askForMemory raises the table's capacity, unless the machine's memory is spent.
func (t *keyTable) askForMemory(now ring.Time) {
	if !t.mayGrow() {
		t.askAt = now + shm.MemoryRetryGap
		return
	}
	t.capacity, t.askAt = uint32(t.kernel.NextCapacity(int(t.capacity))), math.MinInt64
}

// refusal returns why the table had no entry for a new key.
func (t *keyTable) refusal() shm.FaultCode {
	if t.used < t.limit {
		return shm.FaultMemory
	}
	return shm.FaultKeys
}

// guardMemory has the table check the machine's memory before it grows. Where a replay must repeat every result,
// it calls fail in place of refusing a key.
func (t *keyTable) guardMemory(g *executor.Graph, fail func(error)) {
	t.mayGrow = func() bool {
		err := g.CheckMemory(t.kernel, int(t.capacity))
		if err != nil && g.Replayable {
			fail(t.kernel.GrowthError(err))
		}
		return err == nil
	}
}

// beat shows the watchdog that a pass over a large table, which has come to entry i, is no hang.
//
//go:norace
func (t *keyTable) beat(i uint32) {
	if i%shm.EntriesPerHeartbeat == shm.EntriesPerHeartbeat-1 {
		t.report.Heartbeat++
	}
}
