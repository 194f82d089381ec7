package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"runtime"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// The baselines are what a careful Go programmer would write without Ringbus. They reuse all that they can.
var baselines = map[role]func(context.Context, baseline) error{
	roleRelay:     relay,
	roleByHand:    byHand,
	roleNexmark:   nexmarkByHand,
	roleJetStream: byHandOnJetStream,
	rolePipelined: pipelinedOnJetStream,
	roleAnswering: answerByHand,
	roleOption: func(_ context.Context, b baseline) error {
		return onAllCores(b, func() func(*contract) quote { return (&plainTree{reach: 4.5}).price })
	},
	roleSpectrum: func(_ context.Context, b baseline) error {
		return onAllCores(b, func() func(*recording) tone { return newPlainFFT().analyse })
	},
	roleNearest: func(_ context.Context, b baseline) error {
		index := newPlainIndex(tableOfVectors())
		return onAllCores(b, func() func(*query) match { return index.search })
	},
}

// baseline is what a baseline worker is given.
type baseline struct {
	nc      *nats.Conn
	batches bool
	query   nexmark.Query
	failIf  func(error) // ends the worker, unless the error is nil
}

func (b baseline) subscribe(handle nats.MsgHandler) error {
	sub, err := b.nc.Subscribe(allSensors, handle)
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(-1, -1)
}

// sensor is what a worker keeps for each subject that it hears.
type sensor struct {
	results string
	mean    float64
	seen    bool
}

type sensors map[string]*sensor

func (all sensors) of(subject string) *sensor {
	s := all[subject]
	if s == nil {
		s = &sensor{results: meanPrefix + strings.TrimPrefix(subject, sensorPrefix)}
		all[subject] = s
	}
	return s
}

// relay is the limit for any worker that stamps its outputs: it sends each message on with one constant header.
func relay(_ context.Context, b baseline) error {
	all, out := sensors{}, nats.Msg{Header: nats.Header{header.Stamp: {"0123456789abcdef"}}}
	return b.subscribe(func(m *nats.Msg) {
		out.Subject, out.Data = all.of(m.Subject).results, m.Data
		b.failIf(b.nc.PublishMsg(&out))
	})
}

// averager is the ewma kernel, with encoding/json.
type averager struct {
	baseline
	sensors sensors
	records []valueAndMean
	payload bytes.Buffer
	encoder *json.Encoder
}

type valueAndMean struct {
	Value float64 `json:"value"`
	Mean  float64 `json:"mean"`
}

func newAverager(b baseline) *averager {
	a := &averager{baseline: b, sensors: sensors{}, records: make([]valueAndMean, 1)}
	a.encoder = json.NewEncoder(&a.payload)
	return a
}

// answer returns a message's result, which is valid until the next call.
func (a *averager) answer(subject string, payload []byte) (string, []byte) {
	var whole any = &a.records[0]
	if a.batches {
		whole = &a.records
	}
	a.failIf(json.Unmarshal(payload, whole))
	s := a.sensors.of(subject)
	for i := range a.records {
		r := &a.records[i]
		if s.mean += ewmaAlpha * (r.Value - s.mean); !s.seen {
			s.mean, s.seen = r.Value, true
		}
		r.Mean = s.mean
	}
	a.payload.Reset()
	a.failIf(a.encoder.Encode(whole))
	return s.results, a.payload.Bytes()
}

func byHand(_ context.Context, b baseline) error {
	a := newAverager(b)
	return b.subscribe(func(m *nats.Msg) { b.failIf(b.nc.Publish(a.answer(m.Subject, m.Data))) })
}

// consume averages a stream's messages, and gives store each result with an id that a repeat would share.
// Unlike Ringbus, such a worker would lose its means in a crash.
func (b baseline) consume(ctx context.Context, store func(js jetstream.JetStream, in jetstream.Msg, out *nats.Msg, id jetstream.PublishOpt) error) error {
	js, err := jetstream.New(b.nc)
	if err != nil {
		return err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: names.Stream(pipelineName), Subjects: []string{allSensors, allMeans}})
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker", FilterSubject: allSensors, AckWait: stallTimeout, MaxAckPending: maxAckPending})
	if err != nil {
		return err
	}
	a := newAverager(b)
	_, err = consumer.Consume(func(in jetstream.Msg) {
		about, err := in.Metadata()
		if err == nil {
			subject, payload := a.answer(in.Subject(), in.Data())
			err = store(js, in, &nats.Msg{Subject: subject, Data: payload}, jetstream.WithMsgID(strconv.FormatUint(about.Sequence.Stream, 10)))
		}
		b.failIf(err)
	})
	return err
}

const maxAckPending = 1000 // JetStream's default

// byHandOnJetStream waits for each result to be stored, and then acknowledges its message.
func byHandOnJetStream(ctx context.Context, b baseline) error {
	return b.consume(ctx, func(js jetstream.JetStream, in jetstream.Msg, out *nats.Msg, id jetstream.PublishOpt) error {
		if _, err := js.PublishMsg(ctx, out, id); err != nil {
			return err
		}
		return in.Ack()
	})
}

// pipelinedOnJetStream is the same, but goes on to the next message while a result is being stored.
func pipelinedOnJetStream(ctx context.Context, b baseline) error {
	type storing struct {
		in     jetstream.Msg
		result jetstream.PubAckFuture
	}
	waiting := make(chan storing, maxAckPending)
	go func() {
		for s := range waiting {
			select {
			case <-s.result.Ok():
				b.failIf(s.in.Ack())
			case err := <-s.result.Err():
				b.failIf(err)
			}
		}
	}()
	return b.consume(ctx, func(js jetstream.JetStream, in jetstream.Msg, out *nats.Msg, id jetstream.PublishOpt) error {
		out.Data = bytes.Clone(out.Data) // the client keeps it, to try again
		result, err := js.PublishMsgAsync(out, id)
		if err == nil {
			waiting <- storing{in, result}
		}
		return err
	})
}

// onAllCores answers arrays of records, in no order. Each goroutine calls newHandler for scratch memory of its own.
func onAllCores[In, Out any](b baseline, newHandler func() func(*In) Out) error {
	messages := make(chan *nats.Msg, max(heavyWindow(), searches.window))
	for range runtime.GOMAXPROCS(0) {
		go func() {
			var inputs []In
			var outputs []Out
			var payload bytes.Buffer
			handle, encoder := newHandler(), json.NewEncoder(&payload)
			for m := range messages {
				b.failIf(json.Unmarshal(m.Data, &inputs))
				outputs = outputs[:0]
				for i := range inputs {
					outputs = append(outputs, handle(&inputs[i]))
				}
				payload.Reset()
				b.failIf(encoder.Encode(outputs))
				b.failIf(b.nc.Publish(heavyResults, payload.Bytes()))
			}
		}()
	}
	_, err := b.nc.ChanSubscribe(heavyInputs, messages)
	return err
}
