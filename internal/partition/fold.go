package partition

import (
	"context"
	"fmt"

	"github.com/ringbus/ringbus/internal/record/codec"
)

// maxLetters is how many of one message's records become dead letters of their own.
const maxLetters = 1000

// fold gathers the rest of a message's failed records. A message's origins are consecutive, so one is enough.
type fold struct {
	letters int // that the message has caused
	records uint64
	first   *failure
	payload []byte // the records, as a batch that can be sent in again
}

// buryRecord publishes the dead letter of a message's record, or folds it in with others.
func (e *egress) buryRecord(ctx context.Context, o *origin) {
	f := &e.fold
	if f.letters < maxLetters {
		f.letters++
		e.bury(ctx, o, o.failure)
		return
	}
	room := e.sender.sink.MaxPayload() - headerBytes(headerError, headerSubject) - maxReasonBytes - len(o.msg.Subject) - e.porter.traceOf(o).lineBytes()
	if len(f.payload)+len(o.record)+1 > max(room, e.sender.sink.MaxPayload()/2) {
		if e.buryFold(ctx, o); e.sender.err != nil {
			return
		}
	}
	if f.records++; f.records == 1 {
		f.first = o.failure
	}
	f.payload = append(f.payload, o.record...)
	if e.stage.Inputs[o.input].Format == codec.JSON {
		f.payload = append(f.payload, '\n')
	}
}

// buryFold publishes what is gathered of o's message, if anything.
func (e *egress) buryFold(ctx context.Context, o *origin) {
	f := &e.fold
	if f.records == 0 {
		return
	}
	why := fault(codeManyFailures, fmt.Sprintf("after %d dead letters of one message, this holds %d more of its records; the first failed with %s", maxLetters, f.records, f.first))
	if e.post(ctx, letter{why.String(), o.msg.Subject, f.payload, e.porter.traceOf(o)}, f.records); e.sender.err == nil {
		*f = fold{letters: f.letters}
	}
}

// endFold follows a message's last origin.
func (e *egress) endFold(ctx context.Context, o *origin) {
	e.buryFold(ctx, o)
	e.fold.letters = 0
	if e.sender.err != nil && o.failure != nil && !o.blank && e.fold.records > 0 {
		e.fold.records-- // o stays unsettled, and is counted as dropped with those
	}
}
