package main

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAnInvalidTraceContextIsDropped(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const valid = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, durable := range []bool{false, true} {
		file := writeFile(t, "means.yaml", fmt.Sprintf("durable: %t\n%s", durable, meansPipeline))
		client := start(t, workerCommand(file, "--backend", "go", "--data", t.TempDir())).client()
		for payload, subject := range map[string]string{"1": "means.a", "bad": "ring.means.dead"} {
			results := subscribe(t, client, subject)
			for parent, want := range map[string]string{valid: valid + "a=1", "ff" + valid[2:]: "", "any text": ""} {
				must(t, client.PublishMsg(&nats.Msg{Subject: "values.a", Data: []byte(payload), Header: nats.Header{"traceparent": {parent}, "tracestate": {"a=1"}}}))
				if h := next(t, results).Header; h.Get("traceparent")+h.Get("tracestate") != want {
					t.Errorf("with durable: %t, %q gave %s the headers %v", durable, parent, subject, h)
				}
			}
		}
	}
}
