package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
)

const (
	tapPeriod        = 100 * time.Millisecond // between two requests
	tapEndTimeout    = time.Second            // for the last answers
	dropReportPeriod = time.Second

	silentRequests = int(responseTimeout / tapPeriod) // a worker that misses this many is reported
)

// TapClient follows a topic of a running pipeline, in all its workers. One goroutine uses it.
type TapClient struct {
	Conn            *bus.Conn
	Pipeline, Topic string
	Key             *[]byte // nil for all keys

	// Lines gets batches of whole lines, and must be read until Run returns. While it is not empty, the workers keep or drop records.
	Lines chan<- []byte
	// Ready is called once, when no later record will be missed unless it is counted.
	Ready func()
	// Warn is told of records that were dropped, or may have been missed.
	Warn func(message string)

	request   nats.Msg
	id        string
	responses chan *nats.Msg
	began     time.Time
	isReady   bool
	workers   map[string]*tappedWorker // with those that are expected to answer

	dropped, reported uint64
	reportedAt        time.Time
}

// tappedWorker is what a client knows of one worker's tap.
type tappedWorker struct {
	began            time.Time
	ready, ended     bool
	unanswered       int // requests in a row
	received, missed uint64
}

// Run returns once ctx has ended and the workers have been told, with the number of records that were dropped.
func (c *TapClient) Run(ctx context.Context) (dropped uint64, err error) {
	c.request = nats.Msg{Subject: VerbTap.subject(c.Pipeline), Reply: newInspectSubject(c.Pipeline), Header: nats.Header{headerSender: {localSender()}}}
	c.id, c.responses, c.workers = rand.Text(), make(chan *nats.Msg, maxResponses), map[string]*tappedWorker{}
	sub, err := c.Conn.Subscribe(ctx, c.request.Reply, c.responses)
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	guarded, release := c.Conn.Guard(ctx, func(subject string) bool { return subject == c.request.Subject })
	defer release()
	if err = c.poll(guarded); ctx.Err() != nil {
		err = nil
	}
	c.end(context.WithoutCancel(ctx))
	return c.dropped, err
}

func (c *TapClient) ask(ctx context.Context, end bool) error {
	c.request.Data, _ = json.Marshal(TapRequest{ID: c.id, Topic: c.Topic, Key: c.Key, Hold: len(c.Lines) > 0 && !end, End: end}) // it cannot fail
	for _, w := range c.workers {
		w.unanswered++
	}
	sending, cancel := context.WithTimeout(ctx, tapPeriod)
	defer cancel()
	if err := c.Conn.Publish(sending, &c.request); sending.Err() == nil { // in an outage, the request counts as unanswered
		return err
	}
	return context.Cause(ctx)
}

func (c *TapClient) poll(ctx context.Context) error {
	c.began = time.Now()
	ticker := time.NewTicker(tapPeriod)
	defer ticker.Stop()
	err := c.ask(ctx, false)
	for err == nil {
		select {
		case m := <-c.responses:
			if isNoResponders(m) && len(c.workers) == 0 && !c.isReady {
				return c.whyUnanswered(ctx)
			}
			_, err = c.take(m)
		case <-ticker.C:
			if len(c.workers) == 0 && !c.isReady && time.Since(c.began) > responseTimeout {
				return c.whyUnanswered(ctx)
			}
			c.review()
			err = c.ask(ctx, false)
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-c.Conn.Done():
			err = c.Conn.Err()
		}
	}
	return err
}

func (c *TapClient) whyUnanswered(ctx context.Context) error {
	switch members, err := FindWorkers(ctx, c.Conn, c.Pipeline); {
	case err != nil:
		return err
	case len(members.Workers) == 0:
		return members.ErrNoWorkers()
	}
	return errNoTap
}

// take handles a response, and returns whose it is.
func (c *TapClient) take(m *nats.Msg) (worker string, err error) {
	var r Response
	switch {
	case json.Unmarshal(m.Data, &r) != nil || r.Worker == "":
		return "", nil //nolint:nilerr // a stream or a responder on > has answered
	case r.Tap == nil:
		return r.Worker, errors.New(r.Error)
	}
	w := c.workers[r.Worker]
	if w == nil || !w.began.Equal(r.Tap.Began) {
		if w != nil && !w.began.IsZero() {
			c.Warn(fmt.Sprintf("%s had no request for %v, and ended the tap; the records until now are neither shown nor counted", r.Worker, TapTimeout))
		} else if c.isReady {
			c.Warn("now tapping " + r.Worker + "; what it handled just before is neither shown nor counted")
		}
		w = &tappedWorker{began: r.Tap.Began}
		c.workers[r.Worker] = w
	}
	for _, peer := range r.Tap.Peers {
		if c.workers[peer] == nil && !c.isReady {
			c.workers[peer] = &tappedWorker{}
		}
	}
	w.ready, w.ended, w.unanswered, w.received = r.Tap.Ready, r.Tap.Ended, 0, w.received+uint64(bytes.Count(r.Tap.Lines, []byte{'\n'}))
	missed := r.Tap.Dropped + r.Tap.Sent - w.received
	c.dropped, w.missed = c.dropped+missed-w.missed, missed
	if len(r.Tap.Lines) > 0 {
		c.Lines <- r.Tap.Lines
	}
	return r.Worker, nil
}

// review reports what has changed since the last request. It counts requests and not time, so a client that was suspended blames no worker.
func (c *TapClient) review() {
	var waiting []string
	for _, name := range slices.Sorted(maps.Keys(c.workers)) {
		if w := c.workers[name]; w.unanswered == silentRequests {
			c.Warn(name + " does not answer")
		} else if !w.ready {
			waiting = append(waiting, name)
		}
	}
	if !c.isReady && len(c.workers) > 0 && (len(waiting) == 0 || time.Since(c.began) > responseTimeout) {
		c.isReady = true
		if c.Ready(); len(waiting) > 0 {
			c.Warn("still waiting for " + strings.Join(waiting, ", ") + ", so records may be missing at first")
		}
	}
	if c.dropped > c.reported && time.Since(c.reportedAt) >= dropReportPeriod {
		c.Warn(fmt.Sprintf("dropped %d records that came too fast to be shown", c.dropped-c.reported))
		c.reported, c.reportedAt = c.dropped, time.Now()
	}
}

// end has the workers end their taps, and takes their last records. Any that it does not reach ends its own after [TapTimeout].
func (c *TapClient) end(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, tapEndTimeout)
	defer cancel()
	if len(c.workers) == 0 || c.ask(ctx, true) != nil {
		return
	}
	awaited := slices.DeleteFunc(slices.Collect(maps.Keys(c.workers)), func(name string) bool { return c.workers[name].unanswered > silentRequests })
	for len(awaited) > 0 {
		select {
		case m := <-c.responses:
			if worker, err := c.take(m); err != nil || worker != "" && c.workers[worker].ended {
				awaited = slices.DeleteFunc(awaited, func(name string) bool { return name == worker })
			} else if isNoResponders(m) {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
