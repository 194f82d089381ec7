package core

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	uptimeCheck = 200 * time.Millisecond
	frozenAfter = 5 * uptimeCheck // a longer time between two checks means that this process was not running
)

// uptime knows since when a partition has been listening without a break. What does not arrive in an outage,
// or lies unread in the socket while the process is frozen, is no silence of the inputs.
type uptime struct {
	*common
	last atomic.Pointer[uptimeState]
}

// uptimeState is the result of a check.
type uptimeState struct {
	since, checked ring.Time
	breaks         uint64 // of the connection
}

// start checks until ctx ends. It calls connected now, and after each outage.
func (u *uptime) start(ctx context.Context, connected func()) {
	now := ring.Time(u.clock.Physical())
	u.last.Store(&uptimeState{since: now, checked: now, breaks: u.Bus.Breaks()})
	connected()
	go func() {
		ticker := time.NewTicker(uptimeCheck)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
			was, now := u.last.Load(), ring.Time(u.clock.Physical())
			next := &uptimeState{since: was.since, checked: now, breaks: u.Bus.Breaks()}
			if !u.Bus.Connected() {
				continue
			}
			if !u.covers(was.since, now) {
				next.since = now
			}
			if u.last.Store(next); next.breaks != was.breaks {
				connected()
			}
		}
	}()
}

func (u *uptime) since() ring.Time { return u.last.Load().since }

// covers reports that there has been no break from since until a time. A test's clock may jump with no freeze.
func (u *uptime) covers(since, until ring.Time) bool {
	last := u.last.Load()
	return last.since == since && u.Bus.Connected() && u.Bus.Breaks() == last.breaks && (u.Now != nil || until-last.checked < ring.Time(frozenAfter))
}
