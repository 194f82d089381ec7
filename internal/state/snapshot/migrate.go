package snapshot

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// RefusedError says that stored state cannot be migrated to the code without loss. No retry can help.
type RefusedError struct {
	Reasons []string // each names its kernel
}

func (e *RefusedError) Error() string {
	return "the stored state does not fit this code: " + strings.Join(e.Reasons, "; ") +
		". Nothing was changed. Go back to the earlier code, or save the state with `worker ctl export`, edit that file, and load it with `worker ctl import` (for an embedded server, give both its --data DIR)"
}

// Restore returns the checkpoint from which g carries on. It is the inverse of [Capture], after [Snapshot.Migrate].
func (s *Snapshot) Restore(g *executor.Graph) (Checkpoint, error) {
	migrated, err := s.Migrate(g)
	if err != nil {
		return Checkpoint{}, err
	}
	c := Checkpoint{Now: s.Now, Clock: s.Clock, TickStamp: s.TickStamp, Kernels: make([]executor.KernelState, len(migrated.Kernels))}
	for i, k := range migrated.Kernels {
		c.Kernels[i] = k.State
	}
	return c, nil
}

// Migrate returns the state in the layout of g's kernels, matched by kernel name and Go field name, or a [*RefusedError].
//
// A kernel whose layout, max_keys and ttl are as stored gets its state bit for bit, in the snapshot's
// own memory. Any other gets its live keys, in their order. What is new starts at zero, a number may
// become a wider one, and a new ttl counts from a key's last input, or from now if there was none before.
func (s *Snapshot) Migrate(g *executor.Graph) (*Snapshot, error) {
	migrated := Capture(g, Checkpoint{Now: s.Now, Clock: s.Clock, TickStamp: s.TickStamp})
	var reasons []string
	for i := range s.Kernels {
		stored := &s.Kernels[i]
		for _, reason := range stored.migrateTo(migrated.Kernel(stored.Name), s.Now) {
			reasons = append(reasons, "kernel "+stored.Name+" "+reason)
		}
	}
	if reasons != nil {
		return nil, &RefusedError{Reasons: reasons}
	}
	return migrated, nil
}

// migrateTo copies k's state into an empty kernel of the new code, which is nil if that has none of k's name, or says why it cannot.
func (k *Kernel) migrateTo(to *Kernel, now ring.Time) (reasons []string) {
	if to != nil && k.MaxKeys == to.MaxKeys && k.TTL == to.TTL && reflect.DeepEqual(k.Layout, to.Layout) {
		to.State = k.State
		return nil
	}
	live := 0
	for range k.Live(now) {
		live++
	}
	if to != nil {
		to.State.Stamp = k.State.Stamp
	}
	switch {
	case live == 0:
		return nil
	case to == nil:
		return []string{fmt.Sprintf("is no longer in this stage, but has state for %s (if it was renamed or removed, import needs --drop %s)", keys(live), k.Name)}
	case to.Layout == nil:
		return []string{"is now stateless, but has state for " + keys(live)}
	}
	var c conversion
	if c.match("", k.Layout, to.Layout, 0, 0); c.reasons != nil {
		return c.reasons
	}
	to.State.Entries = make([]byte, 0, min(live, to.MaxKeys)*to.stride())
	for e := range k.Live(now) {
		expires := k.expiryUnder(to, e.Expires(), now)
		if expires <= now {
			continue
		}
		if to.Len() == to.MaxKeys {
			return []string{fmt.Sprintf("has state for %s, but max_keys is now %d, so raise that", keys(live), to.MaxKeys)}
		}
		c.apply(to.Add(e.Key(), expires).State(), e.State())
	}
	return nil
}

// expiryUnder returns when a key of k expires under the ttl of to.
func (k *Kernel) expiryUnder(to *Kernel, expires, now ring.Time) ring.Time {
	if k.TTL == 0 || expires == Never { // nothing says when its last input came
		return to.Expiry(now)
	}
	return to.Expiry(expires - ring.Time(k.TTL))
}

func keys(n int) string {
	if n == 1 {
		return "1 key"
	}
	return fmt.Sprintf("%d keys", n)
}
