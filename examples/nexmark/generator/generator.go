// Package generator makes the events of the Nexmark benchmark: people who register at an auction site,
// their auctions, and bids. A seed gives the same bytes on every machine.
package generator

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// The subjects of the events.
const (
	Persons  = "nexmark.events.person"
	Auctions = "nexmark.events.auction"
	Bids     = "nexmark.events.bid"
)

// Batch is how many events a message holds. The last ones of a subject hold fewer.
const Batch = 100

const (
	perMillisecond = 10                // events, in event time
	startMillis    = 1_704_067_200_000 // 2024-01-01T00:00:00Z
	delayedOneIn   = 10
	maxDelay       = 3000 * perMillisecond // in events: 3 s, which is within the pipelines' lateness
	closingGap     = time.Minute           // more than any query's window and lateness together
)

// Messages yields the subjects and payloads of the first count events, leaving out those of other subjects than the
// given ones. A payload is a JSON array, which the caller may keep. A tenth of the events come up to 3 s late.
//
// The last message of each subject is one more event, a minute after all others. It moves the watermark past
// them and past the end of their windows, and matches nothing itself.
func Messages(seed uint64, count int, subjects ...string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		g := newGenerator(seed)
		batches := make([]batch, len(subjects))
		for n := range arrivals(seed, count) {
			i := slices.Index(subjects, subjectOf(n))
			if i < 0 {
				continue
			}
			b := &batches[i]
			b.text = g.appendEvent(append(b.text, ','), n)
			if b.events++; b.events == Batch && !yield(subjects[i], b.take()) {
				return
			}
		}
		for i, subject := range subjects {
			if batches[i].events > 0 && !yield(subject, batches[i].take()) {
				return
			}
		}
		for _, subject := range subjects {
			if !yield(subject, closingMessage(subject, millisOf(count)+closingGap.Milliseconds())) {
				return
			}
		}
	}
}

// batch is the events that wait for a message of their subject.
type batch struct {
	text   []byte // each event, after a comma
	events int
}

func (b *batch) take() (payload []byte) {
	payload = slices.Concat([]byte("["), b.text[1:], []byte("]"))
	b.text, b.events = b.text[:0], 0
	return payload
}

// arrivals yields the numbers of count events, in the order in which they arrive.
func arrivals(seed uint64, count int) iter.Seq[int] {
	return func(yield func(int) bool) {
		random := rand.New(rand.NewPCG(seed, seed))
		due := make([][]int, maxDelay+1) // by the step at which they arrive, modulo its length
		for step := range count + maxDelay {
			if step < count {
				at := step
				if random.IntN(delayedOneIn) == 0 {
					at += 1 + random.IntN(maxDelay)
				}
				due[at%len(due)] = append(due[at%len(due)], step)
			}
			now := &due[step%len(due)]
			for _, n := range *now {
				if !yield(n) {
					return
				}
			}
			*now = (*now)[:0]
		}
	}
}

func millisOf(n int) int64 { return startMillis + int64(n/perMillisecond) }
