package bench

import (
	"bytes"
	"fmt"
	"time"
)

const (
	delayedOneIn = 10
	delayedPlace = 5 // among each ten records of a message
	timeLayout   = "2006-01-02T15:04:05.000Z"
)

var firstReading = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// disordered is batches of 100 readings, a millisecond apart, of which every tenth comes one of its key's messages late.
// So message i holds 90 readings of the i-th tenth of a second, and 10 of the tenth that is as many earlier as there are keys.
type disordered struct {
	keys int
	held int // messages, more than there are keys: the lateness, in tenths of a second
}

func (d disordered) readings() readings { return readings{keys: d.keys, records: 100} }

// inArrivalOrder is the load for a pipeline with no event time.
func (d disordered) inArrivalOrder() load { return d.withTimes(d.readings().averaged()) }

// inTimeOrder is the same messages, whose results must be each key's moving average over its readings sorted by time.
// The worker holds the last ones throughout, so as many records go out as come in.
func (d disordered) inTimeOrder() load {
	r, averages := d.readings(), make([]average, d.keys)
	perMessage := r.records / delayedOneIn
	l := d.withTimes(r.load(r.payloads(), func(key int, payload []byte, _ int) error {
		return eachMean(payload, func(got valueAndMean) error {
			a := &averages[key]
			if a.count < perMessage { // the delayed readings of a key's first message are its earliest
				return a.check(got, readingAt(key%payloadCount, a.count*delayedOneIn+delayedPlace))
			}
			message, record := (a.count-perMessage)/r.records*d.keys+key, (a.count-perMessage)%r.records
			if record%delayedOneIn == delayedPlace {
				message += d.keys
			}
			return a.check(got, readingAt(message%payloadCount, record))
		})
	}))
	l.keys = 3 * d.held // so that the worker's buffers have reached their full size when the warm-up ends
	l.due = func(sent int) int {
		return min(max(sent-d.held+d.keys, 0), d.keys)*perMessage + max(sent-d.held, 0)*r.records
	}
	return l
}

// withTimes writes the times into each message of a load. That happens while the clock runs, so it only copies.
func (d disordered) withTimes(l load) load {
	const opening = len(`[{"time":"`)
	message := l.message
	_, first := message(0)
	stride := bytes.IndexByte(first, '}') + 1 // every record has the same length
	var payload, onTime, delayed []byte
	tenth := func(text []byte, n int) []byte {
		return firstReading.Add(time.Duration(n)*time.Second/10).AppendFormat(text[:0], timeLayout)[:len(timeLayout)-len("00Z")]
	}
	l.message = func(i int) (string, []byte) {
		subject, plain := message(i)
		payload, onTime, delayed = append(payload[:0], plain...), tenth(onTime, i), tenth(delayed, i-d.keys)
		for record := range l.records {
			field, start := payload[opening+record*stride:], onTime
			if record%delayedOneIn == delayedPlace {
				start = delayed
			}
			n := copy(field, start)
			field[n], field[n+1] = byte('0'+record/10), byte('0'+record%10)
		}
		return subject, payload
	}
	return l
}

func (d disordered) arrivalTrial() *trial {
	return throughputTrial(d.inArrivalOrder, ewmaPipeline{readings: d.readings()}.spec())
}

// eventTimeTrial puts the watermark half a millisecond from any reading, so that which ones it has passed is not in doubt.
func (d disordered) eventTimeTrial() *trial {
	eventTime := fmt.Sprintf("{field: time, lateness: %d.5ms}", d.held*100-1)
	return throughputTrial(d.inTimeOrder, ewmaPipeline{readings: d.readings(), eventTime: eventTime}.spec())
}
