package stream

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

// A stream at its limit drops its oldest messages all the time. For this long, a
// feed that starts at the oldest is still finding out which that is.
const startingFor = time.Second

// LossError says that a stream removed messages before they were read.
type LossError struct {
	Stream      string
	First, Last uint64
	Certain     bool // otherwise they may all have been on other subjects, or replaced by later values

	cause, wayOut string
}

func (e *LossError) Error() string { return e.what() + "; " + e.wayOut }

func (e *LossError) what() string {
	text := fmt.Sprintf("messages %d to %d of the stream %s were removed before they were read, %s", e.First, e.Last, e.Stream, e.cause)
	if !e.Certain {
		text += ", and nothing shows that the pipeline had no need of them"
	}
	return text
}

// judge tells a loss from the other reasons for a gap.
//
//   - Where every message is wanted, any gap is a loss, except those that were there before reading began.
//   - Otherwise a gap that the consumer watched being stored held nothing for this input,
//     and nor did one that the stream still reaches back beyond.
//   - What is left has gone from the stream's old end, unseen. That is a loss, unless
//     the stream is a table and nothing but later values can have removed it.
type judge struct {
	Options
	from     Position
	table    bool // a subject's message is meant to replace its earlier ones
	whole    bool // every message is wanted
	starting time.Time
}

func newJudge(opts Options, from Position, info *jetstream.StreamInfo) *judge {
	c, latest := &info.Config, opts.Input.Start == plan.StartLastPerSubject
	j := &judge{Options: opts, from: from, table: (c.MaxMsgsPerSubject > 0 || c.AllowRollup) && (latest || strings.HasPrefix(c.Name, "KV_"))}
	j.whole = !j.table && !latest && coversAll(opts.Filter, c)
	if from != opts.From {
		j.starting = time.Now().Add(startingFor)
	}
	return j
}

func (j *judge) rule(gap streamreader.Gap, describe func() (*jetstream.StreamInfo, error)) error {
	if j.Input.Start == plan.StartLastPerSubject { // of its history, only what remains is wanted
		gap.First = max(gap.First, j.from.History+1)
	}
	if gap.First > gap.Last || gap.Watched && !j.whole {
		return nil
	}
	info, err := describe()
	if err != nil {
		return err
	}
	loss := j.lossIn(gap, info)
	switch {
	case loss == nil:
		return nil
	case j.AcceptLoss:
		j.Log.Warn("accepting a loss: "+loss.what(), "stream", loss.Stream, "first", loss.First, "last", loss.Last)
		return nil
	}
	return loss
}

func (j *judge) lossIn(gap streamreader.Gap, info *jetstream.StreamInfo) *LossError {
	loss := &LossError{Stream: j.from.Stream, First: gap.First, Last: gap.Last, Certain: j.whole, wayOut: j.WayOut}
	oldest := info.State.FirstSeq
	overtaken := oldest > gap.First && (oldest > j.from.History || time.Now().After(j.starting))
	if !overtaken {
		if !j.whole || gap.Last <= j.from.History {
			return nil
		}
		loss.First, loss.cause = max(gap.First, j.from.History+1), singly(&info.Config)
		return loss
	}
	if !j.whole {
		loss.Last = min(gap.Last, oldest-1)
	}
	switch limit := limitReached(info, cmp.Or(gap.After, j.from.At)); {
	case limit != "":
		loss.cause = "probably by its " + limit
		loss.wayOut += ", and have the stream keep messages for longer than the pipeline is ever stopped or behind"
	case j.table && !j.shrunk(gap, info):
		return nil
	case !j.table && info.Config.MaxMsgsPerSubject > 0 && info.State.Msgs > 0:
		loss.cause = singly(&info.Config)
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

// shrunk reports whether a table has lost subjects, which no replacement does.
// Where keys expire, fewer of them prove nothing, unless none is left.
func (j *judge) shrunk(gap streamreader.Gap, info *jetstream.StreamInfo) bool {
	had := j.from.Subjects
	if gap.Passed != nil {
		had = gap.Passed.State.NumSubjects
	}
	return info.State.Msgs == 0 || info.State.NumSubjects < had && info.Config.MaxAge == 0 && !info.Config.AllowMsgTTL
}

// singly says what can remove a message while older ones stay.
func singly(c *jetstream.StreamConfig) string {
	switch {
	case c.MaxMsgsPerSubject > 0:
		return fmt.Sprintf("probably by its limit of %d for each subject (if only the latest matters, write start: last_per_subject)", c.MaxMsgsPerSubject)
	case c.AllowMsgTTL:
		return "by their own TTL, a deletion or a purge"
	}
	return "by a deletion, a rollup or a purge"
}
