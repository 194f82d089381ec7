package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
)

const (
	turnsPerLease     = 5
	turnTimeout       = 2 * time.Second
	graceMargin       = 500 * time.Millisecond // for the turn that an owner takes once it can
	firstPause        = 4 * time.Millisecond   // while in a hurry; it doubles up to the usual one
	complaintInterval = 10 * time.Second
	replicateInterval = 30 * time.Second
	bellSlots         = 1024
)

// turns is the part of a keeper that only its own goroutine touches.
type turns struct {
	*Keeper
	store   store
	bell    string
	version plan.Version

	others     watch
	last       table // the latest seen; it stands in for one that the server has lost
	beat       uint64
	joined     bool // a write may have reached the table
	isSettled  bool
	summoned   bool      // the bell asked for this turn
	failing    time.Time // since when; zero while turns succeed
	complained time.Time
	replicated time.Time
}

// request bounds some calls to JetStream, and turns their silence into the permission that they lack.
func (t *turns) request(ctx context.Context, calls func(context.Context) error) error {
	ctx, release := t.opts.Bus.Guard(ctx, func(subject string) bool {
		isAnswer := t.opts.Bus.ServesJetStream(subject) && !strings.HasPrefix(subject, "$")
		return isAnswer || strings.Contains(subject, t.store.bucket) || strings.HasSuffix(subject, ".API.INFO")
	})
	defer release()
	bounded, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	if err := calls(bounded); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// probe reports whether there is JetStream. It waits for one that is starting.
func (t *turns) probe(ctx context.Context) (bool, error) {
	for t.store.worthAsking() {
		err := t.request(ctx, func(ctx context.Context) error {
			_, err := t.store.js.AccountInfo(ctx)
			return err
		})
		switch {
		case err == nil:
			t.failing = time.Time{}
			return true, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		case t.store.absent(err):
			return false, nil
		}
		if err := t.endure(err); err != nil {
			return false, err
		}
		select {
		case <-time.After(t.period()):
		case <-ctx.Done():
		}
	}
	return false, ctx.Err()
}

func (t *turns) period() time.Duration { return t.opts.Duration / turnsPerLease }

// grace is how long owners have to renew after an outage. One may have just
// begun a request that will never be answered, or its wait before it reconnects.
func (t *turns) grace() time.Duration {
	link := &t.store.js.Conn().Opts
	held := max(turnTimeout, link.ReconnectWait+max(link.ReconnectJitter, link.ReconnectJitterTLS))
	return max(2*t.period(), held+graceMargin)
}

func (t *turns) run(ctx context.Context, bell <-chan *nats.Msg) {
	nc := t.store.js.Conn()
	reconnects := nc.StatusChanged(nats.CONNECTED)
	defer nc.RemoveStatusListener(reconnects)
	for hurry := firstPause; ; {
		err := t.request(ctx, t.turn)
		if ctx.Err() != nil {
			return
		}
		if err := t.review(ctx, err); err != nil {
			t.failed <- err
			return
		}
		pause := t.period()
		if t.isSettled && err == nil {
			hurry = firstPause
		} else {
			pause, hurry = min(hurry, pause), min(2*hurry, pause)
		}
		t.rest(ctx, pause-rand.N(pause/8), bell, reconnects) // the jitter keeps workers out of step
	}
}

func (t *turns) rest(ctx context.Context, pause time.Duration, bell <-chan *nats.Msg, reconnects <-chan nats.Status) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for t.summoned = false; ; {
		select {
		case m := <-bell:
			if string(m.Data) == t.worker {
				continue
			}
			for range len(bell) { // one turn answers them all
				<-bell
			}
			t.summoned = true
		case <-reconnects:
			t.others.interrupt()
		case <-t.poked:
		case <-timer.C:
		case <-ctx.Done():
		}
		return
	}
}

// review follows up a turn, and returns an error that no later one will mend.
func (t *turns) review(ctx context.Context, err error) error {
	if err != nil {
		return t.endure(err)
	}
	if t.others.resume(time.Now().Add(t.grace())) {
		t.ring(ctx)
	}
	if !t.failing.IsZero() && t.complained.After(t.failing) {
		t.log.Info("leases work again", "after", time.Since(t.failing).Round(time.Millisecond).String())
	}
	t.failing = time.Time{}
	if t.store.small && time.Since(t.replicated) > replicateInterval {
		t.replicated = time.Now()
		if t.request(ctx, t.store.replicate) == nil {
			t.log.Info("the leases now have three replicas", "bucket", t.store.bucket)
		}
	}
	return nil
}

func (t *turns) endure(err error) error {
	if _, differs := errors.AsType[*VersionError](err); differs {
		return err
	}
	if _, refused := errors.AsType[*bus.RefusedError](err); refused {
		return fmt.Errorf("cannot lease partitions: %w", err)
	}
	if ended := t.opts.Bus.Err(); ended != nil {
		return ended
	}
	if !errors.Is(err, errRaced) {
		t.others.interrupt()
	}
	if t.failing.IsZero() {
		t.failing = time.Now()
	}
	// The connection reports its own outages.
	if time.Since(t.failing) >= t.period() && t.opts.Bus.Connected() {
		t.complain("cannot use JetStream for leases, and will keep trying; results are held back once a lease has run out",
			"bucket", t.store.bucket, "cause", err)
	}
	return nil
}

