package worker_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

func TestAWorkerThatLeavesDuringAStatusRequestIsNotSilent(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const statusSubject = "ring.two.ctl.status"
	o := newOperator(t, true)
	o.worker(oneStage, worker.Options{})
	p, err := plan.Parse("pipeline.yaml", []byte(oneStage), plan.Options{})
	must(t, err)
	// A worker that exits stops answering first, and leaves the table of leases last.
	leaver, err := lease.Start(t.Context(), lease.Options{Bus: o.conn, Pipeline: p.Name, Duration: p.Lease, Version: p.Version})
	must(t, err)
	defer leaver.Close()
	listed := func() bool {
		m, err := o.client.Request(statusSubject, nil, timeout)
		must(t, err)
		var answer control.Response
		must(t, json.Unmarshal(m.Data, &answer))
		return slices.Contains(answer.Status.Peers, leaver.Worker())
	}
	eventually.True(t, "the other worker lists the leaver", listed)

	calls, called := subscribe(t, o.client, statusSubject), make(chan error, 1)
	var members *control.Membership
	go func() {
		var err error
		members, err = control.FindWorkers(t.Context(), o.conn, p.Name)
		called <- err
	}()
	_, err = calls.NextMsg(timeout)
	must(t, err)
	wantSame(t, "whether the leaver is listed once the status has been asked for", listed(), true)
	leaver.Close()
	must(t, <-called)
	wantSame(t, "pause", o.command(members, control.Pause, control.Request{}), "main/0 paused")
}
