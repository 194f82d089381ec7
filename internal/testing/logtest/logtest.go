// Package logtest collects what a worker or a process prints, for a test that reads it meanwhile.
package logtest

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// Buffer holds all that was written to it. The zero value is empty, and any goroutine may use it.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Logger returns a logger that writes to b as text.
func (b *Buffer) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

// Has reports whether b holds a text.
func (b *Buffer) Has(text string) bool { return strings.Contains(b.String(), text) }

// Count returns how many times b holds a text.
func (b *Buffer) Count(text string) int { return strings.Count(b.String(), text) }

// Await returns once b holds a text.
func (b *Buffer) Await(tb testing.TB, text string) {
	tb.Helper()
	eventually.True(tb, "the log has "+text, func() bool { return b.Has(text) })
}
