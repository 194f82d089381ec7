package partition

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// unstoppable is a backend that, like a Go handler in an endless loop, does not hear a stop.
type unstoppable struct{ *stuck }

func (unstoppable) Stop() {}

func (d unstoppable) Start(_ context.Context, g *executor.Graph) (*executor.Instance, error) {
	return instanceOn(d, g), nil
}

func TestAHungHandlerIsReportedAndCannotHoldUpTheWorker(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	backend := unstoppable{&stuck{dead: make(chan struct{})}}
	defer backend.stuck.Stop()
	quickly := Options{Watchdog: 20 * time.Millisecond}
	a := f.start("a", memberOptions{Options: quickly, backend: backend})
	idle := f.start("b", memberOptions{Options: quickly})
	f.send("in.a", `[{"value":1},{"value":2},{"value":3}]`)
	if !errors.Is(a.life.Wait(), errHung) || a.Counters().Dead != 3 {
		t.Fatalf("Run returned %v, and counted %+v", a.life.Wait(), a.Counters())
	}
	wantText(t, a.life.Wait().Error(), "no handler returned for 20ms", "--watchdog")
	if log := f.log.String(); !regexp.MustCompile(`in_flight=[34]\b`).MatchString(log) { // a watermark may be in flight too
		t.Errorf("the log does not count the records in flight: %s", log)
	}
	if log := f.log.String(); strings.Count(log, "hold records") != 1 || lifecycle.Reached(idle.life.Done()) {
		t.Errorf("a partition that was idle for as long was taken for hung: %s", log)
	}
}
