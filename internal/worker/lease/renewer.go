package lease

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	renewalsPerLease = 5
	renewalTimeout   = 2 * time.Second        // bounds one renewal, with all its requests and retries
	graceMargin      = 500 * time.Millisecond // for the renewal that an owner makes once it can
	firstRetryDelay  = 4 * time.Millisecond   // after a renewal that failed or left partitions unassigned; it doubles up to the period
	quickRenewals    = 8                      // that many of those take about a second
	wakeBuffer       = 1024
	maxDifferences   = 20 // that an error lists between two versions
)

var errOtherVersion = errors.New("another version of this pipeline is running")

// renewer is the loop that renews a manager's leases. Only its own goroutine touches its fields.
type renewer struct {
	*Manager
	store       store
	wakeSubject string
	version     plan.Version

	reloadRound, reloadEpoch uint64 // of the reload that committed version, and of its table

	detector     failureDetector
	last         table // the latest seen; it stands in for one that the server has lost
	heartbeat    uint64
	joined       bool      // a write may have reached the table
	committedAt  time.Time // when it first saw the commit of the replacement that is under way
	woken        bool      // another worker asked for this renewal
	failingSince time.Time // zero while renewals succeed
	warned       bool      // of the present run of failures
	warnings     jsapi.Throttle
}

// needs reports that leases cannot do without a subject.
func (r *renewer) needs(subject string) bool {
	isAnswer := !strings.HasPrefix(subject, "$")
	return r.opts.Bus.ServesJetStream(subject) && (isAnswer || strings.HasSuffix(subject, ".API.INFO")) ||
		strings.Contains(subject, r.store.bucket) && !r.store.purges(subject)
}

// request makes some calls to JetStream within renewalTimeout, and repeats them after a conflict.
// Any other failure is left to the next renewal. If the calls lack a permission, the error says which.
func (r *renewer) request(ctx context.Context, calls func(context.Context) error) error {
	return jsapi.Guarded(ctx, r.opts.Bus, r.needs, func(ctx context.Context, _ jetstream.JetStream) error {
		ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
		defer cancel()
		for maxDelay := time.Millisecond; ; maxDelay = min(2*maxDelay, 64*time.Millisecond) {
			err := calls(ctx)
			if !errors.Is(err, errConflict) || jsapi.Sleep(ctx, rand.N(maxDelay)) != nil {
				return err
			}
		}
	})
}

func (r *renewer) period() time.Duration { return r.opts.Duration / renewalsPerLease }

// grace is how long owners have to renew after an outage. One may have just
// begun a request that will never be answered, or its wait before it reconnects.
func (r *renewer) grace() time.Duration {
	opts := &r.store.js.Conn().Opts
	blocked := max(renewalTimeout, opts.ReconnectWait+max(opts.ReconnectJitter, opts.ReconnectJitterTLS))
	return max(2*r.period(), blocked+graceMargin)
}

func (r *renewer) run(ctx context.Context, wake <-chan *nats.Msg) {
	nc := r.store.js.Conn()
	reconnects := nc.StatusChanged(nats.CONNECTED)
	defer nc.RemoveStatusListener(reconnects)
	for retryDelay := firstRetryDelay; ; {
		err := r.request(ctx, r.renew)
		if ctx.Err() != nil {
			return
		}
		if err := r.afterRenewal(ctx, err); err != nil {
			r.fail(err)
			return
		}
		delay := r.period()
		if r.last.Replacement != nil { // a candidate's heartbeat is judged by the members' lease
			delay = min(delay, min(r.last.Lease, candidateTimeout)/renewalsPerLease)
		}
		if lifecycle.Reached(r.assigned) && err == nil {
			retryDelay = firstRetryDelay
		} else {
			delay, retryDelay = min(retryDelay, delay), min(2*retryDelay, delay)
		}
		r.wait(ctx, delay-rand.N(delay/8), wake, reconnects) // the jitter keeps workers out of step
	}
}

