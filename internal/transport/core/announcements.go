package core

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/announce"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// maxAnnouncements bounds those that wait for the ingress. Beyond it, only each sender's last of each topic is kept.
const maxAnnouncements = 1 << 16

// announcer publishes a partition's announcements, as JSON. Core NATS keeps none,
// so it repeats the last ones for a partition that has started or reconnected since. A nil one does nothing.
type announcer struct {
	*common
	coalescer *announce.Coalescer
	stop      func() // set by open

	mu   sync.Mutex
	last map[string]transport.Announcement // by topic
}

func newAnnouncer(c *common) *announcer {
	if !c.Stage.Timing.Announces {
		return nil
	}
	a := &announcer{common: c, last: map[string]transport.Announcement{}}
	a.coalescer = announce.New(c.Stage.Partitions, a.publish)
	return a
}

func (a *announcer) open(ctx context.Context) error {
	if a == nil {
		return nil
	}
	requests := make(chan *nats.Msg, requestSlots)
	sub, err := a.Bus.Subscribe(ctx, names.AnnouncementRequests(a.Plan.Name, a.Stage.Name), requests)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { a.coalescer.Run(ctx) })
	running.Go(func() {
		for {
			select {
			case <-requests:
				a.repeat()
			case <-ctx.Done():
				return
			}
		}
	})
	a.stop = func() {
		_ = sub.Unsubscribe() // fails only if it has ended already
		limited, release := context.WithTimeout(ctx, answerTimeout)
		defer release()
		if a.Bus.Connected() {
			_ = a.coalescer.Flush(limited) // or else the others hear of the input's next message
		}
		cancel()
		running.Wait()
	}
	return nil
}

func (a *announcer) add(announcement transport.Announcement) { a.coalescer.Add(announcement) }

func (a *announcer) repeat() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, last := range a.last {
		a.coalescer.Repeat(last)
	}
}

func (a *announcer) publish(ctx context.Context, announcement transport.Announcement) error {
	a.mu.Lock()
	a.last[announcement.Topic] = announcement
	a.mu.Unlock()
	if err := a.AwaitLease(ctx); err != nil {
		return err
	}
	data, _ := json.Marshal(announcement) // nothing in it can fail to encode
	return a.Bus.Publish(ctx, &nats.Msg{Subject: names.Announcements(a.Plan.Name, a.Stage.Name), Data: data})
}

func (a *announcer) flush(ctx context.Context) error {
	if a == nil {
		return nil
	}
	return a.coalescer.Flush(ctx)
}

// close publishes what still waits.
func (a *announcer) close() {
	if a != nil && a.stop != nil {
		a.stop()
	}
}

// announcementQueue holds the announcements that have arrived among a partition's messages.
type announcementQueue struct {
	subs    []*nats.Subscription
	waiting []heardAnnouncement
}

type heardAnnouncement struct {
	transport.Announcement
	at ring.Time
}

// hearAnnouncements subscribes on the inputs' channel, so that no announcement passes a message that the server sent before it.
func (s *subscriptions) hearAnnouncements(ctx context.Context) error {
	for _, st := range s.Stage.Timing.Hears {
		sub, err := s.Bus.Subscribe(ctx, names.Announcements(s.Plan.Name, st.Name), s.arrivals)
		if err != nil {
			return err
		}
		s.announcements.subs = append(s.announcements.subs, sub)
	}
	return nil
}

// askForAnnouncements has the last ones repeated. Any goroutine may call it.
func (s *subscriptions) askForAnnouncements() {
	for _, st := range s.Stage.Timing.Hears {
		_ = s.Bus.Publish(oneTry, &nats.Msg{Subject: names.AnnouncementRequests(s.Plan.Name, st.Name)}) // after an outage it is called again
	}
}

// noteAnnouncement takes a message that came on none of the inputs' own subscriptions.
// Once a successor has joined, messages that came before it may be that worker's.
func (s *subscriptions) noteAnnouncement(m *nats.Msg, now ring.Time) {
	q, heard := &s.announcements, heardAnnouncement{at: now}
	if !slices.Contains(q.subs, m.Sub) || s.holding.Load() {
		return
	}
	if err := json.Unmarshal(m.Data, &heard.Announcement); err != nil {
		s.warnings.Warn("ignoring a message that is no announcement", "subject", m.Subject, "cause", err)
		return
	}
	if heard.Stage == s.Stage.Name && heard.Partition == s.Index {
		return
	}
	if q.waiting = append(q.waiting, heard); len(q.waiting) > maxAnnouncements {
		q.compact()
	}
}

// compact keeps the last announcement of each sender and topic, and at most half of the bound.
func (q *announcementQueue) compact() {
	var kept []heardAnnouncement
	seen := map[transport.Announcement]bool{}
	for _, a := range slices.Backward(q.waiting) {
		if sender := (transport.Announcement{Stage: a.Stage, Partition: a.Partition, Topic: a.Topic}); !seen[sender] && len(kept) < maxAnnouncements/2 {
			kept, seen[sender] = append(kept, a), true
		}
	}
	slices.Reverse(kept)
	q.waiting = kept
}

// hasAnnouncement reports that one waits, and no message that may have come before it.
func (s *subscriptions) hasAnnouncement() bool {
	waiting, messages := s.announcements.waiting, s.queued()
	return len(waiting) > 0 && (len(messages) == 0 || messages[0].At > waiting[0].at)
}

func (s *subscriptions) nextAnnouncement() (_ transport.Announcement, at ring.Time) {
	q := &s.announcements
	first := q.waiting[0]
	q.waiting = q.waiting[1:]
	return first.Announcement, first.at
}

// firstArrival returns that of the first message or announcement that waits, or [transport.Never].
func (s *subscriptions) firstArrival() ring.Time {
	first := transport.Never
	if messages := s.queued(); len(messages) > 0 {
		first = messages[0].At
	}
	if waiting := s.announcements.waiting; len(waiting) > 0 {
		first = min(first, waiting[0].at)
	}
	return first
}
