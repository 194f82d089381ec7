package file

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// timeReader finds a topic's event times ahead of the stages, so that its lines can be merged with those of other topics.
type timeReader struct {
	decoder *codec.Decoder
	slots   [][]byte
	clock   ring.Time // as it was last read
}

func newTimeReader(in *plan.Input) *timeReader {
	return &timeReader{decoder: in.Codec.NewDecoder(), slots: in.Codec.NewSlots()}
}

// timesIn yields the times in a payload. One in the future does not count, since it would not for the watermark.
func (r *timeReader) timesIn(payload []byte) iter.Seq[ring.Time] {
	return func(yield func(ring.Time) bool) {
		for r.decoder.Reset(payload); r.decoder.More(); {
			if r.decoder.Next(r.slots) != nil {
				continue
			}
			at := r.decoder.Time()
			if at > r.clock {
				r.clock = ring.Time(time.Now().UnixNano())
			}
			if at <= r.clock && !yield(at) {
				return
			}
		}
	}
}

// latestIn returns the latest time in a payload, or zero.
func (r *timeReader) latestIn(payload []byte) (latest ring.Time) {
	for at := range r.timesIn(payload) {
		latest = max(latest, at)
	}
	return latest
}

// firstIn returns the first time in some messages, or zero.
func (r *timeReader) firstIn(messages []nats.Msg) ring.Time {
	for i := range messages {
		for at := range r.timesIn(messages[i].Data) {
			return at
		}
	}
	return 0
}

// startEventTime gives each event_time input the watermark that its first record would. Until a stage has a time, it holds the
// records that have none, which would be whole files. It does not wait for a pipe, whose writer may be waiting for another to be read.
func (r *Run) startEventTime(ctx context.Context) error {
	timed := slices.DeleteFunc(slices.Clone(r.topics), func(t *topicReader) bool { return t.phase != phaseEventTime })
	if slices.ContainsFunc(timed, func(t *topicReader) bool { return t.files[0].live }) {
		return nil
	}
	starts, earliest := map[string]ring.Time{}, r.now
	for _, t := range timed {
		var first ring.Time
		for times := newTimeReader(t.timed); first == 0 && !t.ended; first = times.firstIn(t.current.messages) {
			if err := r.round(ctx, []span{r.take(t, len(t.current.messages))}); err != nil { // they have no time, so they are refused
				return err
			}
			if err := r.awaitChunk(ctx, t, nil); err != nil {
				return err
			}
		}
		if start := first - t.lateness; first > 0 {
			starts[t.name], earliest = min(start, cmp.Or(starts[t.name], start)), min(earliest, start)
		}
	}
	r.starts, r.watermark = starts, earliest
	return r.round(ctx, nil)
}
