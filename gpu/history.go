package gpu

import (
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// recentSamples is how many runs and copies a profile covers.
const recentSamples = 1024

// traffic is bytes that were copied one way, and the time that took.
type traffic struct {
	bytes int64
	time  time.Duration
}

func (t *traffic) add(more traffic) { t.bytes, t.time = t.bytes+more.bytes, t.time+more.time }

// sample is a run, or a buffer's copy to or from the host.
type sample struct {
	began                     time.Time
	queued, elapsed, function time.Duration
	up, down                  traffic
	ran, failed               bool
}

// totals cover an accelerator's whole life.
type totals struct {
	runs, failures int64
	function       time.Duration
	up, down       traffic

	lastFailure  error
	lastFailedAt time.Time
}

type history struct {
	mu     sync.Mutex
	totals totals
	recent []sample // those that succeeded, the oldest first
}

// addRun leaves out one that never reached the device.
func (h *history) addRun(s sample, err error) {
	if !s.ran {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.totals.runs++; s.failed {
		h.totals.failures++
		h.totals.lastFailure, h.totals.lastFailedAt = err, time.Now()
	} else if err == nil {
		h.add(s)
	}
}

func (h *history) addCopy(op accel.Op, moved traffic) {
	if moved.bytes == 0 {
		return
	}
	s := sample{began: time.Now().Add(-moved.time), elapsed: moved.time, up: moved}
	if op == accel.Read {
		s.up, s.down = traffic{}, moved
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(s)
}

func (h *history) add(s sample) {
	h.totals.function += s.function
	h.totals.up.add(s.up)
	h.totals.down.add(s.down)
	h.recent = keepLast(h.recent, s, recentSamples)
}

func (h *history) snapshot() (totals, []sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.totals, slices.Clone(h.recent)
}

// keepLast appends a value, and drops the oldest of more than most.
func keepLast[T any](values []T, value T, most int) []T {
	return append(values[max(len(values)+1-most, 0):], value)
}
