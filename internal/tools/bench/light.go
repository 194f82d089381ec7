package bench

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	pipelineName = "bench"

	sensorPrefix, meanPrefix = "sensors.s", "means.s" // a key's number follows
	allSensors, allMeans     = "sensors.*", "means.*"
	ewmaAlpha                = 0.1

	// The server routes these subjects to so many partitions.
	routedPrefix, routedPartitions = "routed.s", 10
	routedFrom, routedTo           = "routed.*", "routed.{{partition(10,1)}}.{{wildcard(1)}}"

	// The payloads repeat after this many. It is prime, so every key meets them all.
	payloadCount = 997
)

// readings describes the light rows' input: messages of JSON records, for each key in turn.
type readings struct {
	keys     int
	records  int  // in a message
	bytes    int  // in a record, if more than its own 64
	routed   bool // by the server, to partitions
	keyBytes int  // if more than its own 4
}

func readingAt(payload, record int) float64 {
	return float64(10000+(payload*7919+record*104729)%90000) / 1000
}

func (r readings) payloads() (payloads [][]byte) {
	const plain = `{"time":"2030-01-01T00:00:00.000Z","unit":"degC",`
	start := plain
	if r.bytes > 0 {
		start += fmt.Sprintf(`"note":%q,`, strings.Repeat("x", r.bytes-64-len(`"note":"",`)))
	}
	for p := range payloadCount {
		var text []byte
		for i := range r.records {
			text = fmt.Appendf(text, `,%s"value":%.3f}`, start, readingAt(p, i))
		}
		if text[0] = '['; r.records == 1 {
			payloads = append(payloads, text[1:])
		} else {
			payloads = append(payloads, append(text, ']'))
		}
	}
	return payloads
}

// load calls check for each result, with its key.
func (r readings) load(payloads [][]byte, check func(key int, payload []byte, sent int) error) load {
	prefix, subjects := sensorPrefix, make([]string, r.keys)
	if r.routed {
		prefix = routedPrefix
	}
	for key := range subjects {
		subjects[key] = fmt.Sprintf("%s%0*d", prefix, max(r.keyBytes-1, 3), key)
	}
	return load{
		records: r.records, keys: r.keys, minWindow: 16, maxWindow: max(8192/r.records, 256), subject: allMeans,
		message: func(i int) (string, []byte) { return subjects[i%r.keys], payloads[i%len(payloads)] },
		check: func(subject, payload []byte, sent int) error {
			key, err := strconv.Atoi(string(bytes.TrimPrefix(subject, []byte(meanPrefix))))
			if err != nil || key < 0 || key >= r.keys {
				return errNotSent
			}
			return check(key, payload, sent)
		},
	}
}

// relayed is a load whose messages must come back unchanged.
func (r readings) relayed() load {
	payloads, message := r.payloads(), -1
	return r.load(payloads, func(key int, payload []byte, _ int) error {
		if message++; key != message%r.keys || !bytes.Equal(payload, payloads[message%payloadCount]) {
			return fmt.Errorf("message %d came back as %s", message, payload)
		}
		return nil
	})
}

// averaged is a load whose results must be each key's moving average.
func (r readings) averaged() load { return r.averagedFrom(r.payloads(), eachMean) }

// averagedFrom is averaged in any codec, whose results each reads.
func (r readings) averagedFrom(payloads [][]byte, each func(payload []byte, visit func(valueAndMean) error) error) load {
	averages := make([]average, r.keys)
	return r.load(payloads, func(key int, payload []byte, sent int) error {
		return each(payload, func(got valueAndMean) error {
			a := &averages[key]
			message := a.count/r.records*r.keys + key
			if message >= sent {
				return errNotSent
			}
			return a.check(got, readingAt(message%payloadCount, a.count%r.records))
		})
	})
}

// stored is averaged, with the results read from a stream.
func (r readings) stored() load {
	l := r.averaged()
	l.stored = true
	return l
}

// average follows one key's results.
type average struct {
	count int
	mean  float64
}

func (a *average) check(got valueAndMean, value float64) error {
	if a.mean += ewmaAlpha * (value - a.mean); a.count == 0 {
		a.mean = value
	}
	if a.count++; got.Value != value || !(math.Abs(got.Mean-a.mean) < 1e-9) {
		return fmt.Errorf("a key's record %d is %+v, want the value %v and the mean %v", a.count, got, value, a.mean)
	}
	return nil
}

