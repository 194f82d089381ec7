package plan

import (
	"cmp"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// The values of late.
const (
	lateDead   = "dead"
	lateHandle = "handle"
)

// checkEventTime checks the event_time of an input by itself.
func (b *builder) checkEventTime(t *topic) {
	if !t.EventTime.Set() || len(t.subscribers) == 0 { // on a topic that only lookups follow, it is refused whole
		return
	}
	e, pos := t.EventTime.V, t.EventTime.Pos
	if t.start() == StartLastPerSubject {
		b.errorf(pos, "input %q is reference data, which is handled on arrival, because it starts at last_per_subject; remove event_time, or write start: all to read every value in time order", t.Name.V)
		return
	}
	switch {
	case e.Field.Set() && e.Field.V == "":
		b.errorf(e.Field.Pos, "field is empty; write the name of the payload's field that holds the time")
	case !e.Field.Set() && !t.Faulty:
		b.errorf(pos, "event_time does not say where a record's time is; add the payload's field, such as field: at")
	}
	if !e.Lateness.Set() && !t.Faulty {
		b.errorf(pos, "event_time does not say how far out of order records may come; add a time such as lateness: 2s, or lateness: 0s if they come in order")
	}
	b.duration("lateness", e.Lateness, 0)
	if e.Idle.Set() && e.Idle.V != config.Never && (e.Idle.V < minDuration || e.Idle.V > maxDuration) {
		b.errorf(e.Idle.Pos, "idle cannot be %v; write never, or a time from %v to %.0fh", e.Idle.V, minDuration, maxDuration.Hours())
	}
	if choices := []string{lateDead, lateHandle}; e.Late.Set() && !slices.Contains(choices, e.Late.V) {
		b.errorf(e.Late.Pos, "late cannot be %q; %s", e.Late.V, suggest.Instead(e.Late.V, choices))
	}
}

// checkEventTimeReaders checks an input's event_time against what its records lead to.
func (b *builder) checkEventTimeReaders(s *stageInput, answered bool) {
	e := s.EventTime.V
	if !s.EventTime.Set() || s.Faulty || b.hasErrorAt(s.EventTime.Pos) {
		return
	}
	if k := b.firstOf(s.reaches, (*kernelNode).hasTimer); k != nil && !e.Idle.Set() {
		b.errorf(s.EventTime.Pos, "input %q leads to the %s of kernel %q, so event_time must say what silence means; add a time such as idle: 1m, after which time moves on at the clock's pace, or idle: never to wait for more records",
			s.Name.V, k.timer(), k.Name.V)
	}
	if answered {
		b.warnOfDelayedReply(s)
	}
}

// warnOfDelayedReply warns of the longest lateness among the inputs that the stages on a request's path wait for.
func (b *builder) warnOfDelayedReply(s *stageInput) {
	longest := s.EventTime.V.Lateness
	for _, other := range b.stageInputs {
		if lateness := other.EventTime.V.Lateness; lateness.V > longest.V && b.firstOf(other.reaches, func(k *kernelNode) bool { return slices.Contains(s.requests.stages, k.stage) }) != nil {
			longest = lateness
		}
	}
	if longest.V > 0 {
		b.warnf(longest.Pos, "this lateness holds each request to input %q for up to %s before it is answered; let clients wait longer than that, or write lateness: 0s and late: handle",
			s.Name.V, quantity.FormatDuration(longest.V))
	}
}

// warnOfStoppedTimers warns of a tick or a ttl in a stage whose event time has no idle. No event_time input leads to it, or idle would be required.
func (b *builder) warnOfStoppedTimers(stage *stageNode) {
	for _, k := range stage.kernels {
		if k.hasTimer() {
			b.warnf(cmp.Or(k.Tick.Pos, k.TTL.Pos), "stage %q has event time, so the %s of kernel %q stops while the inputs with event_time are silent; give one of those an idle, or move the kernel and those after it to a stage of their own",
				stage.Name, k.timer(), k.Name.V)
		}
	}
}

func (t *topic) eventTime() *EventTime {
	if !t.EventTime.Set() {
		return nil
	}
	return &EventTime{Lateness: t.EventTime.V.Lateness.V, HandleLate: t.EventTime.V.Late.V == lateHandle}
}

// maxHeld returns a max_held within the bounds, or 0 if it is not set.
func (b *builder) maxHeld(v config.Value[int64]) int64 {
	if v.Set() && v.V < minHeld {
		b.errorf(v.Pos, "max_held cannot be %s; write a size of at least %s, such as %s", quantity.FormatBytes(v.V), quantity.FormatBytes(minHeld), quantity.FormatBytes(defaultMaxHeld))
	}
	return v.V
}

func (k *kernelNode) hasTimer() bool { return k.Tick.Set() || k.TTL.Set() }

// timer names the setting that makes hasTimer true.
func (k *kernelNode) timer() string {
	if k.Tick.Set() {
		return "tick"
	}
	return "ttl"
}

func (k *kernelNode) dependsOnTime() bool {
	return k.hasTimer() || k.signature != nil && k.signature.ReadsTime
}

// firstOf returns the first kernel of a set that passes a test, or nil.
func (b *builder) firstOf(set map[*kernelNode]bool, test func(*kernelNode) bool) *kernelNode {
	for _, k := range b.kernels {
		if set[k] && test(k) {
			return k
		}
	}
	return nil
}
