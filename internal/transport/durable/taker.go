package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
)

// inboxSlots is how many messages the client can hand over while the taker is not on a core.
const inboxSlots = 1 << 18

// taker is the goroutine of an [Intake]. It subscribes as its [election] says, and gives what arrives to an [appender].
type taker struct {
	IntakeOptions
	pipeline   string
	election   election
	succession succession
	appends    *appender
	retries    *retryFinder
	watch      *logWatch
	answerer   atomic.Pointer[answerer]
	conditions chan condition
	waiting    []condition

	// Requests and presences share one channel, since a claim must keep its place among the requests.
	inbox     chan *nats.Msg
	own       []*nats.Subscription          // to presences and acknowledgements
	subs      map[string]*nats.Subscription // by subject
	missed    map[*nats.Subscription]int    // has those whose messages are taken, with how many are known to have found inbox full
	announced presence
	breaks    uint64 // of the connection, when the election last started

	flushing uint64 // the Asks that is met once the appends before flushEnd are settled
	flushEnd uint64

	beatAt      time.Time
	frozeAtBeat bool // the last beat came very late

	planned []string // the plan's requests
	listed  []string // the log's
	wanted  []string // those of listed that planned covers
	digest  string   // of wanted
	leaving bool
}

func newTaker(ctx context.Context, opts IntakeOptions, p *plan.Plan) (*taker, error) {
	reader, err := newLogReader(opts.Bus, p.Name, nil, opts.Log)
	if err != nil {
		return nil, err
	}
	t := &taker{
		IntakeOptions: opts, pipeline: p.Name, election: election{self: presence{Worker: rand.Text()}, peers: map[string]*elector{}},
		watch: newLogWatch(reader), conditions: make(chan condition), inbox: make(chan *nats.Msg, inboxSlots),
		subs: map[string]*nats.Subscription{}, missed: map[*nats.Subscription]int{}, breaks: opts.Bus.Breaks(),
	}
	t.retries = newRetryFinder(reader, t.answerer.Load)
	t.appends = newAppender(t, reader)
	t.setPlan(p)
	for subject, to := range map[string]chan *nats.Msg{names.Intake(p.Name): t.inbox, t.appends.ackPrefix + "*": t.appends.acks} {
		sub, err := opts.Bus.Subscribe(ctx, subject, to)
		if err != nil {
			unsubscribe(t.own)
			return nil, err
		}
		t.own = append(t.own, sub)
	}
	return t, nil
}

