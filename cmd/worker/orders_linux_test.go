package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker/control"
)

func TestAPauseHoldsThroughARestartAReloadAndAReplacement(t *testing.T) {
	for _, stage := range []string{"a", "b"} {
		t.Run(stage, func(t *testing.T) {
			// Both stages have state, so both can save their input.
			coreAndDurable(t, strings.Replace(tickets, "pass_tickets", "count_tickets, params: {edition: 0}", 1), func(r *ticketRig) {
				first := r.version(1)
				worker := r.start(first)
				r.verify(1)
				r.ctl("pause "+stage, `is paused`)
				r.send(50)
				worker.signal(syscall.SIGTERM)
				worker.wantExit(0)

				worker = r.start(first)
				worker.awaitOutput(`(?s)the stage is paused by an earlier order, until worker ctl resume.*stage ` + stage + `: paused by an order`)
				r.send(50)
				must(r.t, os.Rename(r.version(5), first))
				r.ctl("reload", "")
				r.replace(r.version(2), worker).awaitOutput(`the stage is paused by an earlier order`)
				r.send(50)
				r.ctl("status", stage+`/0 +paused`)
				if got := r.received(); got != ticketKeys {
					r.t.Errorf("%d records have passed the pause", got-ticketKeys)
				}
				r.ctl("resume "+stage, `is running`)
				r.verify(2)
			})
		})
	}
}

func TestAStopHoldsUntilALaunchOrUntilTheStageIsGone(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		first := r.version(1)
		worker := r.start(first)
		r.verify(1)
		r.ctl("drain a", `is stopped`)
		worker.signal(syscall.SIGTERM)
		worker.wantExit(0)

		worker = r.start(first)
		worker.awaitOutput(`the stage is stopped by an earlier order, until worker ctl launch`)
		worker = r.replace(r.version(2), worker)
		worker.awaitReadiness(http.StatusServiceUnavailable, "stopped")
		r.ctl("status", `a/1 +stopped`)
		r.ctl("launch a", `is running`)
		r.verify(2)

		r.ctl("drain a", `is stopped`)
		worker = r.replace(r.version(3, "stage: a", "stage: front", "a: {part", "front: {part"), worker)
		r.replace(r.version(4), worker).awaitReadiness(http.StatusOK, "ready")
		r.verify(4)
	})
}

func TestConcurrentOrdersEndAlikeOnAllWorkers(t *testing.T) {
	r := newTicketRig(t, tickets)
	file := r.version(1)
	for range 3 {
		r.start(file, "--max-partitions", "1")
	}
	conn, err := bus.Connect(r.url, bus.Options{})
	must(t, err)
	defer conn.Close()
	modes := func(workers int) (members *control.Membership, found map[control.Mode]bool) {
		eventually.True(t, fmt.Sprint(workers, " workers answer"), func() bool {
			members, err = control.FindWorkers(t.Context(), conn, "tickets")
			must(t, err)
			return len(members.Workers) == workers
		})
		found = map[control.Mode]bool{}
		for _, status := range members.Workers {
			found[status.Stage("b").Mode] = true
		}
		return members, found
	}
	members, _ := modes(3)
	for range 4 {
		var orders sync.WaitGroup
		for _, verb := range []control.Verb{control.Pause, control.Resume, control.Drain, control.Launch, control.Pause, control.Resume} {
			orders.Go(func() {
				if _, err := members.Send(t.Context(), verb, control.Request{Stage: "b"}); err != nil {
					t.Error(err)
				}
			})
		}
		orders.Wait()
		if _, found := modes(3); len(found) != 1 {
			t.Fatalf("the workers have the modes %v", found)
		}
	}
	r.start(file)
	if _, found := modes(4); len(found) != 1 {
		t.Fatalf("with a later worker, the modes are %v", found)
	}
	r.ctl("launch b", `b/2 on`)
	r.ctl("resume b", `b/2 on \S+ is running`)
	r.verify(1)
}
