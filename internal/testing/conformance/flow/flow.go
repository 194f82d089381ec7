// Package flow has kernels whose results show the exact order in which the runtime fed them.
package flow

import "github.com/ringbus/ringbus/ringkernel/ring"

// Event tells the kernels what to do.
type Event struct {
	Value  uint64 `json:"value"`
	Copies uint8  `json:"copies"`
	Rekey  bool   `json:"rekey"`
	Fail   bool   `json:"fail"`
	Forget bool   `json:"forget"`
}

// Trace is a hash of all that a key has seen.
type Trace struct {
	Value uint64 `json:"value"`
	Count uint32 `json:"count"`
}

func (t *Trace) add(c *ring.Context, v uint64) {
	t.Value = (t.Value^v^c.Stamp()<<20^uint64(c.Now()))*0x9e3779b97f4a7c15 + 1
	t.Count++
}

// Fan emits up to three copies of an event, and fails on the fourth.
//
//ring:kernel
type Fan struct {
	Events ring.Out[Event] `ring:"max=3"`
	Odd    ring.Out[Event]
}

// OnEvent fans an event out.
func (k *Fan) OnEvent(c *ring.Context, in *Event) {
	if in.Value%2 == 1 {
		k.Odd.Emit(c, *in)
	}
	for range int(in.Copies) {
		in.Value = in.Value*31 + 7
		if in.Rekey && in.Value%3 == 0 {
			k.Events.EmitKey(c, ring.TextOf("moved"), *in)
		} else {
			k.Events.Emit(c, *in)
		}
	}
}

// Fold traces each key's events, and reports on each tick.
//
//ring:kernel
type Fold struct {
	Traces ring.Out[Trace]
}

// OnEvent adds an event to its key's trace.
func (k *Fold) OnEvent(c *ring.Context, s *Trace, in *Event) {
	s.add(c, in.Value)
	k.Traces.Emit(c, *s)
	if in.Forget {
		c.Forget()
	}
	if in.Fail {
		c.Fail("told to")
	}
}

// Tick reports a key's trace, and forgets some keys.
func (k *Fold) Tick(c *ring.Context, s *Trace) {
	s.add(c, uint64(c.Period()))
	k.Traces.Emit(c, *s)
	if s.Count > 3 && s.Value>>40%5 == 0 {
		c.Forget()
	}
}

// Sample is the part of an event or a trace that Join reads.
type Sample struct {
	Missing uint16 `json:"missing" ring:"default=9"`
	Value   uint64 `json:"value"`
}

// Join traces the order in which its ports' messages were merged.
//
//ring:kernel
type Join struct {
	Traces ring.Out[Trace]
}

// OnLeft adds a sample and reports.
func (k *Join) OnLeft(c *ring.Context, s *Trace, in *Sample) {
	s.add(c, in.Value+uint64(in.Missing))
	k.Traces.Emit(c, *s)
}

// OnRight adds a sample silently.
func (k *Join) OnRight(c *ring.Context, s *Trace, in *Sample) {
	s.add(c, ^in.Value)
}

// TeamFold traces each key's messages with a team.
//
//ring:kernel threads=2
type TeamFold struct {
	Traces ring.Out[Trace]
}

// OnTrace adds a sum that the team computes.
func (k *TeamFold) OnTrace(c *ring.Context, s *Trace, in *Trace) {
	sum := c.Sum(int(in.Count%7), func(i int) float64 { return float64((in.Value >> i) % 1000) })
	s.add(c, uint64(sum))
	k.Traces.Emit(c, *s)
}

// Line is a record of 64 bytes.
type Line struct {
	Words [8]uint64 `json:"words"`
}

// Relay passes lines on unchanged.
//
//ring:kernel
type Relay struct {
	Lines ring.Out[Line]
}

// OnLine passes a line on.
func (k *Relay) OnLine(c *ring.Context, in *Line) { k.Lines.Emit(c, *in) }

// Spin takes as long over a line as its first word says.
//
//ring:kernel
type Spin struct {
	Lines ring.Out[Line]
}

// OnLine hashes the second word that many times.
func (k *Spin) OnLine(c *ring.Context, in *Line) {
	for range in.Words[0] {
		in.Words[1] = (in.Words[1]^in.Words[1]>>29)*0x9e3779b97f4a7c15 + 1
	}
	k.Lines.Emit(c, *in)
}

// Alarm asks a Timer for some ticks, and is what each of its calls emits.
type Alarm struct {
	Ticks uint32    `json:"ticks"`
	Fail  bool      `json:"fail"`
	Seen  ring.Time `json:"seen"` // c.Now() in the call that emitted it
}

// Timer keeps each key for as many ticks as it was asked.
//
//ring:kernel
type Timer struct {
	Ticked   ring.Out[Alarm]
	Received ring.Out[Alarm]
}

// OnAlarm sets a key's timer.
func (k *Timer) OnAlarm(c *ring.Context, s *Alarm, in *Alarm) {
	*s = *in
	k.Received.Emit(c, Alarm{Seen: c.Now()})
}

// Tick asks the next timer for one tick.
func (k *Timer) Tick(c *ring.Context, s *Alarm) {
	k.Ticked.Emit(c, Alarm{Ticks: 1, Seen: c.Now()})
	if s.Ticks--; s.Ticks == 0 {
		c.Forget()
	}
	if s.Fail {
		c.Fail("told to")
	}
}