func unsubscribe(subs []*nats.Subscription) {
	for _, sub := range subs {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}

func (t *taker) setPlan(p *plan.Plan) {
	t.answerer.Store(newAnswerer(t.Bus, p, t.Log))
	t.planned = p.Requests()
	t.findWanted()
}

func (t *taker) findWanted() {
	t.wanted = slices.DeleteFunc(slices.Clone(t.listed), func(subject string) bool { return !plan.MatchesAny(t.planned, subject) })
	t.digest = digestOf(t.wanted)
}

func digestOf(subjects []string) string { return requestID("", strings.Join(subjects, " ")) }

// introduced reports that this worker has offered to take requests, or has found that there are none for it to take yet.
func (t *taker) introduced() bool {
	if !t.election.self.Running {
		return t.election.listened >= listenBeats
	}
	return t.announced.Candidate || !t.appends.log.at.IsZero() && len(t.wanted) == 0
}

// run returns when ctx ends, or a subscription is refused.
func (t *taker) run(ctx context.Context) error {
	defer t.close(ctx)
	beats := time.NewTicker(beatPeriod)
	defer beats.Stop()
	for {
		if err := t.step(ctx); err != nil {
			return err
		}
		select {
		case m := <-t.inbox:
			t.receive(ctx, m)
			t.receiveAll(ctx)
		case m := <-t.appends.acks:
			t.appends.acknowledge(ctx, m)
		case state := <-t.watch.states:
			t.noteLog(state)
		case c := <-t.conditions:
			t.receiveAll(ctx)
			t.waiting = append(t.waiting, c)
		case <-beats.C:
			t.beat(ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// step sends what waits, and brings the subscriptions in line with the election.
// Conditions are checked on both sides of that, since one may change what is wanted.
func (t *taker) step(ctx context.Context) error {
	t.release(ctx)
	t.appends.send(ctx)
	t.checkConditions()
	t.noteFlushed()
	if err := t.followElection(ctx); err != nil {
		return err
	}
	t.appends.send(ctx)
	t.checkConditions()
	return nil
}

// noteFlushed meets one Asks after another. Requests and presences arrive in one order, so the queue has all that came before it.
func (t *taker) noteFlushed() {
	for self := &t.election.self; self.Flushed < self.Asks && !t.holds(); self.Flushed = t.flushing {
		if t.flushing == self.Flushed {
			t.flushing, t.flushEnd = self.Asks, t.appends.end()
		}
		if t.appends.first < t.flushEnd {
			return
		}
	}
}

func (t *taker) checkConditions() {
	t.waiting = slices.DeleteFunc(t.waiting, func(c condition) bool {
		if c.ctx.Err() == nil && c.done(t) {
			close(c.met)
			return true
		}
		return c.ctx.Err() != nil
	})
}

func (t *taker) beat(ctx context.Context) {
	t.receiveAll(ctx)
	t.countMissed()
	// After a freeze, the acknowledgements that seem overdue may be in the socket, so they get until the next beat.
	if t.frozeAtBeat = !t.frozeAtBeat && time.Since(t.beatAt) > ackTimeout; !t.frozeAtBeat {
		t.appends.expire(ctx)
	}
	t.beatAt = time.Now()
	if t.checkConnection(); t.Bus.Connected() {
		t.election.beat()
		t.succession.beat()
		t.announced = presence{}
	}
}

// checkConnection gives up taking after a break, during which another worker may have claimed.
func (t *taker) checkConnection() {
	if breaks := t.Bus.Breaks(); breaks != t.breaks {
		t.breaks = breaks
		t.election.restart()
		t.appends.repeat()
		t.abandon()
	}
}

func (t *taker) receiveAll(ctx context.Context) {
	for range len(t.inbox) {
		t.receive(ctx, <-t.inbox)
	}
}

func (t *taker) receive(ctx context.Context, m *nats.Msg) {
	t.checkConnection()
	var heard intakeMessage
	switch _, taken := t.missed[m.Sub]; {
	case taken || t.isCopy(m):
		t.take(ctx, m, !taken)
	case m.Subject != names.Intake(t.pipeline): // the next taker may have it too
		t.Dropped(1)
	case json.Unmarshal(m.Data, &heard) == nil && heard.Worker != "":
		t.noteList(&heard)
		isNew, evicted := t.election.hear(heard.presence)
		if isNew {
			t.announced = presence{}
		}
		if evicted != notEvicted {
			t.Log.Warn("another worker has not heard from this one, and now takes the requests")
			t.abandon()
		}
		if evicted == evictedEarlier {
			t.appends.discard()
		}
	}
}

func (t *taker) noteLog(state logState) {
	// While this worker was frozen or cut off, the log may have begun to store a subject itself.
	if !t.appends.log.fresh(time.Now()) && len(without(t.wanted, state.requests)) > 0 {
		t.abandon()
		t.appends.discard()
	}
	t.appends.noteLog(state)
	t.listed = state.requests
	t.findWanted()
}

func (t *taker) followElection(ctx context.Context) error {
	if !t.Bus.Connected() {
		return nil
	}
	self := &t.election.self
	stays := !t.leaving || self.Group != 0 && t.holds() // one succession ends before the next begins
	self.Candidate = self.Running && stays && len(t.wanted) > 0
	group, claims := t.election.decide(time.Now())
	if claims {
		t.announce(ctx, presence{Worker: self.Worker, Running: true, Candidate: true, Group: group, Claims: true})
	}
	subjects, digest := t.wanted, t.digest
	if group == 0 {
		subjects, digest = nil, ""
	} else if self.Group == 0 {
		t.Log.Debug("taking requests", "subjects", subjects)
	}
	t.election.lastGroup = cmp.Or(group, t.election.lastGroup)
	if self.Group = group; digest != self.Subjects {
		if err := t.subscribe(ctx, subjects, digest); err != nil {
			return err
		}
	}
	switch {
	case group != 0 && !self.Candidate && self.Passes == 0 && t.election.survey().staying == nil:
		if err := t.beginCopying(ctx); err != nil {
			return err
		}
	case self.Passes != 0 && group != self.Passes && len(t.appends.queue) == 0:
		t.endCopying(ctx)
	}
	if *self != t.announced {
		t.announce(ctx, *self)
	}
	return nil
}

func (t *taker) announce(ctx context.Context, p presence) {
	t.publish(ctx, intakeMessage{presence: p})
	t.announced = p
}

func (t *taker) publish(ctx context.Context, m intakeMessage) {
	data, _ := json.Marshal(m)                                                       // nothing in it can fail to encode
	_ = t.Bus.Publish(ctx, &nats.Msg{Subject: names.Intake(t.pipeline), Data: data}) // the worker is ending
}

// subscribe makes these the subjects that are taken. It takes all that the server has sent on any other.
func (t *taker) subscribe(ctx context.Context, subjects []string, digest string) error {
	queue := "ringbus-" + t.pipeline + "-" + strconv.FormatInt(t.election.self.Group, 36)
	for _, subject := range subjects {
		if t.subs[subject] != nil {
			continue
		}
		sub, err := t.Bus.QueueSubscribe(ctx, subject, queue, t.inbox)
		if err != nil {
			return err
		}
		t.subs[subject], t.missed[sub] = sub, 0
	}
	t.election.self.Subjects = digest
	ended := without(slices.Collect(maps.Keys(t.subs)), subjects)
	if len(ended) == 0 {
		return nil
	}
	t.countMissed()
	for _, subject := range ended {
		_ = t.subs[subject].Drain()              // unlike Unsubscribe, it still takes what is on its way
		_ = t.succession.copies[subject].Drain() // a nil one refuses
	}
	_ = t.Bus.Flush(ctx) // if it fails, the connection is gone and has nothing more to give
	t.receiveAll(ctx)
	for _, subject := range ended {
		delete(t.missed, t.subs[subject])
		delete(t.subs, subject)
		delete(t.succession.copies, subject)
	}
	return nil
}

// abandon ends every subscription to requests, and ignores what those have yet to give.
func (t *taker) abandon() {
	t.countMissed()
	unsubscribe(slices.Collect(maps.Values(t.subs)))
	unsubscribe(slices.Collect(maps.Values(t.succession.copies)))
	clear(t.subs)
	clear(t.succession.copies)
	clear(t.missed)
	t.election.self.Subjects = ""
}

func (t *taker) countMissed() {
	for sub, known := range t.missed {
		if missed, err := sub.Dropped(); err == nil && missed > known {
			t.missed[sub] = missed
			t.Dropped(uint64(missed - known))
		}
	}
}

// close tells the other workers, so that they need not wait for this one's silence. ctx may have ended.
func (t *taker) close(ctx context.Context) {
	t.abandon()
	unsubscribe(t.own)
	t.appends.failAll(ctx)
	t.Dropped(uint64(len(t.succession.held)))
	if t.Bus.Connected() {
		if t.election.self.Passes != 0 {
			t.endCopying(ctx)
		}
		t.announce(ctx, presence{Worker: t.election.self.Worker})
	}
}
