package durable

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
)

func TestACopyKeepsOnlyTheHeadersThatAreRead(t *testing.T) {
	const low, high = "0000000000000001", "00000000000000ff"
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, c := range []struct{ from, want nats.Header }{
		{nats.Header{"Nats-Msg-Id": {"1"}, "Nats-Rollup": {"all"}, "Nats-Expected-Stream": {"S"}, "Other": {"x"}}, nil},
		{nats.Header{"ring-hlc": {low, high}, "Ring-Hlc": {low}, "RING-HOPS": {"2", "3"}}, nats.Header{"Ring-Hlc": {high}, "Ring-Hops": {"2"}}},
		{nats.Header{"Ring-Hlc": {high, "soon"}}, nats.Header{"Ring-Hlc": {"soon"}}},
		{nats.Header{"Traceparent": {parent}, "Tracestate": {"a=1", "b=2"}}, nats.Header{"traceparent": {parent}, "tracestate": {"a=1,b=2"}}},
		{nats.Header{"traceparent": {"p"}, "tracestate": {"a=1"}}, nil},
		{nats.Header{"KV-Operation": {"PURGE"}, "Nats-Rollup": {"sub"}}, nats.Header{"KV-Operation": {"DEL"}}},
		{nats.Header{"Nats-Marker-Reason": {"MaxAge"}, "Nats-TTL": {"1s"}}, nats.Header{"KV-Operation": {"DEL"}}},
	} {
		got, dead := logCopy(&plan.Plan{}, "log.", &nats.Msg{Subject: "a.b", Header: c.from}, 0, 1000)
		if diff := cmp.Diff(c.want, got.Header); diff != "" || dead || got.Subject != "log.a.b" {
			t.Errorf("%v became %s, dead %t:\n%s", c.from, got.Subject, dead, diff)
		}
	}
}

func TestACopyThatCannotBeStoredIsADeadLetter(t *testing.T) {
	const limit, deadSubject = 8000, "ring.test.dead"
	for _, m := range []*nats.Msg{{Subject: "a", Data: make([]byte, limit+1)}, {Subject: strings.Repeat("a", maxCopySubjectBytes)}} {
		got, dead := logCopy(&plan.Plan{DeadSubject: deadSubject}, "log.", m, 0, limit)
		if !dead || got.Subject != deadSubject || got.Header.Get(deadletter.HeaderSubject) != m.Subject || header.MessageBytes(&got) > limit {
			t.Errorf("got %d bytes on %.40s, dead %t", header.MessageBytes(&got), got.Subject, dead)
		}
		if reason := got.Header.Get(deadletter.HeaderError); !strings.HasPrefix(reason, "too_large: ") {
			t.Errorf("the reason is %q", reason)
		}
	}
}
