package eventtime

import "github.com/ringbus/ringbus/ringkernel/ring"

// Skip acts as if each event_time input had just had a record of the clock's time, and nothing earlier could follow.
// It gives a time to a test that feeds the kernels behind those inputs.
func (w *Watermarks) Skip(clock ring.Time) {
	for _, s := range w.inputs {
		w.raise(s, clock, clock, clock, true)
		s.Watermark = max(s.Watermark, clock)
	}
}
