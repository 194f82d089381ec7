package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// bulky is a good record of nearly the server's max_payload.
var bulky = []byte(`{"value":1,"note":"` + strings.Repeat("x", 1_000_000) + `"}`)

func TestASlowConsumerIsCountedAndLoggedAtABoundedRate(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	onEachChildBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend)
		client, executor, began := worker.client(), worker.executor(), time.Now()
		must(t, syscall.Kill(executor, syscall.SIGSTOP))
		const mostSent = 1000 // several times what a worker holds
		for sent := 0; worker.metric("records_dropped_total") < 10; sent += 10 {
			if sent == mostSent {
				t.Fatal("fewer than ten messages were dropped")
			}
			for range 10 {
				must(t, client.Publish("values.bulk", bulky))
			}
			must(t, client.FlushTimeout(timeout))
		}
		must(t, syscall.Kill(executor, syscall.SIGCONT))
		worker.signal(syscall.SIGTERM)
		worker.wantExit(0)
		worker.awaitOutput(`0 dead, \d\d+ dropped`)
		if lines, most := strings.Count(worker.printed.String(), "dropping messages"), 1+int(time.Since(began)/(10*time.Second)); lines < 1 || lines > most {
			t.Errorf("the drops took %d lines of the log, want from 1 to %d", lines, most)
		}
	})
}

func TestASlowConsumerThatTheServerCutsOffComesBack(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveSecured(t, "max_pending: 2MB")
	worker, client := startMeans(t, "go", "--server", s.url()), s.client()
	wantMean(t, client, "10", "10")
	worker.signal(syscall.SIGSTOP)
	eventually.True(t, "the server gives up on the worker", func() bool {
		must(t, client.Publish("values.bulk", bulky))
		return s.NumSlowConsumers() > 0
	})
	worker.signal(syscall.SIGCONT)
	worker.awaitOutput("(?s)lost the connection.*reconnected")
	worker.awaitReadiness(http.StatusOK, "ready")
	wantMean(t, client, "20", "15")
}

func TestAnExecutorGetsNoSecretAsAnArgument(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	onEachChildBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend, "--token", "xyzzy")
		arguments, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", worker.executor()))
		if err != nil || len(arguments) == 0 || anySecret.Match(arguments) {
			t.Errorf("the executor's arguments are %q, %v", arguments, err)
		}
	})
}
