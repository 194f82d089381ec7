package partition

import (
	"context"
	"errors"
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
	// With a link between the stages, a watermark could be in flight too.
	f := newDeployment(t, `
topics:
  in: {`+keyedIn+`}
  other: {subject: "other.{key}"}
  out: {`+keyedOut+`}
kernels:
  first: {use: probe, stage: a, subscribes: [in], publishes: [out], max_keys: 1024}
  second: {use: probe, stage: b, subscribes: [other], publishes: [out], max_keys: 1024}`, nil)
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
	wantText(t, f.log.String(), "in_flight=3")
	if log := f.log.String(); strings.Count(log, "hold records") != 1 || lifecycle.Reached(idle.life.Done()) {
		t.Errorf("a partition that was idle for as long was taken for hung: %s", log)
	}
}
