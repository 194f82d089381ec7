package worker

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/partition/tap"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/control"
)

const (
	maxTaps  = 16
	tapBytes = 4 << 20 // of lines that wait for one client

	// tapGrace is how long a worker whose partitions have ended waits for clients to take their last records.
	tapGrace = 500 * time.Millisecond
)

// Tap has the partitions fill a tap from now on, through reloads and restarts. It returns once those that run now do.
func (w *Worker) Tap(ctx context.Context, t *tap.Tap) {
	w.taps.set.Add(t)
	w.retap(ctx, t.Topic)
}

func (w *Worker) retap(ctx context.Context, topic string) {
	var all sync.WaitGroup
	for _, p := range w.running() {
		if runner := p.runner.Load(); runner != nil { // any other finds the tap as it starts
			all.Go(func() { _ = runner.Retap(ctx, topic) }) // it fails only if the partition or ctx has ended
		}
	}
	all.Wait()
}

// tapState is a worker's taps.
type tapState struct {
	set tap.Set

	mu      sync.Mutex
	clients map[string]*clientTap // by the ID in their requests
}

// clientTap is a tap of `worker ctl tap`.
type clientTap struct {
	tap.Tap
	began  time.Time
	ready  atomic.Bool
	sent   uint64
	expiry *time.Timer
	cancel context.CancelFunc // of the wait for the partitions
}

// handleTap never waits. It returns nil and nil where the worker should not answer.
func (w *Worker) handleTap(r control.TapRequest, maxBytes int) (*control.TapBatch, error) {
	w.taps.mu.Lock()
	defer w.taps.mu.Unlock()
	t, known := w.taps.clients[r.ID]
	if !known && (r.End || !w.inTable()) {
		return nil, nil
	}
	if err := checkTopic(w.current.Load().plan, r.Topic); err != nil { // a reload can remove a topic
		return nil, err
	}
	if !known && len(w.taps.clients) == maxTaps {
		return nil, fmt.Errorf("%s has %d taps already, which is the most; end one", w.leases.Worker(), maxTaps)
	}
	if !known {
		t = w.startClientTap(r, maxBytes)
	}
	t.expiry.Reset(control.TapTimeout)
	batch := &control.TapBatch{Began: t.began, Ready: known && t.ready.Load(), Ended: r.End, IsFirst: !known}
	if !batch.Ready {
		batch.Peers, _ = w.leases.Members()
	}
	if !r.Hold {
		batch.Lines = t.Take(t.MaxLineBytes)
	}
	t.sent += uint64(bytes.Count(batch.Lines, []byte{'\n'}))
	if batch.Sent, batch.Dropped = t.sent, t.Dropped(); r.End {
		batch.Dropped += uint64(t.Held())
		w.endClientTap(r.ID)
	}
	return batch, nil
}

// checkTopic fails unless a pipeline has a topic.
func checkTopic(p *plan.Plan, name string) error {
	var names []string
	for _, t := range p.Topics {
		names = append(names, t.Name)
	}
	if slices.Contains(names, name) {
		return nil
	}
	advice := "write " + suggest.Or(names)
	if i := slices.IndexFunc(p.Topics, func(t plan.Topic) bool { return t.Subject == name }); i >= 0 {
		advice = fmt.Sprintf("did you mean %s, which has that subject? Its topics are %s", names[i], strings.Join(names, ", "))
	} else if meant, near := suggest.Closest(name, names); near {
		advice = fmt.Sprintf("did you mean %s? Its topics are %s", meant, strings.Join(names, ", "))
	}
	return fmt.Errorf("pipeline %s has no topic %q; %s", p.Name, name, advice)
}

func (w *Worker) startClientTap(r control.TapRequest, maxBytes int) *clientTap {
	ctx, cancel := context.WithCancel(context.Background())
	t := &clientTap{Tap: tap.Tap{Topic: r.Topic, MaxBytes: tapBytes, MaxLineBytes: maxBytes}, began: time.Now(), cancel: cancel}
	if r.Key != nil {
		t.Key = new(string(*r.Key))
	}
	t.expiry = time.AfterFunc(control.TapTimeout, func() {
		w.taps.mu.Lock()
		defer w.taps.mu.Unlock()
		if w.taps.clients[r.ID] == t {
			w.endClientTap(r.ID)
			w.log.Info("ended a tap, since its client no longer asks for records", "topic", t.Topic)
		}
	})
	if w.taps.clients == nil {
		w.taps.clients = map[string]*clientTap{}
	}
	w.taps.clients[r.ID] = t
	w.taps.set.Add(&t.Tap)
	go func() {
		w.retap(ctx, t.Topic)
		t.ready.Store(true)
	}()
	return t
}

// endClientTap needs the lock.
func (w *Worker) endClientTap(id string) {
	t := w.taps.clients[id]
	delete(w.taps.clients, id)
	t.expiry.Stop()
	t.cancel()
	w.taps.set.Remove(&t.Tap)
}

// closeTaps lets clients take their last records, then calls stopControl, and ends their taps.
func (w *Worker) closeTaps(stopControl func()) {
	ctx, cancel := context.WithTimeout(context.Background(), tapGrace)
	defer cancel()
	_ = await(ctx, w.taps.areEmpty) // the worker stops in any case
	stopControl()
	w.taps.mu.Lock()
	defer w.taps.mu.Unlock()
	for id := range w.taps.clients {
		w.endClientTap(id)
	}
}

func (s *tapState) areEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.clients {
		if t.Held() > 0 {
			return false
		}
	}
	return true
}
