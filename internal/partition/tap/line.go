package tap

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
)

// Record is what a line holds.
type Record struct {
	Topic     string    `json:"topic"`
	Key       string    `json:"key"`
	Time      time.Time `json:"time"`
	Stage     string    `json:"stage"`
	Partition int       `json:"partition"`
	Kernel    string    `json:"kernel,omitempty"` // that published it
	Seq       uint64    `json:"seq,omitempty"`    // the entry of a durable log that led to it

	// One of these is set.
	Payload json.RawMessage `json:"payload,omitempty"`
	Deleted bool            `json:"deleted,omitempty"`
	Error   string          `json:"error,omitempty"` // why the payload cannot be shown
}

// point is a tap point with its encoder.
type point struct {
	plan.TapPoint
	encoder *codec.Encoder
	err     error // why it has none
}

func newPoint(p plan.TapPoint) point {
	out, err := codec.NewOutput(codec.OutputSpec{Format: codec.JSON, Type: p.Record})
	if err != nil {
		return point{TapPoint: p, err: err}
	}
	return point{TapPoint: p, encoder: out.NewEncoder()}
}

// line writes one [Record] after another for a tap. It does without reflection, since it runs on the egress's goroutine.
type line struct {
	tap   *Tap
	place string // the members that name the partition

	// About the record in hand.
	wanted, deleted bool
	text, payload   []byte
	err             error
}

func newLine(t *Tap, stage string, partition int) *line {
	return &line{tap: t, place: fmt.Sprintf(`,"stage":"%s","partition":%d`, stage, partition)} // a plan's names need no escapes
}

func (l *line) begin(p *point, r *executor.Result, seq uint64) {
	if l.wanted = l.tap.wants(r.Key); !l.wanted {
		return
	}
	l.payload, l.deleted, l.err = l.payload[:0], false, nil
	text := append(append(l.text[:0], `{"topic":"`...), p.Topic...)
	text = codec.AppendJSONText(append(text, `","key":`...), r.Key)
	text = time.Unix(0, int64(r.Now)).UTC().AppendFormat(append(text, `,"time":"`...), time.RFC3339Nano)
	if text = append(append(text, '"'), l.place...); p.Kernel != "" {
		text = append(append(append(text, `,"kernel":"`...), p.Kernel...), '"')
	}
	if l.text = text; seq != 0 {
		l.text = strconv.AppendUint(append(text, `,"seq":`...), seq, 10)
	}
}

// addFields adds a record's fields to the payload's one object.
func (l *line) addFields(p *point, record []byte) {
	switch {
	case !l.wanted:
		return
	case p.Deleted != nil && record[p.Deleted.Offset] != 0:
		l.deleted = true
		return
	case p.err != nil:
		l.err = p.err
		return
	}
	if len(l.payload) == len("{}") {
		l.payload = l.payload[:0]
	}
	before := len(l.payload)
	payload, refused := p.encoder.Append(l.payload, record, nil)
	switch {
	case refused != nil:
		l.err = refused
	case before == 0:
		l.payload = payload
	case len(payload)-before > len("{}"):
		l.payload = append(append(payload[:before-1], ','), payload[before+1:]...)
	}
}

func (l *line) send() {
	if !l.wanted {
		return
	}
	const payloadName = `,"payload":`
	if most := l.tap.MaxLineBytes; most > 0 && len(l.text)+len(payloadName)+len(l.payload)+len("}\n") > most {
		l.err = fmt.Errorf("its %d bytes of JSON are too many to show; a line has at most %d", len(l.payload), most)
	}
	discarded := 0
	switch {
	case l.deleted:
		l.text = append(l.text, `,"deleted":true`...)
	case l.err != nil:
		l.text = codec.AppendJSONText(append(l.text, `,"error":`...), []byte(l.err.Error()))
		discarded = len(l.payload)
	default:
		l.text = append(append(l.text, payloadName...), l.payload...)
	}
	l.text = append(l.text, "}\n"...)
	l.tap.add(l.text, discarded)
}