// wait returns when the next renewal is due.
func (r *renewer) wait(ctx context.Context, delay time.Duration, wake <-chan *nats.Msg, reconnects <-chan nats.Status) {
	due := time.After(delay)
	for r.woken = false; ; {
		select {
		case m := <-wake:
			if string(m.Data) == r.worker || bytes.HasPrefix(m.Data, []byte("{")) { // JSON is for package conflict
				continue
			}
			for range len(wake) { // one renewal answers them all
				<-wake
			}
			r.woken = true
		case <-reconnects:
			r.detector.interrupt()
		case <-r.renewNow:
		case <-due:
		case <-ctx.Done():
		}
		return
	}
}

// afterRenewal takes the result of a renewal, and returns an error that no later one can cure.
func (r *renewer) afterRenewal(ctx context.Context, err error) error {
	if err != nil {
		return r.onFailure(err)
	}
	if r.detector.resume(time.Now().Add(r.grace())) {
		r.wakeOthers(ctx)
	}
	if r.warned {
		r.opts.Log.Info("leases work again", "after", time.Since(r.failingSince).Round(time.Millisecond).String())
	}
	r.failingSince, r.warned = time.Time{}, false
	r.maintain(ctx)
	return nil
}

// onFailure returns a failure that is final. Any other it notes, and warns of once it has lasted.
func (r *renewer) onFailure(err error) error {
	if errors.Is(err, errOtherVersion) || errors.Is(err, ErrNotReplaced) || errors.Is(err, errVolatile) {
		return err
	}
	if _, refused := errors.AsType[*bus.RefusedError](err); refused {
		return fmt.Errorf("cannot lease partitions: %w", err)
	}
	if ended := r.opts.Bus.Err(); ended != nil {
		return ended
	}
	if !errors.Is(err, errConflict) {
		r.detector.interrupt()
	}
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	// The connection reports its own outages.
	if time.Since(r.failingSince) >= r.period() && r.opts.Bus.Connected() {
		r.warned = r.warnings.Warn("cannot use JetStream for leases, and will keep trying; results are held back once a lease has run out",
			"bucket", r.store.bucket, "cause", err) || r.warned
	}
	return nil
}

// renew reads the table, and writes it back with this worker's changes.
func (r *renewer) renew(ctx context.Context) error {
	began := time.Now()
	read, err := r.read(ctx)
	if err != nil {
		return err
	}
	r.followReload(&read.table)
	r.heartbeat++
	c := r.claim(r.heartbeat, r.version)
	if wait, err := r.checkVersion(ctx, read, c); wait {
		return err
	}
	c.overdue = r.overdue(read.table)
	out := read.renew(c, &r.detector)
	r.decideReload(&out.table)
	r.joined = true
	if err := r.write(ctx, read, out, began); err != nil {
		return err
	}
	r.followReload(&out.table)
	r.last = out.table
	r.apply(read.table, c, out, began)
	if out.assigned && !lifecycle.Reached(r.assigned) {
		close(r.assigned)
	}
	if r.takeRelease() {
		r.wakeOthers(ctx)
	} else if !lifecycle.Reached(r.assigned) {
		r.requestHeartbeats(ctx)
	}
	_ = r.opts.Bus.Flush(ctx) // or an outage would report every request so far as possibly lost
	return nil
}

func (r *renewer) read(ctx context.Context) (storedTable, error) {
	if !r.store.js.Conn().IsConnected() { // a borrowed connection would buffer the request
		return storedTable{}, nats.ErrDisconnected
	}
	read, err := r.store.read(ctx)
	if err != nil {
		return read, err
	}
	if read.revision == 0 { // so that the first worker back does not take what the others still run
		read.table = r.last.replacement(read.table)
	}
	r.last = read.table
	r.detector.observe(read.table, time.Now(), 2*r.period())
	return read, nil
}

