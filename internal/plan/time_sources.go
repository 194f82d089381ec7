package plan

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/config"
)

// planTiming fills in each stage's [Timing]. The stages' Inputs must be complete, since time sources point into them.
func (b *builder) planTiming() {
	if b.errs != nil {
		return
	}
	for _, stage := range b.stages { // senders first
		stage.Timing.Event = stage.readsEventTime() || slices.ContainsFunc(stage.senders(), func(from *Stage) bool { return from.Timing.Event })
	}
	dependsOnTime := make([]bool, len(b.stages))
	for _, stage := range slices.Backward(b.stages) {
		dependsOnTime[stage.Number] = slices.ContainsFunc(stage.kernels, (*kernelNode).dependsOnTime) ||
			slices.ContainsFunc(stage.LinksOut, func(l *Link) bool { return l.carriesTime() && dependsOnTime[l.To.Number] && !l.To.Timing.Event })
	}
	durable := b.file.Durable.V && !b.opts.WithoutJetStream
	for _, stage := range b.stages {
		if stage.Timing.Retained = durable; stage.Timing.Event || dependsOnTime[stage.Number] {
			stage.chooseTimeSources()
		}
		if durable && stage.Timing.PacesWriters() {
			stage.Timing.Sends = true
		}
	}
	b.planAnnouncements()
	b.planIdle()
}

func (s *Stage) readsEventTime() bool {
	return slices.ContainsFunc(s.Inputs, func(in Input) bool { return in.EventTime != nil })
}

// senders returns the stages that have a link to s that carries time, by number.
func (s *Stage) senders() (senders []*Stage) {
	for _, l := range s.LinksIn { // sorted by their stages' numbers
		if l.carriesTime() {
			senders = append(senders, l.From)
		}
	}
	return slices.Compact(senders)
}

// chooseTimeSources lists what the time of a stage waits for. Its senders must have theirs already.
func (s *Stage) chooseTimeSources() {
	t := &s.Timing
	for i := range s.Inputs {
		in := &s.Inputs[i]
		if in.EventTime != nil || !t.Event && in.Stream != "" && in.Start != StartLastPerSubject && in.Lookup == nil {
			t.Sources = append(t.Sources, TimeSource{Input: in})
			t.Retained = t.Retained || in.Stream != ""
		}
	}
	for _, l := range s.LinksIn {
		l.Sorted = l.carriesTime() && l.From.Timing.Event == t.Event
	}
	for _, from := range s.senders() {
		if from.Timing.Event != t.Event {
			continue
		}
		from.Timing.Sends, t.Retained = true, t.Retained || from.Timing.Retained
		for partition := range from.Partitions {
			t.Sources = append(t.Sources, TimeSource{Sender: from, Partition: partition})
		}
	}
	// Records that all take their time from the clock are in order as they come.
	if !t.Event && t.Sorts() && slices.ContainsFunc(s.Inputs, func(in Input) bool { return in.followsClock() }) {
		t.Sources = slices.Insert(t.Sources, 0, TimeSource{})
	}
}

// stageSet has a bit for each stage's number. It holds maxStages.
type stageSet uint64

// downstream returns, for each stage, itself and the stages that it reaches by links that carry time.
func (b *builder) downstream() []stageSet {
	sets := make([]stageSet, len(b.stages))
	for _, stage := range slices.Backward(b.stages) {
		sets[stage.Number] = 1 << stage.Number
		for _, l := range stage.LinksOut {
			if l.carriesTime() {
				sets[stage.Number] |= sets[l.To.Number]
			}
		}
	}
	return sets
}

// planAnnouncements lets stages hear of each other's event_time inputs if their records meet in some stage.
// Each must know when the others are silent, and how far they have got.
func (b *builder) planAnnouncements() {
	downstream := b.downstream()
	for _, stage := range b.stages {
		for _, other := range b.stages {
			hears := stage.readsEventTime() && other.readsEventTime() && downstream[stage.Number]&downstream[other.Number] != 0
			if other == stage {
				hears = stage.Partitions > 1 && slices.ContainsFunc(stage.Inputs, func(in Input) bool { return in.EventTime != nil && in.Mapping != nil })
			}
			if hears {
				stage.Timing.Hears, other.Timing.Announces = append(stage.Timing.Hears, other.Stage), true
			}
		}
	}
}

// planIdle gives all stages that share an event time the longest idle of their inputs, since time moves on only when all are silent.
func (b *builder) planIdle() {
	idle := make([]time.Duration, len(b.stages))
	for _, s := range b.stageInputs {
		idle[s.stage.Number] = max(idle[s.stage.Number], s.EventTime.V.Idle.V)
	}
	for range b.stages { // each pass carries a value over at least one more link
		for _, stage := range b.stages {
			for _, l := range stage.LinksIn {
				if l.Sorted {
					longest := max(idle[l.From.Number], idle[l.To.Number])
					idle[l.From.Number], idle[l.To.Number] = longest, longest
				}
			}
		}
	}
	for _, stage := range b.stages {
		if idle[stage.Number] != config.Never {
			stage.Timing.Idle = idle[stage.Number]
		}
		if stage.Timing.Event && idle[stage.Number] == 0 {
			b.warnOfStoppedTimers(stage)
		}
	}
}
