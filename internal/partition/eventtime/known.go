package eventtime

import "github.com/ringbus/ringbus/ringkernel/ring"

// Raise gives the watermark of any source, also of an event_time input, where the transport knows it: as at the end of a file.
func (w *Watermarks) Raise(source int, at ring.Time) {
	s := &w.sources[source]
	s.Watermark, s.Absent = max(s.Watermark, min(at, Latest)), false
}
