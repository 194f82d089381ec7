package stream

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
)

// A stream at its limit drops its oldest messages all the time. For this long after a reader
// begins at the oldest, the removal of a message that was stored before then is no loss.
const startupGrace = time.Second

// LossError says that a stream removed messages before they were read.
type LossError struct {
	Stream      string
	First, Last uint64
	Certain     bool // otherwise they may all have been on other subjects, or replaced by later values

	cause, advice string
	atFront       bool // they were the stream's oldest
	byLimit       bool // and a limit removed them, so it goes on removing more
}

func (e *LossError) Error() string { return e.summary() + "; " + e.advice }

func (e *LossError) summary() string {
	text := fmt.Sprintf("messages %d to %d of the stream %s were removed before they were read, %s", e.First, e.Last, e.Stream, e.cause)
	if !e.Certain {
		text += ", and nothing shows that the pipeline had no need of them"
	}
	return text
}

// lossDetector tells a loss from the other reasons for a gap.
//
//   - Where every message is wanted, any gap is a loss, except those that were there before reading began.
//   - Otherwise a gap that the consumer saw being stored held nothing for this input,
//     and nor did one that the stream still reaches back beyond.
//   - What is left has gone from the stream's old end, unseen. That is a loss, unless
//     the stream is compacted and nothing but later values can have removed it.
type lossDetector struct {
	Options
	from        Position
	opened      *jetstream.StreamInfo // when reading began
	compacted   bool                  // a subject's message is meant to replace its earlier ones, as in a bucket
	wantsAll    bool                  // every message of the stream is wanted
	startupEnds time.Time             // see startupGrace; zero if reading resumes from a saved position

	// After a loss to a limit was accepted, the reader is at the stream's oldest message, and gets the same grace.
	graceEnds time.Time
	graceUpTo uint64
}

func newLossDetector(opts Options, from Position, info *jetstream.StreamInfo) *lossDetector {
	c, latest := &info.Config, opts.Input.Start == plan.StartLastPerSubject
	d := &lossDetector{Options: opts, from: from, opened: info, compacted: (c.MaxMsgsPerSubject > 0 || c.AllowRollup) && (latest || strings.HasPrefix(c.Name, names.KVStreamPrefix))}
	d.wantsAll = !d.compacted && !latest && coversAll(opts.Filter, c)
	if from != opts.From {
		d.startupEnds = time.Now().Add(startupGrace)
	}
	return d
}

// checkGap is a [streamreader.GapCheck].
func (d *lossDetector) checkGap(gap streamreader.Gap, describe func() (*jetstream.StreamInfo, error)) error {
	if d.Input.Start == plan.StartLastPerSubject { // of its history, only what remains is wanted
		gap.First = max(gap.First, d.from.History+1)
	}
	if gap.First > gap.Last || gap.Live && !d.wantsAll {
		return nil
	}
	info, err := describe()
	if err != nil {
		return err
	}
	if err := d.checkMarkers(gap, info); err != nil {
		return err
	}
	loss := cmp.Or(d.lossIn(gap, info), d.lostMarkers(gap, info))
	if loss == nil {
		return nil
	}
	met, named := loss.ids(info)
	switch {
	case d.AcceptLoss.Covers(met):
		if loss.byLimit {
			d.graceEnds, d.graceUpTo = time.Now().Add(startupGrace), info.State.LastSeq
		}
	case !loss.byLimit || loss.Last > d.graceUpTo || time.Now().After(d.graceEnds):
		loss.advice = d.advice(named) + loss.advice
		return loss
	}
	d.Log.Warn("accepting a loss: "+loss.summary(), "stream", loss.Stream, "first", loss.First, "last", loss.Last)
	return nil
}

