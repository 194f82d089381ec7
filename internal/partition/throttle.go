package partition

import (
	"context"
	"log/slog"
	"time"
)

const warningInterval = 10 * time.Second

// throttle logs one kind of warning at a bounded rate. It serves one goroutine.
type throttle struct {
	log  *slog.Logger
	last time.Time
}

// due reports whether to log now.
func (t *throttle) due() bool {
	if time.Since(t.last) < warningInterval {
		return false
	}
	t.last = time.Now()
	return true
}

func (t *throttle) warn(message string, attrs ...slog.Attr) {
	if t.due() {
		t.log.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	}
}
