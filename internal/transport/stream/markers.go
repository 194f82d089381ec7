package stream

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// ErrStale ends the reading of a bucket for lookups that may have missed a delete. Loading them again makes up for it.
var ErrStale = errors.New("the marker of a delete may have left the bucket before it was read")

// compactionAge is the age from which a bucket's clients remove its delete markers, when they compact it.
const compactionAge = 30 * time.Minute

// markersLast returns for how long a bucket is sure to keep the marker of a delete.
func markersLast(c *jetstream.StreamConfig) time.Duration {
	return min(compactionAge, cmp.Or(c.SubjectDeleteMarkerTTL, compactionAge), cmp.Or(c.MaxAge, compactionAge))
}

// unread returns where the part of a bucket's gap begins that followed the load, and the greatest age of that part. It is zero if there is none.
func (d *lossDetector) unread(gap streamreader.Gap, info *jetstream.StreamInfo) (first uint64, age time.Duration) {
	first, storedAfter := max(gap.First, d.from.History+1), cmp.Or(gap.After, d.from.At)
	if first > gap.Last || !strings.HasPrefix(d.from.Stream, names.KVStreamPrefix) {
		return 0, 0
	}
	if first > d.opened.State.LastSeq && storedAfter.Before(d.opened.TimeStamp) {
		storedAfter = d.opened.TimeStamp
	}
	return first, info.TimeStamp.Sub(storedAfter)
}

// checkMarkers fails if a gap in a lookup's bucket is old enough to have held a marker. Nothing tells that from a value that was replaced.
func (d *lossDetector) checkMarkers(gap streamreader.Gap, info *jetstream.StreamInfo) error {
	if first, age := d.unread(gap, info); d.Input.Lookup != nil && age >= markersLast(&info.Config) {
		return fmt.Errorf("%w, among messages %d to %d of the stream %s", ErrStale, first, gap.Last, d.from.Stream)
	}
	return nil
}

// lostMarkers is checkMarkers for kernels that fill lookups, whose rows cannot be loaded again. Since that halts
// the pipeline, age alone is not taken for a sign of compaction: the bucket must have fewer keys too.
func (d *lossDetector) lostMarkers(gap streamreader.Gap, info *jetstream.StreamInfo) *LossError {
	first, age := d.unread(gap, info)
	ttl := info.Config.SubjectDeleteMarkerTTL
	if !d.Input.FillsLookups || (ttl == 0 || age < ttl) && (age < compactionAge || info.State.NumSubjects >= d.subjectsBefore(gap)) {
		return nil
	}
	return &LossError{
		Stream: d.from.Stream, First: first, Last: gap.Last, cause: "perhaps with the marker of a delete, whose row a lookup would keep",
		advice: ", and have the bucket keep markers for longer than the pipeline is ever stopped or behind",
	}
}
