package bench

import (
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
// The next request is appended while the last is committed. Unlike Ringbus, it takes no snapshots, and its stream has no limit.
func answerByHand(ctx context.Context, b baseline) error {
	js, err := jetstream.New(b.nc)
	if err != nil {
		return err
	}
	const requests, answers, commits = "log.request.", "log.answer", "log.commit"
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: names.Stream(pipelineName), Subjects: []string{"log.>"}, AllowAtomicPublish: true}); err != nil {
		return err
	}
	type appended struct {
		request *nats.Msg
		ack     jetstream.PubAckFuture
	}
	a, waiting, committed := newAverager(b), make(chan appended, maxAckPending), uint64(0)
	commit := func(request *nats.Msg, seq uint64) error {
		_, answer := a.answer(request.Subject, request.Data)
		id := []string{strconv.FormatUint(seq, 10)}
		if err := b.nc.PublishMsg(&nats.Msg{Subject: answers, Data: answer, Header: nats.Header{"Nats-Batch-Id": id, "Nats-Batch-Sequence": {"1"}}}); err != nil {
			return err
		}
		last := &nats.Msg{Subject: commits, Data: []byte(id[0]), Header: nats.Header{"Nats-Batch-Id": id, "Nats-Batch-Sequence": {"2"}, "Nats-Batch-Commit": {"1"}}}
		ack, err := js.PublishMsg(ctx, last, jetstream.WithExpectLastSequencePerSubject(committed))
		if err != nil {
			return err
		}
		committed = ack.Sequence
		return b.nc.Publish(request.Reply, answer)
	}
	go func() {
		for next := range waiting {
			select {
			case ack := <-next.ack.Ok():
				b.failIf(commit(next.request, ack.Sequence))
			case err := <-next.ack.Err():
				b.failIf(err)
			}
		}
	}()
	return b.subscribe(func(m *nats.Msg) {
		ack, err := js.PublishMsgAsync(&nats.Msg{Subject: requests + m.Subject, Header: m.Header, Data: m.Data})
		if b.failIf(err); err == nil {
			waiting <- appended{m, ack}
		}
	})
}
