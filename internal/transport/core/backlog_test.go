package core

import (
	"fmt"
	"os"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// The file is in a stored format, and must never be written again.
func TestASavedBacklogKeepsOpening(t *testing.T) {
	data, err := os.ReadFile("testdata/backlog-1.gob")
	if err != nil {
		t.Fatal(err)
	}
	st := &plan.Stage{
		Wiring: "0123456789abcdef", Inputs: []plan.Input{{Topic: "other"}, {Topic: "values"}},
		LinksIn: []*plan.Link{{Number: 2, Record: &schema.Type{Size: 3}}},
	}
	b, err := decodeBacklog(st, data)
	if err != nil || len(b.messages) != 1 || len(b.frames) != 1 {
		t.Fatalf("got %+v and %v, want a message and a frame", b, err)
	}
	m, r := b.messages[0], new(causal.Record)
	b.frames[0].Next(r)
	got := fmt.Sprintf("%d %d %s %s %v %s; %d %d %d %s %s", m.Input, m.At, m.Msg.Subject, m.Msg.Reply, m.Msg.Header, m.Msg.Data, b.frames[0].Stamp, r.Link, r.Now, r.Key, r.Data)
	if want := "1 7 values.a inbox map[K:[v]] {}; 9 2 8 key abc"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