// ids returns the least ID that accepts a loss, and the one to print, which covers the other partitions' part in it too.
//
// A limit removes more before any restart, so such a loss is known by where it begins. Messages that were removed
// from the middle are found one gap at a time, so one name covers the gaps up to the stream's present end.
func (e *LossError) ids(info *jetstream.StreamInfo) (met, named halt.ID) {
	if !e.atFront {
		id := streamHalt("deleted", info)
		return id.UpTo(e.Last), id.UpTo(max(e.Last, info.State.LastSeq))
	}
	id, reach := streamHalt("removed", info), e.Last
	if e.byLimit {
		reach = e.First
	}
	return id.UpTo(reach), id.UpTo(max(e.Last, info.State.FirstSeq-1))
}

// lossIn returns what was lost in a gap, with its likeliest cause, or nil.
func (d *lossDetector) lossIn(gap streamreader.Gap, info *jetstream.StreamInfo) *LossError {
	loss := &LossError{Stream: d.from.Stream, First: gap.First, Last: gap.Last, Certain: d.wantsAll}
	oldest := info.State.FirstSeq
	overtaken := oldest > gap.First && (oldest > d.from.History || time.Now().After(d.startupEnds))
	if !overtaken {
		if !d.wantsAll || gap.Last <= d.from.History {
			return nil
		}
		loss.First, loss.cause = max(gap.First, d.from.History+1), interiorCause(&info.Config)
		return loss
	}
	if loss.atFront = true; !d.wantsAll {
		loss.Last = min(gap.Last, oldest-1)
	}
	switch limit := limitReached(info, cmp.Or(gap.After, d.from.At)); {
	case limit != "":
		loss.cause, loss.byLimit = "probably by its "+limit, true
		loss.advice = ", and have the stream keep messages for longer than the pipeline is ever stopped or behind"
	case d.compacted && !d.shrunk(gap, info):
		return nil
	case !d.compacted && info.Config.MaxMsgsPerSubject > 0 && info.State.Msgs > 0:
		loss.cause, loss.atFront = interiorCause(&info.Config), false
	default:
		loss.cause = "probably by a purge"
	}
	return loss
}

// limitReached names a limit that can have removed messages which were stored after some time.
func limitReached(info *jetstream.StreamInfo, after time.Time) string {
	c, s := &info.Config, &info.State
	switch {
	case c.MaxAge > 0 && info.TimeStamp.Sub(after) >= c.MaxAge:
		return fmt.Sprint("max_age of ", c.MaxAge)
	case c.Discard == jetstream.DiscardNew:
	case c.MaxMsgs > 0 && s.Msgs >= uint64(c.MaxMsgs):
		return fmt.Sprint("max_msgs of ", c.MaxMsgs)
	case c.MaxBytes > 0 && s.Bytes > uint64(c.MaxBytes)/2:
		return fmt.Sprint("max_bytes of ", c.MaxBytes)
	}
	return ""
}

// shrunk reports whether a compacted stream has lost subjects, which no replacement does.
// Where keys expire, fewer of them prove nothing, unless none is left.
func (d *lossDetector) shrunk(gap streamreader.Gap, info *jetstream.StreamInfo) bool {
	return info.State.Msgs == 0 || info.State.NumSubjects < d.subjectsBefore(gap) && info.Config.MaxAge == 0 && !info.Config.AllowMsgTTL
}

// subjectsBefore returns how many subjects the stream had when it was last read to its end.
func (d *lossDetector) subjectsBefore(gap streamreader.Gap) uint64 {
	if gap.CaughtUp != nil {
		return gap.CaughtUp.State.NumSubjects
	}
	return d.from.Subjects
}

// interiorCause says what can remove a message while older ones stay.
func interiorCause(c *jetstream.StreamConfig) string {
	switch {
	case c.MaxMsgsPerSubject > 0:
		return fmt.Sprintf("probably by its limit of %d for each subject (if only the latest matters, write start: last_per_subject)", c.MaxMsgsPerSubject)
	case c.AllowMsgTTL:
		return "by their own TTL, a deletion or a purge"
	}
	return "by a deletion, a rollup or a purge"
}
