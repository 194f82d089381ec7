package core

import (
	"bytes"
	"context"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// recordsPerDelivery bounds how much of a frame the ingress gets at once, so that a cutoff need not wait for a whole one.
const recordsPerDelivery = 128

// frameQueue holds frames that have left the causal merge, here or at the previous owner, and that the ingress has yet to take.
type frameQueue struct {
	first  causal.Frame // what is left of the one that the ingress is going through
	later  []causal.Frame
	length atomic.Int64 // of later, for other goroutines
}

func (q *frameQueue) holds() bool { return q.first.More() || len(q.later) > 0 }

func (q *frameQueue) add(frames ...causal.Frame) {
	q.later = append(q.later, frames...)
	q.length.Store(int64(len(q.later)))
}

// next gives the next part of a frame. The queue must hold one.
func (q *frameQueue) next() causal.Frame {
	if !q.first.More() {
		q.first, q.later[0], q.later = q.later[0], causal.Frame{}, q.later[1:]
		q.length.Add(-1)
	}
	return q.first.Cut(recordsPerDelivery)
}

// catchUp returns once the ingress has begun on the last frame.
func (q *frameQueue) catchUp(ctx context.Context) error {
	return poll(ctx, func() bool { return q.length.Load() == 0 })
}

func (q *frameQueue) takeAll() (frames []causal.Frame) {
	if q.first.More() {
		frames = append(frames, q.first)
	}
	frames, q.first, q.later = append(frames, q.later...), causal.Frame{}, nil
	q.length.Store(0)
	return frames
}

func recordsIn(frames []causal.Frame) (records uint64) {
	for _, f := range frames {
		records += uint64(f.Records)
	}
	return records
}

// encodeFrames gives frames the form that a durable log has for them, which a successor can check.
func (c *common) encodeFrames(frames []causal.Frame) (encoded [][]byte) {
	w, version := causal.StoredWriter{}, c.Plan.Version().Digest()
	for _, f := range frames {
		for r := new(causal.Record); f.Next(r); {
			w.Add(r)
		}
		encoded = append(encoded, bytes.Clone(w.Seal(version, f.Stamp)))
	}
	return encoded
}

func (c *common) decodeFrames(encoded [][]byte) (frames []causal.Frame, err error) {
	links := map[uint16]causal.Link{}
	for _, link := range c.Stage.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	reader, frames := causal.NewStoredReader(c.Plan.Version().Digest(), links), make([]causal.Frame, len(encoded))
	for i := 0; i < len(frames) && err == nil; i++ {
		frames[i], err = reader.Read(encoded[i])
	}
	return frames, err
}
