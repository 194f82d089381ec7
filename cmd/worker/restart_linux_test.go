package main

import (
	"encoding/json"
	"fmt"
	"syscall"
	"testing"

	"github.com/ringbus/ringbus/bus"
)

func TestACorePipelineKeepsStateThroughSignals(t *testing.T) {
	skipIfShort(t)
	pipeline := writeFile(t, "halves.yaml", `
name: halves
lease: 1s
topics:
  values: {subject: "values.{key}"}
  means:  {reply: true}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`)
	onEachChildBackend(t, func(t *testing.T, backend string) {
		server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()})
		must(t, err)
		t.Cleanup(server.Close)
		client := connect(t, server.URL())
		run := func(backend string) *process {
			return start(t, workerCommand(pipeline, "--server", server.URL(), "--backend", backend))
		}
		wantMean := func(value int, want float64) {
			t.Helper()
			m, err := client.Request("values.k", fmt.Appendf(nil, `{"value":%d}`, value), timeout)
			must(t, err)
			var got struct{ Mean float64 }
			if must(t, json.Unmarshal(m.Data, &got)); got.Mean != want {
				t.Fatalf("got %s, want the mean %v", m.Data, want)
			}
		}
		first, second := run("go"), run(backend)
		wantMean(32, 32)
		first.signal(syscall.SIGTERM)
		first.awaitOutput("handing the partition over")
		wantMean(0, 16) // the successor answers it
		first.wantExit(0)

		must(t, syscall.Kill(second.executor(), syscall.SIGKILL))
		second.awaitOutput(`resuming from the last clean stop; later changes of state are lost.* age=`)
		wantMean(2, 17)

		second.signal(syscall.SIGKILL)
		run(backend).awaitOutput(`resuming from the last clean stop; later changes of state are lost.* age=`)
		wantMean(4, 18)
	})
}
