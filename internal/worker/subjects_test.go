package worker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

// Lint has its own list of the subjects on which workers talk. This holds it to those that a real one listens on.
func TestLintKeepsInputsOffTheSubjectsThatWorkersUse(t *testing.T) {
	t.Parallel()
	reading := func(subject string) (*plan.Plan, error) {
		return plan.Parse("p.yaml", fmt.Appendf(nil, `
name: p
topics: {in: {subject: %q}, mid: {}, out: {subject: out}}
kernels:
  a: {use: ewma, stage: a, subscribes: [in], publishes: [mid]}
  b: {use: ewma, stage: b, subscribes: [mid], publishes: [out]}
`, subject), plan.Options{})
	}
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir()})
	must(t, err)
	s.Start()
	defer s.WaitForShutdown()
	defer s.Shutdown()
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	p, err := reading("in")
	must(t, err)
	w, err := worker.Start(t.Context(), p, worker.Options{Backend: worker.Go, Server: s.ClientURL()})
	must(t, err)
	subscriptions, err := s.Subsz(&server.SubszOptions{Subscriptions: true})
	must(t, w.Close())
	must(t, err)

	private := 0
	for _, sub := range subscriptions.Subs {
		if rest, ok := strings.CutPrefix(sub.Subject, "ring."); ok {
			private++
			if _, err := reading("{key}." + rest); err == nil || !strings.Contains(err.Error(), "workers talk to each other") {
				t.Errorf("an input that matches %s gave %v, want it refused", sub.Subject, err)
			}
		}
	}
	if private < 3 {
		t.Errorf("the worker listened on %d subjects of its own, want one for leases and one for each stage", private)
	}
}
