package goexec

import (
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Reading the clock costs more than a light handler, so while origins are light only a sample of them is timed.
const (
	lightNs   = 5000
	sampleGap = 251 // a prime, which no pattern of inputs is likely to share
)

// meter collects a kernel's figures for [executor.Stats].
type meter struct {
	report  *shm.Report
	gauges  []gauge
	flushed []int64 // nil unless it takes timestamps

	reported             uint64 // the messages in the report
	busy, queue, handler int64
}

// gauge copies a cursor, or the tail of a ring that the outlet does not read, to shared memory.
type gauge struct {
	shown *uint64
	value *uint32
}

func (r *kernel) newMeter(l *executor.Layout, index int, shared shm.Memory) meter {
	m := meter{report: shared.Report(l.Plans[index].Report)}
	m.report.Launches = 1
	if r.keys != nil {
		r.keys.report = m.report
	}
	if l.Plans[index].Flushed != 0 {
		m.flushed = l.FlushTimes(shared)
	}
	show := func(at shm.Address, value *uint32) {
		m.gauges = append(m.gauges, gauge{(*uint64)(unsafe.Pointer(shared.Word(at))), value})
	}
	for i := range r.inputs {
		show(l.Gauges[index][i], &r.inputs[i].next)
	}
	for i := range r.updates {
		show(l.Gauges[index][len(r.inputs)+i], &r.updates[i].next)
	}
	for port, ring := range l.Graph.Kernels[index].Outputs {
		if !l.Rings[ring].Egress {
			show(l.Rings[ring].TailGauge, &r.outputs[port].tail)
		}
	}
	return m
}

// runTimed handles an origin and times it, as a sample of those since the last one that was timed.
func (e *engine) runTimed() {
	before := executor.Nanoseconds()
	began := executor.Nanoseconds()
	reading, total := began-before, int64(0)
	for _, k := range e.kernels {
		handled := k.handled
		k.run(e.origin)
		ended := executor.Nanoseconds()
		if m := &k.meter; k.handled != handled {
			took := max(ended-began-reading, 1)
			m.busy += took + int64(e.gap-1)*min(took, lightNs)
			total += took
			if m.flushed != nil {
				if handled == m.reported { // the first of the round
					m.queue += began - m.flushed[int(e.origin)&(len(m.flushed)-1)]
				}
				m.handler += took
			}
		}
		began = ended
	}
	if e.gap = min(2*e.gap, sampleGap); e.timeEveryOrigin || total > lightNs {
		e.gap = 1
	}
	e.untimed = e.gap - 1
}

// writeReport writes the kernel's report. An atomic store would cost as much as a light handler,
// and a reader that races with the plain store of a word still gets the old value or the new.
//
//go:norace
func (r *kernel) writeReport() {
	m := &r.meter
	if r.handled == m.reported {
		return
	}
	m.reported = r.handled
	m.report.Rounds++
	m.report.Messages, m.report.Busy, m.report.Queue, m.report.Handler = r.handled, uint64(m.busy), uint64(m.queue), uint64(m.handler)
	for _, g := range m.gauges {
		*g.shown = uint64(*g.value)
	}
	if r.keys != nil {
		r.reportKeys()
	}
}

//go:norace
func (r *kernel) reportKeys() {
	r.meter.report.Keys, r.meter.report.Entries = uint64(r.keys.used-r.keys.forgotten)-uint64(len(r.keys.free)), uint64(r.keys.used)
}
