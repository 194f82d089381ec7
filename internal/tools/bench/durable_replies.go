package bench

import (
	"bytes"
	"context"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
)

// identified is requested, with a Nats-Msg-Id on each request, so that its answer has to be stored for a retry.
func (r readings) identified() load {
	l := r.requested()
	l.identifies = true
	return l
}

func durableReplyRow() row {
	m := ewmaPipeline{readings: singles, durable: true}
	ours, byHand := latencyTrial(requestsPerSecond, m.identified, m.replySpec()), latencyTrial(requestsPerSecond, m.identified, baselineSpec(roleAnswering))
	return compare("durable-reply", "The median durable reply ÷ a worker that appends, commits one atomic batch and answers", "µs",
		median, ours, byHand, onCPUs(target{AtMost: 1.5, Aim: 1.1}))
}

// answerByHand appends each request to a stream, stores its answer and a guarded commit as one atomic batch, and answers.
// The requests that arrive during a commit share the next. Unlike Ringbus, it takes no snapshots, and its stream has no limit.
func answerByHand(ctx context.Context, b baseline) error {
	js, err := jetstream.New(b.nc)
	if err != nil {
		return err
	}
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: names.Stream(pipelineName), Subjects: []string{"log.>"}, AllowAtomicPublish: true}); err != nil {
		return err
	}
	w := &committingWorker{averager: newAverager(b), js: js, waiting: make(chan appended, maxAckPending/2)}
	go func() {
		for first := range w.waiting {
			b.failIf(w.commit(ctx, first))
		}
	}()
	return b.subscribe(func(m *nats.Msg) {
		ack, err := js.PublishMsgAsync(&nats.Msg{Subject: "log.request." + m.Subject, Header: m.Header, Data: m.Data})
		if b.failIf(err); err == nil {
			w.waiting <- appended{m, ack}
		}
	})
}

type appended struct {
	request *nats.Msg
	ack     jetstream.PubAckFuture
}

type committingWorker struct {
	*averager
	js        jetstream.JetStream
	waiting   chan appended // holds less than one batch
	committed uint64        // the sequence of the last commit
}

// commit stores the answers to one request and to those that wait behind it, and then sends them.
func (w *committingWorker) commit(ctx context.Context, first appended) error {
	requests := []appended{first}
	for range len(w.waiting) {
		requests = append(requests, <-w.waiting)
	}
	inBatch := func(number int) nats.Header {
		return nats.Header{"Nats-Batch-Id": {strconv.FormatUint(w.committed, 10)}, "Nats-Batch-Sequence": {strconv.Itoa(number)}}
	}
	var position uint64
	answers := make([][]byte, len(requests))
	for i, r := range requests {
		select {
		case ack := <-r.ack.Ok():
			position = ack.Sequence
		case err := <-r.ack.Err():
			return err
		}
		_, answer := w.answer(r.request.Subject, r.request.Data)
		answers[i] = bytes.Clone(answer)
		if err := w.nc.PublishMsg(&nats.Msg{Subject: "log.answer", Header: inBatch(i + 1), Data: answer}); err != nil {
			return err
		}
	}
	last := &nats.Msg{Subject: "log.commit", Header: inBatch(len(requests) + 1), Data: strconv.AppendUint(nil, position, 10)}
	last.Header.Set("Nats-Batch-Commit", "1")
	ack, err := w.js.PublishMsg(ctx, last, jetstream.WithExpectLastSequencePerSubject(w.committed))
	for i := 0; err == nil && i < len(requests); i++ {
		w.committed, err = ack.Sequence, w.nc.Publish(requests[i].request.Reply, answers[i])
	}
	return err
}