func (t *turns) complain(message string, args ...any) {
	if time.Since(t.complained) >= complaintInterval {
		t.complained = time.Now()
		t.log.Warn(message, args...)
	}
}

// untilFirst repeats a change of the table for as long as other workers get in ahead of it.
func untilFirst(ctx context.Context, change func(context.Context) error) error {
	for spread := time.Millisecond; ; spread = min(2*spread, 64*time.Millisecond) {
		err := change(ctx)
		if !errors.Is(err, errRaced) {
			return err
		}
		select {
		case <-time.After(rand.N(spread)):
		case <-ctx.Done():
			return err
		}
	}
}

func (t *turns) turn(ctx context.Context) error { return untilFirst(ctx, t.attempt) }

func (t *turns) attempt(ctx context.Context) error {
	began := time.Now()
	read, err := t.read(ctx)
	if err != nil {
		return err
	}
	c := t.claim()
	if wait, err := t.checkVersion(ctx, read.table, c); wait {
		return err
	}
	out := read.step(c, &t.others)
	t.joined = true
	if err := t.store.write(ctx, out.table, read.revision); err != nil {
		return err
	}
	t.last = out.table
	t.apply(read.table, out, began)
	if !t.isSettled && out.settled {
		t.isSettled = true
		close(t.settled)
	}
	if t.takeNews() {
		t.ring(ctx)
	} else if !t.isSettled {
		t.callRoll(ctx)
	}
	_ = t.opts.Bus.Flush(ctx) // or an outage would report every request so far as possibly lost
	return nil
}

func (t *turns) read(ctx context.Context) (snapshot, error) {
	if !t.store.js.Conn().IsConnected() { // a borrowed connection would buffer the request
		return snapshot{}, nats.ErrDisconnected
	}
	read, err := t.store.read(ctx)
	if err != nil {
		return read, err
	}
	if read.revision == 0 { // so that the first worker back does not take what the others still run
		read.table = t.last.standIn(read.table)
	}
	t.last = read.table
	t.others.look(read.table, time.Now(), 2*t.period())
	return read, nil
}

func (t *turns) claim() claim {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beat++
	c := claim{
		worker: t.worker, member: member{Beat: t.beat, Leaving: t.leaving},
		version: t.version, lease: t.opts.Duration, wants: t.opts.Wants, held: make(map[Partition]uint64, len(t.held)),
	}
	for p, l := range t.held {
		c.held[p] = l.Incarnation
	}
	return c
}

// checkVersion reports whether workers of another version keep this one out, for now or, with an error, for good.
func (t *turns) checkVersion(ctx context.Context, read table, c claim) (wait bool, err error) {
	if len(read.Version) == 0 || maps.Equal(read.Version, t.version) {
		return false, nil
	}
	t.mu.Lock()
	for p := range t.held { // they came in while this worker was thought dead
		t.revoke(p)
	}
	t.mu.Unlock()
	clear(c.held)

	running, doubtful := read.rivals(&t.others)
	if len(running) > 0 {
		return true, &VersionError{Workers: running, Here: t.version, There: read.Version}
	}
	if len(doubtful) > 0 {
		t.complain("waiting to see whether the workers of another version have gone", "workers", strings.Join(doubtful, ","))
		t.callRoll(ctx)
	}
	return len(doubtful) > 0, nil
}

func (t *turns) apply(before table, out outcome, began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored = out.table
	for _, p := range out.lost {
		t.revoke(p)
	}
	close(t.term.Swap(&term{until: began.Add(t.opts.Duration), renewed: make(chan struct{})}).renewed)
	for _, p := range out.taken {
		if t.leaving { // the next turn, which Leave has asked for, frees it
			t.news = true
			continue
		}
		t.grant(p, out.table.Partitions[p.String()].Incarnation, before.Partitions[p.String()].Worker)
	}
}

// takeNews reports whether there was news that the latest write has told in full.
func (t *turns) takeNews() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	told := t.news && len(t.poked) == 0
	t.news = t.news && !told
	return told
}

// callRoll asks the others for a sign of life, though never in answer to the bell:
// two workers that both wait would ring for each other without a pause.
func (t *turns) callRoll(ctx context.Context) {
	if !t.summoned {
		t.ring(ctx)
	}
}

func (t *turns) ring(ctx context.Context) {
	_ = t.opts.Bus.Publish(ctx, &nats.Msg{Subject: t.bell, Data: []byte(t.worker)}) // the others' next turns come anyway
}

// resign takes the worker out of the table. If it cannot, the others will, a lease later.
func (t *turns) resign(ctx context.Context) {
	if !t.joined {
		return
	}
	err := t.request(ctx, func(ctx context.Context) error {
		return untilFirst(ctx, func(ctx context.Context) error {
			read, err := t.read(ctx)
			if err != nil {
				return err
			}
			if err := t.store.write(ctx, read.without(t.worker), read.revision); err != nil {
				return err
			}
			t.ring(ctx)
			return nil
		})
	})
	if err != nil {
		t.log.Warn("could not hand the leases back, so they will run out", "cause", err)
	}
}
