package core

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A receiver that sorts pauses a sender that is ahead, once half of its max_held is in use. A stop at either end
// ends the pause, and the receiver must then hold what was on its way: a window at each end, and the sender's
// origins in flight. Those of all senders are kept to about a fifth of max_held. A sender that is still
// paused when it starts again reads nothing, so further stops add no more.
const (
	windowsPerSource = 64   // a held record takes up to five times the bytes that it has in a frame
	bytesPerOrigin   = 4096 // of max_held; about 16 times what a held record takes
)

// mayPause reports that a link's receiver may pause it. A stage's only time source is never ahead.
func mayPause(link *plan.Link) bool { return link.Sorted && len(link.To.Timing.Sources) > 1 }

// perSource returns a fraction of the part of max_held that falls to each time source of a link's receiver.
func perSource(link *plan.Link, divisor int) int {
	return max(int(link.To.Timing.MaxHeld)/len(link.To.Timing.Sources)/divisor, 1)
}

// maxOrigins returns the most origins that a sender may have in flight, which is math.MaxInt if no receiver can pause it.
func maxOrigins(sender *plan.Stage) int {
	origins := math.MaxInt
	for _, link := range sender.LinksOut {
		if mayPause(link) {
			origins = min(origins, perSource(link, bytesPerOrigin))
		}
	}
	return origins
}

// awaitCredit closes mayRead once the receivers let this partition start, or a drain has reached its cutoff.
// Where no input can be saved, a drain must handle all of it, so there is nothing to gain by waiting.
func (s *source) awaitCredit() {
	defer close(s.mayRead)
	if !s.Stage.Timing.Sends || s.Saved == nil {
		return
	}
	sources := len(s.Stage.Timing.Sources)
	nothingWanted, allPaused := slices.Repeat([]ring.Time{transport.Never}, sources), slices.Repeat([]bool{true}, sources)
	_ = poll(s.links.receiving, func() bool { // it fails only once the run has ended
		may, paused := s.links.MayStart()
		if paused { // so this partition's own senders know why they get no credit
			s.links.Demand(nothingWanted, allPaused)
		}
		return may || s.cutoff.reached()
	})
}

func (s *source) pausedAtStart() bool {
	_, paused := s.links.MayStart()
	return paused && !lifecycle.Reached(s.mayRead)
}

func (s *source) pausedByReceiver() bool {
	return s.Stage.Timing.Sends && (s.links.Paused() || s.pausedAtStart())
}

// endPauses lets a drain finish though a receiver has paused this partition. Where input can be saved,
// a pause brings the cutoff forward, so the receiver gets only what is in flight.
func (s *source) endPauses() {
	if s.Saved != nil {
		if poll(s.links.receiving, func() bool { return s.links.WaitsOnPause() || s.pausedAtStart() || s.cutoff.reached() }) != nil {
			return
		}
		s.cutoff.pass()
	}
	s.links.Drain()
}
