package file

import (
	"time"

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

func newTimeReader(in *plan.Input, stage *plan.Stage) *timeReader {
	r := &timeReader{decoder: in.Codec.NewDecoder()}
	for _, ring := range in.Rings {
		r.slots = append(r.slots, make([]byte, stage.Graph.Rings[ring].Record.Size))
	}
	return r
}

// latestIn returns the latest time in a payload, or zero. One in the future does not count, since it would not for the watermark.
func (r *timeReader) latestIn(payload []byte) (latest ring.Time) {
	for r.decoder.Reset(payload); r.decoder.More(); {
		if r.decoder.Next(r.slots) != nil {
			continue
		}
		at := r.decoder.Time()
		if at > r.clock {
			r.clock = ring.Time(time.Now().UnixNano())
		}
		if at <= r.clock {
			latest = max(latest, at)
		}
	}
	return latest
}
