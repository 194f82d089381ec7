package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// load is a series of messages, and the results that it must give.
type load struct {
	records int // in each message
	keys    int // that the messages cycle through, if any; the warm-up sends a message for each
	// The messages that may await their results. Workers differ a thousandfold, so the
	// window opens as results come: a slow one is never left with minutes of work.
	minWindow, maxWindow int

	// message returns message i, which is valid until the next call. It is called in order, while the clock runs.
	message func(i int) (subject string, payload []byte)
	// replyTo returns the reply subject of message i. If it is nil, the messages are not requests.
	replyTo func(i int) string
	// identifies gives each message its number as a Nats-Msg-Id.
	identifies bool

	// due returns how many results the first messages must give, with no further input. If it is nil, each record gives one.
	due func(messages int) int

	subject string // of the results
	stored  bool   // they are read from the stream, since only there are they exactly once

	// count returns how many records a result holds. If it is nil, they are flat JSON objects.
	count func(payload []byte) int

	// check sees each result in order, and how many messages have been sent.
	check func(subject, payload []byte, sent int) error

	table []byte // what tableFile must hold, if the kernel has one
}

func (l load) resultsOf(messages int) int {
	if l.due == nil {
		return messages * l.records
	}
	return l.due(max(messages, 0))
}

// driver sends a load to whichever worker is running. Its methods that return no error pass theirs to failIf.
type driver struct {
	load
	sender, receiver *nats.Conn // separate, so that receiving never waits for the lock that sending holds
	sent             int
	results          *collector
	stamps           bool // every result must have a stamp header; it is checked on core NATS only
	unstamped        atomic.Bool
	failIf           func(error) // fails the turn, unless the error is nil
}

func (d *driver) connect(ctx context.Context, url string) (err error) {
	d.results = &collector{count: d.count, progress: make(chan struct{}, 1)}
	if d.count == nil {
		d.results.count = countJSON
	}
	if d.sender, err = nats.Connect(url); err != nil {
		return err
	}
	if d.receiver, err = nats.Connect(url); err != nil {
		return err
	}
	if d.stored {
		return d.readStream(ctx)
	}
	sub, err := d.receiver.Subscribe(d.subject, func(m *nats.Msg) {
		if d.stamps && m.Header.Get(header.Stamp) == "" {
			d.unstamped.Store(true)
		}
		d.results.add(m.Subject, m.Data)
	})
	if err != nil {
		return err
	}
	return errors.Join(sub.SetPendingLimits(-1, -1), d.receiver.Flush())
}

func (d *driver) readStream(ctx context.Context) error {
	js, err := jetstream.New(d.receiver)
	if err != nil {
		return err
	}
	consumer, err := js.OrderedConsumer(ctx, names.Stream(pipelineName), jetstream.OrderedConsumerConfig{FilterSubjects: []string{d.subject}})
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(m jetstream.Msg) { d.results.add(m.Subject(), m.Data()) }, jetstream.PullMaxMessages(d.maxWindow))
	return err
}

func (d *driver) disconnect() {
	d.sender.Close()
	d.receiver.Close()
}

func (d *driver) send(count int) error {
	for range count {
		subject, payload := d.message(d.sent)
		m := nats.Msg{Subject: subject, Data: payload}
		if d.replyTo != nil {
			m.Reply = d.replyTo(d.sent)
		}
		if d.identifies {
			m.Header = nats.Header{jetstream.MsgIDHeader: {strconv.Itoa(d.sent)}}
		}
		if err := d.sender.PublishMsg(&m); err != nil {
			return err
		}
		d.sent++
	}
	return nil
}

// step waits until a quarter of the window is free, and fills it with at most so many messages.
func (d *driver) step(ctx context.Context, most int) error {
	window := min(max(d.sent/3, d.minWindow), d.maxWindow)
	count := min(max(window/4, 1), most)
	if err := d.results.await(ctx, d.resultsOf(d.sent+count-window)); err != nil {
		return err
	}
	return d.send(count)
}

// sendFor sends as fast as the worker answers, for some time, and at least minWindow messages.
func (d *driver) sendFor(ctx context.Context, length time.Duration) {
	for began, least := time.Now(), d.sent+d.minWindow; ctx.Err() == nil && (d.sent < least || time.Since(began) < length); {
		d.failIf(d.step(ctx, d.maxWindow))
	}
}

// awaitResults waits for the results of all that was sent.
func (d *driver) awaitResults(ctx context.Context) {
	d.failIf(d.results.await(ctx, d.resultsOf(d.sent)))
}

func (d *driver) flood(ctx context.Context, length time.Duration) {
	d.sendFor(ctx, length)
	d.awaitResults(ctx)
}

// rateOver floods a worker that is idle, and returns the records that it handled a second.
func (d *driver) rateOver(ctx context.Context, length time.Duration) float64 {
	began, sent := time.Now(), d.sent
	d.flood(ctx, length)
	return float64((d.sent-sent)*d.records) / time.Since(began).Seconds()
}

// feed sends at least so many records, and waits for their results. It checks them as it goes, since they may be too many to keep.
func (d *driver) feed(ctx context.Context, records int) {
	for end := d.sent + (records+d.records-1)/d.records; ctx.Err() == nil && d.sent < end; {
		d.failIf(errors.Join(d.step(ctx, end-d.sent), d.verify()))
	}
	d.awaitResults(ctx)
}

// pace sends count bursts of messages, burst i at from + (i+1)×gap, however the worker fares.
func (d *driver) pace(ctx context.Context, from time.Time, gap time.Duration, count, burst int) error {
	timer, err := newPreciseTimer()
	if err != nil {
		return err
	}
	defer timer.close()
	for i := 0; i < count && err == nil; i++ {
		err = errors.Join(timer.sleep(time.Until(from.Add(time.Duration(i+1)*gap))), d.send(burst), context.Cause(ctx))
	}
	return err
}

// verify checks the results that have come since the last time.
func (d *driver) verify() error {
	if d.unstamped.Load() {
		return errors.New("a result has no " + header.Stamp + " header")
	}
	for subject, payload := range d.results.take() {
		if err := d.check(subject, payload, d.sent); err != nil {
			return fmt.Errorf("wrong result on %s: %w", subject, err)
		}
	}
	return nil
}

// verifyAll checks the results of a worker that has stopped, which must be so many records.
func (d *driver) verifyAll(ctx context.Context, records int) error {
	if err := d.results.await(ctx, records); err != nil {
		return err
	}
	if !d.stored {
		if err := d.receiver.Flush(); err != nil {
			return err
		}
		handled := make(chan struct{})
		if err := d.receiver.Barrier(func() { close(handled) }); err != nil {
			return err
		}
		<-handled
	}
	if got := d.results.records.Load(); got != int64(records) {
		return fmt.Errorf("%d results, want %d", got, records)
	}
	return d.verify()
}