// checkVersion reports whether workers of another version keep this one out, for now or, with an error, for good.
func (r *renewer) checkVersion(ctx context.Context, read storedTable, c claim) (wait bool, err error) {
	if len(read.Version) == 0 || maps.Equal(read.Version, r.version) {
		return false, nil
	}
	if read.Epoch == r.stored.Epoch && read.revision < r.store.history.revision { // a replica that lags, with the version that this one has replaced
		return true, errConflict
	}
	r.mu.Lock()
	for p := range r.held { // they came in while this worker was thought dead
		r.revoke(p)
	}
	r.mu.Unlock()
	clear(c.held)

	if read.Replaced.lists(r.worker) {
		return true, r.followSuccessors(ctx, read)
	}
	running, doubtful := read.blockers(&r.detector)
	if len(running) > 0 && r.opts.Origin != nil && r.stored.Workers == nil { // a worker replaces others only as it starts
		return true, r.stand(ctx, read, c, running)
	}
	if len(running) > 0 {
		differences := r.version.Differences(read.Version)
		if more := len(differences) - maxDifferences; more > 0 {
			differences = append(differences[:maxDifferences], fmt.Sprintf("and %d more", more))
		}
		if read.Workers[running[0]].Joined == 0 {
			differences = append(differences, "That worker is of an earlier release, whose defaults and stock kernels differ, so the files may be the same")
		}
		return true, fmt.Errorf("%w on %s; add --replace to take over from it, or stop all its workers first, or give this one another name:\n  %s",
			errOtherVersion, strings.Join(running, ", "), strings.Join(differences, "\n  "))
	}
	if len(doubtful) > 0 {
		if r.opts.Origin == nil || r.heartbeat > quickRenewals { // one that replaces them expects to find them
			r.warnings.Warn("waiting to see whether the workers of another version have gone", "workers", strings.Join(doubtful, ","))
		}
		r.requestHeartbeats(ctx)
	}
	return len(doubtful) > 0, nil
}

// apply makes the leases match a table that has been stored.
func (r *renewer) apply(before table, c claim, out outcome, began time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.noteOrders(out.table, c)
	r.stored = out.table
	r.setView(Member, out.table)
	for _, p := range out.lost {
		r.revoke(p)
	}
	close(r.validity.Swap(&validity{until: began.Add(r.opts.Duration), renewed: make(chan struct{})}).renewed)
	for _, p := range out.taken {
		if r.leaving { // the next renewal, which Leave has asked for, frees it
			r.released = true
			continue
		}
		r.grant(p, out.table.Partitions[p.String()].Incarnation, before.Partitions[p.String()].Worker)
	}
}

// takeRelease reports, once, that partitions were given up and that the latest write has freed them all.
func (r *renewer) takeRelease() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	written := r.released && len(r.renewNow) == 0
	r.released = r.released && !written
	return written
}

// requestHeartbeats wakes the other workers to see which are alive, unless one of them woke this one:
// two workers that both wait would wake each other without a pause.
func (r *renewer) requestHeartbeats(ctx context.Context) {
	if !r.woken {
		r.wakeOthers(ctx)
	}
}

func (r *renewer) wakeOthers(ctx context.Context) {
	_ = r.opts.Bus.Publish(ctx, &nats.Msg{Subject: r.wakeSubject, Data: []byte(r.worker)}) // the others' next renewals come anyway
}

// deregister takes the worker out of the table. If it cannot, the others will, a lease later.
func (r *renewer) deregister(ctx context.Context) {
	if !r.joined || r.role() == Replaced {
		return
	}
	err := r.request(ctx, func(ctx context.Context) error {
		read, err := r.read(ctx)
		if err != nil {
			return err
		}
		if _, err := r.writeWithPadding(ctx, read.without(r.worker), read.revision, true); err != nil {
			return err
		}
		r.wakeOthers(ctx)
		return nil
	})
	if err != nil {
		r.opts.Log.Warn("could not hand the leases back, so they will run out", "cause", err)
	}
}