// eachMean reads one result, or an array of them. With encoding/json, checking would take many times as long as what is measured.
func eachMean(payload []byte, visit func(valueAndMean) error) error {
	text := strings.TrimSpace(string(payload))
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	for more := true; more; text, more = strings.CutPrefix(text, ",") {
		var record string
		var got valueAndMean
		var closed bool
		var valueErr, meanErr error
		record, text, closed = strings.Cut(text, "}")
		record, opened := strings.CutPrefix(record, `{"value":`)
		value, mean, _ := strings.Cut(record, `,"mean":`)
		got.Value, valueErr = strconv.ParseFloat(value, 64)
		got.Mean, meanErr = strconv.ParseFloat(mean, 64)
		if !opened || !closed || valueErr != nil || meanErr != nil || text != "" && text[0] != ',' {
			return fmt.Errorf("%.100q is not a value and its mean, nor an array of them", payload)
		}
		if err := visit(got); err != nil {
			return err
		}
	}
	return nil
}

// ewmaPipeline is a pipeline that averages some readings.
type ewmaPipeline struct {
	readings
	unstamped, durable      bool
	eventTime               string // the input's setting, if it has one
	inputCodec, outputCodec string // the topics' settings for one other than JSON
	kernels                 int    // in a row, if more than one; each passes the value on beside its mean
	stages                  string // their settings; if set, all kernels but the last are in the stage named first
}

func (m ewmaPipeline) throughputTrial() *trial {
	if m.durable {
		return throughputTrial(m.stored, m.spec())
	}
	return throughputTrial(m.averaged, m.spec())
}

func (m ewmaPipeline) spec() processSpec {
	input, output, early := "sensors.{key}", fmt.Sprint("stamp: ", !m.unstamped), "main"
	if m.records > 1 {
		output += fmt.Sprint(", batch: ", m.records)
	}
	if m.stages != "" {
		early = "first"
	}
	if m.routed {
		input, m.stages = "routed.{partition}.{key}", fmt.Sprintf("main: {partitions: %d}", routedPartitions)
	}
	input = "subject: " + strconv.Quote(input)
	if m.eventTime != "" {
		input += ", event_time: " + m.eventTime
	}
	if m.inputCodec != "" {
		input, output = input+", "+m.inputCodec, output+", "+m.outputCodec
	}
	last := max(m.kernels, 1)
	topics := fmt.Sprintf("  t0: {%s}\n  t%d: {subject: \"means.{key}\", %s}\n", input, last, output)
	kernel := func(i int, stage string) string {
		return fmt.Sprintf("  k%d: {use: ewma, stage: %s, subscribes: [t%d], publishes: [t%d], max_keys: %d, params: {alpha: %v}}\n", i, stage, i-1, i, m.keys, ewmaAlpha)
	}
	kernels := kernel(last, "main")
	for i := 1; i < last; i++ {
		topics, kernels = topics+fmt.Sprintf("  t%d: {}\n", i), kernels+kernel(i, early)
	}
	p := ringbusSpec(fmt.Sprintf("name: %s\ndurable: %v\ntopics:\n%skernels:\n%sstages: {%s}\n", pipelineName, m.durable, topics, kernels, m.stages))
	p.stamps = !m.unstamped
	return p
}

const (
	keyedRecords = 1000 // in a message
	keyedLease   = time.Second
)

// keyedPipeline is a durable pipeline whose records name their keys, so that a million of those are quick to load.
type keyedPipeline struct{ keys int }

func (c keyedPipeline) pipeline() string {
	return fmt.Sprintf(`
name: %s
durable: true
lease: %s
topics:
  readings: {subject: census, key: id}
  means: {subject: means, batch: %d}
kernels:
  mean: {use: ewma, subscribes: [readings], publishes: [means], max_keys: %d, params: {alpha: %v}}
`, pipelineName, keyedLease, keyedRecords, c.keys, ewmaAlpha)
}

func (c keyedPipeline) load() load {
	var text []byte
	averages, checked := make([]average, c.keys), 0
	return load{
		records: keyedRecords, minWindow: 4, maxWindow: 64, subject: "means", stored: true,
		message: func(i int) (string, []byte) {
			text = text[:0]
			for n := i * keyedRecords; n < (i+1)*keyedRecords; n++ {
				text = strconv.AppendInt(append(text, `{"id":`...), int64(n%c.keys), 10)
				text = append(strconv.AppendInt(append(text, `,"value":`...), int64(n%payloadCount), 10), "}\n"...)
			}
			return "census", text
		},
		check: func(_, payload []byte, _ int) error {
			return eachMean(payload, func(got valueAndMean) error {
				n := checked
				checked++
				return averages[n%c.keys].check(got, float64(n%payloadCount))
			})
		},
	}
}
