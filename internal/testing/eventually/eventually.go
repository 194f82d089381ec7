// Package eventually lets a test wait for a condition, in place of a sleep.
package eventually

import (
	"testing"
	"time"
)

// Timeout turns a hang into a failure, and is no measure of speed. It covers compiling a heavy
// kernel: ten seconds of a core, of which a test may get a twentieth while other packages' tests run.
const Timeout = 5 * time.Minute

// True returns once holds does. It fails the test after [Timeout], naming what was waited for.
func True(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %s until %s", Timeout, what)
		}
	}
}
