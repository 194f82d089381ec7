package partition

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// deaf is a backend that, like a Go handler in an endless loop, does not hear a stop.
type deaf struct{ *stuck }

func (deaf) Stop() {}

func (d deaf) Start(_ context.Context, g *executor.Graph) (*executor.Instance, error) {
	return partitionOn(d, g), nil
}

func TestAHungHandlerIsReportedAndCannotHoldUpTheWorker(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, patient), nil)
	backend := deaf{&stuck{dead: make(chan struct{})}}
	defer backend.stuck.Stop()
	quickly := Options{Watchdog: 20 * time.Millisecond}
	a := f.start("a", placement{Options: quickly, backend: backend})
	f.start("b", placement{Options: quickly})
	time.Sleep(3 * quickly.Watchdog)
	if log := f.log.String(); log != "" {
		t.Errorf("idle stages logged %s", log)
	}
	f.send("in.a", `[{"value":1},{"value":2},{"value":3}]`)
	if <-a.done; !errors.Is(a.err, errHung) || a.Counters().Dead != 3 {
		t.Fatalf("Run returned %v, and counted %+v", a.err, a.Counters())
	}
	wantText(t, a.err.Error(), "no handler returned for 20ms", "--watchdog")
	wantText(t, f.log.String(), "in_flight=3")
}
