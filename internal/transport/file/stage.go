package file

import (
	"bytes"
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// wiring stands for the digest of a stage's links, which cannot differ within one process.
const wiring = "0000000000000000"

// stage is what a run keeps of a stage between its turns. Only one stage is in its turn at a time, so nothing here needs a lock.
type stage struct {
	*plan.Stage
	run    *Run
	source *source
	sink   *sink
	frames causal.StoredReader

	// What waits for its next turn.
	inboxes  []inbox // by sending stage
	readBack []transport.Message

	// What it has been told.
	now        ring.Time
	watermarks []ring.Time // of each of Timing.Sources
	absent     []bool
}

// inbox is the records that one stage has sent to another.
type inbox struct {
	records causal.StoredWriter
	places  []place // one for each
}

func newStage(r *Run, of *plan.Stage) *stage {
	sources := len(of.Timing.Sources)
	s := &stage{Stage: of, run: r, inboxes: make([]inbox, len(r.Plan.Stages)), watermarks: make([]ring.Time, sources), absent: make([]bool, sources)}
	links := map[uint16]causal.Link{}
	for _, link := range of.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size + placeBytes}
	}
	s.source, s.sink, s.frames = newSource(of), &sink{run: r, stage: of}, causal.NewStoredReader(wiring, links)
	return s
}

// followsClock reports that the stage has to hear of the clock even when no record comes.
func (s *stage) followsClock() bool {
	ticks := func(k executor.Kernel) bool { return k.Tick > 0 }
	return !s.Timing.Event && (s.Timing.Sorts() || s.Timing.Sends || slices.ContainsFunc(s.Graph.Kernels, ticks))
}

// takesEffectsOnArrival reports that the stage takes results of earlier lines which neither their lines nor their times put in order.
func (s *stage) takesEffectsOnArrival() bool {
	return slices.ContainsFunc(s.LinksIn, func(l *plan.Link) bool { return l.Feedback || l.Broadcast && l.From.Timing.Event }) ||
		slices.ContainsFunc(s.Inputs, func(in plan.Input) bool { return in.Returns })
}

// takeTurn gives the stage what is new for it, and returns once its sink has all the results. It reports whether anything was.
func (s *stage) takeTurn(ctx context.Context, lines []span) (worked bool, _ error) {
	t := &turn{now: s.run.now, readBack: s.readBack, steps: s.timeSteps()}
	s.readBack = nil
	if slices.ContainsFunc(lines, func(l span) bool { return len(l.topic.inputs[s.Number]) > 0 }) {
		t.spans = lines
	}
	for i := range s.inboxes {
		if from := &s.inboxes[i]; !from.records.Empty() {
			frame, err := s.frames.Read(bytes.Clone(from.records.Seal(wiring, 0))) // a sorter may hold its records
			if err != nil {
				return false, err
			}
			t.sent, from.places = append(t.sent, sent{frame, from.places}), nil
		}
	}
	if len(t.spans)+len(t.sent)+len(t.readBack)+len(t.steps) == 0 {
		return false, nil
	}
	if err := s.source.give(ctx, t); err != nil {
		return false, err
	}
	for i, latest := range s.source.latest {
		if topic := s.run.topic(s.Inputs[i].Name()); topic != nil {
			*topic.latest = max(*topic.latest, latest)
		}
	}
	return true, nil
}

// timeSteps returns the deliveries that tell the stage how far time has moved since its last turn.
func (s *stage) timeSteps() (steps []transport.Delivery) {
	if now := s.run.now; now > s.now && s.followsClock() {
		s.now, steps = now, append(steps, transport.Delivery{Kind: transport.KindTime, Message: transport.Message{At: now}, Clock: now})
	}
	// An input that has ended holds nothing back. Where all have, their watermark is the run's, since later stages wait for it.
	allEnded := !slices.ContainsFunc(s.Timing.Sources, func(from plan.TimeSource) bool { return !s.run.hasEnded(from) })
	for i, from := range s.Timing.Sources {
		var watermark ring.Time
		switch {
		case from.Sender != nil:
			watermark = s.run.stages[from.Sender.Number].sink.watermark
		case allEnded:
			watermark = s.run.watermark
		case from.Input != nil && !s.run.hasEnded(from):
			watermark = s.run.starts[from.Input.Name()]
		case s.run.hasEnded(from) && !s.absent[i]:
			s.absent[i], steps = true, append(steps, transport.Delivery{Kind: transport.KindAbsent, Source: i})
		}
		if watermark > s.watermarks[i] {
			s.watermarks[i], steps = watermark, append(steps, transport.Delivery{Kind: transport.KindWatermark, Source: i, Message: transport.Message{At: watermark}})
		}
	}
	return steps
}

// hasEnded reports that a time source is an input which has no more lines, or had no file.
func (r *Run) hasEnded(from plan.TimeSource) bool {
	return from.Input != nil && !slices.ContainsFunc(r.topics, func(t *topicReader) bool { return !t.ended && t.name == from.Input.Name() })
}
