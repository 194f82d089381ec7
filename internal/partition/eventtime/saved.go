package eventtime

import (
	"encoding/json"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// saved is a stored format: all of a sorter's state but its records. Later releases must read it.
type saved struct {
	Event   bool     `json:"event,omitempty"`
	AtEpoch bool     `json:"at_epoch,omitempty"` // the partition's time is zero, and not merely unknown
	Sources []source `json:"sources"`
	shared
}

func (s *saved) index(of plan.TimeSource) int {
	name := of.String()
	return slices.IndexFunc(s.Sources, func(was source) bool { return was.Name == name })
}

// hasPartitionsOf reports that a sender had as many partitions as it has now.
func (s *saved) hasPartitionsOf(sender *plan.Stage) bool {
	has := func(partition int) bool { return s.index(plan.TimeSource{Sender: sender, Partition: partition}) >= 0 }
	return has(sender.Partitions-1) && !has(sender.Partitions)
}

// Save returns all that [Sorter.Restore] needs, beside the held records.
func (s *Sorter[T]) Save() []byte {
	state := saved{Event: s.timing.Event, AtEpoch: s.started && s.timeline.Now() == 0, Sources: s.sources, shared: s.shared}
	data, _ := json.Marshal(state) // nothing in it can fail to encode
	return data
}

// Restore takes up what any version of the stage has saved. Sources are matched by name, and one that is new has no watermark yet.
// Nor has a sender with another number of partitions, since each now has other keys.
func (s *Sorter[T]) Restore(data []byte) error {
	var state saved
	if err := json.Unmarshal(data, &state); err != nil || state.Event != s.timing.Event {
		return err
	}
	for i := range s.sources {
		now := &s.sources[i]
		if at := state.index(now.TimeSource); at >= 0 && (now.Sender == nil || state.hasPartitionsOf(now.Sender)) {
			was := state.Sources[at]
			was.TimeSource, was.lateness = now.TimeSource, now.lateness
			*now = was
		}
	}
	if s.shared = state.shared; state.AtEpoch && !s.started {
		s.started = true
		s.timeline.Due(0)
	}
	s.update()
	return nil
}

// Cover makes sure that silence will release a restored record of an event_time input, though the watermarks may be another partition's.
func (w *Watermarks) Cover(source int, at, arrival ring.Time) {
	w.sources[source].Seen.add(arrival, at, w.lateness)
}
