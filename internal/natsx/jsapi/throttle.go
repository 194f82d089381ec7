package jsapi

import (
	"log/slog"
	"sync"
	"time"
)

const warnInterval = 10 * time.Second

// Throttle logs at most one warning in ten seconds. It is safe for concurrent use, and a nil one logs nothing.
type Throttle struct {
	Log *slog.Logger

	mu   sync.Mutex
	last time.Time
}

// Warn logs a warning if one is due, and reports whether it did.
func (t *Throttle) Warn(message string, args ...any) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < warnInterval {
		return false
	}
	t.last = time.Now()
	t.Log.Warn(message, args...)
	return true
}

// Postpone starts the interval again, so that trouble which is over within it causes no warning.
func (t *Throttle) Postpone() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
}
